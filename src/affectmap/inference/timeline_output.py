"""Writing timelines to one table, to a file for each recording, or to both in a directory."""

import logging
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Self

from affectmap.avd.results import Result, Status, get_column_types
from affectmap.errors import InputError
from affectmap.inference.clip_sources import STANDARD_INPUT
from affectmap.inference.results import EndOfRecording, RunSummary
from affectmap.inference.timeline import TimelineInput, TimelineJob
from affectmap.output.destination import (
    FIGURE_FORMATS,
    ROW_FORMATS,
    TIMELINE_FORMATS,
    TIMELINE_SUFFIXES,
    OutputKind,
    check_output,
    choose_format,
    guard_output,
    has_content,
    log_kept_output,
    protect_inputs,
)
from affectmap.output.rows import make_metadata, write_rows
from affectmap.output.terminal_table import make_result_layout
from affectmap.output.timelines.data import FigureOptions
from affectmap.output.timelines.formats import render
from affectmap.utils.files import StrPath, atomic_write, strip_common_parent
from affectmap.utils.text import escape_control_characters

_FORMAT_ALIASES = {"praat": "textgrid", "elan": "eaf", "webvtt": "vtt"}

logger = logging.getLogger("affectmap")

_Targets = dict[str, Path | None]
"""Each format's output file, or None for standard output."""


@dataclass(frozen=True)
class TimelineDestination:
    """The output files of one timeline.

    Attributes:
        table: The target of all rows, in at most one format.
        files: Each recording's targets, in the formats that hold one recording.
        overwrite: Whether a target may replace a file that may hold manual work.
    """

    recordings: Sequence[TimelineInput]
    table: _Targets
    files: Sequence[_Targets]
    overwrite: bool
    output_directory: Path | None = None

    @classmethod
    def from_options(
        cls,
        output_format: str | Iterable[str] | None,
        output: StrPath | None,
        recordings: Sequence[TimelineInput],
        overwrite: bool = False,
    ) -> Self:
        """Interpret the format and the path, or raise `InputError` if they cannot hold the rows."""
        if isinstance(output_format, str):
            output_format = output_format.split(",") if output_format else None
        names = [name.strip().lower() for name in output_format or ()]
        names = list(dict.fromkeys(_FORMAT_ALIASES.get(name, name) for name in names))
        path = Path(output) if output else None
        is_single = len(names) == len(recordings) == 1
        if path and (
            path.is_dir()
            or os.fspath(output or "").endswith(("/", os.sep))
            or not (path.suffix or path.exists() or is_single)
        ):
            names = [choose_format(name, path, TIMELINE_FORMATS) for name in names]
            return cls(recordings, *_list_targets(path, names, recordings), overwrite, path)
        if len(names) > 1:
            raise InputError(
                "Several formats need a directory. Name one as `output`, such as results/."
            )
        if not names and path and path.suffix.lower() == TIMELINE_SUFFIXES["audacity"]:
            names = ["audacity"]
        name = choose_format(names[0] if names else None, path, TIMELINE_FORMATS)
        if name in ROW_FORMATS:
            return cls(recordings, {name: path}, [{}] * len(recordings), overwrite)
        if len(recordings) > 1:
            raise InputError(
                f"The format {name} holds one recording, and there are {len(recordings):,}. "
                f"Set `output_format` to {name}, and `output` to a directory such as results/."
            )
        return cls(recordings, {}, [{name: path}], overwrite)

    def check_targets(
        self, other_inputs: Sequence[StrPath | None], figure: FigureOptions | None
    ) -> None:
        """Raise `InputError` if a target may not be replaced, or none would show `figure`."""
        if figure and not any(name in FIGURE_FORMATS for paths in self.files for name in paths):
            raise InputError(
                "A title, size, time range or speaker panels apply only to the formats "
                f"{', '.join(FIGURE_FORMATS)}. Name such a file as `output`."
            )
        inputs: list[StrPath | None] = [recording.file for recording in self.recordings]
        for recording in self.recordings:
            if recording.annotation:
                inputs += [recording.annotation.path, recording.annotation.speakers_path]
        inputs_by_name = defaultdict(list)  # Avoids comparing every target with every input.
        for path in filter(None, inputs):
            inputs_by_name[Path(path).resolve().name.casefold()].append(path)
        targets: list[tuple[Path | None, OutputKind]] = [
            (path, _get_output_kind(format_name, recording))
            for recording, paths in zip(self.recordings, self.files, strict=True)
            for format_name, path in paths.items()
        ]
        targets += [(path, "result") for path in self.table.values()]
        for target, kind in targets:
            if target:
                protect_inputs(
                    target, [*other_inputs, *inputs_by_name[target.resolve().name.casefold()]]
                )
                check_output(target, overwrite=self.overwrite, kind=kind)

    def write_events(
        self,
        events: Iterable[Result | EndOfRecording],
        job: TimelineJob,
        figure: FigureOptions | None,
    ) -> RunSummary:
        """Write every target. Each recording's rows are followed by its `EndOfRecording`."""
        summary = RunSummary()
        results = self._write_recording_files(iter(events), job, figure, summary)
        for format_name, path in self.table.items():
            self._write_table(results, format_name, path, job, summary)
        for result in results:  # Without a table, no row reports the error.
            if result.status == Status.ERROR:
                logger.error("%s", escape_control_characters(f"{result.file}: {result.message}."))
        return summary

    def _write_table(
        self,
        results: Iterator[Result],
        format_name: str,
        path: Path | None,
        job: TimelineJob,
        summary: RunSummary,
    ) -> None:
        words, has_baseline = job.classifier.words, bool(job.options.baseline.logit_biases)
        rows = (result.to_dict(words) for result in results)
        leading_rows = []
        if path and has_content(path):  # It is replaced only once some row is not an error.
            for row in rows:
                leading_rows.append(row)
                if row["status"] != Status.ERROR:
                    break
            else:
                log_kept_output(path, leading_rows)
                summary.kept_outputs.append(path)
                return
        layout = make_result_layout(words, is_timeline=True, has_baseline=has_baseline)
        with guard_output(path, overwrite=self.overwrite):
            write_rows(
                chain(leading_rows, rows),
                get_column_types(words),
                format_name,
                path,
                metadata=make_metadata(job.options.model.name, job.model_id),
                layout=layout,
            )
        if path:
            logger.info("Wrote %s", self.output_directory or path)

    def _write_recording_files(
        self,
        events: Iterator[Result | EndOfRecording],
        job: TimelineJob,
        figure: FigureOptions | None,
        summary: RunSummary,
    ) -> Iterator[Result]:
        """Yield the rows, and write each recording's files after its last row."""
        for recording, targets in zip(self.recordings, self.files, strict=True):
            rows = []
            while not isinstance(event := next(events), EndOfRecording):
                if targets:
                    rows.append(replace(event, distribution=None))
                summary.status_counts[event.status.value] += 1
                yield event
            if all(row.status == Status.ERROR for row in rows):
                continue
            for format_name, path in targets.items():
                content = render(
                    format_name,
                    rows,
                    event.seconds,
                    words=job.classifier.words,
                    textgrid=recording.annotation.textgrid if recording.annotation else None,
                    model_name=job.options.model.name,
                    figure=figure,
                )
                self._write_file(content, path, _get_output_kind(format_name, recording))
        next(events, None)  # Lets the source finish and release its workers.

    def _write_file(self, content: bytes, path: Path | None, kind: OutputKind) -> None:
        if path is None:
            sys.stdout.buffer.write(content)
            return
        with (
            guard_output(path, overwrite=self.overwrite, kind=kind),
            atomic_write(path) as temporary,
        ):
            temporary.write_bytes(content)
        if not self.output_directory:
            logger.info("Wrote %s", path)


def _get_output_kind(format_name: str, recording: TimelineInput) -> OutputKind:
    has_user_tiers = recording.annotation and recording.annotation.textgrid
    return "TextGrid copy" if format_name == "textgrid" and has_user_tiers else "result"


def _list_targets(
    directory: Path, format_names: list[str], recordings: Sequence[TimelineInput]
) -> tuple[_Targets, list[_Targets]]:
    """Return the table's target in `directory`, and each recording's."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file. Name a directory as `output`.")
    table_format, *others = [name for name in format_names if name in ROW_FORMATS] or ["csv"]
    if others or table_format == "table":
        raise InputError("A directory gets one table. Choose one of csv, jsonl and parquet.")
    annotations = [recording.annotation for recording in recordings if recording.annotation]
    if not format_names and any(annotation.textgrid for annotation in annotations):
        format_names = ["textgrid"]
    files: list[_Targets] = [
        {
            name: directory / (stem + TIMELINE_SUFFIXES[name])
            for name in format_names
            if name != table_format
        }
        for stem in _make_unique_stems([recording.file or "" for recording in recordings])
    ]
    return {table_format: directory / f"timeline{TIMELINE_SUFFIXES[table_format]}"}, files


def _make_unique_stems(files: Sequence[str]) -> list[str]:
    """Return each path below the common directory, with its suffix only if its stem repeats."""
    names = ["live" if file == STANDARD_INPUT else file for file in files]
    paths = strip_common_parent([Path(os.path.abspath(name)) for name in names])
    stems = [str(path.with_name(path.stem)) for path in paths]
    counts = Counter(stem.casefold() for stem in stems)
    return [
        stem if counts[stem.casefold()] == 1 else str(path)
        for stem, path in zip(stems, paths, strict=True)
    ]
