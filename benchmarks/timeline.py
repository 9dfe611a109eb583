"""The timeline's accuracy and live latency, on recordings joined from a corpus's clips.

Run as `python -m benchmarks.timeline CORPUS [accuracy] [live]`. For accuracy, use a corpus that
the default model was not trained on. Each clip is trimmed of silence before it is joined.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import soundfile

import affectmap
from affectmap.audio.energy import trim_silence
from affectmap.audio.signal import SAMPLE_RATE
from benchmarks.joined import (
    LabeledClip,
    iter_speaker_clips,
    join_clips,
    read_clips,
    sum_word_seconds,
)
from benchmarks.process import AFFECTMAP

PAUSE_SECONDS = (1.0, 0.3, 0.0)
LIVE_BLOCK_SAMPLES = SAMPLE_RATE // 50
MAX_ACCURACY_LOSS, MAX_DELAY_SECONDS = 0.05, 0.5


def measure_accuracy(clips: Sequence[LabeledClip]) -> bool:
    """Print the share of time with the correct word, and return whether the target is met."""
    analyzer, total_seconds = affectmap.load(), sum(clip.seconds for clip in clips)
    corpora = ", ".join(item.corpus for item in analyzer.model.provenance.training_sets)
    print(f"Model {analyzer.model.name}, trained on {corpora}, with its default words.")
    results = analyzer.analyze([clip.samples for clip in clips], sample_rate=SAMPLE_RATE)
    pairs = zip(clips, results, strict=True)
    clip_accuracy = (
        sum(clip.seconds for clip, row in pairs if row.word == clip.word) / total_seconds
    )
    print(
        f"Clip by clip, {clip_accuracy:.1%} of {total_seconds:.0f} s has the correct word. "
        "All figures include unsure rows."
    )
    losses = []
    for pause_seconds in PAUSE_SECONDS:
        correct_seconds = covered_seconds = 0.0
        for speaker_clips in iter_speaker_clips(clips):
            joined = join_clips(speaker_clips, pause_seconds)
            rows = analyzer.timeline(joined.samples, sample_rate=SAMPLE_RATE)
            for clip, start in zip(joined.clips, joined.starts, strict=True):
                correct_seconds += sum_word_seconds(clip.word, rows, start, start + clip.seconds)
                covered_seconds += sum_word_seconds(None, rows, start, start + clip.seconds)
        print(
            f"Joined with pauses of {pause_seconds} s: {correct_seconds / covered_seconds:.1%} "
            f"of the speech in rows, and {correct_seconds / total_seconds:.1%} of the clips' time. "
            f"Rows cover {covered_seconds / total_seconds:.1%} of it."
        )
        losses.append(clip_accuracy - correct_seconds / covered_seconds)
    for pause_seconds in (PAUSE_SECONDS[0], PAUSE_SECONDS[-1]):
        _measure_outbursts(analyzer, clips, pause_seconds)
    return max(losses) <= MAX_ACCURACY_LOSS


def _measure_outbursts(
    analyzer: affectmap.Analyzer, clips: Sequence[LabeledClip], pause_seconds: float
) -> None:
    """Score each speaker's angry clip that is nearest to 3 s, within 40 s of their neutral ones."""
    recalls, false_alarm_seconds, change_counts = [], [], []
    for speaker_clips in iter_speaker_clips(clips):
        angry_clips = [clip for clip in speaker_clips if clip.word == "angry"]
        angry = min(angry_clips, key=lambda clip: abs(clip.seconds - 3))
        neutral = [clip for clip in speaker_clips if clip.word == "neutral"] * 20
        index = int(np.searchsorted(np.cumsum([clip.seconds for clip in neutral]), 20)) + 1
        joined = join_clips([*neutral[:index], angry, *neutral[index : 2 * index]], pause_seconds)
        rows = analyzer.timeline(joined.samples, sample_rate=SAMPLE_RATE)
        start = joined.starts[index]
        detected_seconds = sum_word_seconds("angry", rows, start, start + angry.seconds)
        recalls.append(detected_seconds / angry.seconds)
        false_alarm_seconds.append(sum_word_seconds("angry", rows, 0, np.inf) - detected_seconds)
        change_counts.append(sum(first.word != second.word for first, second in pairwise(rows)))
    print(
        f"An angry clip among neutral ones, pauses of {pause_seconds} s: over half is labeled "
        f"angry for {sum(recall > 0.5 for recall in recalls)} of {len(recalls)} speakers. Medians: "
        f"{np.median(recalls):.0%} of it, {np.median(false_alarm_seconds):.1f} s of anger "
        f"elsewhere, {np.median(change_counts):g} changes of word."
    )


def measure_latency(clips: Sequence[LabeledClip], seconds: float) -> bool:
    """Print the delays of live rows, and return whether the target is met."""
    shuffled = next(iter_speaker_clips(clips))
    parts = [join_clips(shuffled[:3], 1).samples, join_clips(shuffled[3:], 0).samples]
    samples = np.concatenate(parts)[: round(seconds * SAMPLE_RATE)]
    pcm = (samples.clip(-1, 1) * 32767).astype("<i2").tobytes()
    with tempfile.TemporaryFile() as file:
        soundfile.write(file, np.frombuffer(pcm, "<i2"), SAMPLE_RATE, format="WAV")
        file.seek(0)
        header = file.read()[: -len(pcm)]
    raw_options = ("--sample-rate", str(SAMPLE_RATE))
    max_delay = 0.0
    for name, prefix, options in (
        ("raw PCM", b"", raw_options),
        ("raw PCM with --hop 0.5", b"", (*raw_options, "--hop", "0.5")),
        ("WAV", header, ()),
    ):
        delays = _measure_delays(prefix, pcm, options)
        print(
            f"Live, {name}: {len(delays)} rows appear {np.median(delays):.2f} s after their end, "
            f"and at most {max(delays):.2f} s."
        )
        max_delay = max(max_delay, *delays)
    return max_delay <= MAX_DELAY_SECONDS


def _measure_delays(header: bytes, pcm: bytes, options: Sequence[str]) -> list[float]:
    """Write `pcm` to the command in real time after its start-up, and return the rows' delays."""
    command = [*AFFECTMAP, "timeline", "-", "--format", "jsonl", *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        time.sleep(3)
        start_time = time.perf_counter()

        def write_audio() -> None:
            os.write(process.stdin.fileno(), header)
            for offset in range(0, len(pcm), 2 * LIVE_BLOCK_SAMPLES):
                due_time = start_time + (offset // 2 + LIVE_BLOCK_SAMPLES) / SAMPLE_RATE
                time.sleep(max(due_time - time.perf_counter(), 0))
                os.write(process.stdin.fileno(), pcm[offset : offset + 2 * LIVE_BLOCK_SAMPLES])
            process.stdin.close()

        threading.Thread(target=write_audio, daemon=True).start()
        return [
            time.perf_counter() - start_time - json.loads(line)["end"] for line in process.stdout
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("parts", nargs="*", default=["accuracy", "live"])
    parser.add_argument("--seconds", type=float, default=30, help="of each live stream")
    arguments = parser.parse_args()
    clips = [
        replace(clip, samples=trim_silence(clip.samples)) for clip in read_clips(arguments.corpus)
    ]
    parts = {
        "accuracy": lambda: measure_accuracy(clips),
        "live": lambda: measure_latency(clips, arguments.seconds),
    }
    if missed := [name for name in arguments.parts if not parts[name]()]:
        sys.exit(f"Targets missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
