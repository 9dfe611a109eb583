"""Editing words on the map, and keeping them."""

import re

import pytest

import affectmap
from affectmap.output.timelines.formats import render
from tests.server.page.driver import read_csv

DEFAULT_WORDS = ["angry", "happy", "neutral", "sad"]


@pytest.fixture(scope="module")
def analyzer():
    """Which word wins depends on the model's values, and this model is never retrained."""
    return affectmap.load("emotale")


@pytest.fixture
def url(run_server):
    return run_server().url


def test_edited_words_survive_a_reload_and_equal_the_saved_lexicon(
    ui, analyzer, speech_path, monkeypatch, disable_encoder
):
    ui.add_files(speech_path)
    original_results = analyzer.timeline(speech_path)
    first = original_results[0]
    disable_encoder()
    ui.drag_word(first.word, 1.05, 0)
    ui.add_word("<i>Wistful")
    ui.drag_word("<i>wistful", first.valence, first.arousal)
    ui.page.keyboard.press("ArrowRight")
    ui.page.fill("#dominance", f"{round(first.dominance, 2):g}")
    ui.page.press("#width", "ArrowRight")
    ui.expect("#segment-table").to_contain_text("<i>wistful")
    ui.reload()
    ui.expect("#segment-table").to_contain_text("<i>wistful")
    lexicon_path, exported_rows = ui.download("#save-words"), read_csv(ui.export_timeline(".csv"))
    monkeypatch.undo()

    words = {row["word"]: row for row in read_csv(lexicon_path)}
    assert float(words[first.word]["valence"]) == 1
    fields = ("arousal", "valence", "dominance", "valence_spread")
    assert [float(words["<i>wistful"][field]) for field in fields] == pytest.approx(
        [first.arousal, first.valence + 0.02, first.dominance, 0.13], abs=0.006
    )
    results = analyzer.timeline(speech_path, lexicon=lexicon_path)
    ui.expect_timeline_words(results)
    for row, result in zip(exported_rows, results, strict=True):
        assert (row["word"], row["status"]) == (result.word, result.status)
        assert float(row["confidence"]) == pytest.approx(result.confidence, abs=1e-4)

    ui.page.click("#reset-words")
    ui.expect_timeline_words(original_results)
    ui.page.set_input_files("#lexicon-file", lexicon_path)
    ui.expect_timeline_words(results)


def test_new_word_has_any_dominance_and_takes_the_dots_under_it(ui, analyzer, speech_path):
    ui.add_files(speech_path)
    first = analyzer.timeline(speech_path)[0]
    ui.page.click(f"[aria-label='Remove {first.word}']")
    ui.add_word("mine")
    ui.expect("#any-dominance").to_be_checked()
    ui.drag_word("mine", first.valence, first.arousal)
    ui.expect("#segment-table tbody tr:first-child").to_contain_text("mine")
    assert read_csv(ui.download("#save-words"))[-1]["dominance"] == ""


def test_words_survive_a_second_tab_and_a_restart_with_other_words(open_tab, run_server, tmp_path):
    server = run_server()
    ui, other_tab = open_tab(server.url), open_tab(server.url)
    ui.expect("#model strong, .model-name").to_have_text(["emotale"] * 3)
    ui.add_word("wistful")
    other_tab.add_word("giddy")
    other_tab.page.close()
    ui.reload()
    ui.expect(".handle").to_have_text([*DEFAULT_WORDS, "wistful", "giddy"])

    server.stop()
    run_server(server.port, words="calm,bored")
    ui.expect(".handle").to_have_text(["calm", "bored", "wistful", "giddy"])
    ui.expect("#notice").to_contain_text("Yours are kept: wistful, giddy")

    (path := tmp_path / "mine.csv").write_text("word,arousal,valence,dominance\nwry,0.3,0.6,\n")
    ui.dialog_answer = None
    with ui.page.expect_event("dialog"):
        ui.page.set_input_files("#lexicon-file", path)
    assert "wistful, giddy" in ui.dialog_messages[-1]
    ui.reload()
    ui.expect(".handle").to_have_text(["calm", "bored", "wistful", "giddy"])


def test_exported_picture_has_the_colors_of_the_page(ui, analyzer, speech_path):
    ui.add_files(speech_path)
    ui.add_word("bored")
    ui.expect("#words .name").to_have_count(5)
    result = analyzer.timeline(speech_path)[0]
    words = [*DEFAULT_WORDS, "bored"]
    pictures = {}
    for word in words:
        row = type(result)(**vars(result) | {"word": word, "status": "ok"})
        pictures[word] = render("svg", [row], 11, words=words).decode().lower()
    for word in words:
        fill = ui.page.locator(f".handle[data-key={word}] path").evaluate(
            "path => getComputedStyle(path).fill"
        )
        color = "#" + bytes(map(int, re.findall(r"\d+", fill))).hex()
        # A picture uses a color most often when its one row has that word.
        assert max(words, key=lambda other: pictures[other].count(color)) == word
        assert color in pictures[word]
