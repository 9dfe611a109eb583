"""Time `affectmap ratings` on synthetic labels of the size and layout of MSP-Podcast 2.0.

Run as `python -m benchmarks.ratings`. It needs about 150 MB of temporary disk space.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

SPLITS = {"Train": 169_190, "Development": 34_399, "Test1": 46_294, "Test2": 14_822}
RATER_COUNT = 14_000
SPEAKERS_PER_SPLIT = 900
# Code, share of the clips, and center in arousal, valence and dominance on 1–7. All synthetic.
WORDS = {
    "Neutral": ("N", 0.36, (4.0, 4.0, 4.2)),
    "Happy": ("H", 0.25, (4.9, 5.1, 4.8)),
    "Angry": ("A", 0.14, (5.6, 2.6, 5.5)),
    "Sad": ("S", 0.11, (3.3, 3.0, 3.6)),
    "Surprise": ("U", 0.04, (5.0, 4.3, 4.8)),
    "Contempt": ("C", 0.03, (4.8, 3.2, 5.0)),
    "Disgust": ("D", 0.03, (4.9, 2.9, 5.0)),
    "Fear": ("F", 0.02, (4.5, 3.2, 4.2)),
    "Other-Confused": ("O", 0.02, (4.2, 3.8, 4.2)),
}
DIMENSION_COLUMNS = ["EmoAct", "EmoVal", "EmoDom"]


def write_labels(root: Path) -> str:
    """Write consensus and detailed label files, from noisy and biased raters."""
    rng = np.random.default_rng(0)
    codes, shares, centers = map(np.array, zip(*WORDS.values(), strict=True))
    split = np.repeat(np.arange(len(SPLITS)), list(SPLITS.values()))
    clip_count = len(split)
    names = np.array(
        [f"MSP-PODCAST_{n // 50:04}_{n % 50:04}.wav" for n in range(clip_count)], object
    )
    true_word = rng.choice(len(WORDS), clip_count, p=shares)
    position = centers[true_word] + rng.normal(0, 0.6, (clip_count, 3))

    clip = np.repeat(np.arange(clip_count), 4 + rng.geometric(0.6, clip_count))
    rater_weights = rng.lognormal(0, 1.8, RATER_COUNT)
    rater = rng.choice(RATER_COUNT, len(clip), p=rater_weights / rater_weights.sum())
    errors = rng.normal(0, 0.5, (RATER_COUNT, 3))[rater] + rng.normal(0, 1, (len(clip), 3))
    values = np.rint(position[clip] + errors).clip(1, 7)
    random_word = rng.choice(len(WORDS), len(clip), p=shares)
    vote = np.where(rng.random(len(clip)) < 0.5, true_word[clip], random_word)
    words = np.array(list(WORDS), object)[vote]
    detailed = pd.DataFrame(
        {
            "FileName": names[clip],
            "WorkerID": np.array([f"WORKER{n:08}" for n in range(RATER_COUNT)], object)[rater],
            "EmoClass_Major": words,
            "EmoClass_Second": np.where(rng.random(len(clip)) < 0.4, words + ",Concerned", words),
            **dict(zip(DIMENSION_COLUMNS, values.T, strict=True)),
        }
    )

    votes = np.zeros((clip_count, len(WORDS)), int)
    np.add.at(votes, (clip, vote), 1)
    is_tied = (votes == votes.max(axis=1, keepdims=True)).sum(axis=1) > 1
    speaker = split * SPEAKERS_PER_SPLIT + rng.integers(SPEAKERS_PER_SPLIT, size=clip_count)
    is_unknown = (split == 0) & (rng.random(clip_count) < 0.26)
    consensus = pd.DataFrame(
        {
            "FileName": names,
            "EmoClass": np.where(is_tied, "X", codes[votes.argmax(axis=1)]),
            **detailed[DIMENSION_COLUMNS].groupby(clip).mean().round(6),
            "SpkrID": np.where(is_unknown, "Unknown", speaker.astype(str)),
            "Gender": np.where(speaker % 2, "Female", "Male"),
            "Split_Set": np.array(list(SPLITS))[split],
        }
    )
    (root / "Labels").mkdir(parents=True)
    consensus.to_csv(root / "Labels" / "labels_consensus.csv", index=False)
    detailed.to_csv(root / "Labels" / "labels_detailed.csv", index=False)
    return f"{clip_count:,} clips, {len(clip):,} ratings, {len(np.unique(rater)):,} raters"


def time_label_loading(root: Path) -> str:
    """Time the reader alone."""
    from affectmap.corpora import read_corpus

    start = time.perf_counter()
    read_corpus(root)
    return f"Labels load in {time.perf_counter() - start:.1f} s (target 10 s)"


def time_report(root: Path) -> str:
    """Time everything from the imports to all three formats."""
    start = time.perf_counter()
    from affectmap import ratings

    report = ratings(root)
    if report.ceiling is None:
        raise RuntimeError(f"The report is incomplete: {report.notes}")
    for output_format in ("table", "json", "html"):
        content = report.render(output_format)
        (root / f"report.{output_format}").write_text(content, encoding="utf-8")
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e9
    return f"The report takes {seconds:.1f} s (target 120 s) and {gigabytes:.2f} GB (target 2 GB)"


def run_in_new_process(step: Callable[[Path], str], root: Path) -> str:
    """Run a step without the imports and the memory of the steps before it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(step, root).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new directory for the corpus and its reports")
    keep = parser.parse_args().keep
    with tempfile.TemporaryDirectory() as temporary:
        for step in (write_labels, time_label_loading, time_report):
            print(run_in_new_process(step, keep or Path(temporary) / "generated"), flush=True)


if __name__ == "__main__":
    main()
