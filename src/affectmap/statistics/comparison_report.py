"""The result of `compare`, and its report."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from affectmap.metrics.scores import Estimate, format_number
from affectmap.output.document import Section, Table
from affectmap.statistics.pairing import SIDES
from affectmap.statistics.report import (
    INTERVAL_NOTE,
    StatisticsReport,
    check_json_size,
    describe_statuses,
    format_estimate,
    format_percentage,
    format_range,
    shorten_label,
)
from affectmap.statistics.source import SourceInfo

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_UNPAIRED_COUNT = 10
_MAX_POINT_COUNT = 2_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Comparison(StatisticsReport):
    """How B differs from A. Each `Estimate` has a `value` and a 95% interval, `low` to `high`.

    With pairs, every statistic is over the pairs, equally weighted. Without, statistics are over
    all rows, weighted by speech time, and those that need pairs are None. `unsure` rows count.

    Attributes:
        distance: The mean Euclidean distance of a pair in arousal, valence and dominance.
        chance_distance: The same for randomly matched clips.
        word_distance: The mean Hellinger distance between a pair's word probabilities. None too
            if the sides chose from different words.
        word_agreement: The share of pairs with the same word.
        chance_word_agreement: The same for randomly matched clips.
        word_overlap: The share that the two distributions of words have in common.
        dimensions: By dimension: `mean_a`, `mean_b`, `shift` (B − A), `sd_a`, `sd_b`, `sd_ratio`
            (B / A) and `correlation`, each with `_low` and `_high`; `p5_a`, `p95_a`, `p5_b` and
            `p95_b`; and `wasserstein`, the distance between the two distributions.
        words: By word: `share_a`, `share_b` and `shift`, each with `_low` and `_high`.
        pairs: The largest `distance` first, with `key`, `word_distance` and each side's file,
            dimensions and word, as in `file_a`.
        unpaired: Each other clip's `side`, `key`, `file` and `reason`.
        histograms: For each dimension, both sides' shares in equal bins from 0 to 1.
        interval_unit: What the intervals take to be independent, such as `speaker`.
        sources: Each side's models, words and status counts.
        notes: Caveats.
        worst_count: How many of the most distant pairs the report lists.
    """

    distance: Estimate | None = None
    chance_distance: float | None = None
    word_distance: Estimate | None = None
    word_agreement: Estimate | None = None
    chance_word_agreement: float | None = None
    word_overlap: float
    dimensions: pd.DataFrame = field(repr=False)
    words: pd.DataFrame = field(repr=False)
    pairs: pd.DataFrame = field(repr=False)
    unpaired: pd.DataFrame = field(repr=False)
    histograms: dict[str, list[list[float]]] = field(repr=False)
    interval_unit: str
    sources: tuple[SourceInfo, SourceInfo] = field(repr=False)
    notes: list[str]
    worst_count: int

    @property
    def pair_count(self) -> int:
        """The number of rows in `pairs`."""
        return len(self.pairs)

    def to_dataframe(self) -> pd.DataFrame:
        """Return the pairs, worst first, then the unpaired clips; without pairs, the dimensions."""
        if not self.pair_count:
            return self.dimensions.reset_index()
        unpaired = self.unpaired
        files = {f"file_{s}": unpaired["file"].where(unpaired["side"] == s.upper()) for s in SIDES}
        rest = pd.DataFrame({"key": unpaired["key"], **files, "unpaired": unpaired["reason"]})
        return pd.concat([self.pairs, rest], ignore_index=True)

    def plot(self) -> "Figure":
        """Return a Matplotlib figure of the pairs and of the two distributions."""
        from affectmap.statistics.plots import plot_comparison

        a, b = (source.describe_models() for source in self.sources)
        models = f"Model: {a}." if a == b else f"Model of A: {a}. Model of B: {b}."
        footnote = f"{self._format_caption()} {models}"
        return plot_comparison(self, _MAX_POINT_COUNT, self._format_header()[0], footnote)

    def _format_caption(self) -> str:
        if not self.pair_count:
            return "The two distributions, weighted by speech time."
        points = "each pair" if self.pair_count <= _MAX_POINT_COUNT else "a sample of the pairs"
        return (
            f"Above: {points}; a perfect match lies on the diagonal. Below: the two distributions."
        )

    def _get_sources(self) -> tuple[SourceInfo, SourceInfo]:
        return self.sources

    def _make_json_object(self) -> dict[str, Any]:
        check_json_size(self.unpaired, "unpaired clips")
        content = dict(vars(self))
        del content["pairs"], content["worst_count"]
        tables = {name: content[name].reset_index() for name in ("dimensions", "words")}
        pairs = {"pair_count": self.pair_count, "worst_pairs": self.pairs.head(self.worst_count)}
        return content | tables | pairs

    def _format_header(self) -> tuple[str, str]:
        a, b = self.sources
        title = f"{b.name} (B) compared with {a.name} (A)"
        if self.pair_count:
            pairs = f"{self.pair_count:,} pair{'s' * (self.pair_count > 1)}"
            return title, f"{pairs}; {len(self.unpaired):,} unpaired."
        reason = "No key has a word on both sides, so the" if len(self.unpaired) else "The"
        return title, f"{reason} two distributions are compared."

    def _make_sections(self, has_pictures: bool) -> list[Section]:
        inputs = [
            f"{side.upper()}: {describe_statuses(source)}. Model: {source.describe_models()}."
            for side, source in zip(SIDES, self.sources, strict=True)
        ]
        return [
            Section("Inputs", inputs),
            *([self._make_overview(self._format_caption())] if has_pictures else []),
            Section("Pairs", _make_pair_tables(self)),
            Section("Dimensions", _make_dimension_tables(self)),
            Section("Words", [_make_word_table(self)]),
            Section("Unpaired", _make_unpaired_tables(self)),
            Section("Notes", _make_notes(self)),
        ]


def _make_pair_tables(comparison: Comparison) -> list[Table]:
    distance, agreement = comparison.distance, comparison.word_agreement
    if distance is None or agreement is None:
        return []
    chance_distance = chance_agreement = "-"
    if comparison.pair_count > 1:
        chance_distance = f"{comparison.chance_distance:.3f}"
        chance_agreement = f"{100 * (comparison.chance_word_agreement or 0):.0f}"
    rows = [
        ["distance in AVD", distance.format(".3f"), chance_distance],
        ["word agreement (%)", agreement.format(".0f", 100), chance_agreement],
    ]
    if comparison.word_distance:
        rows.append(["word distance", comparison.word_distance.format(".3f"), "-"])
    caption = "A distance of 0 is a perfect match. Chance is the value for randomly matched clips."
    tables = [Table(caption, ["", "mean", "chance"], rows)]
    if len(worst_pairs := comparison.pairs.head(comparison.worst_count)):
        dimensions = list(comparison.dimensions.index)
        worst_rows = [
            [
                pair["key"],
                pair["word_a"],
                pair["word_b"],
                format_number(pair["distance"], ".3f"),
                *(format_number(pair[f"{d}_b"] - pair[f"{d}_a"], "+.2f") for d in dimensions),
            ]
            for pair in worst_pairs.to_dict("records")
        ]
        columns = ["key", "A", "B", "distance", *dimensions]
        tables.append(Table("The worst pairs, with B − A.", columns, worst_rows, 3))
    return tables


def _make_dimension_tables(comparison: Comparison) -> list[Table]:
    rows = {str(name): row for name, row in comparison.dimensions.to_dict("index").items()}
    is_paired = comparison.pair_count > 0
    means = [
        [
            dimension,
            *(format_number(row[f"mean_{side}"]) for side in SIDES),
            format_estimate(row, "shift", "+.2f"),
            format_estimate(row, "correlation") if is_paired else f"{row['wasserstein']:.3f}",
        ]
        for dimension, row in rows.items()
    ]
    spreads = [
        [dimension, *(format_estimate(row, name) for name in ("sd_a", "sd_b", "sd_ratio"))]
        for dimension, row in rows.items()
    ]
    ranges = [
        [dimension, *(format_range(row, f"p5_{side}", f"p95_{side}") for side in SIDES)]
        for dimension, row in rows.items()
    ]
    last_column = "correlation" if is_paired else "Wasserstein distance"
    return [
        Table("Means, from 0 to 1.", ["", "A", "B", "shift", last_column], means),
        Table(
            "Expressive range, as the standard deviation. A ratio under 1 means that B is flatter.",
            ["", "A", "B", "B / A"],
            spreads,
        ),
        Table("From the 5th to the 95th percentile.", ["", "A", "B"], ranges),
    ]


def _make_word_table(comparison: Comparison) -> Table:
    rows = [
        [
            str(word),
            *(format_percentage(row, f"share_{side}") for side in SIDES),
            format_estimate(row, "shift", "+.0f", 100),
        ]
        for word, row in comparison.words.to_dict("index").items()
    ]
    unit = "pairs" if comparison.pair_count else "speech time"
    caption = (
        f"Share of {unit}, in percent. The two sides overlap by {comparison.word_overlap:.0%}."
    )
    return Table(caption, ["", "A", "B", "shift"], rows)


def _make_unpaired_tables(comparison: Comparison) -> list[Table]:
    unpaired = comparison.unpaired
    if unpaired.empty:
        return []
    shown = unpaired.groupby("side").head(_MAX_UNPAIRED_COUNT if comparison.pair_count else 3)
    counts = unpaired["side"].value_counts()
    caption = f"Clips without a pair: {counts.get('A', 0):,} in A and {counts.get('B', 0):,} in B."
    if len(shown) < len(unpaired):
        caption += " These are the first; CSV and JSON output list all."
    names = shown["key"].fillna(shown["file"]).fillna("-").map(lambda key: shorten_label(key, 40))
    rows = list(zip(names, shown["side"], shown["reason"], strict=True))
    return [Table(caption, ["key", "side", "reason"], rows, 3)]


def _make_notes(comparison: Comparison) -> list[str]:
    weighting = "Pairs count equally" if comparison.pair_count else "Rows count by speech time"
    note = f"{weighting}, unsure ones included."
    if comparison.dimensions["shift_low"].isna().all():
        note += " There are too few clips for intervals."
    else:
        units = comparison.interval_unit.replace(" and ", "s and ")
        note += f" {INTERVAL_NOTE}, from a jackknife over {units}s."
    if comparison.word_distance:
        note += " The word distance is the Hellinger distance between the words' probabilities."
    return [note, *comparison.notes]
