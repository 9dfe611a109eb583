"""Speaker-independent splits of a corpus, and the detection of leaks between their sides."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Self

import numpy as np
import pandas as pd

from affectmap.avd.scale import Indices, Mask
from affectmap.corpora.corpus import Corpus
from affectmap.errors import InputError
from affectmap.metrics.protocols import PROTOCOLS

POOLED_TEST_SET = "all"
"""The test set of every fold of a cross-validation."""

_OFFICIAL_SPLIT_LAYOUTS = {"msp-podcast", "audformat"}

# Adjacent segments can overlap by the rounding error of their times.
_OVERLAP_TOLERANCE_SECONDS = 0.01

logger = logging.getLogger("affectmap")


@dataclass(frozen=True, eq=False)
class Fold:
    """One split, as row indices of `SplitPlan.corpus.clips`. `dev_indices` may be empty.

    The predictions of all folds with the same `test_set` are pooled and scored together.
    """

    name: str
    train_indices: Indices
    dev_indices: Indices
    test_indices: Indices
    test_set: str


@dataclass(frozen=True, eq=False)
class SplitPlan:
    """The folds of an evaluation. Each clip is tested at most once.

    Attributes:
        corpus: The corpus, with the protocol's word labels merged.
        protocol: A key of `PROTOCOLS`.
        description: The protocol in a phrase, for reports.
        words: The classes that the protocol scores. None means the corpus's words.
        is_official: Whether the corpus's publisher made the split. Leaks in it are not errors.
    """

    corpus: Corpus
    protocol: str
    description: str
    folds: tuple[Fold, ...]
    words: tuple[str, ...] | None = None
    is_official: bool = False

    @property
    def test_sets(self) -> list[str]:
        return list(dict.fromkeys(fold.test_set for fold in self.folds))

    def group_folds(self) -> list[list[Fold]]:
        """Group the folds that have the same training clips, and so share one model."""
        groups = groupby(self.folds, lambda fold: fold.train_indices.tobytes())
        return [list(folds) for _, folds in groups]

    def restrict(self, train_mask: Mask, test_mask: Mask) -> Self:
        """Keep the clips where the masks are true, and the folds that still have test clips."""
        folds = [
            replace(
                fold,
                train_indices=fold.train_indices[train_mask[fold.train_indices]],
                test_indices=fold.test_indices[test_mask[fold.test_indices]],
            )
            for fold in self.folds
        ]
        return replace(self, folds=tuple(fold for fold in folds if len(fold.test_indices)))


def plan_folds(corpus: Corpus, *, protocol: str | None = None, folds: int = 5) -> SplitPlan:
    """Split a corpus for a speaker-independent evaluation.

    Args:
        protocol: A key of `PROTOCOLS`. The default is the corpus's published protocol, or else its
            own training and test sets, or else speaker folds.
        folds: The number of speaker folds. Fold k tests `sorted(speakers)[k::folds]`.

    Raises:
        InputError: The speakers are unknown, or `protocol` does not apply to the corpus.
    """
    name = protocol or _choose_default_protocol(corpus)
    applicable = [key for key, value in PROTOCOLS.items() if value.layout in (None, corpus.layout)]
    if name not in applicable:
        raise InputError(
            f"There is no protocol {name!r} for {corpus.name}. Use one of {', '.join(applicable)}."
        )
    require_speakers(corpus)

    definition = PROTOCOLS[name]
    description, is_official = definition.description, False
    if definition.split_column == "split":
        planned = _make_predefined_folds(corpus)
        is_official = corpus.layout in _OFFICIAL_SPLIT_LAYOUTS
    elif definition.split_column == "session":
        planned = [
            _hold_out(f"session {session}", corpus.clips["session"], [session])
            for session in _list_groups(corpus, "session")
        ]
    else:
        planned = _make_speaker_folds(corpus, folds)
        description += f", in {len(planned)} folds"
    if definition.merged_words:
        merged = {"word": dict(definition.merged_words)}
        clips, ratings = corpus.clips.replace(merged), corpus.ratings.replace(merged)
        corpus = replace(corpus, clips=clips, ratings=ratings)
    return SplitPlan(corpus, name, description, tuple(planned), definition.words, is_official)


def plan_test(corpus: Corpus, *, protocol: str | None = None, folds: int = 5) -> SplitPlan:
    """Split as `plan_folds` does, for a trained model, which can be tested on one speaker."""
    speakers = corpus.clips["speaker"]
    if protocol or speakers.nunique() != 1:
        return plan_folds(corpus, protocol=protocol, folds=folds)
    fold = _hold_out("fold 1", speakers, speakers.dropna().tolist()[:1])
    return SplitPlan(corpus, "speakers", "One speaker, so there are no intervals", (fold,))


def require_speakers(corpus: Corpus) -> None:
    """Raise `InputError` unless at least one clip has a speaker."""
    if corpus.clips["speaker"].isna().all():
        raise InputError(
            f"{corpus.name} has no speaker labels, so one speaker could be in both the training "
            "and the test set, which inflates every score. Give it a speaker column."
        )


def _choose_default_protocol(corpus: Corpus) -> str:
    split = corpus.clips["split"]
    has_split = bool((split == "train").any() and _list_test_sets(corpus))
    if corpus.layout == "merged" and split.isna().any():
        return "speakers"  # One corpus's split would exclude the other corpora.
    for name, protocol in PROTOCOLS.items():
        if protocol.layout == corpus.layout and (has_split or protocol.split_column != "split"):
            return name
    return "split" if has_split else "speakers"


def _make_speaker_folds(corpus: Corpus, count: int) -> list[Fold]:
    if count < 2:
        raise InputError(f"Cross-validation needs at least 2 folds, but `folds` is {count}.")
    column, speakers = corpus.clips["speaker"], _list_groups(corpus, "speaker")
    if unknown_count := column.isna().sum():
        logger.warning(
            "Excluding %d clips of unknown speakers, who could also be test speakers.",
            unknown_count,
        )
    count = min(count, len(speakers))
    return [_hold_out(f"fold {k + 1}", column, speakers[k::count]) for k in range(count)]


def _list_groups(corpus: Corpus, column: str) -> list[str]:
    values = sorted(corpus.clips[column].dropna().unique())
    if len(values) < 2:
        raise InputError(
            f"{corpus.name} has only one {column}, {values[0]}. At least two are needed: one for "
            "training and another for testing."
        )
    return values


def _hold_out(name: str, column: "pd.Series[str]", test_values: list[str]) -> Fold:
    is_test = column.isin(test_values)
    train_indices = np.flatnonzero(column.notna() & ~is_test)
    return Fold(name, train_indices, np.empty(0, np.intp), np.flatnonzero(is_test), POOLED_TEST_SET)


def _list_test_sets(corpus: Corpus) -> list[str]:
    names = corpus.clips["split"].dropna().unique()
    return sorted(name for name in names if name.startswith("test"))


def _make_predefined_folds(corpus: Corpus) -> list[Fold]:
    split, test_sets = corpus.clips["split"], _list_test_sets(corpus)
    train, dev = np.flatnonzero(split == "train"), np.flatnonzero(split == "dev")
    if not (train.size and test_sets):
        raise InputError(
            f"{corpus.name} has no split into train and test. Give it a split column with those "
            "values, or set `protocol` to speakers."
        )
    if (is_unused := ~split.isin(["train", "dev", *test_sets])).any():
        logger.warning(
            "Excluding %d clips whose split is not train, dev or test but %s.",
            is_unused.sum(),
            " or ".join(split[is_unused].fillna("empty").unique()),
        )
    return [Fold(name, train, dev, np.flatnonzero(split == name), name) for name in test_sets]


def check_leaks(plan: SplitPlan, digests: Sequence[str] | None = None) -> list[str]:
    """Check that no test speaker or test audio is in a fold's training or development clips.

    Test audio leaks if it is identical to a training clip, or overlaps one in the same file.

    Args:
        digests: A hash of each clip's decoded audio, "" where there is none. Without it, identical
            audio is not detected.

    Returns:
        Notes for the report: the leaks of an official split, which is kept so that scores compare
        with published ones, and how many clips could not be checked.

    Raises:
        InputError: There is a leak, and the split is not official.
    """
    clips = plan.corpus.clips
    if digests is not None and len(digests) != len(clips):
        raise ValueError(f"{len(digests)} digests do not match {len(clips)} clips.")
    clips = clips.assign(digest="" if digests is None else list(digests))
    leaks, notes = [], []
    for fold in plan.folds:
        train = clips.iloc[[*fold.train_indices, *fold.dev_indices]]
        test = clips.iloc[fold.test_indices]
        leaks += [
            f"In {fold.name}, {count:,} of {len(test):,} test clips {leak}: {join_names(names)}."
            for count, leak, names in _find_leaks(train, test)
            if count
        ]
        train_count, test_count = train["speaker"].isna().sum(), test["speaker"].isna().sum()
        if train_count or test_count:
            notes.append(
                f"In {fold.name}, the speaker is unknown for {train_count:,} of the training and "
                f"development clips and {test_count:,} of the test clips, so these may share "
                "speakers."
            )
    if leaks and not plan.is_official:
        raise InputError(
            f"Scores on {plan.corpus.name} would be inflated. Keep each speaker on one side, as "
            "the protocol `speakers` does. Remove duplicate audio, and trim overlapping segments "
            "or keep them on one side with a split column.\n  " + "\n  ".join(leaks)
        )
    return leaks + notes


def find_overlapping_segments(clips: pd.DataFrame, others: pd.DataFrame) -> Mask:
    """Return which `clips` share audio with one of `others`: the same file, channel and time.

    Both have the columns `audio`, `start` and `end`, and optionally `channel`. A missing time means
    the file's boundary, and a missing channel means the mix of all channels.
    """
    mask = np.zeros(len(clips), bool)
    clips, others = _normalize_segments(clips), _normalize_segments(others).sort_values("start")
    others_by_path, segments = others.groupby("path").indices, others[["start", "end"]].to_numpy()
    channels, clip_segments = others["channel"].to_numpy(), clips[["start", "end"]].to_numpy()
    groups: Any = clips[clips["path"].isin(others_by_path)].groupby(["path", "channel"]).groups
    for (path, channel), rows in groups.items():
        candidates = np.asarray(others_by_path[path])
        if channel:
            candidates = candidates[np.isin(channels[candidates], [0, channel])]
        starts, ends = clip_segments[rows].T
        # Among the candidates that start before a clip ends, the latest end decides.
        counts = np.searchsorted(segments[candidates, 0], ends - _OVERLAP_TOLERANCE_SECONDS)
        latest_ends = np.maximum.accumulate(np.r_[-np.inf, segments[candidates, 1]])
        mask[rows] = latest_ends[counts] > starts + _OVERLAP_TOLERANCE_SECONDS
    return mask


def _normalize_segments(clips: pd.DataFrame) -> pd.DataFrame:
    segments = clips.reindex(columns=["start", "end", "channel"]).astype(float)
    paths = {audio: os.path.realpath(audio) for audio in clips["audio"].dropna().unique()}
    segments["path"] = clips["audio"].map(paths)
    return segments.fillna({"start": 0, "end": np.inf, "channel": 0}).reset_index(drop=True)


def join_names(names: Sequence[str], max_count: int = 10) -> str:
    """Join the first `max_count` names with commas, and count the rest."""
    omitted_count = len(names) - max_count
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(names[:max_count]) + suffix


def _find_leaks(train: pd.DataFrame, test: pd.DataFrame) -> Iterator[tuple[int, str, list[str]]]:
    """Yield the test clip count, a description and examples for each kind of leak."""
    speakers = test["speaker"][test["speaker"].isin(train["speaker"].dropna().unique())]
    description = "are by speakers who are also in training or development"
    yield len(speakers), description, sorted(speakers.unique())

    hashed = train.loc[train["digest"] != "", ["id", "digest"]].drop_duplicates(
        "digest", keep="last"
    )
    pairs = test.merge(hashed, on="digest", suffixes=("", "_train"))
    examples = list(pairs["id"] + " = " + pairs["id_train"])
    yield len(pairs), "have identical audio in training or development", examples

    if pd.concat([train, test])[["start", "end"]].notna().any(axis=None):
        ids = list(test["id"][find_overlapping_segments(test, train)])
        yield len(ids), "overlap a training or development segment of the same file", ids
