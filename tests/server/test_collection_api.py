"""The collection routes, against `analyze` and `summarize` as the oracles."""

import codecs
import csv
import io
import json

import openpyxl
import pytest
import soundfile

import affectmap
from affectmap.avd.results import get_column_types
from affectmap.inputs.lexicon import make_lexicon_rows
from affectmap.output.rows import write_rows

NAMES = ["ann/é.wav", "ann/broken.wav", "=ben/a.wav", "=ben/b.wav"]
WORDS = "bored,angry,calm"


@pytest.fixture(scope="module")
def paths(tmp_path_factory, speech):
    directory = tmp_path_factory.mktemp("collection")
    paths = [directory / name for name in NAMES]
    for index, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        soundfile.write(path, speech[: 20_000 + 8000 * index], 13_000 + 2000 * index)
    paths[1].write_text("no audio")
    paths[3].write_bytes(paths[3].read_bytes()[:-1000])  # Truncated, so its row has a note.
    return paths


@pytest.fixture(scope="module")
def rows(client, paths):
    files = [("file", (name, path.read_bytes())) for name, path in zip(NAMES, paths, strict=True)]
    return client.post("/analyze", files=files, data={"impressions": True}).json()["rows"]


@pytest.fixture(scope="module")
def expected_rows(analyzer, paths):
    results = analyzer.analyze(paths, words=WORDS)
    return [
        result.to_dict(results.words) | {"file": name}
        for name, result in zip(NAMES, results, strict=True)
    ]


@pytest.fixture
def export(client, analyzer, rows):
    collection = json.dumps({"words": make_lexicon_rows(analyzer.words(WORDS)), "rows": rows})
    return lambda output_format: (
        client.post(
            "/collection/export", files={"collection": collection}, data={"format": output_format}
        ).content
    )


def test_collection_csv_equals_analyze_with_a_byte_order_mark(
    export, expected_rows, tmp_path, disable_encoder
):
    disable_encoder()
    write_rows(expected_rows, get_column_types(WORDS.split(",")), "csv", tmp_path / "expected.csv")
    content = export("csv")
    assert content == codecs.BOM_UTF8 + (tmp_path / "expected.csv").read_bytes()
    assert next(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))["file"] == "ann/é.wav"


def test_collection_xlsx_equals_analyze_and_names_the_model(export, expected_rows, analyzer):
    workbook = openpyxl.load_workbook(io.BytesIO(export("xlsx")))
    header, *values = workbook["clips"].values
    for cells, expected in zip(values, expected_rows, strict=True):
        assert dict(zip(header, cells, strict=True)) == pytest.approx(expected, abs=5.1e-5)
    assert {cell.data_type for cell in workbook["clips"]["A"]} == {"s"}
    assert dict(workbook["about"].values)["model"] == analyzer.model.name


def test_collection_summary_equals_summarize(client, analyzer, paths, rows):
    request = {"by": "directory", "rows": rows}
    groups = client.post("/collection/summary", json=request).json()["groups"]
    expected = affectmap.summarize(analyzer.analyze(paths), by="directory").groups
    assert [group["directory"] for group in groups] == ["=ben", "ann"]
    for column in ("clip_count", "error_count", "speech_seconds", "arousal_mean", "valence_p95"):
        assert [group[column] for group in groups] == pytest.approx(
            expected[column].tolist(), abs=1e-4
        )


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("who.csv", "file,speaker\na.wav,Ann\ny/b.wav,Ben\n", {"x/a.wav": "Ann", "y/b.wav": "Ben"}),
        ("who.csv", "file,speaker\nb.wav,Ben\nother.wav,Cy\n", {}),
        ("who.csv", "file,speaker\na.wav,Ann\na.wav,Ben\n", {}),
        ("all.csv", "file,start,end\na.wav,0,1\nother.wav,0,1\n", ["x/a.wav"]),
        ("all.rttm", "SPEAKER a 1 0 1 <NA> <NA> ann <NA> <NA>\n", ["x/a.wav"]),
        ("other.csv", "start,end\n0,1\n", []),
    ],
)
def test_annotation_match_finds_only_unambiguously_named_recordings(
    client, name, content, expected
):
    data = {"names": json.dumps(["x/a.wav", "x/b.wav", "y/b.wav"])}
    match = client.post("/annotations/match", files={"file": (name, content)}, data=data).json()
    assert match["speakers" if isinstance(expected, dict) else "segments"] == expected
    assert match["has_names"] == (name != "other.csv")
