import io
import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pandas as pd
import pyarrow.parquet as pq
import pytest
import soundfile
import textgrid
from distributed import LocalCluster
from typer.testing import CliRunner

from affectmap import InputError
from affectmap.cli import app
from affectmap.inference.timeline import TimelineInput
from affectmap.inference.timeline_output import TimelineDestination
from affectmap.inputs.annotations.segments import Annotation

RAW = ("--sample-rate", "16000")
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def start_live(*options):
    command = [sys.executable, "-m", "affectmap", "timeline", "-", "--format", "jsonl", *options]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def read_first_row(process, content):
    """The row that appears while the input is still open."""
    with ThreadPoolExecutor(1) as pool:
        line = pool.submit(process.stdout.readline)
        process.stdin.write(content)
        process.stdin.flush()
        try:
            return json.loads(line.result(timeout=120))
        except TimeoutError:
            process.kill()
            raise


@pytest.mark.parametrize("options", [RAW, ()])
def test_live_rows_appear_early_and_equal_the_files(analyzer, talk, talk_file, options):
    expected = analyzer.timeline(talk_file)
    content = talk.tobytes() if options else talk_file.read_bytes()
    due = 2 * round((expected[0].end + 0.4) * 16_000) + 1
    with start_live(*options) as process:
        rows = [read_first_row(process, content[:due])]
        process.stdin.write(content[due:])
        process.stdin.close()
        rows += map(json.loads, process.stdout)
    assert process.returncode == 0
    assert [(row["file"], row["start"], row["arousal"], row["word"]) for row in rows] == [
        ("-", row.start, round(row.arousal, 4), row.word) for row in expected
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGINT for one process")
def test_ctrl_c_finishes_a_live_timeline(talk):
    with start_live(*RAW, "--hop", "1") as process:
        assert read_first_row(process, talk[:24_000].tobytes())["end"] == 1
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 0
        assert json.loads(process.stdout.read())["start"] == 1


def test_timeline_pairs_a_directory_of_textgrids(run, talk_file, tmp_path):
    for directory in ("audio", "grids"):
        (tmp_path / directory).mkdir()
    for name in ("a", "b", "unpaired"):
        shutil.copy(talk_file, tmp_path / "audio" / f"{name}.wav")
    for name in ("a", "b"):
        grid, tier = textgrid.TextGrid(), textgrid.IntervalTier("turns")
        tier.add(1, 4.25, f"={name}")
        grid.append(tier)
        grid.write(str(tmp_path / "grids" / f"{name}.TextGrid"))
    command = ("timeline", "audio", "--segments", "grids", "--tier", "turns", "-o")
    assert run(*command, "out", cwd=tmp_path).returncode == 1
    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert written == {"a.TextGrid", "b.TextGrid", "timeline.csv"}
    table = pd.read_csv(tmp_path / "out" / "timeline.csv")
    assert table.text[:2].tolist() == ["'=a", "'=b"]
    assert (table.speaker[0], table.end[0], table.status[2]) == ("turns", 4.25, "error")
    copy = textgrid.TextGrid.fromFile(str(tmp_path / "out" / "b.TextGrid"))
    assert copy.getFirst("turns-emotion")[1].mark.rstrip("?") == table.word[1]
    refused = run(*command, "grids", cwd=tmp_path)
    assert (refused.returncode, "is an input" in refused.stderr) == (2, True)


def test_timeline_on_a_cluster_equals_local_rows(talk, talk_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write(tmp_path / "other.flac", talk[:64_000], 16_000)
    command = ("talk.wav", "missing.wav", "other.flac", "--baseline", "other.flac")
    local = invoke_timeline(*command)
    with LocalCluster(
        n_workers=1, threads_per_worker=2, processes=False, protocol="tcp", **LOOPBACK
    ) as cluster:
        remote = invoke_timeline(*command, "--cluster", cluster.scheduler_address)
    assert remote == local
    files = pd.read_csv(io.StringIO(local)).file.unique().tolist()
    assert files == ["talk.wav", "missing.wav", "other.flac"]


def invoke_timeline(*arguments):
    command = ["timeline", *map(str, arguments)]
    return CliRunner().invoke(app, command, catch_exceptions=False).stdout


def make_recordings(*files):
    return [TimelineInput(str(file), None, Annotation()) for file in files]


def test_destination_gives_unique_file_names(tmp_path):
    recordings = make_recordings("in/x/a.wav", "in/y/a.wav", "in/y/A.mp3", "in/b.1.wav")
    files = TimelineDestination.from_options("vtt", f"{tmp_path}/out/", recordings).files
    names = [each["vtt"].relative_to(tmp_path / "out").as_posix() for each in files]
    assert names == ["x/a.vtt", "y/a.wav.vtt", "y/A.mp3.vtt", "b.1.vtt"]


@pytest.mark.parametrize(
    ("format_list", "output"), [(None, "a.eaf"), ("vtt,png", None), ("png", None)]
)
def test_destination_requires_a_directory_for_several_files(format_list, output):
    with pytest.raises(InputError, match="`output`"):
        TimelineDestination.from_options(format_list, output, make_recordings("a.wav", "b.wav"))


@pytest.mark.parametrize(
    ("option", "value"),
    [("--size", "big"), ("--time-range", "5"), ("--time-range", "a-b")],
)
def test_timeline_rejects_invalid_figure_options(talk_file, option, value):
    with pytest.raises(InputError, match=option):
        invoke_timeline(talk_file, option, value)


def test_timeline_applies_figure_options(talk_file):
    output = talk_file.with_suffix(".svg")
    invoke_timeline(
        talk_file, "-o", output, "--size", "12.7x10.16cm", "--time-range", "0:06-", "--title", "T"
    )
    root = ElementTree.parse(output).getroot()
    assert (root.get("width"), root.get("height")) == ("360pt", "288pt")
    assert {"T", "6"} <= set(root.itertext())
    assert "2" not in set(root.itertext())


def test_timeline_rejects_repeated_segments(talk_file):
    with pytest.raises(InputError, match="--segments is given 2 times"):
        invoke_timeline(talk_file, "--segments", "a.srt", "--segments", "b.rttm")


def test_timeline_takes_speakers_from_an_rttm_and_protects_it(talk_file):
    sentences, turns = talk_file.with_suffix(".csv"), talk_file.with_suffix(".rttm")
    sentences.write_text("start,end,text\n1,4,Hello\n")
    turns.write_text("SPEAKER talk 1 0.5 4 <NA> <NA> Bo <NA> <NA>\n")
    arguments = (talk_file, "--segments", sentences, "--speakers", turns, "--format", "jsonl")
    row = json.loads(invoke_timeline(*arguments))
    assert (row["speaker"], row["text"]) == ("Bo", "Hello")
    with pytest.raises(InputError, match="is an input"):
        invoke_timeline(*arguments, "-o", turns, "--overwrite")


def test_timeline_table_shows_speaker_and_text(talk_file):
    segments = talk_file.with_suffix(".csv")
    segments.write_text("start,end,speaker,text\n1,4,Ann,Good morning\n")
    lines = invoke_timeline(talk_file, "--segments", segments, "--format", "table").splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[2].split()[:2] == ["1.00", "4.00"]
    assert lines[2].endswith("Ann")
    assert lines[3] == "    “Good morning”"


def test_timeline_outputs_name_the_model(analyzer, talk_file, tmp_path):
    invoke_timeline(talk_file, "--format", "parquet,html", "-o", tmp_path / "out")
    metadata = pq.read_schema(tmp_path / "out/timeline.parquet").metadata
    assert metadata[b"affectmap.model"].decode() == analyzer.model.name
    assert f"Model: {analyzer.model.name}." in (tmp_path / "out/talk.html").read_text("utf-8")


def test_timeline_rejects_a_title_without_a_figure(talk_file):
    with pytest.raises(InputError, match="apply only to the formats png"):
        invoke_timeline(talk_file, "--title", "For a table")
