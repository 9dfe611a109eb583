"""Writing a batch's rows to a stream, to one file, or to a file for each shard."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from affectmap import __version__
from affectmap.avd.results import Status, get_column_types
from affectmap.errors import InputError
from affectmap.inference.batch import BatchScorer
from affectmap.inference.clip_sources import (
    STANDARD_INPUT,
    ClipInputs,
    count_clips,
    expand_standard_input,
    find_inputs,
    iter_clips,
)
from affectmap.inference.clips import Clip, read_clips, to_json_values
from affectmap.inference.results import ClipResult, RunSummary
from affectmap.inference.resume import Journal, OutputJob, ResumableRun
from affectmap.inputs.lexicon import format_lexicon
from affectmap.inputs.paths import get_archive_suffix
from affectmap.output.destination import check_output, protect_inputs
from affectmap.output.rows import (
    Columns,
    infer_column_types,
    make_metadata,
    open_binary_output,
    write_rows,
)
from affectmap.output.terminal_table import make_result_layout
from affectmap.utils.files import StrPath, is_stream, strip_common_parent
from affectmap.utils.progress import ProgressTotal, report_progress

_FORMATS_WITH_HEADER = ("csv", "parquet")


@dataclass(frozen=True, eq=False)
class BatchWriter:
    """Scores clips and writes their rows.

    Attributes:
        stored_columns: The columns that hold distributions and embeddings.
        other_inputs: The files that options name, which no output may replace.
        restart: Whether to discard the rows of an interrupted run.
        overwrite: Whether an output may replace a file that affectmap did not write.
    """

    scorer: BatchScorer
    format_name: str
    stored_columns: Columns
    other_inputs: Sequence[StrPath | None]
    restart: bool
    overwrite: bool

    def __post_init__(self) -> None:
        if self.format_name == "table" and self.stored_columns:
            raise InputError(
                "The format table cannot show vectors. Name a file such as out.parquet as `output`."
            )

    def write_single(self, inputs: ClipInputs, output: Path | None) -> RunSummary:
        """Write all rows to `output`, or to standard output if it is None."""
        if output is None or is_stream(output):
            return self._write_stream(inputs, output)
        path_list = "/dev/stdin" if STANDARD_INPUT in inputs.paths else None
        protect_inputs(output, [*inputs.paths, path_list, *self.other_inputs])
        check_output(output, overwrite=self.overwrite)
        clips = _iter_clips(inputs, output if output.exists() else None)
        return self._run_jobs([OutputJob(output, clips)], inputs.count_clips)

    def write_per_shard(self, paths: list[str], output_directory: Path) -> RunSummary:
        """Write each shard's rows to its own file in `output_directory`."""
        shards = list(find_inputs(expand_standard_input(paths)))
        suffix = ".txt" if self.format_name == "table" else f".{self.format_name}"
        jobs = _make_shard_jobs(shards, output_directory, suffix)
        shards_by_path = {os.path.realpath(shard).lower(): shard for shard in shards}
        for job in jobs:
            same_path_shard = shards_by_path.get(os.path.realpath(job.output).lower())
            protect_inputs(job.output, [same_path_shard, *self.other_inputs])
            check_output(job.output, overwrite=self.overwrite)
        return self._run_jobs(jobs, partial(count_clips, shards))

    def _run_jobs(self, jobs: list[OutputJob], total: ProgressTotal) -> RunSummary:
        def write_journal(journal: Journal, path: Path) -> None:
            carried_columns = infer_column_types(journal.iter_carried())
            metadata = self._make_metadata(journal.iter_rows())
            self._write_rows(journal.iter_rows(), carried_columns, path, metadata)

        settings = self._get_settings()
        run = ResumableRun(self.scorer, settings, self._make_row, write_journal, self.restart)
        with report_progress("Analyzing", total) as advance:
            return run.run_jobs(jobs, advance)

    def _write_stream(self, inputs: ClipInputs, output: Path | None) -> RunSummary:
        # A header precedes the rows, so it takes a pass over all archives to find their columns.
        has_header = self.format_name in _FORMATS_WITH_HEADER
        if has_header and not inputs.has_only_paths:
            return self._write_stream_through_file(inputs, output)
        if has_header:
            inputs.read_standard_input()
        id_columns = (to_json_values(columns) for columns, _ in inputs.leading_paths if columns)
        archive_clips = read_clips(filter(get_archive_suffix, find_inputs(inputs.paths)))
        carried_columns = infer_column_types(
            chain(id_columns, (clip.columns for clip in archive_clips))
        )
        summary = RunSummary()

        def iter_rows(results: Iterable[ClipResult]) -> Iterator[Mapping[str, Any]]:
            for result in results:
                summary.status_counts[result.status.value] += 1
                row = self._make_row(result)
                if not self.stored_columns:
                    del row["model_id"]
                yield row | dict(result.columns)

        with report_progress("Analyzing", inputs.count_clips) as advance:
            results = self.scorer.score_clips(_iter_clips(inputs, None), advance)
            first_results = list(islice(results, 1))  # A run that cannot start prints no header.
            metadata = self._make_metadata(map(self._make_row, first_results))
            rows = iter_rows(chain(first_results, results))
            self._write_rows(rows, carried_columns, output, metadata, extra_cells=not has_header)
        return summary

    def _write_stream_through_file(self, inputs: ClipInputs, output: Path | None) -> RunSummary:
        """Write the rows after the last, since audio in memory may allow only one pass."""
        with TemporaryDirectory() as directory:
            job = OutputJob(Path(directory, "rows"), _iter_clips(inputs, None))
            summary = self._run_jobs([job], inputs.count_clips)
            with job.output.open("rb") as rows, open_binary_output(output) as stream:
                shutil.copyfileobj(rows, stream)
        return summary

    def _make_row(self, result: ClipResult) -> dict[str, Any]:
        stored = {name: getattr(result, name) for name in ("model_id", *self.stored_columns)}
        return result.to_dict(self.scorer.classifiers.lexicon) | stored

    def _write_rows(
        self,
        rows: Iterable[Mapping[str, Any]],
        carried_columns: Columns,
        path: Path | None,
        metadata: Mapping[str, str],
        extra_cells: bool = False,
    ) -> None:
        words = self.scorer.classifiers.lexicon
        result_columns = get_column_types(words)
        extra_columns = {
            name: kind
            for name, kind in {**carried_columns, **self.stored_columns}.items()
            if name not in result_columns
        }
        has_baseline = bool(self.scorer.baseline.logit_biases)
        write_rows(
            rows,
            result_columns | extra_columns,
            self.format_name,
            path,
            exact=extra_columns.keys(),
            metadata=metadata,
            extra_cells=extra_cells,
            layout=make_result_layout(words, is_timeline=False, has_baseline=has_baseline),
        )

    def _make_metadata(self, rows: Iterable[Mapping[str, Any]]) -> dict[str, str]:
        """Return the Parquet metadata that names the models behind `rows`."""
        if self.format_name != "parquet":
            return {}
        classifiers = self.scorer.classifiers
        scored_ids = dict.fromkeys(
            row.get("model_id", classifiers.model_id)
            for row in rows
            if row["status"] != Status.ERROR
        )
        model_ids = list(scored_ids) or [classifiers.model_id]
        names = [classifiers.get_model(model_id).name for model_id in model_ids]
        return make_metadata(" and ".join(names), " and ".join(model_ids))

    def _get_settings(self) -> dict[str, str]:
        logit_biases = sorted(
            (str(name), bias.tobytes()) for name, bias in self.scorer.baseline.logit_biases.items()
        )
        return {
            "version": __version__,
            "model": self.scorer.classifiers.model_id,
            "words": format_lexicon(self.scorer.classifiers.lexicon),
            "baseline": hashlib.sha256(repr(logit_biases).encode()).hexdigest(),
            "device": self.scorer.model.encoder.device,
            "format": self.format_name,
            "vectors": " ".join(self.stored_columns),
        }


def _make_shard_jobs(shards: Sequence[str], output_directory: Path, suffix: str) -> list[OutputJob]:
    """Name an output after each shard, in subdirectories if the shards are in several.

    Raises:
        InputError: If an input is not a shard or a manifest, or two would share an output.
    """
    shards = list(dict.fromkeys(shards))
    relative_paths = strip_common_parent([Path(os.path.abspath(shard)) for shard in shards])
    jobs: dict[Path, OutputJob] = {}
    for shard, relative_path in zip(shards, relative_paths, strict=True):
        if not (shard_suffix := get_archive_suffix(shard)):
            raise InputError(
                f"{shard} is not a shard or a manifest. Write audio files to one `output`."
            )
        output = output_directory / (str(relative_path)[: -len(shard_suffix)] + suffix)
        if output in jobs:
            raise InputError(f"{jobs[output].shard} and {shard} would share {output}. Rename one.")
        jobs[output] = OutputJob(output, read_clips([shard]), shard)
    return list(jobs.values())


def _iter_clips(inputs: ClipInputs, existing_output: Path | None) -> Iterator[Clip]:
    """Yield the clips, refusing one that is `existing_output`, which is replaced after the last."""

    def expand_paths(paths: list[str]) -> Iterator[str]:
        for path in find_inputs(expand_standard_input(paths)):
            protect_inputs(existing_output, [path])
            yield path

    sources = ((columns and to_json_values(columns), source) for columns, source in inputs)
    for clip in iter_clips(sources, expand_paths):
        protect_inputs(existing_output, [clip.recording.file])
        yield clip
