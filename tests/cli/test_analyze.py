import io
import json
import os
import subprocess
import sys

import pandas as pd
import pyarrow.parquet as pq
import pytest
import soundfile

COLUMNS = ["file", "start", "end", "arousal", "valence", "dominance", "word", "confidence"]
COLUMNS += ["p_angry", "p_happy", "p_neutral", "p_sad", "status"]


@pytest.fixture
def directory(tmp_path, speech):
    soundfile.write(tmp_path / "=größe.wav", speech, 16_000)
    (tmp_path / "broken.wav").write_text("not audio")
    return tmp_path


def test_analyze_formats_equal_python_results(run, analyzer, directory):
    expected = analyzer.analyze(directory).to_dataframe()
    readers = {"csv": pd.read_csv, "parquet": pd.read_parquet}
    readers["jsonl"] = lambda path: pd.read_json(path, lines=True)
    for suffix, read in readers.items():
        process = run("analyze", directory, "-o", directory / f"out.{suffix}")
        assert (process.returncode, process.stdout) == (1, "")
        actual = read(directory / f"out.{suffix}")
        assert list(actual.columns[: len(COLUMNS)]) == COLUMNS
        pd.testing.assert_frame_equal(
            actual[COLUMNS], expected[COLUMNS], check_dtype=False, atol=1e-4
        )
    metadata = pq.read_schema(directory / "out.parquet").metadata
    assert metadata[b"affectmap.model"].decode() == analyzer.model.name


def test_analyze_pipes_utf8_csv_without_formulas(run, directory):
    ascii_only = {**os.environ, "PYTHONIOENCODING": "ascii"}
    process = run("analyze", "=größe.wav", cwd=directory, env=ascii_only)
    assert process.returncode == 0
    assert pd.read_csv(io.StringIO(process.stdout))["file"].tolist() == ["./=größe.wav"]


def test_analyze_table_shows_the_cause_of_an_error(run, directory):
    output = run("analyze", "*.wav", "--format", "table", cwd=directory).stdout
    assert max(map(len, output.splitlines())) <= 80
    assert output.split()[:7] == [
        "arousal",
        "valence",
        "dominance",
        "word",
        "conf.",
        "status",
        "file",
    ]
    assert output.splitlines()[1].endswith("=größe.wav")
    assert "error broken.wav it is not a known audio" in " ".join(output.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--words", "angri"], "Did you mean angry"),
        (["--format", "xml"], "no format 'xml'"),
        (["--format", "parquet"], "needs a file"),
        (["--model", "nowhere"], "not a model"),
        (["--lexicon", "nothing.csv"], "nothing.csv cannot be read"),
        (["broken.wav", "-o", "broken.wav", "--format", "csv"], "is an input"),
    ],
)
def test_analyze_usage_error_exits_with_2(run, directory, arguments, message):
    process = run("analyze", "--example", *arguments, cwd=directory)
    assert (process.returncode, process.stdout) == (2, "")
    assert message in process.stderr
    assert "Traceback" not in process.stderr
    assert (directory / "broken.wav").read_text() == "not audio"


@pytest.mark.parametrize(
    ("arguments", "forbidden"),
    [
        (["--help"], {"numpy", "rich"}),
        (
            ["analyze", "--example"],
            {"torch", "onnx", "pandas", "sklearn", "scipy", "huggingface_hub"},
        ),
    ],
)
def test_cli_does_not_import_heavy_libraries(analyzer, arguments, forbidden):
    analyzer.load_encoder()
    command = [sys.executable, "-m", "affectmap", *arguments]
    offline = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1", "HF_HUB_OFFLINE": "1"}
    process = subprocess.run(command, capture_output=True, text=True, env=offline, check=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & forbidden


def test_words_lists_sources_and_marks_uncovered_words(run):
    output = run("words", "--model", "emotale", "--format", "jsonl").stdout
    rows = {row["word"]: row for row in map(json.loads, output.splitlines())}
    assert len(rows) >= 30
    assert (rows["angry"]["source"], rows["angry"]["covered"]) == ("ratings in emotale", True)
    assert (rows["fearful"]["source"][:7], rows["fearful"]["covered"]) == ("Glasgow", False)


def test_words_measured_from_a_table_serve_analyze_and_a_plot(run, tmp_path):
    (tmp_path / "r.csv").write_text(
        "word,arousal,valence,dominance\nAnger,5,1,4\nang,4,2,5\nwry,2,3,3\n"
    )
    assert "--scale" in run("words", "--from", "r.csv", cwd=tmp_path).stderr
    run("words", "--from", "r.csv", "--scale", "1:5", "-o", "w.csv", cwd=tmp_path, check=True)
    angry = pd.read_csv(tmp_path / "w.csv", index_col="word").loc["angry"]
    assert angry[["arousal", "valence", "dominance"]].tolist() == [0.875, 0.125, 0.875]
    header = run("analyze", "--example", "--lexicon", "w.csv", cwd=tmp_path).stdout.splitlines()[0]
    assert ",confidence,p_angry,p_wry,status" in header
    run("words", "--lexicon", "w.csv", "-o", "w.svg", cwd=tmp_path, check=True)
    assert ">wry</text>" in (tmp_path / "w.svg").read_text(encoding="utf-8")
