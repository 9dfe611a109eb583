import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from affectmap import InputError
from affectmap.inference.resume import Journal

_KILL_SCRIPT = """
import os, sys
from affectmap.cli import main
from affectmap.inference import resume

name, calls = sys.argv.pop(1), iter(range(int(sys.argv.pop(1)), 0, -1))
owner = resume.Journal if name == "add_row" else resume
real = getattr(owner, name)
setattr(owner, name, lambda *given: real(*given) if next(calls, 0) else os._exit(9))
main()
"""
posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX signals or limits")


def run_until_killed(function, after, *arguments):
    """Run the command, and end it with no cleaning up once `function` has run so many times."""
    command = [sys.executable, "-c", _KILL_SCRIPT, function, str(after), "analyze", *arguments]
    assert subprocess.run(command).returncode == 9


@pytest.mark.parametrize(
    ("format_name", "kill_point"),
    [("csv", ("add_row", 4)), ("jsonl", ("sync_and_rename", 0)), ("parquet", ("add_row", 1))],
)
def test_resumed_run_equals_an_uninterrupted_one(
    analyze, working_directory, caplog, format_name, kill_point
):
    caplog.set_level("INFO", "affectmap")
    command = ("audio", "--distribution", "-o")
    analyze(*command, f"whole.{format_name}")
    run_until_killed(*kill_point, *command, f"out.{format_name}")
    assert not Path(f"out.{format_name}").exists()
    assert analyze(*command, f"out.{format_name}")[0] == 0
    assert f"after {kill_point[1] or 6} rows" in caplog.text
    assert Path(f"out.{format_name}").read_bytes() == Path(f"whole.{format_name}").read_bytes()
    assert sorted(os.listdir()) == ["audio", f"out.{format_name}", f"whole.{format_name}"]


def test_resume_rejects_changed_settings_and_inputs(analyze, read, working_directory, clips):
    run_until_killed("add_row", 3, "audio", "-o", "out.csv")
    for change, reason in [
        (("audio", "--words", "sad,happy"), r"other settings \(words\)"),
        (("audio", "--baseline", "audio/0.wav"), r"other settings \(baseline\)"),
        (("audio/0.wav",), "more inputs"),
        (("audio/1.wav", "audio"), "row 1 "),
    ]:
        with pytest.raises(InputError, match=reason):
            analyze(*change, "-o", "out.csv")
    Path("audio/1.wav").write_bytes(clips[2])
    with pytest.raises(InputError, match="row 2 "):
        analyze("audio", "-o", "out.csv")
    analyze("audio", "-o", "out.csv", "--restart")
    assert read("out.csv")[1]["arousal"] == read("out.csv")[2]["arousal"]
    analyze("audio/0.wav", "--words", "sad,happy", "-o", "out.csv")
    assert len(read("out.csv")) == 1


def test_resume_skips_finished_shards(analyze, read, pack, clips, working_directory):
    for part in ("en", "de"):
        Path("shards", part).mkdir(parents=True)
        pack(f"shards/{part}/0.tar", {f"{part}{n}.wav": clips[n] for n in range(3)})
    command = ("shards", "--output-dir", "out", "--format", "jsonl")
    run_until_killed("add_row", 4, *command)
    written = Path("out/de/0.jsonl").stat().st_mtime_ns
    assert not Path("out/en/0.jsonl").exists()
    assert analyze(*command)[0] == 0
    assert Path("out/de/0.jsonl").stat().st_mtime_ns == written
    for part in ("en", "de"):
        assert os.listdir(f"out/{part}") == ["0.jsonl"]
        assert [row["id"] for row in read(f"out/{part}/0.jsonl")] == [f"{part}{n}" for n in "012"]


def test_analyze_never_overwrites_an_input(analyze, working_directory, clips):
    Path("m.csv").write_text("file\naudio/1.wav\n")
    for arguments in [
        ("m.csv", "-o", "m.csv"),
        ("m.csv", "--output-dir", "."),
        ("m.csv", "-o", "audio/1.wav", "--format", "csv"),
        ("audio", "-o", "audio/1.wav", "--format", "csv"),
    ]:
        with pytest.raises(InputError, match="is an input"):
            analyze(*arguments, "--overwrite")
    assert Path("m.csv").read_text() == "file\naudio/1.wav\n"
    assert Path("audio/1.wav").read_bytes() == clips[1]


def test_journal_rejects_a_concurrent_run(analyze, working_directory):
    first = Journal(Path("out.csv"), {}, restart=False)
    with pytest.raises(InputError, match="Another run"):
        analyze("audio", "-o", "out.csv", "--restart")
    first.close()


@posix_only
def test_journal_keeps_finished_rows_on_a_full_disk(run, read, working_directory):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (70_000, 70_000))

    command = ("analyze", "audio", "--distribution", "-o", "out.csv")
    failed = run(*command, preexec_fn=limit)
    assert failed.returncode == 1
    assert failed.stderr.splitlines()[-1].startswith("Error: out.csv cannot be written")
    assert "Resuming" in run(*command).stderr
    assert [row["file"] for row in read("out.csv")] == [f"audio/{n}.wav" for n in range(6)]


@posix_only
@pytest.mark.parametrize("ending", ["interrupt", "kill", "closed pipe"])
def test_analyze_terminates_without_traceback_or_orphans(working_directory, ending):
    process = subprocess.Popen(
        [sys.executable, "-m", "affectmap", "analyze", *["audio"] * 2000],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    process.stdout.readline()
    decoders = psutil.Process(process.pid).children()
    if ending == "closed pipe":
        process.stdout.close()
    else:
        process.send_signal(signal.SIGINT if ending == "interrupt" else signal.SIGKILL)
    messages = process.communicate(timeout=120)[1].decode().splitlines()
    assert [line for line in messages if not line.startswith("Analyzing")] == []
    _, alive = psutil.wait_procs(decoders, timeout=5)
    assert decoders
    assert all(one.status() == psutil.STATUS_ZOMBIE for one in alive)
