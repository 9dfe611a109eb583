"""The formatting and writing that the reports of `summarize` and `compare` share."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from affectmap.errors import InputError
from affectmap.metrics.scores import Estimate
from affectmap.output.destination import (
    DATA_FORMATS,
    IMAGE_FORMATS,
    STATISTICS_FORMATS,
    protect_inputs,
)
from affectmap.output.document import Picture, Section
from affectmap.output.report import Report
from affectmap.output.rows import write_frame
from affectmap.statistics.source import SourceInfo, make_parquet_metadata
from affectmap.utils.text import escape_control_characters

if TYPE_CHECKING:
    from matplotlib.figure import Figure

INTERVAL_NOTE = "Brackets hold 95% intervals"

_MAX_JSON_CELL_COUNT = 2_000_000


class StatisticsReport(Report):
    """A report that `write` also gives as a table (CSV, JSON Lines, Parquet) or as a figure."""

    formats = STATISTICS_FORMATS

    @abstractmethod
    def to_dataframe(self) -> pd.DataFrame: ...

    @abstractmethod
    def plot(self) -> "Figure": ...

    @abstractmethod
    def _get_sources(self) -> Sequence[SourceInfo]: ...

    def _protect_inputs(self, output: Path | None) -> None:
        for source in self._get_sources():
            protect_inputs(output, source.stored_paths)

    def _write_format(self, output: Path | None, output_format: str) -> None:
        if output_format in DATA_FORMATS:
            metadata = make_parquet_metadata(*self._get_sources())
            write_frame(self.to_dataframe(), output_format, output, metadata)
        elif output_format not in IMAGE_FORMATS:
            super()._write_format(output, output_format)
        elif output is None:
            raise InputError(f"The format {output_format} needs a file. Name one as `output`.")
        else:
            from affectmap.output.figures import save_figure

            save_figure(self.plot(), output, output_format)

    def _make_overview(self, caption: str) -> Section:
        from affectmap.output.figures import to_svg

        return Section("Overview", [Picture(caption, to_svg(self.plot()))])


def check_json_size(table: pd.DataFrame, row_name: str) -> None:
    """Raise `InputError` if `table` is too large for a JSON report, which is built in memory."""
    if table.size > _MAX_JSON_CELL_COUNT:
        raise InputError(
            f"There are {len(table):,} {row_name}, and a JSON report holds at most "
            f"{_MAX_JSON_CELL_COUNT // len(table.columns):,}. Use another `output_format`: csv, "
            "jsonl and parquet are written as a stream."
        )


def format_estimate(row: Mapping[Any, Any], name: str, spec: str = ".2f", factor: float = 1) -> str:
    return Estimate.from_columns(row, name).format(spec, factor)


def format_percentage(row: Mapping[Any, Any], name: str) -> str:
    return format_estimate(row, name, ".0f", 100)


def format_range(row: Mapping[Any, Any], low_name: str, high_name: str) -> str:
    return "-" if math.isnan(row[low_name]) else f"{row[low_name]:.2f}–{row[high_name]:.2f}"


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def shorten_label(label: str, max_length: int = 32) -> str:
    """Keep a long label's end, which is the distinctive part of a path."""
    label = escape_control_characters(label)
    return label if len(label) <= max_length else "…" + label[1 - max_length :]


def describe_statuses(source: SourceInfo) -> str:
    """Return text such as `12 rows (10 ok, 2 unsure)`."""
    counts = source.status_counts
    statuses = ", ".join(f"{count:,} {status}" for status, count in counts.items() if count)
    row_count = sum(counts.values())
    return f"{row_count:,} row{'s' * (row_count != 1)} ({statuses})"
