"""Long recordings of a corpus's concatenated clips, whose word is known at every time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from affectmap.audio.decode import read_file
from affectmap.audio.signal import SAMPLE_RATE
from affectmap.avd.lexicon import DEFAULT_WORDS
from affectmap.avd.results import Result
from affectmap.corpora import read_corpus


@dataclass(frozen=True, eq=False)
class LabeledClip:
    speaker: str
    word: str
    samples: np.ndarray

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE


@dataclass(frozen=True, eq=False)
class JoinedRecording:
    """Concatenated clips. `starts` holds the start time of each, in seconds."""

    samples: np.ndarray
    clips: Sequence[LabeledClip]
    starts: Sequence[float]


def read_clips(corpus: Path, speaker: str | None = None) -> list[LabeledClip]:
    """Return the clips that are labeled with a default word, of one speaker or of all."""
    return [
        LabeledClip(row.speaker, row.word, np.concatenate(list(read_file(row.audio))))
        for row in read_corpus(corpus).clips.itertuples()
        if row.word in DEFAULT_WORDS and speaker in (None, row.speaker)
    ]


def join_clips(clips: Sequence[LabeledClip], pause_seconds: float) -> JoinedRecording:
    """Concatenate the clips, each followed by `pause_seconds` of silence."""
    pause = np.zeros(round(pause_seconds * SAMPLE_RATE), np.float32)
    lengths = [len(clip.samples) + len(pause) for clip in clips]
    starts = (np.cumsum([0, *lengths[:-1]]) / SAMPLE_RATE).tolist()
    samples = np.concatenate([part for clip in clips for part in (clip.samples, pause)])
    return JoinedRecording(samples, clips, starts)


def iter_speaker_clips(clips: Sequence[LabeledClip]) -> Iterator[list[LabeledClip]]:
    """Yield each speaker's clips in a seeded random order, so that the word changes often."""
    rng = np.random.default_rng(0)
    for speaker in sorted({clip.speaker for clip in clips}):
        speaker_clips = [clip for clip in clips if clip.speaker == speaker]
        yield [speaker_clips[index] for index in rng.permutation(len(speaker_clips))]


def sum_word_seconds(word: str | None, rows: Sequence[Result], start: float, end: float) -> float:
    """Return the seconds from `start` to `end` in rows with `word`, or with any word if None."""
    return sum(
        max(min(row.end, end) - max(row.start, start), 0)
        for row in rows
        if row.word and word in (None, row.word)
    )
