"""The Python methods that write files."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from distributed import LocalCluster

import affectmap
from affectmap import EndOfRecording, FigureOptions, InputError
from affectmap.cli import replace_parameter_names
from affectmap.inference.resume import Journal


def interrupt_after(monkeypatch, row_count):
    """Make the run fail once a journal holds `row_count` rows."""
    add_row = Journal.add_row

    def add_row_and_interrupt(journal, *row):
        add_row(journal, *row)
        if len(journal) == row_count:
            monkeypatch.setattr(Journal, "add_row", add_row)
            raise KeyboardInterrupt

    monkeypatch.setattr(Journal, "add_row", add_row_and_interrupt)


def test_analyze_to_file_resumes_arrays_with_ids(
    analyzer, read, speech, tmp_path, monkeypatch, caplog
):
    caplog.set_level("INFO", "affectmap")
    arrays = {np.int64(n): speech[n * 4000 :][:16_000].copy() for n in range(1, 4)}
    output = tmp_path / "rows.jsonl"
    interrupt_after(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        analyzer.analyze_to_file(arrays, output, sample_rate=16_000)
    assert not output.exists()

    changed = {key: samples.copy() for key, samples in arrays.items()}
    changed[2][8000] += 0.1
    with pytest.raises(InputError, match=r"row 2 .* `restart=True`"):
        analyzer.analyze_to_file(changed, output, sample_rate=16_000)

    summary = analyzer.analyze_to_file(arrays, output, sample_rate=16_000)
    assert "after 2 rows" in caplog.text
    assert (summary.status_counts.total(), summary.has_errors) == (3, False)
    expected = analyzer.analyze(list(arrays.values()), sample_rate=16_000)
    assert [(row["id"], row["arousal"]) for row in read(output)] == [
        (key, round(result.arousal, 4)) for key, result in zip(arrays, expected, strict=True)
    ]


@pytest.mark.parametrize("method", ["analyze_to_file", "timeline_to_file"])
def test_file_output_applies_the_overwrite_rule(analyzer, read, working_directory, method):
    write, output = getattr(analyzer, method), Path("rows.csv")
    output.write_text("file,rating\naudio/0.wav,3\n")
    with pytest.raises(InputError, match="`overwrite=True`"):
        write("audio/0.wav", output)
    assert read(output) == [{"file": "audio/0.wav", "rating": "3"}]

    write("audio/0.wav", output, overwrite=True)
    write("audio/1.wav", output)
    summary = write("missing.wav", output, overwrite=True)
    assert (summary.kept_outputs, summary.has_errors) == ([output], True)
    assert {row["file"] for row in read(output)} == {"audio/1.wav"}


@pytest.mark.parametrize("method", ["analyze_to_file", "timeline_to_file"])
@pytest.mark.parametrize("output", ["audio/0.wav", "audio/1.wav", "words.csv"])
def test_file_output_never_replaces_an_input(analyzer, working_directory, method, output):
    Path("words.csv").write_text(
        "word,arousal,valence,dominance\ncalm,0.2,0.5,0.5\nloud,0.8,0.5,0.5\n"
    )
    content = Path(output).read_bytes()
    options = {"lexicon": Path("words.csv"), "baseline": iter(["audio/1.wav"]), "overwrite": True}
    with pytest.raises(InputError, match="is an input"):
        getattr(analyzer, method)("audio/0.wav", output, output_format="csv", **options)
    assert Path(output).read_bytes() == content


def test_analyze_to_file_rejects_an_unknown_option(analyzer, working_directory):
    with pytest.raises(TypeError, match="distributions"):
        analyzer.analyze_to_file("audio/0.wav", "rows.csv", distributions=True)


def test_analyze_shards_writes_a_file_for_each_shard(
    analyzer, read, pack, clips, expected, working_directory
):
    pack("a.tar", {"0.wav": clips[0], "1.wav": clips[1]})
    pack("b.tar", {"2.wav": clips[2], "3.wav": b"not audio"})
    summary = analyzer.analyze_shards(
        Path().glob("*.tar"), "out", output_format="parquet", distribution=True
    )
    rows = read("out/a.parquet") + read("out/b.parquet")
    assert [row["arousal"] for row in rows] == [*(round(x, 4) for x in expected[:3]), None]
    assert sum(rows[0]["distribution"]) == pytest.approx(1)
    assert summary.status_counts["error"] == 1
    with pytest.raises(InputError, match="not a shard"):
        analyzer.analyze_shards("audio/0.wav", "out")


def test_timeline_to_file_writes_a_directory(analyzer, read, working_directory):
    figure = FigureOptions(title="Two clips")
    paths = ["audio/0.wav", "audio/1.wav"]
    summary = analyzer.timeline_to_file(
        paths, Path("out"), output_format=["vtt", "html"], figure=figure
    )
    names = {path.name for path in Path("out").iterdir()}
    assert names == {"0.vtt", "0.html", "1.vtt", "1.html", "timeline.csv"}
    words = [row["word"] for row in read("out/timeline.csv")]
    assert words == [row.word or "" for row in analyzer.timeline(paths)]
    assert summary.status_counts.total() == len(words)


def test_timeline_each_ends_every_recording_with_its_duration(analyzer, working_directory):
    paths = ["audio/0.wav", "missing.wav"]
    events = list(analyzer.timeline_each(paths, hop=0.5))
    assert [event for event in events if isinstance(event, affectmap.Result)] == list(
        analyzer.timeline(paths, hop=0.5)
    )
    assert [events[2], events[4]] == [EndOfRecording(1.0), EndOfRecording(0.0)]


def test_timeline_on_a_cluster_equals_a_local_one(analyzer, working_directory):
    audio = ["audio/0.wav", "missing.wav", soundfile.read("audio/1.wav")[0]]
    options = {"sample_rate": 16_000, "baseline": "audio/2.wav"}
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with LocalCluster(n_workers=1, processes=False, **loopback) as cluster:
        rows = analyzer.timeline(audio, cluster=cluster.scheduler_address, **options)
    assert list(rows) == list(analyzer.timeline(audio, **options))
    assert {row.status for row in rows} > {"error"}


def test_command_line_errors_name_flags_instead_of_parameters():
    message = "Pass `restart=True` or `output_directory`, not `audio` or `other`."
    expected = "Pass --restart or --output-dir, not `audio` or `other`."
    assert replace_parameter_names(message, ["analyze"]) == expected
