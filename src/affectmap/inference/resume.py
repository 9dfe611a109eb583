"""Writing output files through journals of their finished rows, so that a killed run can resume.

A journal is an SQLite database: each row is atomic, even if the power fails, and the database's
lock excludes a second run.
"""

import base64
import hashlib
import json
import logging
import os
import shutil
import sqlite3
import zlib
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from affectmap.avd.results import Status
from affectmap.errors import AffectmapError, InputError
from affectmap.inference.batch import BatchScorer
from affectmap.inference.clips import Clip
from affectmap.inference.results import ClipResult, RunSummary
from affectmap.output.destination import has_content, log_kept_output, record_output
from affectmap.utils.files import sync_and_rename
from affectmap.utils.progress import ProgressCallback

_SETUP = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE IF NOT EXISTS rows (mark BLOB, status TEXT, own TEXT, carried TEXT);
COMMIT;
"""
_DATABASE = "rows.sqlite"

logger = logging.getLogger("affectmap")


def get_journal_directory(output: Path) -> Path:
    """Return the journal's directory. It is hidden, so that input discovery skips it."""
    target = output.resolve()
    return target.with_name(f".{target.name}.unfinished")


def discard_journal(output: Path) -> None:
    shutil.rmtree(get_journal_directory(output), ignore_errors=True)


def make_resume_error(output: Path, reason: str) -> InputError:
    return InputError(
        f"An interrupted run was writing {output}, but {reason}. "
        "Repeat that run exactly to resume it, or pass `restart=True` to drop its rows."
    )


class Journal:
    """One output's finished rows. It resumes an earlier run that had the same settings."""

    def __init__(self, output: Path, settings: Mapping[str, str], *, restart: bool) -> None:
        self.output, self.directory = output, get_journal_directory(output)
        with self.translate_errors():
            self.directory.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self.directory / _DATABASE, 0, isolation_level=None)
            try:
                self._database.executescript(_SETUP)
                self._check_settings(settings, restart)
            except BaseException:
                self._database.close()
                raise

    def __len__(self) -> int:
        return int(self._database.execute("SELECT max(rowid) FROM rows").fetchone()[0] or 0)

    def add_row(
        self, fingerprint: bytes, cells: Mapping[str, Any], carried: Mapping[str, Any]
    ) -> None:
        """Append a row. `fingerprint` identifies its input, and `carried` came with it."""
        values = (
            fingerprint,
            cells["status"],
            json.dumps(cells, default=_encode_array),
            json.dumps(carried),
        )
        with self.translate_errors():
            self._database.execute("INSERT INTO rows VALUES (?, ?, ?, ?)", values)

    def iter_fingerprints(self) -> Iterator[bytes]:
        return (fingerprint for (fingerprint,) in self._select("mark"))

    def iter_carried(self) -> Iterator[dict[str, Any]]:
        return (json.loads(cells) for (cells,) in self._select("carried"))

    def iter_rows(self) -> Generator[dict[str, Any], None, None]:
        for cells, carried in self._select("own, carried"):
            yield json.loads(cells, object_hook=_decode_array) | json.loads(carried)

    def count_statuses(self) -> Counter[str]:
        return Counter(status for (status,) in self._select("status"))

    def get_receipt(self) -> Any:
        """Return the receipt that `finish` stored, or None."""
        return self._read_value("receipt")

    def finish(self, receipt: object) -> None:
        """Replace the rows by a receipt, once they are written to the output."""
        with self.translate_errors():
            self._database.execute("BEGIN")
            self._write_value("receipt", receipt)
            self._database.execute("DELETE FROM rows")
            self._database.execute("COMMIT")
            self._database.execute("VACUUM")

    def close(self) -> None:
        """Close the database, and delete the journal if it is empty."""
        is_empty = not len(self) and not self.get_receipt()
        self._database.close()
        if is_empty:
            discard_journal(self.output)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise InputError(f"Another run is writing {self.output}. Wait for it.") from None
            raise AffectmapError(
                f"{self.output} cannot be written ({getattr(error, 'strerror', error)}). See "
                "that its disk is writable and not full, then repeat the run to resume."
            ) from None
        except sqlite3.DatabaseError:
            raise AffectmapError(
                f"{self.directory} is damaged. Delete it to start again."
            ) from None

    def _check_settings(self, settings: Mapping[str, str], restart: bool) -> None:
        if restart:
            self._database.executescript("BEGIN; DELETE FROM rows; DELETE FROM notes; COMMIT")
        stored_settings = self._read_value("settings") or settings
        changed = [name for name in settings if settings[name] != stored_settings.get(name)]
        if changed and (len(self) or self.get_receipt()):
            raise make_resume_error(self.output, f"with other settings ({', '.join(changed)})")
        self._write_value("settings", settings)

    def _read_value(self, name: str) -> Any:
        row = self._database.execute("SELECT value FROM notes WHERE name = ?", [name]).fetchone()
        return row and json.loads(row[0])

    def _write_value(self, name: str, value: object) -> None:
        self._database.execute("REPLACE INTO notes VALUES (?, ?)", (name, json.dumps(value)))

    def _select(self, columns: str) -> Iterator[Any]:
        with self.translate_errors():
            yield from self._database.execute(f"SELECT {columns} FROM rows ORDER BY rowid")


def _encode_array(array: Any) -> dict[str, str]:
    return {"dtype": array.dtype.str, "base64": base64.b64encode(array.tobytes()).decode()}


def _decode_array(value: dict[str, Any]) -> Any:
    if "base64" not in value:
        return value
    return np.frombuffer(base64.b64decode(value["base64"]), value["dtype"])


@dataclass(frozen=True)
class OutputJob:
    """One output file and the clips whose rows it gets.

    Attributes:
        shard: The only input, if each input has its own output. A finished shard is not reread.
    """

    output: Path
    clips: Iterable[Clip]
    shard: str | None = None


@dataclass(eq=False)
class ResumableRun:
    """Scores clips into journals, and turns each complete journal into its output.

    Attributes:
        settings: All that affects the rows. A journal made with other settings is refused.
        make_row: Returns the cells to store of a result, apart from its carried columns.
        write_journal: Writes a complete journal as a file at the given path.
        restart: Whether to discard the rows of an interrupted run.
    """

    scorer: BatchScorer
    settings: Mapping[str, str]
    make_row: Callable[[ClipResult], Mapping[str, Any]]
    write_journal: Callable[[Journal, Path], None]
    restart: bool

    def run_jobs(self, jobs: list[OutputJob], advance: ProgressCallback) -> RunSummary:
        """Write each job's output atomically."""
        summary = RunSummary()
        # The clips of all jobs form one stream, so that no core idles at the end of a shard.
        # These are the fingerprints of the clips in progress, with None after a job's last.
        fingerprints = deque[bytes | None]()
        open_jobs = deque[tuple[OutputJob, Journal]]()

        def iter_clips() -> Iterator[Clip]:
            for job in jobs:
                journal = Journal(job.output, self.settings, restart=self.restart)
                open_jobs.append((job, journal))
                if finished_counts := _count_finished_rows(job, journal):
                    summary.status_counts.update(finished_counts)
                    advance(finished_counts.total())
                    open_jobs.pop()
                    journal.close()
                    continue
                for clip in _skip_journaled_clips(job, journal, advance):
                    fingerprints.append(_compute_fingerprint(clip))
                    yield clip
                fingerprints.append(None)
                publish_complete_jobs()

        def publish_complete_jobs() -> None:
            while fingerprints and fingerprints[0] is None:
                fingerprints.popleft()
                job, journal = open_jobs[0]
                self._publish_output(job, journal, summary)
                open_jobs.popleft()
                journal.close()

        try:
            for result in self.scorer.score_clips(iter_clips(), advance):
                _, journal = open_jobs[0]
                fingerprint = fingerprints.popleft() or b""
                journal.add_row(fingerprint, self.make_row(result), result.columns)
                publish_complete_jobs()
        finally:
            for _, journal in open_jobs:
                journal.close()
        for job in jobs:
            discard_journal(job.output)
        return summary

    def _publish_output(self, job: OutputJob, journal: Journal, summary: RunSummary) -> None:
        status_counts = journal.count_statuses()
        summary.status_counts.update(status_counts)
        if status_counts.keys() <= {Status.ERROR} and has_content(job.output):
            with closing(journal.iter_rows()) as error_rows:
                log_kept_output(job.output, error_rows)
            summary.kept_outputs.append(job.output)
            return
        staged_path = journal.directory / "output"
        with journal.translate_errors():
            self.write_journal(journal, staged_path)
            record_output(staged_path)  # Before the rename, so that a killed run can resume.
            sync_and_rename(staged_path, job.output)
        if job.shard:
            stamps = [_get_file_stamp(job.shard), _get_file_stamp(job.output)]
            journal.finish({"stamps": stamps, "rows": status_counts})


def _count_finished_rows(job: OutputJob, journal: Journal) -> Counter[str]:
    """Count the rows of a shard that the interrupted run finished, if its output is unchanged."""
    if not job.shard or not (receipt := journal.get_receipt()):
        return Counter()
    shard_stamp, output_stamp = receipt["stamps"]
    if shard_stamp != _get_file_stamp(job.shard):
        raise make_resume_error(job.output, f"{job.shard} has changed since")
    return Counter(receipt["rows"] if output_stamp == _get_file_stamp(job.output) else ())


def _skip_journaled_clips(
    job: OutputJob, journal: Journal, advance: ProgressCallback
) -> Iterator[Clip]:
    """Return the clips after those that have rows, which must be unchanged."""
    clips = iter(job.clips)
    for row_number, fingerprint in enumerate(journal.iter_fingerprints(), 1):
        if (clip := next(clips, None)) is None:
            raise make_resume_error(job.output, "from more inputs than there are now")
        if _compute_fingerprint(clip) != fingerprint:
            reason = f"the input of row {row_number:,} ({clip.file}) has changed"
            raise make_resume_error(job.output, reason)
        advance(1)
    if len(journal):
        logger.info("Resuming %s after %s rows.", job.output, f"{len(journal):,}")
    return clips


def _compute_fingerprint(clip: Clip) -> bytes:
    recording, posterior = clip.recording, clip.prediction and clip.prediction.posterior
    content = posterior.probabilities.tobytes() if posterior else recording.content
    if recording.array:
        samples, sample_rate = recording.array
        # The repr of a list is complete, but that of an array omits most samples.
        is_array = hasattr(samples, "__array__")
        content = np.asarray(samples).tobytes() if is_array else repr(samples).encode()
        content += str(sample_rate).encode()
    is_file = recording.file and content is None
    audio = _get_file_stamp(recording.file or "") if is_file else zlib.crc32(content or b"")
    times = clip.prediction and (clip.prediction.start, clip.prediction.channel)
    fields = (clip.file, recording.span, times, recording.speaker, clip.columns, audio)
    return hashlib.blake2b(ascii(fields).encode(), digest_size=8).digest()


def _get_file_stamp(path: str | Path) -> list[int] | None:
    try:
        stat_result = os.stat(path)
    except OSError:
        return None
    return [stat_result.st_size, stat_result.st_mtime_ns]
