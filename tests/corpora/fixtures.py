"""Miniature corpora in published layouts, with invented labels.

Each builder writes a label tree and returns the clips that it wrote, as the reader should return
them but on the stored scale. Pass `write_audio` to have it called with each recording's path.
"""

import csv
import random
from statistics import mean

import pandas as pd

# Arousal, valence and dominance on 0–1, around which the invented ratings scatter.
CENTERS = {
    "angry": (0.85, 0.15, 0.8),
    "happy": (0.7, 0.85, 0.6),
    "neutral": (0.45, 0.5, 0.5),
    "sad": (0.2, 0.2, 0.25),
    "excited": (0.9, 0.8, 0.7),
    "frustrated": (0.6, 0.25, 0.6),
    "disgusted": (0.6, 0.15, 0.65),
    "surprised": (0.75, 0.6, 0.5),
}
IEMOCAP_NAMES = {
    "angry": "Anger",
    "happy": "Happiness",
    "neutral": "Neutral",
    "sad": "Sadness",
    "excited": "Excited",
    "frustrated": "Frustration",
}
MSP_NAMES = {
    "angry": ("A", "Angry"),
    "happy": ("H", "Happy"),
    "neutral": ("N", "Neutral"),
    "sad": ("S", "Sad"),
    "disgusted": ("D", "Disgust"),
    "surprised": ("U", "Surprise"),
}
MSP_SPLITS = {"train": "Train", "dev": "Development", "test1": "Test1", "test2": "Test2"}


def write_file(path, text=""):
    """Write a file, creating its parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")
    return path


def write_iemocap(root, *, sessions=5, clips_per_speaker=7, seed=0, write_audio=None):
    """Each speaker's clips cycle through six words and one without agreement."""
    rng = random.Random(seed)
    cycle = [*IEMOCAP_NAMES, None]
    clips = []
    for session in range(1, sessions + 1):
        dialog = f"Ses0{session}F_impro91"
        lines = ["% [START_TIME - END_TIME] TURN_NAME EMOTION [V, A, D]"]
        for turn in range(2 * clips_per_speaker):
            sex, word = "FM"[turn % 2], cycle[turn // 2 % len(cycle)]
            name = f"{dialog}_{sex}{turn // 2:03d}"
            ratings = [_sample_rating(rng, word, scale_maximum=5) for _ in range(2)]
            a, v, d = means = [mean(column) for column in zip(*ratings, strict=True)]
            code = word[:3] if word else "xxx"
            span = f"[{turn}.0000 - {turn + 1}.0000]"
            lines += ["", f"{span}\t{name}\t{code}\t[{v:.4f}, {a:.4f}, {d:.4f}]"]
            for rater, vote in enumerate([word] * 3 if word else cycle[:3], 1):
                lines.append(f"C-E{rater}:\t{IEMOCAP_NAMES[vote]};\t()")
            for rater, (a, v, d) in enumerate(ratings, 3):
                lines.append(f"A-E{rater}:\tval {v}; act {a}; dom  {d};\t()")
            audio = root / f"Session{session}/sentences/wav/{dialog}/{name}.wav"
            clips.append(_make_clip(audio, f"Ses0{session}{sex}", None, word, means, write_audio))
        labels = root / f"Session{session}/dialog/EmoEvaluation/{dialog}.txt"
        write_file(labels, "\n".join(lines) + "\n")
    return pd.DataFrame(clips)


def write_msp_podcast(root, *, clips=56, form="packed", labels="Labels", seed=0, write_audio=None):
    """Every split has two speakers of its own. `form` is `packed`, `wide` or `blocks`."""
    rng = random.Random(seed)
    cycle = [*MSP_NAMES, None]
    expected_clips, consensus, ratings_by_file = [], [], {}
    for number in range(clips):
        word, split = cycle[number % len(cycle)], list(MSP_SPLITS)[number % 4]
        file = f"MSP-PODCAST_{8000 + number // 1000}_{number % 1000:04d}.wav"
        votes = [word] * 4 + [rng.choice(cycle[:-1])] if word else cycle[:5]
        ratings = [_sample_rating(rng, vote, scale_maximum=7) for vote in votes]
        means = [mean(column) for column in zip(*ratings, strict=True)]
        code, speaker = MSP_NAMES[word][0] if word else "X", str(700 + number % 8)
        consensus.append([file, code, *means, speaker, "Female", MSP_SPLITS[split]])
        ratings_by_file[file] = [
            (f"WORKER{worker:08d}", MSP_NAMES[vote][1], f"{MSP_NAMES[vote][1]},Concerned", *rating)
            for worker, vote, rating in zip(rng.sample(range(12), 5), votes, ratings, strict=True)
        ]
        expected_clips.append(
            _make_clip(root / "Audios" / file, speaker, split, word, means, write_audio)
        )

    header = "FileName,EmoClass,EmoAct,EmoVal,EmoDom,SpkrID,Gender,Split_Set"
    _write_csv(root / labels / "labels_consensus.csv", header, consensus)
    write_file(root / "Partitions.txt", "".join(f"{row[-1]}; {row[0]}\n" for row in consensus))
    _write_msp_ratings(root / labels, form, consensus, ratings_by_file)
    return pd.DataFrame(expected_clips)


def _write_msp_ratings(directory, form, consensus, ratings_by_file):
    detailed = directory / "labels_detailed.csv"
    if form == "wide":
        header = "FileName,WorkerID,EmoClass_Major,EmoClass_Second,EmoAct,EmoVal,EmoDom"
        _write_csv(
            detailed,
            header,
            ([file, *row] for file in ratings_by_file for row in ratings_by_file[file]),
        )
    elif form == "packed":
        rows = (
            [file, _format_packed(row)] for file in ratings_by_file for row in ratings_by_file[file]
        )
        _write_csv(detailed, "FileName,EmoDetail", rows)
    else:
        blocks = ([clip[:5], *ratings_by_file[clip[0]]] for clip in consensus)
        write_file(
            directory / "labels.txt", "\n\n".join("\n".join(map(_format_packed, b)) for b in blocks)
        )


def _format_packed(fields):
    *texts, a, v, d = fields
    return f"{'; '.join(texts)}; A:{a:.6f}; V:{v:.6f}; D:{d:.6f};"


def _write_csv(path, header, rows):
    with write_file(path, header + "\r\n").open("a", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def _sample_rating(rng, word, scale_maximum):
    center = CENTERS[word or "neutral"]
    return [
        min(scale_maximum, max(1, round(1 + (scale_maximum - 1) * rng.gauss(c, 0.12))))
        for c in center
    ]


def _make_clip(audio, speaker, split, word, means, write_audio):
    if write_audio:
        audio.parent.mkdir(parents=True, exist_ok=True)
        write_audio(audio)
    clip = {"id": audio.stem, "audio": str(audio), "speaker": speaker, "split": split, "word": word}
    return clip | dict(zip(("arousal", "valence", "dominance"), means, strict=True))


def list_cells(column):
    """Return a column as a list, with None for what is missing, so that `==` compares it."""
    return [None if pd.isna(cell) else cell for cell in column]
