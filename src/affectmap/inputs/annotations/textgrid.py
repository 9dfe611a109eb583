"""Reading a TextGrid, by default from the tiers in which no speech is counted twice."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from affectmap.audio.signal import Segment
from affectmap.avd.scale import Floats
from affectmap.errors import InputError
from affectmap.inputs.annotations.praat import TextGrid, Tier, parse_textgrid
from affectmap.inputs.annotations.segments import Annotation, measure_overlaps, stack_spans

if TYPE_CHECKING:
    from praatio.textgrid import Textgrid

_MAX_TIER_COUNT = 300  # Tiers are compared in pairs.

_MIN_CONTAINED_SHARE = 0.9  # Of a subdivision's time, inside its parent.
_MIN_COVERED_SHARE = 0.5  # Of the parent's time. A listener's backchannels cover far less.
_SILENCE_LABEL = re.compile(r"\W*(sil|silent|silence|sp|pause|eps|p)\W*|\W*", re.IGNORECASE)
_UNIT_NAME = re.compile(
    r"(?P<speaker>.*?)[\W_]*(word|phone|phoneme|syllable|vowel|consonant|token)s?", re.IGNORECASE
)
_OUTPUT_NAME = re.compile(r"(.*-)?(emotion|arousal|valence|dominance)(-\d+)?")


def read_textgrid(path: Path, tier_names: Sequence[str] = ()) -> Annotation:
    """Read the labeled intervals, or the blank ones if the selected tiers have no label.

    Args:
        path: A TextGrid in any format that Praat saves.
        tier_names: The interval tiers to read. The default is every one that does not repeat or
            subdivide another.

    Raises:
        InputError: The file is not a TextGrid, or lacks one of `tier_names`.
    """
    textgrid = parse_textgrid(path)
    if len(textgrid.tiers) > _MAX_TIER_COUNT:
        raise InputError(
            f"{path} has {len(textgrid.tiers):,} tiers, and the limit is {_MAX_TIER_COUNT}. "
            "Extract the tiers to score in Praat."
        )
    _deduplicate_names(textgrid.tiers)
    tiers = _find_interval_tiers(textgrid, tier_names, path)

    notices = []
    intervals = {tier.name: _list_intervals(tier) for tier in tiers}
    segments_by_tier = {
        name: labeled
        for name, segments in intervals.items()
        if (labeled := [segment for segment in segments if segment.text])
    }
    if not segments_by_tier:
        segments_by_tier = {name: blank for name, blank in intervals.items() if len(blank) > 1}
        outcome = "every interval is scored" if segments_by_tier else "speech is detected"
        notices.append(f"No interval has a label, so {outcome}.")

    selected_names = list(segments_by_tier)
    if not tier_names:
        selected_names = _select_independent_tiers(segments_by_tier)
    if skipped_names := [name for name in segments_by_tier if name not in selected_names]:
        notices.append(
            f"Scoring {_quote_names(selected_names)}. Skipping {_quote_names(skipped_names)}, "
            "which would count the same speech again; name a tier to score it."
        )
    zero_length_count = sum(
        start == end for tier in tiers for start, end, label in tier.entries if label
    )
    if zero_length_count:
        notices.append(f"Labeled intervals of zero length are skipped: {zero_length_count}.")

    return Annotation(
        [segment for name in selected_names for segment in segments_by_tier[name]],
        path,
        _convert_to_praatio(textgrid),
        notice=" ".join(notices) or None,
        tiers=selected_names,
        detects_speech=not selected_names,
    )


def _deduplicate_names(tiers: Iterable[Tier]) -> None:
    """Rename tiers in place: Praat allows a name twice, but praatio does not."""
    used_names = set()
    for tier in tiers:
        while tier.name in used_names:
            tier.name += "'"
        used_names.add(tier.name)


def _find_interval_tiers(textgrid: TextGrid, names: Sequence[str], path: Path) -> list[Tier]:
    tiers = {tier.name: tier for tier in textgrid.tiers if tier.is_interval_tier}
    if missing_names := [name for name in names if name not in tiers]:
        raise InputError(
            f"{path} has no interval tier named {missing_names[0]!r}. "
            f"Its interval tiers are: {', '.join(tiers) or 'none'}."
        )
    return [tiers[name] for name in dict.fromkeys(names or tiers)]


def _list_intervals(tier: Tier) -> list[Segment]:
    """Return the intervals that have a duration after time 0. A time domain may start before 0."""
    return [
        Segment(max(start, 0.0), end, tier.name or None, label or None)
        for start, end, label in sorted(tier.entries)
        if end > max(start, 0.0)
    ]


def _quote_names(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def _convert_to_praatio(textgrid: TextGrid) -> "Textgrid":
    """Build the object that the TextGrid writer copies. It cannot hold overlaps or zero lengths."""
    from praatio.textgrid import IntervalTier, PointTier, Textgrid

    converted = Textgrid(textgrid.start, textgrid.end)
    for tier in textgrid.tiers:
        if tier.is_interval_tier:
            intervals: list[tuple[float, float, str]] = []
            for start, end, label in sorted(tier.entries):
                clipped_start = max(start, intervals[-1][1]) if intervals else start
                if clipped_start < end:
                    intervals.append((clipped_start, end, label))
            converted_tier = IntervalTier(tier.name, intervals, tier.start, tier.end)
        else:
            points = [(time, label) for time, _, label in tier.entries]
            converted_tier = PointTier(tier.name, points, tier.start, tier.end)
        converted.addTier(converted_tier, reportingMode="silence")
    return converted


def _select_independent_tiers(segments_by_tier: Mapping[str, Sequence[Segment]]) -> list[str]:
    """Return the names of the tiers that do not repeat or subdivide another, in file order.

    Args:
        segments_by_tier: Each tier's intervals. There is at least one, and all have a duration.
    """
    spans = {name: _stack_speech_spans(segments) for name, segments in segments_by_tier.items()}
    # Of equivalent tiers the first stays, unless affectmap wrote it.
    candidates = list(reversed(spans))
    candidates.sort(
        key=lambda name: (not _OUTPUT_NAME.fullmatch(name), np.diff(spans[name]).mean())
    )
    for name in candidates:
        parents = {other: spans[other] for other in spans if other != name}
        if parents and _is_dependent(name, spans[name], parents):
            del spans[name]
    return list(spans)


def _stack_speech_spans(segments: Sequence[Segment]) -> Floats:
    speech = [segment for segment in segments if not _SILENCE_LABEL.fullmatch(segment.text or "")]
    return stack_spans(speech or segments)


def _is_dependent(name: str, spans: Floats, parents: Mapping[str, Floats]) -> bool:
    all_parent_spans = np.concatenate(list(parents.values()))
    if not _is_contained(spans, all_parent_spans):
        return False
    unit_name = _UNIT_NAME.fullmatch(name)
    for parent_name, parent_spans in parents.items():
        if not _is_contained(spans, parent_spans):
            continue
        shares_boundaries = np.isin(spans, parent_spans).all()
        # The name identifies a tier that marks only a few target words or vowels.
        is_unit = unit_name and unit_name["speaker"].casefold() in parent_name.casefold()
        if shares_boundaries or is_unit or _is_subdivision(spans, parent_spans):
            return True
    return _is_subdivision(spans, all_parent_spans)  # One tier of words for several speakers.


def _is_contained(spans: Floats, parent_spans: Floats) -> bool:
    overlap_seconds = measure_overlaps(spans, parent_spans).sum()
    return bool(overlap_seconds >= _MIN_CONTAINED_SHARE * np.diff(spans).sum())


def _is_subdivision(spans: Floats, parent_spans: Floats) -> bool:
    """Whether `spans`, which lie inside `parent_spans`, are finer or cover the same time."""
    covered_share = np.diff(spans).sum() / np.diff(parent_spans).sum()
    is_finer = len(spans) > len(parent_spans)
    return bool(covered_share >= (_MIN_COVERED_SHARE if is_finer else _MIN_CONTAINED_SHARE))
