"""Test material, all made from one synthesized sentence."""

from pathlib import Path

import numpy as np
import soundfile
import soxr


def read_speech():
    return soundfile.read(Path(__file__).with_name("speech.flac"), dtype="float32")[0]


def write_rated_corpus(directory):
    """72 short clips of 6 speakers, whose ratings and words follow from how they were altered.

    Arousal is the speed of playing, valence the brightness, and dominance their mean.
    """
    speech, rng = read_speech(), np.random.default_rng(0)
    words = {(1, 0): "angry", (1, 1): "happy", (0, 1): "neutral", (0, 0): "sad"}
    lines = ["file,speaker,sex,arousal,valence,dominance,word"]
    for index in range(72):
        corner, speaker = list(words)[index % 4], index // 12
        arousal, valence = 0.25 + 0.5 * np.array(corner) + rng.normal(0, 0.05, 2)
        start = 3000 * speaker + rng.integers(2000)
        clip = soxr.resample(speech[start : start + 16_000], 16_000 * (0.7 + 0.6 * arousal), 16_000)
        clip = np.convolve(clip, [1, 1.9 * (0.5 - valence)], "same")
        soundfile.write(directory / f"clip{index}.wav", clip / np.abs(clip).max() / 2, 16_000)
        ratings = f"{arousal:.3f},{valence:.3f},{(arousal + valence) / 2:.3f}"
        lines.append(f"clip{index}.wav,s{speaker},{'FM'[speaker % 2]},{ratings},{words[corner]}")
    (directory / "rated.csv").write_text("\n".join(lines) + "\n")
    return directory / "rated.csv"
