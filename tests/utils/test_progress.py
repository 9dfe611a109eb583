import io
import logging
import re
import sys

import pytest

from affectmap.utils import progress as progress_module
from affectmap.utils.progress import StderrLogHandler, report_progress

ERASE_LINE = "\x1b[2K"


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def no_delay(monkeypatch):
    monkeypatch.setattr(progress_module, "_BAR_DELAY_SECONDS", 0)
    monkeypatch.setattr(progress_module, "_LOG_DELAY_SECONDS", 0)
    monkeypatch.setattr(progress_module, "_COUNT_TIMEOUT_SECONDS", 30)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "60")


def test_progress_of_a_short_run_prints_and_counts_nothing(capsys, monkeypatch):
    monkeypatch.setattr(progress_module, "_LOG_DELAY_SECONDS", 3600)
    count_calls = []
    with report_progress("Task", lambda: count_calls.append(1)) as advance:
        advance(1)
    assert capsys.readouterr() == ("", "")
    assert count_calls == []


@pytest.mark.parametrize(
    ("total", "expected"), [(8, "25%"), (lambda: 4, "50%"), (lambda: None, "2 done")]
)
def test_progress_logs_a_plain_line_without_a_terminal(no_delay, capsys, total, expected):
    with report_progress("Task", total) as advance:
        advance(2)
    assert capsys.readouterr() == ("", f"Task: {expected}\n")


def test_progress_bar_is_erased_before_a_table_row_or_log_message(no_delay, monkeypatch):
    terminal, row = FakeTerminal(), "0.50  [angry]  " + "a long file name " * 5 + ".wav"
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(sys, "stdout", terminal)
    handler = StderrLogHandler()
    with report_progress("Task", 4) as advance:
        advance(1)
        print(row, flush=True)
        handler.handle(logging.makeLogRecord({"msg": "A warning."}))
    output = terminal.getvalue()
    assert "Task: 25%" in output
    visible_lines = [line.rpartition(ERASE_LINE)[2] for line in output.split("\n")]
    assert [re.sub(r"\x1b\[[\d;]*m", "", line) for line in visible_lines[:2]] == [row, "A warning."]


def test_progress_bar_leaves_piped_output_unchanged(no_delay, monkeypatch):
    pipe = io.StringIO()
    monkeypatch.setattr(sys, "stderr", FakeTerminal())
    monkeypatch.setattr(sys, "stdout", pipe)
    with report_progress("Task", 4) as advance:
        advance(1)
        print("a,b")
    assert pipe.getvalue() == "a,b\n"
