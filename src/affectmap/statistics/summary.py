"""`summarize`: the distribution of the dimensions and words in each group, and its report."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from affectmap.avd.scale import DIMENSIONS, Indices
from affectmap.errors import InputError
from affectmap.inference.analyzer import Analyzer
from affectmap.metrics.scores import name_estimates
from affectmap.model.model import LexiconSource, Words
from affectmap.output.document import Section, Table
from affectmap.statistics.batches import STATUSES, split_names
from affectmap.statistics.estimators import (
    ClusterJackknife,
    WeightedQuantiles,
    compute_mean,
    get_moment_terms,
)
from affectmap.statistics.observations import (
    assign_clusters,
    count_speakers,
    load_observations,
    release_memory,
)
from affectmap.statistics.report import (
    INTERVAL_NOTE,
    StatisticsReport,
    check_json_size,
    describe_statuses,
    format_duration,
    format_estimate,
    format_percentage,
    format_range,
)
from affectmap.statistics.source import Rows, RowSource, ScoringOptions, SourceInfo
from affectmap.utils.files import StrPath

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    pass

_CAPTION = "Means with 95% intervals, on a band from the 5th to the 95th percentile."
_RANGE_LEVELS = {"p5": 0.05, "p95": 0.95}

_MAX_LISTED_GROUP_COUNT, _MAX_PLOTTED_GROUP_COUNT = 200, 40
_WORDLESS_COUNTS = ("no_speech_count", "too_short_count", "error_count")

_Groups = list[tuple[str, dict[Any, Any]]]


@dataclass(frozen=True, eq=False)
class Summary(StatisticsReport):
    """Statistics of groups of rows, weighted by speech time. `unsure` rows are included.

    Attributes:
        by: The columns that define the groups.
        groups: One row for each group: the `by` columns as text; `clip_count`; `speaker_count`;
            `speech_seconds`; `<status>_count`; for each dimension `_mean`, `_sd`, `_p5`, `_p95`,
            `_min` and `_max`; `share_<word>`; and `interval_unit`. Means, standard deviations,
            percentiles and shares have a 95% interval in `<column>_low` and `<column>_high`.
        overall: One row with the same statistics of all rows together.
        source: The input's models, words, status counts and notes.
    """

    by: tuple[str, ...]
    groups: pd.DataFrame
    overall: pd.DataFrame
    source: SourceInfo

    @property
    def dimensions(self) -> list[str]:
        """The dimensions that the rows have."""
        return [name for name in DIMENSIONS if self.overall[f"{name}_mean"].notna().any()]

    def to_dataframe(self) -> pd.DataFrame:
        """Return a copy of `groups`, which is what the data formats hold."""
        return self.groups.copy()

    def plot(self) -> "Figure":
        """Return a Matplotlib figure of the groups' dimensions and words."""
        from affectmap.statistics.plots import plot_summary

        groups = _list_labeled_groups(self, _MAX_PLOTTED_GROUP_COUNT)
        models = self.source.describe_models()
        footnote = f"{_CAPTION} Weighted by speech time. Model: {models}."
        if (group_count := len(self.groups)) > _MAX_PLOTTED_GROUP_COUNT:
            footnote += (
                f" The {_MAX_PLOTTED_GROUP_COUNT} largest of {group_count:,} groups are shown."
            )
        return plot_summary(
            groups, self.dimensions, self.source.words, self._format_header()[0], footnote
        )

    def _get_sources(self) -> list[SourceInfo]:
        return [self.source]

    def _make_json_object(self) -> dict[str, Any]:
        check_json_size(self.groups, "groups")
        return {**vars(self), "overall": self.overall.to_dict("records")[0]}

    def _format_header(self) -> tuple[str, str]:
        grouping = f" by {' and '.join(self.by)}" if self.by else ""
        lead = f"{describe_statuses(self.source)}. Model: {self.source.describe_models()}."
        return f"Summary of {self.source.name}{grouping}", lead

    def _make_sections(self, has_pictures: bool) -> list[Section]:
        groups, key_name = _list_labeled_groups(self, _MAX_LISTED_GROUP_COUNT), " / ".join(self.by)
        return [
            *([self._make_overview(_CAPTION)] if has_pictures else []),
            Section("Clips", [_make_count_table(key_name, groups)]),
            Section(
                "Dimensions", [_make_scale_table(key_name, groups, d) for d in self.dimensions]
            ),
            Section("Words", [_make_word_table(key_name, groups, self.source.words)]),
            Section("Notes", _make_notes(self)),
        ]


def summarize(
    rows: Rows,
    by: str | Iterable[str] | None = None,
    *,
    model: StrPath | Analyzer | None = None,
    words: Words | None = None,
    lexicon: LexiconSource | None = None,
) -> Summary:
    """Summarize the dimensions and words of each group of rows.

    Intervals come from a jackknife over speakers where a group has two or more; else over
    recordings where it has five or more; else over 30 s blocks.

    Args:
        rows: Stored outputs of `analyze` or `timeline`, their results, a DataFrame, or audio.
        by: Columns to group by, as a list or `a,b`. `directory` and `stem` are parts of `file`.
            Rows with an empty cell form a group. Without `by`, all rows are one group.
        model: For audio, a model's directory or a loaded model.
        words: For audio, the words to choose from.
        lexicon: For audio, definitions of words.

    Returns:
        The statistics of each group, in the order of the `by` columns, and of all rows.

    Raises:
        InputError: The input is invalid, lacks a `by` column, has no row with a word, or mixes
            models while `by` lacks `model_id`.
        ModelError: The input is audio, and the model cannot be loaded.
    """
    keys, scoring = split_names(by), ScoringOptions(model, words, lexicon)
    source = RowSource(rows, "rows", scoring)
    scoring.reject_unused(source)
    observations, key_columns = load_observations(source, keys)
    overall = _compute_group_statistics(observations, np.zeros(len(observations), np.intp), 1)
    if not keys:
        return Summary((), overall, overall, source.info)
    if reserved := [key for key in keys if key in overall]:
        raise InputError(f"by cannot hold {reserved[0]!r}, which is a column of the summary.")
    for key in keys:
        if key_columns[key].isna().all():
            source.info.notes.append(
                f"No row has a {key}. Give it in a manifest, or group by directory or file."
            )
    group_indices, labels = _index_groups(key_columns)
    del key_columns  # Its text can be as large as the observations.
    release_memory()
    statistics = _compute_group_statistics(observations, group_indices, len(labels))
    return Summary(tuple(keys), labels.join(statistics), overall, source.info)


def _index_groups(key_columns: pd.DataFrame) -> tuple[Indices, pd.DataFrame]:
    """Return each row's group index, and the groups' keys in sorted order."""
    keys = key_columns.columns.tolist()
    indices = key_columns.groupby(keys, sort=False, dropna=False).ngroup().to_numpy()
    first_rows = np.unique(indices, return_index=True)[1]
    labels = key_columns.iloc[first_rows].reset_index(drop=True).sort_values(keys, key=_to_sortable)
    return np.argsort(labels.index)[indices], labels.reset_index(drop=True)


def _to_sortable(labels: "pd.Series[Any]") -> "pd.Series[Any]":
    try:
        return labels.astype(float)  # So that 2 comes before 10.
    except ValueError:
        return labels


def _compute_group_statistics(
    observations: pd.DataFrame, group_indices: Indices, group_count: int
) -> pd.DataFrame:
    """Return the columns of `Summary.groups` other than its keys."""
    weights = observations["seconds"].to_numpy()
    cluster_ids, units = assign_clusters(observations, group_indices, group_count)
    jackknife = ClusterJackknife(group_indices, group_count, cluster_ids, weights)
    columns: dict[str, Any] = {
        "clip_count": np.bincount(group_indices, minlength=group_count),
        "speaker_count": count_speakers(observations, group_indices, group_count),
        "speech_seconds": np.bincount(group_indices, weights, group_count),
    }
    for status in STATUSES:
        has_status = (observations["status"] == status).to_numpy()
        columns[f"{status}_count"] = np.bincount(group_indices[has_status], minlength=group_count)
    for dimension in DIMENSIONS:
        values = observations[dimension].to_numpy()
        mean = jackknife.estimate(compute_mean, *get_moment_terms(values)[:2], bounds=(0, 1))
        columns |= name_estimates(f"{dimension}_mean", mean)
        columns |= name_estimates(f"{dimension}_sd", jackknife.estimate_sd(values))
        quantiles = WeightedQuantiles(group_indices, group_count, values, weights)
        for name, level in _RANGE_LEVELS.items():
            quantile = jackknife.estimate_quantile(quantiles, values, level)
            columns |= name_estimates(f"{dimension}_{name}", quantile)
        columns[f"{dimension}_min"] = quantiles.get_values(0)
        columns[f"{dimension}_max"] = quantiles.get_values(1)
        del quantiles  # It holds two arrays of the rows' length.
    for word in observations["word"].cat.categories:
        has_word = (observations["word"] == word).to_numpy()
        columns |= name_estimates(f"share_{word}", jackknife.estimate_share(has_word))
    columns["interval_unit"] = pd.Series(units, dtype=str).where(jackknife.cluster_counts > 1)
    return pd.DataFrame(columns, copy=False)


def _list_labeled_groups(summary: Summary, max_count: int) -> _Groups:
    """Return the label and statistics of the groups with the most speech, then of all rows."""
    overall = [("(all)", row) for row in summary.overall.to_dict("records")]
    if not summary.by:
        return overall
    shown = summary.groups.nlargest(max_count, "speech_seconds").sort_index()
    groups = [
        (" / ".join("(none)" if pd.isna(row[key]) else row[key] for key in summary.by), row)
        for row in shown.to_dict("records")
    ]
    return groups + overall if len(summary.groups) > 1 else groups


def _make_count_table(key_name: str, groups: _Groups) -> Table:
    rows = [
        [
            label,
            f"{row['clip_count']:,}",
            f"{row['speaker_count']:,}" if row["speaker_count"] else "-",
            format_duration(row["speech_seconds"]),
            f"{row['unsure_count']:,}",
            f"{sum(row[name] for name in _WORDLESS_COUNTS):,}",
        ]
        for label, row in groups
    ]
    caption = "Unsure clips count in every statistic. Wordless: no_speech, too_short or error."
    return Table(caption, [key_name, "clips", "speakers", "speech", "unsure", "wordless"], rows)


def _make_scale_table(key_name: str, groups: _Groups, dimension: str) -> Table:
    rows = [
        [
            label,
            format_estimate(row, f"{dimension}_mean"),
            format_estimate(row, f"{dimension}_sd"),
            format_range(row, f"{dimension}_p5", f"{dimension}_p95"),
        ]
        for label, row in groups
    ]
    return Table(f"{dimension.capitalize()}, from 0 to 1.", [key_name, "mean", "SD", "5–95%"], rows)


def _make_word_table(key_name: str, groups: _Groups, words: list[str]) -> Table:
    rows = [
        [label, *(format_percentage(row, f"share_{word}") for word in words)]
        for label, row in groups
    ]
    return Table("Share of speech time, in percent.", [key_name, *words], rows)


def _make_notes(summary: Summary) -> list[str]:
    units = pd.concat([summary.groups["interval_unit"], summary.overall["interval_unit"]])
    notes = ["Every statistic is weighted by speech time."]
    if units.notna().any():
        names = " or ".join(f"{unit}s" for unit in units.dropna().unique())
        choice = ", the largest unit of which a group has enough" if " or " in names else ""
        notes[0] += f" {INTERVAL_NOTE}, from a jackknife over {names}{choice}."
    if units.isna().any():
        notes[0] += " A group with a single short recording has no interval."
    if len(summary.groups) > _MAX_LISTED_GROUP_COUNT:
        notes.append(
            f"The tables show the {_MAX_LISTED_GROUP_COUNT} of {len(summary.groups):,} groups "
            "with the most speech. CSV, JSON and Parquet output hold all."
        )
    return notes + summary.source.notes
