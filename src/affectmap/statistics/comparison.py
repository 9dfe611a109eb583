"""`compare`: how closely one set of clips matches another, pair by pair or as distributions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from affectmap.avd.scale import DIMENSIONS, Floats
from affectmap.errors import InputError
from affectmap.inference.analyzer import Analyzer
from affectmap.metrics.scores import Estimate
from affectmap.model.model import LexiconSource, Words
from affectmap.statistics.batches import PROBABILITY_PREFIX, split_names
from affectmap.statistics.comparison_report import Comparison
from affectmap.statistics.estimators import (
    ClusterJackknife,
    Estimates,
    WeightedQuantiles,
    compute_correlation,
    compute_critical_values,
    compute_mean,
    compute_sd,
    get_moment_terms,
)
from affectmap.statistics.observations import assign_clusters, load_observations, release_memory
from affectmap.statistics.pairing import NO_MATCHING, SIDES, Matching, match_clips
from affectmap.statistics.source import Rows, RowSource, ScoringOptions, SourceInfo
from affectmap.utils.files import StrPath

_CHANCE_PAIR_COUNT = 100_000

_HISTOGRAM_BIN_COUNT = 25
_WASSERSTEIN_LEVELS = (np.arange(1000) + 0.5) / 1000


def compare(
    a: Rows,
    b: Rows,
    *,
    key: str | Iterable[str] | None = None,
    paired: bool = True,
    worst_count: int = 10,
    model: StrPath | Analyzer | None = None,
    words: Words | None = None,
    lexicon: LexiconSource | None = None,
) -> Comparison:
    """Compare clips, such as a dub or a synthetic voice, with their references.

    Rows with the same key, such as those of one recording's timeline, are averaged into one clip.
    If no key occurs on both sides, the two distributions are compared.

    Args:
        a: The reference: stored outputs of `analyze` or `timeline`, their results, a DataFrame,
            or audio.
        b: What is compared with it, in any of those forms.
        key: The columns that pair clips, as a list or `a,b`. The default is `stem`: the file's
            name without its extension, after its directories where names repeat. By default,
            two single recordings are a pair whatever their names.
        paired: False compares the distributions even if keys match.
        worst_count: How many of the most distant pairs the report lists.
        model: For audio, a model's name or directory, or a loaded model. The default is the
            bundled model that the other side records, or else the default model.
        words: For audio, the words to choose from.
        lexicon: For audio, definitions of words.

    Returns:
        The distances, shifts and agreement, with the pairs and the unpaired clips.

    Raises:
        InputError: An input is invalid, lacks a `key` column, or has no row with a word.
        ModelError: An input is audio, and the model cannot be loaded.
    """
    keys, scoring = split_names(key), ScoringOptions(model, words, lexicon)
    if keys and not paired:
        raise InputError("key pairs the clips, so it cannot be given for an unpaired comparison.")
    sources = [RowSource(a, "a", scoring), RowSource(b, "b", scoring)]
    scoring.reject_unused(*sources)
    stored_keys = [name for name in keys if name.lower() != "stem"]
    loaded = {}
    # Rows that are already scored come first, so that audio is scored on their scale.
    first, second = sorted(sources, key=lambda source: source.has_audio)
    loaded[first] = load_observations(first, stored_keys, for_pairing=paired)
    if not first.has_audio:
        second.match_model(first.info)
    loaded[second] = load_observations(second, stored_keys, for_pairing=paired)
    observations, key_columns = zip(*(loaded[source] for source in sources), strict=True)
    info_a, info_b = (source.info for source in sources)
    dimensions = [d for d in DIMENSIONS if all(side[d].notna().any() for side in observations)]
    if not dimensions:
        raise InputError(f"{info_a.name} and {info_b.name} have no dimension in common.")
    word_names = list(dict.fromkeys([*info_a.words, *info_b.words]))
    for side in observations:
        side["word"] = side["word"].cat.set_categories(word_names)
    notes = _describe_differences(info_a, info_b)

    matching = match_clips(observations, key_columns, keys) if paired else NO_MATCHING
    if matching.has_merged_rows:
        notes.append("Rows with the same key were averaged, weighted by speech time.")
    if len(matching.keys):
        contrast = _Contrast.from_pairs(matching.clips)
        has_same_words = set(info_a.words) == set(info_b.words)
        pairs = _tabulate_pairs(matching, dimensions, word_names if has_same_words else [])
        pair_statistics = _compute_pair_statistics(contrast, pairs, dimensions)
    else:
        contrast = _Contrast.from_distributions(observations)
        pairs, pair_statistics = pd.DataFrame(columns=["key", "distance"]), {}
    word_table, dimension_table = contrast.compare_words(), contrast.compare_dimensions(dimensions)
    histograms = {dimension: contrast.compute_histograms(dimension) for dimension in dimensions}
    unpaired, interval_unit = matching.unpaired, contrast.interval_unit
    del contrast, matching  # Sorting copies the pairs.
    release_memory()
    return Comparison(
        **pair_statistics,
        word_overlap=float(word_table[["share_a", "share_b"]].min(axis=1).sum()),
        dimensions=dimension_table,
        words=word_table,
        pairs=pairs.sort_values("distance", ascending=False, kind="stable", ignore_index=True),
        unpaired=unpaired,
        histograms=histograms,
        interval_unit=interval_unit,
        sources=(info_a, info_b),
        notes=notes,
        worst_count=worst_count,
    )


def _describe_differences(a: SourceInfo, b: SourceInfo) -> list[str]:
    notes = list(dict.fromkeys([*a.notes, *b.notes]))
    if a.model_ids and b.model_ids and a.model_ids != b.model_ids:
        notes.append("A and B were scored by different models, which causes differences itself.")
    if set(a.words) != set(b.words):
        notes.append("A and B chose from different words, which lowers their word agreement.")
    return notes


def _tabulate_pairs(matching: Matching, dimensions: list[str], words: list[str]) -> pd.DataFrame:
    """Return `Comparison.pairs`, unsorted. `word_distance` needs each of `words` on both sides."""
    clips = matching.clips
    distances = compute_avd_distances(*(side[dimensions].to_numpy() for side in clips))
    columns = {"key": matching.keys, "distance": distances, "word_distance": np.nan}
    names = [PROBABILITY_PREFIX + word for word in words]
    if names and all(name in side for name in names for side in clips):
        probabilities = (side[names].to_numpy() for side in clips)
        columns["word_distance"] = compute_hellinger_distances(*probabilities)
    for name in ("file", *dimensions, "word"):
        for side_name, side in zip(SIDES, clips, strict=True):
            columns[f"{name}_{side_name}"] = side[name]
    return pd.DataFrame(columns, copy=False)


def _compute_pair_statistics(
    contrast: "_Contrast", pairs: pd.DataFrame, dimensions: Sequence[str]
) -> dict[str, Any]:
    """Return the fields of `Comparison` that need pairs."""
    random_indices = np.random.default_rng(0).integers(len(pairs), size=(2, _CHANCE_PAIR_COUNT))
    random_points = (
        pairs[[f"{dimension}_{side}" for dimension in dimensions]].iloc[indices].to_numpy()
        for side, indices in zip(SIDES, random_indices, strict=True)
    )
    shares_a, shares_b = (pairs[f"word_{side}"].value_counts(normalize=True) for side in SIDES)
    word_distances = pairs["word_distance"].to_numpy()
    has_word_distances = not np.isnan(word_distances).all()
    return {
        "distance": contrast.estimate_mean(pairs["distance"].to_numpy()),
        "chance_distance": float(np.nanmean(compute_avd_distances(*random_points))),
        "word_distance": contrast.estimate_mean(word_distances) if has_word_distances else None,
        "word_agreement": contrast.estimate_share((pairs["word_a"] == pairs["word_b"]).to_numpy()),
        "chance_word_agreement": float((shares_a * shares_b).sum()),
    }


def compute_avd_distances(points_a: Floats, points_b: Floats) -> Floats:
    """Return the Euclidean distance between rows, whose columns are dimensions."""
    return np.asarray(np.linalg.norm(points_a - points_b, axis=-1))


def compute_hellinger_distances(probabilities_a: Floats, probabilities_b: Floats) -> Floats:
    """Return the Hellinger distance between rows of probabilities, from 0 to 1."""
    differences = np.sqrt(probabilities_a) - np.sqrt(probabilities_b)
    return np.asarray(np.linalg.norm(differences, axis=-1) / np.sqrt(2))


@dataclass(frozen=True, eq=False)
class _Contrast:
    """Two samples on common rows, so that one jackknife serves both and their differences.

    Paired samples share each row. Otherwise A's rows come first, and a side is NaN in the
    other's rows.

    Attributes:
        samples: Each side's observations.
        is_paired: Whether row i of A belongs with row i of B.
        side_weights: For each side, the weight of each of its own rows.
        jackknife: The jackknife over the common rows.
        side_jackknives: For each side, the jackknife over its own rows.
        interval_unit: What a cluster is.
    """

    samples: Sequence[pd.DataFrame]
    is_paired: bool
    side_weights: Sequence[Floats]
    jackknife: ClusterJackknife
    side_jackknives: Sequence[ClusterJackknife]
    interval_unit: str

    @classmethod
    def from_pairs(cls, clips: Sequence[pd.DataFrame]) -> Self:
        """Weight pairs equally, and cluster them by A, or by B if only that has speakers."""
        candidates = [_assign_sample_clusters(side) for side in clips]
        with_speakers = (candidate for candidate in candidates if candidate[1] == "speaker")
        cluster_ids, unit = next(with_speakers, candidates[0])
        weights = np.ones(len(cluster_ids))
        jackknife = _make_jackknife(cluster_ids, weights)
        return cls(clips, True, [weights] * 2, jackknife, [jackknife] * 2, unit)

    @classmethod
    def from_distributions(cls, observations: Sequence[pd.DataFrame]) -> Self:
        """Weight rows by speech time. A speaker who is on both sides is one cluster."""
        cluster_ids, units = zip(*map(_assign_sample_clusters, observations), strict=True)
        weights = [side["seconds"].to_numpy() for side in observations]
        side_jackknives = list(map(_make_jackknife, cluster_ids, weights))
        jackknife = _make_jackknife(np.concatenate(cluster_ids), np.concatenate(weights))
        # The side with fewer clusters limits the degrees of freedom of a difference.
        cluster_counts = np.minimum(*(side.cluster_counts for side in side_jackknives))
        jackknife.critical_values = compute_critical_values(cluster_counts)
        unit = " and ".join(dict.fromkeys(units))
        return cls(observations, False, weights, jackknife, side_jackknives, unit)

    def estimate_mean(self, pair_values: Floats) -> Estimate:
        """Return the mean of a non-negative value of each pair."""
        terms = get_moment_terms(pair_values)[:2]
        return _to_estimate(self.jackknife.estimate(compute_mean, *terms, bounds=(0, np.inf)))

    def estimate_share(self, is_member: Any) -> Estimate:
        return _to_estimate(self.jackknife.estimate_share(is_member))

    def compare_dimensions(self, dimensions: Sequence[str]) -> pd.DataFrame:
        """Return `Comparison.dimensions`."""
        rows = [self._compare_dimension(dimension) for dimension in dimensions]
        return pd.DataFrame(rows, pd.Index(dimensions, name="dimension"))

    def _compare_dimension(self, dimension: str) -> dict[str, float]:
        values = [sample[dimension].to_numpy() for sample in self.samples]
        row: dict[str, float] = {}
        quantile_curves = []
        for side, side_values, weights, jackknife in zip(
            SIDES, values, self.side_weights, self.side_jackknives, strict=True
        ):
            terms = get_moment_terms(side_values)
            mean = jackknife.estimate(compute_mean, *terms[:2], bounds=(0, 1))
            row |= _to_columns(f"mean_{side}", mean)
            row |= _to_columns(f"sd_{side}", jackknife.estimate_sd(side_values))
            quantiles = WeightedQuantiles(np.zeros(len(weights), np.intp), 1, side_values, weights)
            p5, p95 = quantiles.get_values(np.array([0.05, 0.95]))
            row |= {f"p5_{side}": p5, f"p95_{side}": p95}
            quantile_curves.append(quantiles.get_values(_WASSERSTEIN_LEVELS))
        row["wasserstein"] = np.abs(np.subtract(*quantile_curves)).mean()

        terms_a, terms_b = map(get_moment_terms, self._align(*values))
        shift = self.jackknife.estimate(_compute_shift, *terms_a[:2], *terms_b[:2])
        row |= _to_columns("shift", shift)
        ratio = self.jackknife.estimate_on_log_scale(_compute_sd_ratio, *terms_a, *terms_b)
        row |= _to_columns("sd_ratio", ratio)
        return row | self._estimate_correlation(*values).to_columns("correlation")

    def _estimate_correlation(self, values_a: Floats, values_b: Floats) -> Estimate:
        if not self.is_paired:
            return Estimate(np.nan)
        is_known = ~np.isnan(values_a + values_b)
        a, b = np.where(is_known, values_a, 0), np.where(is_known, values_b, 0)
        fisher_z = self.jackknife.estimate(_compute_fisher_z, is_known, a, a**2, b, b**2, a * b)
        return _to_estimate(Estimates(*np.tanh(fisher_z)))

    def compare_words(self) -> pd.DataFrame:
        """Return `Comparison.words`."""
        words, rows = self.samples[0]["word"].cat.categories, []
        for word in words:
            has_word = [(sample["word"] == word).to_numpy(float) for sample in self.samples]
            row: dict[str, float] = {}
            for side, values, jackknife in zip(SIDES, has_word, self.side_jackknives, strict=True):
                row |= _to_columns(f"share_{side}", jackknife.estimate_share(values))
            terms_a, terms_b = map(get_moment_terms, self._align(*has_word))
            terms = (*terms_a[:2], *terms_b[:2])
            shift = self.jackknife.estimate(_compute_shift, *terms, bounds=(-1, 1))
            rows.append(row | _to_columns("shift", shift))
        return pd.DataFrame(rows, pd.Index(words, name="word"))

    def compute_histograms(self, dimension: str) -> list[list[float]]:
        histograms = []
        for sample, weights in zip(self.samples, self.side_weights, strict=True):
            values = sample[dimension].to_numpy()
            totals, _ = np.histogram(values, _HISTOGRAM_BIN_COUNT, (0, 1), weights=weights)
            histograms.append((totals / totals.sum()).tolist())
        return histograms

    def _align(self, values_a: Any, values_b: Any) -> tuple[Floats, Floats]:
        """Place each side's values on the common rows."""
        if self.is_paired:
            return values_a, values_b
        return (
            np.pad(values_a, (0, len(values_b)), constant_values=np.nan),
            np.pad(values_b, (len(values_a), 0), constant_values=np.nan),
        )


def _assign_sample_clusters(observations: pd.DataFrame) -> tuple[Any, str]:
    cluster_ids, [unit] = assign_clusters(observations, np.zeros(len(observations), np.intp), 1)
    return cluster_ids, unit


def _make_jackknife(cluster_ids: Any, weights: Floats) -> ClusterJackknife:
    return ClusterJackknife(np.zeros(len(weights), np.intp), 1, cluster_ids, weights)


def _to_estimate(estimates: Estimates) -> Estimate:
    return Estimate(*(float(array[0]) for array in estimates))


def _to_columns(name: str, estimates: Estimates) -> dict[str, float]:
    return _to_estimate(estimates).to_columns(name)


def _compute_shift(weight_a: Any, total_a: Any, weight_b: Any, total_b: Any) -> Any:
    return total_b / weight_b - total_a / weight_a


def _compute_sd_ratio(*totals: Any) -> Any:
    sd_a, sd_b = compute_sd(*totals[:3]), compute_sd(*totals[3:])
    return sd_b / np.where(sd_a > 0, sd_a, np.nan)


def _compute_fisher_z(*totals: Any) -> Any:
    limit = 1 - 1e-12  # Keeps a perfect correlation finite.
    return np.arctanh(np.clip(compute_correlation(*totals), -limit, limit))
