import base64
import json
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import affectmap
from affectmap.cli.ratings import ratings
from affectmap.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")

app = typer.Typer()
app.command()(ratings)


def run_ratings(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def write_manifest(path, words=("angry", "sad"), raters=("ann", "bob", "cy"), clips=50, drop=()):
    """Three ratings of arousal and valence on 1–7 for each clip."""
    rng = np.random.default_rng(0)
    rows = [
        {
            "file": f"{path.stem}{clip}.wav",
            "speaker": f"s{clip * 2 // clips}",
            "rater": raters[(3 * clip + turn) % len(raters)],
            "word": words[clip % len(words)],
            "arousal": rng.integers(1, 5) + 3 * (clip % 2),
            "valence": rng.integers(1, 8),
        }
        for clip in range(clips)
        for turn in range(3)
    ]
    pd.DataFrame(rows).drop(columns=list(drop)).to_csv(path, index=False)
    return path


@pytest.fixture
def labels(tmp_path):
    return write_manifest(tmp_path / "labels.csv")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.links = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)

    def get_picture_texts(self):
        prefix = "data:image/svg+xml;base64,"
        images = [link.removeprefix(prefix) for link in self.links if link.startswith(prefix)]
        return [set(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for svg in images]


def test_json_has_null_for_undefined_values(labels):
    text = run_ratings(labels, "--scale", "1:7", "--format", "json")
    report = json.loads(text, parse_constant=pytest.fail)
    assert (report["kappa"], report["no_agreement"]) == (1, 0)
    assert report["alpha"]["arousal"] > 0.5
    assert report["alpha"]["dominance"] is None
    assert [rater["dominance_bias"] for rater in report["raters"]] == [None] * 3
    assert len(report["ceiling"]["scores"]) == 3 * 4
    assert report["ceiling"]["ranking"][0]["dimension"] == "arousal"
    assert report["comparison"] is None


def test_text_matches_json(labels):
    report = json.loads(run_ratings(labels, "--scale", "1:7", "--format", "json"))
    lines = [" ".join(line.split()) for line in run_ratings(labels, "--scale", "1:7").splitlines()]
    recalls = [
        f"{100 * row['unweighted_recall']:.1f} / {100 * row['weighted_recall']:.1f}"
        for row in report["ceiling"]["scores"]
        if row["dimensions"] == "valence"
    ]
    assert f"Alpha, arousal {report['alpha']['arousal']:.3f}" in lines
    assert "Alpha, dominance –" in lines
    assert "V " + " ".join(recalls) in lines


def test_html_is_self_contained_and_reproducible(labels):
    html = run_ratings(labels, "--scale", "1:7", "--format", "html")
    page = Page(html)
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert "script" not in page.tags
    assert len(page.get_picture_texts()) == 4
    assert html == run_ratings(labels, "--scale", "1:7", "--format", "html")


def test_two_corpora_are_compared(labels, tmp_path):
    other = write_manifest(tmp_path / "other.csv", words=("sad", "happy"))
    arguments = [f"{labels}@1:7", f"{other}@0:10", "--format"]
    (sad,) = json.loads(run_ratings(*arguments, "json"))["comparison"]["differences"]
    assert sad["word"] == "sad"
    assert sad["arousal"] == pytest.approx(2.5 / 10 - 4.5 / 6, abs=0.05)
    for picture in Page(run_ratings(*arguments, "html")).get_picture_texts()[:2]:
        assert {"labels", "other", "angry", "happy", "sad"} <= picture


def test_ratings_files_about_the_same_clips_are_joined(tmp_path):
    labels = write_manifest(tmp_path / "labels.csv", drop=["valence"])
    paths = []
    for rater, rows in pd.read_csv(labels).groupby("rater"):
        paths.append(tmp_path / f"{rater}.csv")
        rows.to_csv(paths[-1], index=False)
    options = ["--scale", "1:7", "--format", "json"]
    joined, expected = (json.loads(run_ratings(*files, *options)) for files in (paths, [labels]))
    assert (len(joined["raters"]), joined["comparison"]) == (3, None)
    assert joined["alpha"]["arousal"] == pytest.approx(expected["alpha"]["arousal"])
    others = [write_manifest(tmp_path / name) for name in ("x.csv", "y.csv")]
    with pytest.raises(InputError, match="At most two corpora"):
        run_ratings(labels, *others, *options)


def test_user_text_is_escaped(tmp_path):
    words = ("<b>$\\bad{$</b>", "_[red]怒り:smile:")
    raters = ("<script>x</script>", "[/bold]", "a\x1b[2Jb")
    path = write_manifest(tmp_path / "[link]&.csv", words, raters)
    text = run_ratings(path, "--scale", "1:7")
    assert all(name in text for name in (*words, *raters[:2], "a\\x1b[2Jb", "[link]&"))
    page = Page(run_ratings(path, "--scale", "1:7", "--format", "html"))
    assert not page.tags & {"b", "script"}
    assert {*words, *raters} <= set(page.text)
    assert {*words, "[link]&"} <= page.get_picture_texts()[0]


def test_large_tables_are_truncated_except_in_json(tmp_path):
    words, raters = [f"word{n}" for n in range(60)], [f"rater{n}" for n in range(1000)]
    path = write_manifest(tmp_path / "crowd.csv", words, raters, 1200)
    result = affectmap.ratings(path, scale="1:7", protocol="speakers", words=words[:9])
    assert len(result.render("table").splitlines()) < 150
    html = result.render("html")
    assert html.count("<tr>") < 100
    assert "Only the 8 commonest words are drawn" in html
    report = json.loads(result.render("json"))
    assert (len(report["raters"]), len(report["words"])) == (1000, 60)


@pytest.mark.parametrize("output_format", ["table", "json", "html"])
@pytest.mark.parametrize(
    ("options", "note"),
    [
        ({"drop": ["word"]}, "No clip has a category"),
        ({"drop": ["arousal", "valence"]}, "No clip is rated for arousal"),
        ({"clips": 1}, "There is no ceiling"),
    ],
)
def test_every_format_notes_missing_data(tmp_path, output_format, options, note):
    path = write_manifest(tmp_path / "partial.csv", **options)
    assert note in run_ratings(path, "--scale", "1:7", "--format", output_format)


@pytest.mark.parametrize(
    ("name", "options", "start"),
    [
        ("new/report.HTML", [], "<!DOCTYPE html>"),
        ("report.json", [], "{"),
        ("report.txt", [], "Ratings of"),
        ("report.html", ["--format", "json"], "{"),
    ],
)
def test_format_defaults_to_output_suffix(tmp_path, name, options, start):
    path = write_manifest(tmp_path / "votes.csv", drop=["arousal", "valence"])
    assert run_ratings(path, "-o", tmp_path / name, *options) == ""
    assert (tmp_path / name).read_text(encoding="utf-8").startswith(start)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--format", "csv"], "Use one of table, json, html"),
        (["-o", "report.pdf"], "Set `output_format`"),
        (["-o", "."], "is a directory"),
        (["-o", "report.json"], "as `scale`"),
    ],
)
def test_invalid_options_write_nothing(labels, monkeypatch, options, message):
    monkeypatch.chdir(labels.parent)
    with pytest.raises(InputError, match=message):
        run_ratings(labels, *options)
    assert list(labels.parent.iterdir()) == [labels]


def test_manifest_is_never_overwritten(labels, tmp_path):
    before, first = labels.read_bytes(), write_manifest(tmp_path / "first.csv")
    for corpora in ([labels], [f"{labels}@1:7"], [first, labels]):
        with pytest.raises(InputError, match="is an input"):
            run_ratings(*corpora, "--scale", "1:7", "--format", "json", "-o", labels)
    assert labels.read_bytes() == before


def test_write_from_python_matches_the_command_and_protects_inputs(tmp_path):
    labels = write_manifest(tmp_path / "votes.csv", drop=["arousal", "valence"])
    report = affectmap.ratings(labels)
    report.write(tmp_path / "report.txt")
    text = (tmp_path / "report.txt").read_text(encoding="utf-8")
    assert text == str(report) == run_ratings(labels)
    with pytest.raises(InputError, match="is an input"):
        report.write(labels, output_format="json", overwrite=True)


def test_only_reports_are_replaced_in_corpus_directory(tmp_path):
    consensus, partitions = tmp_path / "Labels/labels_consensus.csv", tmp_path / "Partitions.txt"
    consensus.parent.mkdir()
    consensus.write_text("FileName,EmoClass,EmoAct,EmoVal,EmoDom\na.wav,N,4,4,4\n")
    partitions.write_text("Train; a.wav\n")
    for corpus in (tmp_path, consensus):
        with pytest.raises(InputError, match="file of the corpus"):
            run_ratings(corpus, "-o", partitions)
    report = tmp_path / "report.json"
    report.write_text('{"notes": "written by hand"}')
    with pytest.raises(InputError, match="`overwrite=True`"):
        run_ratings(tmp_path, "-o", report)
    run_ratings(tmp_path, "-o", report, "--overwrite")
    run_ratings(tmp_path, "-o", report)
    assert json.loads(report.read_text(encoding="utf-8"))["clip_count"] == 1


def test_command_module_has_no_heavy_imports():
    code = "import sys, affectmap.cli.ratings, affectmap.cli.training; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "sklearn", "matplotlib", "jinja2"} & set(loaded)


def test_html_names_each_test_set(labels):
    table = pd.read_csv(labels)
    clip = table["file"].str.extract(r"(\d+)", expand=False).astype(int)
    split = pd.cut(clip, [-1, 29, 37, 49], labels=["train", "test1", "test2"])
    table.assign(split=split, speaker=split).to_csv(labels, index=False)
    html = run_ratings(labels, "--scale", "1:7", "--format", "html")
    for phrase in ("the 8 clips of test1", "the 12 clips of test2"):
        assert f"in percent on {phrase}" in html
        assert f"Recall on {phrase}" in html
