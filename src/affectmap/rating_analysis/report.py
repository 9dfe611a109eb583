"""The result of `ratings`, and its report. Ratings are on 0–1, and an undefined value is NaN."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from affectmap.avd.scale import DIMENSIONS, Floats
from affectmap.corpora import protect_corpora
from affectmap.output.document import Picture, Section, Table
from affectmap.output.report import Report

_MAX_TABLE_ROWS = 40
_OUTLIER_COUNT = 10
# With fewer ratings than this, a rater's statistics are mostly noise.
_MIN_RATER_RATINGS = 20

_LEAD = "Ratings run from 0 to 1, with 0.5 the middle of the rating scale. A dash means undefined."


@dataclass(frozen=True, eq=False)
class Ceiling:
    """Out-of-sample scores of the oracle, which predicts words from the true ratings.

    Attributes:
        protocol: How the clips were split.
        words: The classes.
        test_clips: The number of clips in each test set. Folds are pooled into one set.
        scores: Columns `test`, `dimensions` (such as `arousal+valence`), `mapper`,
            `unweighted_recall` and `weighted_recall`.
        dummies: Columns `test`, `dummy`, `unweighted_recall` and `weighted_recall`.
        ranking: Columns `test`, `dimension` (best first), and three statistics of the Gaussian
            mapper's unweighted recall: with that dimension `alone`, the `loss` when only it is
            removed, and its `contribution` above chance (its Shapley value), which ranks it.
        notes: Caveats, such as speakers on both sides of a split.
    """

    protocol: str
    words: tuple[str, ...]
    test_clips: dict[str, int]
    scores: pd.DataFrame = field(repr=False)
    dummies: pd.DataFrame = field(repr=False)
    ranking: pd.DataFrame = field(repr=False)
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class CorpusSummary:
    """Statistics of one corpus's labels.

    Attributes:
        clip_count: All clips, labeled or not.
        rating_count: Individual ratings, one per clip and rater.
        alpha: Krippendorff's interval alpha, by dimension.
        kappa: Fleiss' kappa of the raters' categories.
        no_agreement: The share of clips with no agreed category.
        words: Indexed by word, most frequent first: `clips`, their `share` of the clips that have a
            word, and each dimension's mean and standard deviation (`arousal`, `arousal_sd`, ...).
        raters: Indexed by rater, most ratings first: `ratings`, `word_agreement` (the share of the
            other raters' votes that match), and each dimension's mean offset from, and
            concordance with, the other raters' mean (`arousal_bias`, `arousal_ccc`, ...).
        densities: By word, the share of its clips in each cell of a square grid over 0–1,
            smoothed. Rows are arousal and columns valence, both ascending.
        notes: What is missing or was excluded, and why.
    """

    name: str
    layout: str
    clip_count: int
    rating_count: int
    alpha: dict[str, float]
    kappa: float
    no_agreement: float
    words: pd.DataFrame = field(repr=False)
    raters: pd.DataFrame = field(repr=False)
    densities: dict[str, Floats] = field(repr=False)
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class CorpusComparison:
    """A second corpus, and how its words differ from the first's.

    Attributes:
        corpus: The second corpus.
        differences: Indexed by shared word: each dimension's mean in the second corpus minus
            that in the first, and the `overlap` of the two densities, from 0 to 1.
    """

    corpus: CorpusSummary
    differences: pd.DataFrame = field(repr=False)


@dataclass(frozen=True, eq=False)
class RatingsReport(CorpusSummary, Report):
    """A corpus's summary, with its ceiling and any comparison.

    Attributes:
        ceiling: None if it cannot be computed; `notes` then says why.
        comparison: None unless a second corpus was given.
        input_paths: The files and directories that were read, which no output may replace.
    """

    ceiling: Ceiling | None
    comparison: CorpusComparison | None
    input_paths: tuple[str, ...]

    @property
    def corpora(self) -> list[CorpusSummary]:
        """This corpus, then the one it is compared with."""
        return [self, self.comparison.corpus] if self.comparison else [self]

    def _protect_inputs(self, output: Path | None) -> None:
        protect_corpora(output, self.input_paths)

    def _make_json_object(self) -> dict[str, Any]:
        content = _to_json_object(self)
        del content["input_paths"]
        if self.comparison:
            content["comparison"] = {
                "corpus": _to_json_object(self.comparison.corpus),
                "differences": self.comparison.differences.reset_index(),
            }
        return content

    def _format_header(self) -> tuple[str, str]:
        return "Ratings of " + " and ".join(corpus.name for corpus in self.corpora), _LEAD

    def _make_sections(self, has_pictures: bool) -> list[Section]:
        sections = [
            _make_agreement_section(self.corpora),
            _make_words_section(self),
            _make_ceiling_section(self),
            _make_raters_section(self),
        ]
        pictures = list(_iter_pictures(self)) if has_pictures else []
        for index, section in enumerate(sections):
            if own_pictures := [picture for name, picture in pictures if name == section.title]:
                prose = [block for block in section.blocks if isinstance(block, str)]
                tables = [block for block in section.blocks if not isinstance(block, str)]
                sections[index] = Section(section.title, [*prose, *own_pictures, *tables])
        return sections


def _to_json_object(summary: CorpusSummary) -> dict[str, Any]:
    content = dict(vars(summary))
    del content["densities"]
    return content | {"words": summary.words.reset_index(), "raters": summary.raters.reset_index()}


def _iter_pictures(report: RatingsReport) -> Iterator[tuple[str, Picture]]:
    """Yield each figure with the title of its section."""
    from affectmap.output.figures import SERIES_MARKERS, to_svg
    from affectmap.output.ratings import figures

    corpora = report.corpora
    if words := figures.select_plotted_words(corpora):
        caption = "Each word's mean, and the region that holds half of its density."
        if any(word not in words for corpus in corpora for word in corpus.densities):
            caption += f" Only the {len(words)} commonest words are drawn."
        yield "Words", Picture(caption, to_svg(figures.word_map(corpora)))
        caption = "Each word's mean and kernel density. The shades hold 50%, 70% and 90% of it"
        if report.comparison:
            caption += f" in {report.name}, and the outlines 50% and 90% in {corpora[1].name}"
        yield "Words", Picture(caption + ".", to_svg(figures.plot_word_densities(corpora)))
    if ceiling := report.ceiling:
        for test in ceiling.test_clips:
            test_set = _describe_test_set(ceiling, test)
            caption = f"Recall on {test_set}, for each subset of the dimensions."
            scores, dummies, _ = _select_test_set(ceiling, test)
            yield "Ceiling", Picture(caption, to_svg(figures.plot_ceiling(scores, dummies)))
    raters = _select_frequent_raters(report.raters)
    if raters.filter(like="_ccc").notna().any(axis=None):
        caption = f"The {len(raters):,} raters with {raters['ratings'].min():,} or more ratings."
        if len(raters) > len(SERIES_MARKERS):
            caption += " Larger points have rated more clips."
        yield "Raters", Picture(caption, to_svg(figures.plot_raters(raters)))


def _select_test_set(ceiling: Ceiling, test: str) -> list[pd.DataFrame]:
    tables = (ceiling.scores, ceiling.dummies, ceiling.ranking)
    return [table[table["test"] == test] for table in tables]


def _make_agreement_section(corpora: Sequence[CorpusSummary]) -> Section:
    columns = [
        {
            "Clips": f"{corpus.clip_count:,}",
            "Individual ratings": f"{corpus.rating_count:,}",
            "Named raters": f"{len(corpus.raters):,}",
            **{
                f"Alpha, {name}": _format_number(alpha, ".3f")
                for name, alpha in corpus.alpha.items()
            },
            "Kappa, categories": _format_number(corpus.kappa, ".3f"),
            "No agreed category": _format_number(corpus.no_agreement, ".1%"),
        }
        for corpus in corpora
    ]
    table = Table(
        "Krippendorff's interval alpha and Fleiss' kappa: 1 is full agreement, 0 is chance.",
        ["Measure", *(corpus.name for corpus in corpora)],
        [[measure, *(column[measure] for column in columns)] for measure in columns[0]],
    )
    notes = [
        f"{corpus.name}: {note}" if len(corpora) > 1 else note
        for corpus in corpora
        for note in corpus.notes
    ]
    return Section("Agreement", [table, *notes])


def _make_words_section(report: RatingsReport) -> Section:
    blocks: list[str | Table] = [
        _make_word_table(corpus) for corpus in report.corpora if not corpus.words.empty
    ]
    if report.comparison:
        blocks.append(_make_differences_table(report.name, report.comparison))
    return Section("Words", blocks)


def _make_ceiling_section(report: RatingsReport) -> Section:
    ceiling = report.ceiling
    if ceiling is None:
        return Section("Ceiling", [])
    opening = (
        f"How well the true ratings of {report.name} tell apart {', '.join(ceiling.words)}, on "
        f"clips that the mappers did not learn from. {ceiling.protocol}."
    )
    tables = [table for test in ceiling.test_clips for table in _make_ceiling_tables(ceiling, test)]
    return Section("Ceiling", [opening, *ceiling.notes, *tables])


def _describe_test_set(ceiling: Ceiling, test: str) -> str:
    clips = f"{ceiling.test_clips[test]:,} clips"
    return f"the {clips} of {test}" if len(ceiling.test_clips) > 1 else clips


def _make_raters_section(corpus: CorpusSummary) -> Section:
    """List every rater of a small panel, or else percentiles and the outliers."""
    raters = corpus.raters
    if raters.drop(columns="ratings").isna().all(axis=None):
        return Section("Raters", [])
    blocks: list[str | Table] = [
        f"Each rater of {corpus.name} against the others who rated the same clips. Votes is the "
        "share of the others' categories that match the rater's. Bias is the mean offset from "
        "their mean rating, and CCC the concordance with it, for arousal (A), valence (V) and "
        "dominance (D)."
    ]
    if len(raters) <= _MAX_TABLE_ROWS:
        return Section("Raters", [*blocks, _make_rater_table("All raters, busiest first.", raters)])

    frequent = _select_frequent_raters(raters)
    percentiles = frequent.quantile([0.05, 0.5, 0.95]).set_axis(["5%", "median", "95%"])
    concordance = frequent[[f"{name}_ccc" for name in DIMENSIONS]].mean(axis=1)
    by_agreement = frequent.assign(ccc=concordance).sort_values(["ccc", "word_agreement"])
    blocks += [
        _make_rater_table(
            f"Percentiles over the {len(frequent):,} raters with {frequent['ratings'].min():,} or "
            f"more ratings. The JSON report lists all {len(raters):,}.",
            percentiles,
            "Percentile",
        ),
        _make_rater_table(
            "Those who agree least with the rest.", by_agreement.head(_OUTLIER_COUNT)
        ),
    ]
    return Section("Raters", blocks)


def _select_frequent_raters(raters: pd.DataFrame) -> pd.DataFrame:
    """Return the raters with at least _MIN_RATER_RATINGS ratings, or all if there are none."""
    frequent = raters[raters["ratings"] >= _MIN_RATER_RATINGS]
    return raters if frequent.empty else frequent


def _make_word_table(corpus: CorpusSummary) -> Table:
    caption = f"The words of {corpus.name}: mean ± standard deviation over clips."
    rows = [
        [str(word), f"{row['clips']:,.0f}", f"{row['share']:.1%}"]
        + [_format_mean_and_std(row[name], row[f"{name}_sd"]) for name in DIMENSIONS]
        for word, row in corpus.words.head(_MAX_TABLE_ROWS).iterrows()
    ]
    columns = ["Word", "Clips", "Share", *map(str.capitalize, DIMENSIONS)]
    return Table(caption + _describe_truncation(corpus.words), columns, rows)


def _make_differences_table(first: str, comparison: CorpusComparison) -> str | Table:
    second, differences = comparison.corpus.name, comparison.differences
    if differences.empty:
        return f"{first} and {second} have no word in common."
    return Table(
        f"Shared words: the mean in {second} minus that in {first}, and how much of the two "
        "arousal–valence densities overlaps." + _describe_truncation(differences),
        ["Word", *map(str.capitalize, DIMENSIONS), "Overlap"],
        [
            [str(word)]
            + [_format_number(row[name], "+z.2f") for name in DIMENSIONS]
            + [_format_number(row["overlap"], ".0%")]
            for word, row in differences.head(_MAX_TABLE_ROWS).iterrows()
        ],
    )


def _make_ceiling_tables(ceiling: Ceiling, test: str) -> list[Table]:
    scores, dummies, ranking = _select_test_set(ceiling, test)
    return [
        Table(
            f"Unweighted / weighted recall in percent on {_describe_test_set(ceiling, test)}, from "
            "arousal (A), valence (V) and dominance (D).",
            ["Dimensions", *scores["mapper"].unique()],
            [
                [_abbreviate(str(subset)), *_format_recalls(rows)]
                for subset, rows in scores.groupby("dimensions", sort=False)
            ],
        ),
        Table(
            "The same, as expected of dummies that ignore the ratings.",
            ["Dimensions", *dummies["dummy"]],
            [["none", *_format_recalls(dummies)]],
        ),
        Table(
            "Dimensions, most useful first, by the Gaussian mapper's unweighted recall in "
            "percent. The contributions (Shapley values) add up to its gain over chance.",
            ["Dimension", "Contribution", "Alone", "Lost without it"],
            [
                [row["dimension"]]
                + [f"{100 * row[name]:z.1f}" for name in ("contribution", "alone", "loss")]
                for row in ranking.to_dict("records")
            ],
        ),
    ]


def _make_rater_table(caption: str, raters: pd.DataFrame, heading: str = "Rater") -> Table:
    columns = {"ratings": ("Ratings", ",.0f"), "word_agreement": ("Votes", ".0%")}
    columns |= {f"{name}_bias": (f"Bias {_abbreviate(name)}", "+z.2f") for name in DIMENSIONS}
    columns |= {f"{name}_ccc": (f"CCC {_abbreviate(name)}", "z.2f") for name in DIMENSIONS}
    rows = [
        [str(rater), *(_format_number(row[key], spec) for key, (_, spec) in columns.items())]
        for rater, row in raters.iterrows()
    ]
    return Table(caption, [heading, *(label for label, _ in columns.values())], rows)


def _describe_truncation(table: pd.DataFrame) -> str:
    return f" The JSON report lists all {len(table):,}." if len(table) > _MAX_TABLE_ROWS else ""


def _format_recalls(scores: pd.DataFrame) -> list[str]:
    pairs = 100 * scores[["unweighted_recall", "weighted_recall"]].to_numpy()
    return [f"{unweighted:.1f} / {weighted:.1f}" for unweighted, weighted in pairs]


def _abbreviate(dimensions: str) -> str:
    return " + ".join(name[0].upper() for name in dimensions.split("+"))


def _format_mean_and_std(mean: float, std: float) -> str:
    return _format_number(mean, ".2f") + ("" if math.isnan(std) else f" ± {std:.2f}")


def _format_number(value: float, spec: str) -> str:
    return "–" if math.isnan(value) else format(value, spec)
