"""Rating as a study: raters, the fixed sample, and what a rating belongs to."""

import re

import numpy as np
import soundfile
from typer.testing import CliRunner

from affectmap.cli import app
from affectmap.corpora import read_corpus
from tests.server.page.driver import get_scores


def get_clip(row):
    return row["file"], row["start"], row["end"], row["channel"]


def test_raters_take_turns_on_one_sample_and_keep_their_own_ratings(
    ui, write_clip, tmp_path, monkeypatch
):
    ui.add_files(*(write_clip(f"={index}, ü.wav", index) for index in range(12)))
    ui.open_view("Rate")
    ui.page.select_option("#sample-size", "10")
    ui.expect("#clip-title").to_have_text("Clip 1 of 10")
    assert not re.search(r"\b(angry|happy|neutral|sad)\b", ui.page.inner_text("body"))

    scores = [f"{1 + index % 7}{1 + 3 * index % 7}{1 + index // 2}" for index in range(10)]
    keys = "".join(scores)
    ui.switch_rater("Ann")
    ui.page.keyboard.type(keys[:11] + "7")
    ui.page.keyboard.press("Backspace")
    ui.page.keyboard.type(keys[11:14])
    ui.reload()
    ui.expect_clip(5)
    ui.expect(".scale.active").to_contain_text("Dominance")
    ui.page.keyboard.type(keys[14:])
    ui.expect("#clip-title").to_have_text("All done")

    ui.switch_rater("Ben")
    ui.expect("#clip-title").to_have_text("Clip 1 of 10")
    ui.page.keyboard.type("435" + "111" * 9)
    ui.expect("#rater").to_have_value("Ben")
    ui.switch_rater("ANN")
    ui.expect("#raters li").to_have_text(["Ann 10", "Ben 10"])
    ui.page.click("#speakers summary")
    ui.page.locator("#speaker-fields input").first.fill("Cy")

    rows = ui.save_ratings()
    ann, ben = (
        {get_clip(row): get_scores(row) for row in rows if row["rater"] == name}
        for name in ("Ann", "Ben")
    )
    assert sorted(ann.values()) == sorted(scores)
    assert {ben[clip] for clip in ann if ann[clip] == scores[0]} == {"435"}
    assert ann.keys() == ben.keys()
    assert "Cy" in {row["speaker"] for row in rows}
    corpus = read_corpus(tmp_path / "ratings.csv")
    assert (len(corpus.clips), len(corpus.ratings)) == (10, 20)

    commands = [command.split()[1:] for command in ui.page.locator("#study code").all_inner_texts()]
    assert [command[0] for command in commands] == ["ratings", "evaluate", "train"]
    monkeypatch.chdir(tmp_path)
    for command in commands:
        assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    assert (tmp_path / "mine" / "model.json").exists()


def test_rating_is_revisited_deleted_and_renamed(ui, write_clip):
    ui.add_files(*(write_clip(f"{index}.wav", index) for index in range(3)))
    ui.start_rating()
    ui.page.keyboard.type("111222333")
    ui.page.click("#own-ratings summary")
    ui.page.click("#own-ratings li:has-text('Clip 1') >> text=Revisit")
    ui.expect("#scales [aria-pressed=true]").to_have_text(["1", "1", "1"])
    ui.page.keyboard.type("765")
    ui.page.click("#own-ratings li:has-text('Clip 2') >> text=Delete")
    ui.expect_clip(2)
    ui.dialog_answer = "Dee"
    ui.page.click("#rename-rater")
    ratings = {(row["rater"], get_scores(row)) for row in ui.save_ratings()}
    assert ratings == {("Dee", "765"), ("Dee", "333")}


def test_channel_is_played_alone_and_exported(ui, analyzer, speech, tmp_path):
    first = np.pad(speech[4000:28_000], (0, 40_000))
    stereo = np.stack([first, np.roll(first, 36_000)], axis=1)
    soundfile.write(path := tmp_path / "call.wav", stereo, 16_000)
    ui.add_files(path)
    ui.page.check("#channels")
    ui.expect("#segment-table").to_contain_text("channel 2")
    ui.wait_until_idle()
    played = []
    ui.page.route("**/playable", lambda route: played.append(route) or route.continue_())
    ui.start_rating()
    ui.page.keyboard.type("111777")
    rows = ui.save_ratings()
    expected = analyzer.timeline(path, channels=True)
    assert [(row["channel"], float(row["start"])) for row in rows] == [
        (str(result.channel), round(result.start, 4)) for result in expected
    ]
    assert len(played) == 2
    rescored = analyzer.analyze(tmp_path / "ratings.csv")
    assert [result.channel for result in rescored] == [1, 2]


def test_rating_follows_the_content_and_not_the_file_name(ui, write_clip):
    first, second = write_clip("1/take1.wav", 0), write_clip("2/take1.wav", 1)
    ui.add_files(first)
    ui.start_rating()
    ui.page.keyboard.type("111")
    ui.open_view("Explore")
    ui.page.click("#remove")
    ui.add_files(second)
    ui.start_rating()
    ui.expect("#scales [aria-pressed=true]").to_have_count(0)
    ui.expect("#replaced-ratings").to_contain_text("1 rating of an earlier take1.wav")
    ui.page.keyboard.type("777")
    assert [(row["file"], get_scores(row)) for row in ui.save_ratings()] == [("take1.wav", "777")]

    ui.drop_files({"old.wav": first})
    ratings = [(row["file"], get_scores(row)) for row in ui.save_ratings()]
    assert ratings == [("old.wav", "111"), ("take1.wav", "777")]


def test_backspace_returns_to_the_last_rated_clip_after_files_are_added(ui, write_clip):
    ui.add_files(*(write_clip(f"{index}.wav", index) for index in range(4)))
    ui.start_rating()
    ui.page.keyboard.type("111222333")
    ui.add_files(*(write_clip(f"{index}.wav", index) for index in range(4, 8)))
    ui.expect("#clip-title").to_have_text("Clip 4 of 8")
    ui.page.keyboard.type("444")
    ui.page.keyboard.press("Backspace")
    ui.expect_clip(4)
    ui.page.keyboard.type("7")
    assert sorted(map(get_scores, ui.save_ratings())) == ["111", "222", "333", "447"]


def test_sample_waits_for_queued_files_and_names_failed_ones(ui, write_clip, tmp_path):
    (broken := tmp_path / "broken.wav").write_text("no audio")
    ui.add_files(write_clip("a.wav", 0))
    held_routes = []
    ui.page.route("**/hear", lambda route: held_routes.append(route))
    with ui.page.expect_request("**/hear"):
        ui.page.set_input_files("#files", write_clip("b.wav", 1))
    ui.open_view("Rate")
    ui.expect("#sample-notices").to_contain_text("drawn when all recordings are analyzed")
    ui.expect("#clip").to_be_hidden()
    held_routes[0].continue_()
    ui.page.unroute("**/hear")
    ui.expect("#clip-title").to_have_text("Clip 1 of 2")
    sample_id = ui.page.inner_text("#sample-id")

    ui.add_files(broken)
    ui.expect("#sample-notices").to_contain_text("broken.wav failed")
    ui.expect("#clip").to_be_hidden()
    ui.page.click("text=Go on without")
    ui.expect("#sample-id").to_have_text(sample_id)


def test_no_clip_is_rated_by_a_double_click_or_before_it_is_played(ui, write_clip):
    ui.add_files(write_clip("a.wav", 0), write_clip("b.wav", 1))
    ui.start_rating()
    ui.page.keyboard.type("12")
    ui.page.dblclick("[data-key=dominance3]")
    ui.expect_clip(2)
    ui.expect("#scales [aria-pressed=true]").to_have_count(0)

    ui.page.add_init_script("Object.defineProperty(navigator, 'userActivation', { value: {} })")
    ui.reload()
    ui.expect_clip(2)
    ui.page.keyboard.type("5")
    ui.expect("#listen-first").to_be_visible()
    ui.expect("#scales [aria-pressed=true]").to_have_count(0)
