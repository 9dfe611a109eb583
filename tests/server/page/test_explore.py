"""The Explore view, and adding files."""

import json
import re
import shutil

import av
import pytest
import soundfile

from tests.server.page.driver import read_csv


def write_textgrid(path, tiers):
    """Write interval tiers, given by name as lists of (start, end, text), from 0 to 11 s."""
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", 0, 11, "<exists>"]
    lines.append(len(tiers))
    for name, intervals in tiers.items():
        lines += ['"IntervalTier"', f'"{name}"', 0, 11, len(intervals)]
        for start, end, text in intervals:
            lines += [start, end, f'"{text}"']
    path.write_text("\n".join(map(str, lines)) + "\n")
    return path


def test_dropped_file_shows_its_words_and_plays_from_a_click(ui, analyzer, speech_path):
    ui.drop_files({"<img src=x>.wav": speech_path})
    results = analyzer.timeline(speech_path)
    ui.expect_timeline_words(results)
    ui.expect("#title").to_have_text("<img src=x>.wav")
    ui.expect("#model").to_have_text(f"Model: {analyzer.model.name}")

    width = ui.page.locator("#chart").bounding_box()["width"]
    ui.page.click("#chart", position={"x": width - 60, "y": 60})
    ui.expect("#clock").to_have_text(re.compile(r"^(.+) of \1$"))
    transform = ui.page.locator("#point").evaluate("point => point.style.transform")
    x, y = map(float, re.findall(r"[\d.]+", transform))
    expected = (results[-1].valence, results[-1].arousal)
    assert (x / 400, 1 - y / 400) == pytest.approx(expected, abs=1e-3)


def test_textgrid_gives_the_rows_and_is_copied_into_the_export(ui, speech_path, textgrid_path):
    ui.add_files(speech_path, textgrid_path)
    ui.expect("td.text").to_have_text(["<b>grüß</b>", "hello"])
    ui.page.select_option("#tier", "ben")
    ui.expect("td.speaker").to_have_text(["ben"])
    ui.expect("#export").to_be_enabled()
    assert "<b>grüß</b>" in ui.export_timeline(".TextGrid").read_text("utf-8")
    assert json.loads(ui.export_timeline(".jsonl").read_text())["text"] == "hello"


def test_blank_textgrid_is_scored_and_a_word_tier_is_not_counted_twice(ui, speech_path, tmp_path):
    path = tmp_path / "talk.TextGrid"
    ui.add_files(speech_path, write_textgrid(path, {"marks": [(0, 4, ""), (4, 11, "")]}))
    ui.expect("#segment-table td .marker").to_have_count(2)
    ui.expect("#phase").to_be_hidden()

    utterances = [(0, 3, "one two"), (3, 11, "")]
    words = [(0, 1.5, "one"), (1.5, 3, "two"), (3, 11, "")]
    ui.add_files(write_textgrid(path, {"utterances": utterances, "words": words}))
    ui.expect("td.text").to_have_text(["one two"])
    ui.expect("#recording-notes").to_contain_text("words")


def test_unrelated_annotations_are_applied_to_no_clip(ui, write_clip, textgrid_path, tmp_path):
    clips = [write_clip("a.wav", 0), write_clip("b.wav", 1)]
    (table := tmp_path / "other.csv").write_text("start,end,text\n0,1,unrelated\n")
    for annotation in (table, textgrid_path):
        ui.add_files(*clips, annotation)
        ui.expect("#notice").to_contain_text(f"Not used: {annotation.name}")
        ui.expect("#segments").to_be_hidden()

    table.write_text("file,start,end,text\nb.wav,0,1,listed\n")
    ui.add_files(table)
    ui.expect("#title").to_have_text("b.wav")
    ui.expect("td.text").to_have_text(["listed"])
    ui.page.click("#recordings >> text=a.wav")
    ui.expect("#segments").to_be_hidden()

    (sidecar := tmp_path / "a.csv").write_text("age,room\n31,studio\n")
    ui.add_files(sidecar)
    ui.expect("#recording-notes").to_contain_text("a.csv was not used")
    ui.expect("#segment-table .marker").to_have_count(1)


def test_other_audio_with_the_same_name_and_size_replaces_nothing(open_tab, write_clip):
    first, second = write_clip("1/take.wav", 0), write_clip("2/take.wav", 1)
    assert first.stat().st_size == second.stat().st_size
    ui, other_tab = open_tab(), open_tab()
    other_tab.add_files(first)
    ui.add_files(second)
    ui.expect("#notice").to_contain_text("take.wav is listed as take (2).wav")
    ui.add_files(first)
    ui.reload()
    ui.expect("#recordings button").to_contain_text(["take.wav", "take (2).wav"])
    ui.expect("#recordings button").to_have_count(2)
    assert ui.download("#save-audio").read_bytes() == first.read_bytes()


def test_unplayable_unreadable_and_silent_files(ui, speech_path, tmp_path):
    with av.open(speech_path) as source, av.open(wma := tmp_path / "a.wma", "w") as copy:
        stream = copy.add_stream("wmav2", 16_000, bit_rate=64_000, layout="stereo")
        for frame in [*source.decode(audio=0), None]:
            copy.mux(stream.encode(frame))
    (broken := tmp_path / "broken.mp3").write_text("no audio")
    soundfile.write(silent := tmp_path / "silent.wav", [0.0] * 16_000, 16_000)
    ui.add_files(wma, broken, silent)
    with ui.page.expect_response("**/playable"):
        ui.page.press("#chart", "Space")
    ui.expect("#clock").to_contain_text(re.compile(r"^0:0[1-9]"))
    ui.page.click("#recordings >> text=broken")
    ui.expect("#phase").to_contain_text("not a known audio or video format")
    ui.page.click("#recordings >> text=silent")
    ui.expect("#phase").to_contain_text("No speech was found")
    ui.expect("#chart").to_be_visible()


def test_moved_file_is_asked_for_again(ui, speech_path, tmp_path):
    ui.add_files(path := shutil.copy(speech_path, tmp_path))
    (tmp_path / "elsewhere").mkdir()
    moved_path = shutil.move(path, tmp_path / "elsewhere")
    ui.page.click("#play")
    ui.expect("#notice").to_contain_text("talk.wav has been moved")
    ui.add_files(moved_path)
    ui.page.click("#play")
    ui.expect("#clock").to_contain_text(re.compile(r"^0:0(0\.[3-9]|[1-9])"))
    ui.expect("#recordings li").to_have_count(1)


def test_server_restart_keeps_curves_and_shares_and_resumes_the_queue(
    open_tab, run_server, speech_path, write_clip
):
    server = run_server()
    ui = open_tab(server.url)
    ui.add_files(write_clip("a.wav", 0), speech_path)
    ui.page.click("#recordings >> text=talk")
    ui.expect("#title").to_have_text("talk.wav")
    ui.wait_until_idle()
    get_chart = "document.querySelector('#chart').toDataURL()"
    chart, shares = ui.page.evaluate(get_chart), ui.page.locator("#words li").all_text_contents()
    ui.page.click("#recordings >> text=a.wav")
    ui.reload()
    ui.expect(".handle.color-0").to_be_visible()  # The server has assigned the colors.
    ui.wait_until_idle()

    server.stop()
    ui.expect("#disconnected").to_be_visible()
    ui.page.click("#recordings >> text=talk")
    ui.expect("#words li").to_have_text(shares)
    ui.page.wait_for_function(f"chart => {get_chart} === chart", arg=chart)
    ui.page.click("#save-words")
    ui.expect("#notice").to_contain_text("does not answer")
    ui.page.set_input_files("#files", write_clip("b.wav", 1))
    ui.expect("#title").to_have_text("b.wav")
    ui.page.click("#save-words")

    run_server(server.port)
    ui.wait_until_idle()
    for selector in ("#disconnected", "#notice", "#failures"):
        ui.expect(selector).to_be_hidden()
    assert read_csv(ui.export_timeline(".csv"))[0]["word"]


def test_views_fit_a_phone_and_follow_the_theme(ui):
    ui.page.set_viewport_size({"width": 340, "height": 700})
    ui.page.click("text=Try an example")
    ui.expect("#segment-table .marker").not_to_have_count(0)
    ui.wait_until_idle()
    for view in ("Collection", "Rate", "Explore"):
        ui.open_view(view)
        ui.wait_until_idle()
        assert ui.page.evaluate("document.documentElement.scrollWidth") == 340
    ui.page.emulate_media(color_scheme="dark")
    ui.expect("body").to_have_css("background-color", "rgb(18, 22, 26)")
    ui.page.click("#theme")
    ui.expect("body").to_have_css("background-color", "rgb(245, 244, 240)")
    ui.page.click("#forget")
    ui.expect("#welcome").to_be_visible()
