"""The Collection view."""

import re

import numpy as np
import openpyxl
import pytest
import soundfile

import affectmap
from affectmap.avd.results import get_column_types
from affectmap.output.rows import write_rows
from affectmap.server.settings import Limits
from tests.server.page.driver import format_label, read_csv

NAMES = [f"corpus/{speaker}/é{index}.wav" for speaker in ("ann", "ben") for index in range(3)]
FILE_CELLS = "#clips td.file"


@pytest.fixture
def results(ui, analyzer, write_clip, tmp_path, monkeypatch):
    """Add a directory, and return what `analyze` gives for it."""
    for variant, name in enumerate(NAMES):
        write_clip(name, variant)
    (tmp_path / "corpus" / "notes.pdf").write_text("no audio")
    ui.page.set_input_files("#directory", tmp_path / "corpus")
    ui.expect(FILE_CELLS).to_have_text(NAMES)
    ui.wait_until_idle()
    monkeypatch.chdir(tmp_path)
    return analyzer.analyze("corpus")


def test_collection_sorts_filters_plays_and_exports_the_values_of_analyze(ui, results, tmp_path):
    ui.expect("#notice").to_contain_text("corpus/notes.pdf")
    ui.page.click("#notice button")
    ui.expect("#clips td:has(.marker)").to_have_text(list(map(format_label, results)))
    rows = [result.to_dict(results.words) | {"base_directory": None} for result in results]
    write_rows(rows, get_column_types(results.words), "csv", tmp_path / "expected.csv")
    assert read_csv(ui.download("#export-csv")) == read_csv(tmp_path / "expected.csv")

    ranked = sorted(results, key=lambda result: -result.arousal)
    ui.page.click("#clips th >> text=Arousal")
    ui.expect(FILE_CELLS).to_have_text([result.file for result in ranked])
    ui.page.mouse.click(*ui.get_map_position(ranked[0].valence, ranked[0].arousal))
    ui.expect("#clips tr[aria-current=true] .file").to_have_text(ranked[0].file)
    ui.page.click(f"{FILE_CELLS} >> text={ranked[-1].file}")
    ui.expect("#clips.playing tr[aria-current=true] .file").to_have_text(ranked[-1].file)

    ui.page.select_option("#category-filter", ranked[0].word)
    ui.expect(FILE_CELLS).to_have_text(
        [each.file for each in ranked if each.word == ranked[0].word]
    )
    ui.page.select_option("#category-filter", "All words")
    ui.page.fill("#text-filter", "BEN/")
    ui.page.get_by_label("Select all that match").check()
    ui.page.get_by_label(f"Select {NAMES[3]}").uncheck()
    ui.page.fill("#text-filter", "")
    ui.expect("#export-label").to_have_text("Export 2 selected clips")
    _, *cells = openpyxl.load_workbook(ui.download("#export-xlsx")).active.values
    expected = [(each.file, round(each.arousal, 4)) for each in ranked if each.file in NAMES[4:]]
    assert [(row[0], row[3]) for row in cells] == expected


def test_collection_groups_show_the_figures_of_summarize(ui, results, tmp_path):
    groups = affectmap.summarize(results, by="directory").groups
    ui.page.select_option("#group-by", "directory")
    ui.expect("#groups td.group").to_have_text(["corpus/ann", "corpus/ben"])
    means = [re.compile(f"^{mean:.2f}") for mean in groups["arousal_mean"]]
    ui.expect("#groups td:nth-child(4)").to_have_text(means)

    lines = [f"ann/é{index}.wav,Ann" for index in range(3)]
    (table := tmp_path / "who.csv").write_text("\n".join(["file,speaker", *lines]), "utf-8")
    ui.add_files(table)
    ui.page.fill("#text-filter", "ben/")
    ui.page.get_by_label("Select all that match").check()
    ui.dialog_answer = "Ben"
    ui.page.click("#set-speaker")
    ui.reload()
    ui.page.select_option("#group-by", "speaker")
    ui.expect("#groups td.group").to_have_text(["Ann", "Ben"])
    ui.expect("#groups td:nth-child(4)").to_have_text(means)


def test_collection_lists_failures_and_retries_them_all(ui, write_clip, tmp_path):
    (broken := tmp_path / "broken.wav").write_text("no audio")
    ui.open_view("Collection")
    ui.page.route("**/analyze", lambda route: route.fulfill(status=500))
    ui.add_files(write_clip("a.wav", 0), write_clip("b.wav", 1), broken)
    ui.expect("#failures summary").to_have_text("3 recordings failed")
    ui.page.unroute("**/analyze")
    ui.page.click("#retry-all")
    ui.expect("#clips td .marker").to_have_count(2)
    ui.expect("#failures li").to_have_text([re.compile("broken.wav .*not a known audio")])
    ui.wait_until_idle()
    assert read_csv(ui.download("#export-csv"))[2]["status"] == "error"


def test_collection_batch_with_a_refused_clip_scores_the_others(
    open_tab, run_server, write_clip, speech, tmp_path
):
    soundfile.write(long_path := tmp_path / "long.wav", np.resize(speech, 160_000), 16_000)
    ui = open_tab(run_server(limits=Limits(max_minutes=0.1)).url)
    ui.open_view("Collection")
    ui.add_files(write_clip("a.wav", 0), long_path, write_clip("z.wav", 1))
    ui.expect("#clips td .marker").to_have_count(2)
    ui.expect("#failures li").to_have_text([re.compile("^long.wav .*--max-minutes")])


def test_collection_refuses_over_a_thousand_recordings(ui):
    files = [
        {"name": f"{index}.wav", "mimeType": "audio/wav", "buffer": b""} for index in range(1001)
    ]
    ui.page.set_input_files("#files", files)
    ui.expect("#notice").to_contain_text("the page holds up to 1,000")
    ui.expect("#welcome").to_be_visible()
