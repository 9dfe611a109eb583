"""Choosing an output's format, and deciding which existing files it may replace.

An input is never replaced. Without `overwrite`, another file is replaced only if it can be
regenerated. Result tables, HTML reports and figures are recognized by their content. Any other
output, such as an annotation or a table with further columns, is recognized by its SHA-256 digest,
which is recorded in the cache when the file is written and no longer matches after an edit.
"""

import csv
import hashlib
import json
import logging
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from affectmap.errors import AffectmapError, InputError
from affectmap.utils.cache import get_cache_path, read_entry, write_entry
from affectmap.utils.files import StrPath
from affectmap.utils.text import escape_control_characters

ROW_FORMATS = ("table", "csv", "jsonl", "parquet")
REPORT_FORMATS = ("table", "json", "html")
DATA_FORMATS = ("csv", "jsonl", "parquet")
IMAGE_FORMATS = ("png", "svg", "pdf")
WORD_FORMATS = (*ROW_FORMATS, *IMAGE_FORMATS)
STATISTICS_FORMATS = ("table", *DATA_FORMATS, "json", "html", *IMAGE_FORMATS)

TIMELINE_SUFFIXES = {
    "csv": ".csv",
    "jsonl": ".jsonl",
    "parquet": ".parquet",
    "textgrid": ".TextGrid",
    "eaf": ".eaf",
    "vtt": ".vtt",
    "audacity": ".txt",
    "png": ".png",
    "svg": ".svg",
    "pdf": ".pdf",
    "html": ".html",
}
"""Each format of one recording's timeline, and its file suffix."""

TIMELINE_FORMATS = ("table", *TIMELINE_SUFFIXES)
FIGURE_FORMATS = (*IMAGE_FORMATS, "html")

_FORMAT_BY_SUFFIX = {"txt": "table", "htm": "html", "ndjson": "jsonl", "pq": "parquet"}
_BINARY_FORMATS = ("parquet", "png", "pdf")

OutputKind = Literal["result", "lexicon", "TextGrid copy"]
"""A lexicon, or a TextGrid with the user's tiers, is replaced only by another of its kind."""

_SAMPLE_BYTES = 1 << 16
_MAX_HEADER_BYTES = 1 << 20
_MAX_LOGGED_ERRORS = 20
_REQUIRED_COLUMNS = {"file", "word", "confidence", "status", "message", "arousal_low"}
_OPTIONAL_COLUMNS = {"id", "strangeness", "model_id", "distribution", "embedding"}
_TEXT_TABLE_HEADER = re.compile(rb" *(start +end +)?arousal +valence +dominance +word +conf")
_FIGURE_HEADER = re.compile(rb"\x89PNG|%PDF|<\?xml[^>]*>\s*<!DOCTYPE svg")
_REPORT_FOOTER = re.compile(rb"<footer>[^<]*affectmap \d")

logger = logging.getLogger("affectmap")


def choose_format(format_name: str | None, output: Path | None, formats: Sequence[str]) -> str:
    """Return the given format, else that of `output`'s suffix, else a table (CSV for a pipe)."""
    choices = ", ".join(formats)
    if format_name is None and output and output.suffix:
        suffix = output.suffix[1:].lower()
        if (format_name := _FORMAT_BY_SUFFIX.get(suffix, suffix)) not in formats:
            raise InputError(
                f"The name {output} does not tell the format. "
                f"Set `output_format` to one of {choices}."
            )
    if format_name is None:
        is_terminal = not output and sys.stdout.isatty()
        return "csv" if "csv" in formats and not is_terminal else "table"
    if format_name.lower() not in formats:
        raise InputError(f"There is no format {format_name!r} here. Use one of {choices}.")
    if format_name.lower() in _BINARY_FORMATS and not output:
        raise InputError(f"The format {format_name} needs a file. Name one as `output`.")
    return format_name.lower()


def protect_inputs(output: Path | None, inputs: Iterable[StrPath | None]) -> None:
    """Raise `InputError` if `output` is an input file, or a file of an input model."""
    if output is None or not (output_stat := _try_stat(output)):
        return
    if stat.S_ISDIR(output_stat.st_mode):
        raise InputError(f"{output} is a directory. Name a file as `output`.")
    for path in filter(None, inputs):
        if (input_stat := _try_stat(path)) and (
            _is_model_file(output, path)
            if stat.S_ISDIR(input_stat.st_mode)
            else os.path.samestat(input_stat, output_stat)
        ):
            raise InputError(f"{output} is an input of this run. Choose another `output`.")


def _try_stat(path: StrPath) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError):
        return None


def _is_model_file(output: Path, directory: StrPath) -> bool:
    from affectmap.model.directory import MODEL_FILES

    return output.name in MODEL_FILES and output.resolve().parent.samefile(directory)


@contextmanager
def guard_output(
    path: StrPath | None, *, overwrite: bool, kind: OutputKind = "result"
) -> Iterator[None]:
    """Apply the overwrite rule around a block that computes and writes one output.

    Args:
        path: The output file, or None for standard output.
        overwrite: Whether any existing file may be replaced.
        kind: What the block writes.

    Raises:
        InputError: Before the block runs, if `path` may hold manual work.
    """
    check_output(path, overwrite=overwrite, kind=kind)
    previous_version = _get_version(path)
    yield
    if path is not None and _get_version(path) != previous_version:
        record_output(path, kind)


def check_output(path: StrPath | None, *, overwrite: bool, kind: OutputKind = "result") -> None:
    """Raise `InputError` if `path` may hold manual work, unless `overwrite` is set."""
    if path is None or overwrite or not has_content(path):
        return
    if _is_generated(Path(path)):
        return
    digest = _compute_digest(path)
    if any(read_entry(get_cache_path("outputs", name, digest)) for name in ("result", kind)):
        return
    raise InputError(
        f"{path} exists and is not an unedited affectmap {kind}, so it may hold a recording or "
        "manual work. Choose another output path, or pass `overwrite=True`."
    )


def record_output(path: StrPath, kind: OutputKind = "result") -> None:
    """Record the digest of a file that was just written, so that a rerun may replace it."""
    if not has_content(path) or _is_generated(Path(path)):
        return
    try:
        write_entry(get_cache_path("outputs", kind, _compute_digest(path)), kind.encode())
    except AffectmapError as error:  # The cache may be read-only. A rerun then needs `overwrite`.
        logger.debug("The digest of %s was not recorded: %s", path, error)


def log_kept_output(path: StrPath, error_rows: Iterable[Mapping[str, Any]]) -> None:
    """Report that a run scored nothing and kept `path`, with the errors of its first rows."""
    for row in islice(error_rows, _MAX_LOGGED_ERRORS):
        logger.error("%s", escape_control_characters(f"{row['file']}: {row['message']}."))
    logger.error("Nothing was scored, so %s is unchanged.", path)


def has_content(path: StrPath) -> bool:
    """Return whether `path` is a regular file that is not empty."""
    return os.path.isfile(path) and os.path.getsize(path) > 0


def _get_version(path: StrPath | None) -> tuple[int, int] | None:
    if path is None or not os.path.isfile(path):
        return None
    stat_result = os.stat(path)
    return stat_result.st_ino, stat_result.st_mtime_ns


def _compute_digest(path: StrPath) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_generated(path: Path) -> bool:
    """Return whether the content identifies a result table, an HTML report or a figure."""
    with path.open("rb") as file:
        head = file.read(_SAMPLE_BYTES)
        file.seek(max(0, path.stat().st_size - _SAMPLE_BYTES))
        tail = file.read()
        file.seek(0)
        first_line = file.readline(_MAX_HEADER_BYTES)
    if _FIGURE_HEADER.match(head):
        return b"Matplotlib" in head + tail  # The creator, in each format's metadata.
    if _TEXT_TABLE_HEADER.match(head) or _REPORT_FOOTER.search(tail):
        return True
    is_parquet = head.startswith(b"PAR1")
    return _are_result_columns(
        _read_parquet_columns(path) if is_parquet else _parse_columns(first_line)
    )


def _are_result_columns(names: set[str]) -> bool:
    """A column that affectmap does not compute may have been added by hand, as ratings are."""
    from affectmap.avd.results import get_column_types

    other_names = names - get_column_types([]).keys() - _OPTIONAL_COLUMNS
    return names >= _REQUIRED_COLUMNS and all(name.startswith("p_") for name in other_names)


def _parse_columns(first_line: bytes) -> set[str]:
    try:
        text = first_line.decode()
        return set(json.loads(text) if text.startswith("{") else next(csv.reader([text])))
    except (ValueError, csv.Error):
        return set()


def _read_parquet_columns(path: Path) -> set[str]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return set(pq.read_schema(path).names)
    except (pa.ArrowException, OSError):
        return set()
