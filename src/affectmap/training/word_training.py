"""Fitting a `MixtureHead` to word labels, ratings and plain speech.

The discriminant is fitted once without each group of clips: a corpus if there are several, or else
a fold of speakers. Those held-out logits calibrate the head and, for speaker folds, set its weight
beside the head from ratings and the model that training started from.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from affectmap.avd.grid import Grid
from affectmap.avd.lexicon import Lexicon
from affectmap.avd.scale import Floats
from affectmap.model.linear import LinearHead, MixtureHead, compute_region_masses
from affectmap.training.discriminant import FeatureBasis, WordDiscriminant, compute_second_moment
from affectmap.training.mixture import LOGIT_GAIN, HeldOutPredictions, make_regions
from affectmap.training.ridge import assign_speaker_folds
from affectmap.training.stacking import fit_source_weights
from affectmap.training.whitening import Matrix

_MIN_CORPORA, _SPEAKER_FOLDS = 3, 5
_PRIOR_DISCRIMINANT_WEIGHT, _PRIOR_RATING_WEIGHT = 0.42, 0.33


class ClipSet(NamedTuple):
    """Clips to predict for calibration.

    Attributes:
        pooled: Clips × features.
        seconds: The duration of each clip's windows.
        rating_posterior: The prediction of the head from ratings, held out for a rated clip.
        sources: The labeled clip that each one is or comes from. Plain speech has none.
    """

    pooled: NDArray[Any]
    seconds: Floats
    rating_posterior: Floats
    sources: NDArray[np.intp] | None


@dataclass(frozen=True, eq=False)
class WordLabels:
    """The labeled clips of one fit.

    Attributes:
        words: The definition of each component.
        pooled: Clips × features.
        targets: Clips × words, each row with a sum of one.
        corpus_ids: The corpus of each clip, numbered from 0.
        speaker_ids: The speaker of each clip, negative if unknown.
    """

    words: Lexicon
    pooled: NDArray[Any]
    targets: Floats
    corpus_ids: NDArray[np.intp]
    speaker_ids: NDArray[np.intp]

    @property
    def weights(self) -> Floats:
        """Clip weights with a mean of one. A corpus counts by the square root of its size."""
        weights = weigh_by_corpus(self.corpus_ids)
        return np.asarray(weights / weights.mean())

    @property
    def holds_out_corpora(self) -> bool:
        return bool(self.corpus_ids.max() + 1 >= _MIN_CORPORA)

    @property
    def groups(self) -> NDArray[np.intp]:
        if self.holds_out_corpora:
            return self.corpus_ids
        return pd.factorize(assign_speaker_folds(self.speaker_ids, _SPEAKER_FOLDS))[0]

    def find_present_words(self, mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return which words are the main target of a clip in `mask`."""
        return np.isin(np.arange(len(self.words)), self.targets[mask].argmax(axis=1))


def weigh_by_corpus(corpus_ids: NDArray[np.intp]) -> Floats:
    return np.asarray(np.bincount(corpus_ids)[corpus_ids] ** -0.5)


def fit_mixture(
    grid: Grid,
    labels: WordLabels,
    rating_head: LinearHead,
    clip_sets: tuple[ClipSet, ClipSet, ClipSet],
    deltas: Matrix,
    start: MixtureHead | None,
    *,
    learns_words: bool,
    seed: int,
) -> tuple[MixtureHead, list[HeldOutPredictions]]:
    """Fit a mixture that `calibrate_mixture` completes.

    Args:
        clip_sets: A sample of the labeled clips, plain speech, and excerpts of labeled clips.
        deltas: Changes of the features by augmentation.
        start: The mixture to improve on.
        learns_words: Whether to fit a discriminant. Otherwise `start` is only weighed anew.

    Returns:
        The head, and held-out predictions for each of `clip_sets`.
    """
    clips = clip_sets[0]
    shape = (len(labels.words), labels.pooled.shape[1] + 1)
    start_layer = _align_layer(start, labels.words) if start else np.zeros(shape)
    start_logits = [_apply_layer(start_layer, clip_set.pooled) for clip_set in clip_sets]
    if learns_words:
        layer, logits = _cross_fit_discriminant(labels, clip_sets, deltas, seed)
    else:
        layer, logits = np.zeros(shape), [np.zeros_like(part) for part in start_logits]

    regions = make_regions(grid, labels.words, has_ratings=len(rating_head.offset) > 0)
    log_masses = np.log(compute_region_masses(clips.rating_posterior, regions))
    # Subtracted, so that a word is not penalized for lying where few clips are rated.
    mean_log_masses = np.average(log_masses, axis=0, weights=labels.weights[clips.sources])
    weighted_targets = labels.targets * labels.weights[:, None]
    rating_prior = start.rating_weight / LOGIT_GAIN if start else _PRIOR_RATING_WEIGHT
    weights = np.array([_PRIOR_DISCRIMINANT_WEIGHT, 1 / LOGIT_GAIN, rating_prior])
    bias = np.zeros(len(labels.words))
    # With whole corpora held out, a fit would follow their offsets and the words that only one of
    # them has, and would overrate the head from ratings, which cannot be held out with its corpus.
    if not labels.holds_out_corpora:
        sources = np.stack([logits[0], start_logits[0], log_masses - mean_log_masses])
        is_candidate = _find_candidates(labels)[clips.sources]
        targets = weighted_targets[clips.sources]
        weights, bias = fit_source_weights(sources, targets, is_candidate, weights, fit_bias=True)
    own_weight, start_weight, rating_weight = LOGIT_GAIN * weights
    bias = LOGIT_GAIN * bias - rating_weight * mean_log_masses

    layer = own_weight * layer + start_weight * start_layer
    head = MixtureHead(
        rating_head=rating_head,
        words=tuple(labels.words),
        projection=np.ascontiguousarray(layer[:, :-1], np.float32),
        offset=(layer[:, -1] + bias).astype(np.float32),
        regions=regions,
        rating_weight=float(rating_weight),
        full_seconds=start.full_seconds if start else float(np.median(clips.seconds)),
        duration_exponent=start.duration_exponent if start else 0.0,
    )
    return head, [
        HeldOutPredictions(
            own_weight * own + start_weight * earlier + bias,
            clip_set.rating_posterior,
            clip_set.seconds,
            np.zeros_like(own) if clip_set.sources is None else weighted_targets[clip_set.sources],
        )
        for clip_set, own, earlier in zip(clip_sets, logits, start_logits, strict=True)
    ]


def _cross_fit_discriminant(
    labels: WordLabels, clip_sets: tuple[ClipSet, ...], deltas: Matrix, seed: int
) -> tuple[Floats, list[Floats]]:
    """Return the discriminant of all clips as a layer, and held-out logits for `clip_sets`."""
    plain, groups = clip_sets[1].pooled, labels.groups
    basis = FeatureBasis.fit(
        np.concatenate([labels.pooled, plain]), np.r_[labels.weights, np.ones(len(plain))], seed
    )
    discriminant = WordDiscriminant(
        basis,
        basis.transform(labels.pooled),
        labels.targets,
        labels.weights,
        labels.corpus_ids,
        labels.speaker_ids,
        compute_second_moment(deltas @ basis.directions),
        list(labels.words).index("neutral") if "neutral" in labels.words else None,
    )
    components = [basis.transform(clip_set.pooled) for clip_set in clip_sets]

    def fit_layer(mask: NDArray[np.bool_], plain_mask: NDArray[np.bool_]) -> Floats:
        layer = discriminant.fit(mask, components[1][plain_mask])
        return _center_layer(layer, labels.find_present_words(mask))

    group_count = groups.max() + 1
    set_groups = [
        np.arange(len(item.pooled)) % group_count if item.sources is None else groups[item.sources]
        for item in clip_sets
    ]
    logits = [np.empty((len(part), len(labels.words))) for part in components]
    for group in range(group_count):
        layer = fit_layer(groups != group, set_groups[1] != group)
        for output, inputs, part_groups in zip(logits, components, set_groups, strict=True):
            output[part_groups == group] = _apply_layer(layer, inputs[part_groups == group])

    layer = fit_layer(groups >= 0, set_groups[1] >= 0)
    projection = layer[:, :-1] @ basis.directions.T
    return np.column_stack([projection, layer[:, -1] - projection @ basis.mean]), logits


def _find_candidates(labels: WordLabels) -> NDArray[np.bool_]:
    """Return clips × words: those that the clip's corpus has and its held-out fit has learned."""
    corpus_ids, groups = labels.corpus_ids, labels.groups
    in_corpus = [labels.find_present_words(corpus_ids == index) for index in np.unique(corpus_ids)]
    in_other_groups = [labels.find_present_words(groups != index) for index in np.unique(groups)]
    return np.asarray(np.array(in_corpus)[corpus_ids] & np.array(in_other_groups)[groups])


# A layer is words × (inputs + 1): the coefficients of each word's logit, and then its intercept.


def _apply_layer(layer: Floats, inputs: NDArray[Any]) -> Floats:
    return np.asarray(inputs @ layer[:, :-1].T.astype(np.float32) + layer[:, -1])


def _center_layer(layer: Floats, is_known: NDArray[np.bool_]) -> Floats:
    """Give the known words' logits a mean of zero, which is also the logit of any other word."""
    return np.asarray((layer - layer[is_known].mean(axis=0)) * is_known[:, None])


def _align_layer(head: MixtureHead, words: Lexicon) -> Floats:
    indices = pd.Index(head.words).get_indexer(pd.Index(list(words)))
    layer = np.column_stack([head.projection, head.offset]).astype(float)
    return _center_layer(layer[indices], indices >= 0)
