"""The main flows in Firefox: explore, edit a word, export a collection and rate.

The microphone and the playback clock are left out, as both need a sound device in Firefox.
"""

import shutil

import pytest

from tests.server.page.driver import format_label, get_scores, read_csv
from tests.server.page.firefox import open_firefox_tab

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")


@pytest.mark.skipif(not FIREFOX, reason="Firefox is not installed")
def test_main_flows_work_in_firefox(url, analyzer, write_clip, tmp_path):
    paths = [write_clip(f"clips/é{index}.wav", index) for index in range(2)]
    with open_firefox_tab(FIREFOX, tmp_path) as tab:
        tab.load(url)
        tab.set_files("#files", paths)
        expected = [f"{result.arousal:.2f}" for result in analyzer.timeline(paths[0])]
        tab.wait_for_texts("#segment-table td:nth-child(3)", expected)

        tab.click("#add-word input")
        tab.type("wistful\n")
        tab.click(".handle[data-key=wistful] circle", drag_by={"x": -40, "y": -60})
        lexicon_path = tab.download("#save-words", "lexicon.csv")
        assert float(read_csv(lexicon_path)[-1]["arousal"]) > 0.6
        results = analyzer.analyze(paths, lexicon=lexicon_path)

        tab.load(url)
        tab.click("nav [href='#collection']")
        tab.wait_for_texts("#clips td:has(.marker)", list(map(format_label, results)))
        rows = read_csv(tab.download("#export-csv", "affect.csv"))
        assert [(row["file"], float(row["confidence"])) for row in rows] == [
            (path.name, round(result.confidence, 4))
            for path, result in zip(paths, results, strict=True)
        ]

        tab.click("nav [href='#rate']")
        tab.wait_for_texts("#clip-title", ["Clip 1 of 2"])
        tab.click("#rater")
        tab.type("Ann\n435712")
        tab.wait_for_texts("#clip-title", ["All done"])
        rows = read_csv(tab.download("#save-ratings", "ratings.csv"))
        assert {(row["rater"], get_scores(row)) for row in rows} == {("Ann", "435"), ("Ann", "712")}
        assert tab.get_texts("#notice p") == [""]
        assert not tab.errors
