"""Offline windowing: from a recording of any length to windows of speech, in bounded memory."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from affectmap.audio.energy import (
    BLOCK_SAMPLES,
    compute_block_powers,
    compute_sliding_power,
    find_nonsilent_slice,
    is_stationary,
    normalize_rms,
    trim_silence,
)
from affectmap.audio.signal import SAMPLE_RATE, Samples
from affectmap.audio.tones import find_tones, remove_tones
from affectmap.audio.vad import (
    ACTIVITY_THRESHOLD,
    CONFIDENT_THRESHOLD,
    FRAME_SAMPLES,
    SPEECH_THRESHOLD,
    ScreamVad,
    SileroVad,
    contains_scream,
    contains_speech,
    group_indices,
    predict_speech,
    split_frames,
)

# Part of the feature cache's key: increment it when windows or augmentations change.
WINDOWING_VERSION = 6

MIN_WINDOW_SAMPLES = SAMPLE_RATE // 4
MAX_WINDOW_SAMPLES = 8 * SAMPLE_RATE

_MAX_CHUNK_SAMPLES = 30 * SAMPLE_RATE
MAX_PAUSE_SAMPLES = SAMPLE_RATE  # A longer pause ends a speech region.
_SPEECH_PAD_SAMPLES = MAX_PAUSE_SAMPLES // 2  # Silero lags onsets and misses breathy endings.
_LOUD_POWER_RATIO = 10 ** (-22 / 10)
_PROBE_SAMPLES = 10 * FRAME_SAMPLES
_WARMUP_FRAMES = 12


def iter_chunks(blocks: Iterable[Samples]) -> Iterator[Samples]:
    """Regroup `blocks` into chunks of up to 30 s that start with sound and end at low energy."""
    buffer: Samples = np.empty(0, np.float32)
    for block in blocks:
        buffer = np.concatenate((buffer, block)) if len(buffer) else block
        while len(buffer) > _MAX_CHUNK_SAMPLES:
            head = buffer[:_MAX_CHUNK_SAMPLES]
            nonsilent = find_nonsilent_slice(head)
            if nonsilent.stop == 0:
                buffer = buffer[_MAX_CHUNK_SAMPLES - MIN_WINDOW_SAMPLES :]
            # Next to a loud tone, speech can be below the trimming threshold.
            elif nonsilent.start > MIN_WINDOW_SAMPLES and not find_tones(head).any():
                buffer = buffer[nonsilent.start - MIN_WINDOW_SAMPLES // 2 :]
            else:
                cut = _find_min_energy_index(head, _MAX_CHUNK_SAMPLES // 2, _MAX_CHUNK_SAMPLES)
                yield head[:cut]
                buffer = buffer[cut:]
    if len(buffer):
        yield buffer


def extract_speech_windows(chunk: Samples, *, detect: bool = True) -> list[Samples]:
    """Split a chunk into windows of speech.

    Args:
        chunk: Mono samples at `SAMPLE_RATE`.
        detect: Whether to remove tones and run the VAD. If false, any sound counts as speech.

    Returns:
        The windows in order, trimmed and RMS-normalized. There is none if there is no speech.
    """
    trimmed = trim_silence(remove_tones(chunk) if detect else chunk)
    if len(trimmed) < MIN_WINDOW_SAMPLES:
        return []
    signal = normalize_rms(trimmed)
    if len(signal) <= MAX_WINDOW_SAMPLES and (not detect or _is_single_utterance(signal)):
        return [signal]
    return [
        normalize_rms(samples)
        for region in (_iter_speech_regions(signal) if detect else [signal])
        for samples in _split_region(region)
        if len(samples) >= MIN_WINDOW_SAMPLES
    ]


def _is_single_utterance(signal: Samples) -> bool:
    """Return whether `signal` has no long pause, and has speech at its energy peak.

    This fast path accepts most short clips after running the VAD on `_PROBE_SAMPLES` only.
    """
    powers = compute_block_powers(signal)
    loud_indices = np.flatnonzero(powers > _LOUD_POWER_RATIO * powers.max()) * BLOCK_SAMPLES
    if is_stationary(powers) or not len(loud_indices):
        return False
    pauses = np.diff([-_SPEECH_PAD_SAMPLES, *loud_indices, len(signal) + _SPEECH_PAD_SAMPLES])
    if pauses.max() > MAX_PAUSE_SAMPLES:
        return False
    start = max(int(powers.argmax()) * BLOCK_SAMPLES - _PROBE_SAMPLES // 2, 0)
    return contains_speech(predict_speech(signal[start : start + _PROBE_SAMPLES]))


def _iter_speech_regions(signal: Samples) -> Iterator[Samples]:
    for frames in _group_frames(_detect_voice(signal)):
        start = max(frames.start * FRAME_SAMPLES - _SPEECH_PAD_SAMPLES, 0)
        region = signal[start : (frames.stop - 1) * FRAME_SAMPLES + _SPEECH_PAD_SAMPLES]
        if len(region) < len(signal):
            region = trim_silence(region)
        if not is_stationary(compute_block_powers(region)):
            yield region


def _detect_voice(signal: Samples) -> NDArray[np.bool_]:
    """Return whether each VAD frame belongs to speech or to a scream."""
    frames = split_frames(signal)
    probabilities = SileroVad().predict(frames)
    is_voice = np.zeros(len(frames), bool)
    for group in _group_frames(probabilities > ACTIVITY_THRESHOLD):
        is_transient = group.start < _WARMUP_FRAMES and _is_warmup_transient(probabilities, group)
        is_voice[group] = contains_speech(probabilities[group]) and not is_transient

    powers = np.einsum("fs,fs->f", frames, frames)
    is_loud = powers > _LOUD_POWER_RATIO * powers.max()
    is_scream = ScreamVad().predict(frames, is_loud & (probabilities <= SPEECH_THRESHOLD))
    for group in _group_frames(is_scream):
        is_voice[group] |= contains_scream(is_scream[group])
    return is_voice


def _is_warmup_transient(probabilities: Samples, group: slice) -> bool:
    """Return whether `group` is only Silero's response to its zero initial state.

    That response is a moderate probability in the first frames of many noises.
    """
    is_long = len(probabilities) > 4 * _WARMUP_FRAMES
    is_confident = probabilities[group].max() > CONFIDENT_THRESHOLD
    continues = contains_speech(probabilities[_WARMUP_FRAMES : group.stop])
    return is_long and not is_confident and not continues


def _group_frames(is_active: NDArray[np.bool_]) -> list[slice]:
    return group_indices(is_active, MAX_PAUSE_SAMPLES // FRAME_SAMPLES)


def _split_region(region: Samples) -> list[Samples]:
    """Split `region` into parts of similar length, at the energy minimum near each boundary."""
    count = math.ceil(len(region) / MAX_WINDOW_SAMPLES)
    if count <= 1:
        return [region]
    boundaries = [index * len(region) // count for index in range(1, count)]
    cuts = [
        _find_min_energy_index(region, boundary - MAX_PAUSE_SAMPLES, boundary + MAX_PAUSE_SAMPLES)
        for boundary in boundaries
    ]
    return [trim_silence(region[start:end]) for start, end in pairwise([0, *cuts, len(region)])]


def _find_min_energy_index(samples: Samples, start: int, end: int) -> int:
    power = compute_sliding_power(samples[start:end], MIN_WINDOW_SAMPLES)
    return start + int(power.argmin()) + MIN_WINDOW_SAMPLES // 2
