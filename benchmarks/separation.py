"""How well distances separate same-emotion pairs, and the precision of select.

Run as `python -m benchmarks.separation CORPORA SCORES`, where CORPORA holds the development
corpora ravdess and nemo, each with a manifest.csv of file, speaker and word. Their rows are stored
in the directory SCORES, and reused while the model is the same. The labels are the emotions that
the actors intended.
"""

import argparse
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

import affectmap
from affectmap.avd.scale import DIMENSIONS
from affectmap.model.model import compute_model_id
from affectmap.statistics.comparison import compute_avd_distances, compute_hellinger_distances
from affectmap.statistics.estimators import compute_critical_values
from benchmarks.process import AFFECTMAP

# Where a file's name holds the number of its sentence.
SENTENCE_PATTERNS = {"ravdess": r"(\d\d)-\d\d-\d\d\.\w+$", "nemo": r"_(\d+)\.\w+$"}
TOP_COUNT = 50
AUC_BIN_COUNT = 10_000


def score_corpus(manifest: Path, output: Path, model: str | None) -> Path:
    if not output.exists():
        command = [*AFFECTMAP, "analyze", manifest, "--embedding"]
        subprocess.run([*command, "-o", output, *(["--model", model] if model else [])], check=True)
    return output


def compute_distance_matrices(rows: pd.DataFrame) -> dict[str, np.ndarray]:
    def apply_pairwise(function: Callable[..., np.ndarray], values: np.ndarray) -> np.ndarray:
        return function(values[:, None], values[None])

    def compute_cosine_distances(vectors: np.ndarray) -> np.ndarray:
        unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return 1 - unit_vectors @ unit_vectors.T

    points, probabilities = rows[list(DIMENSIONS)].to_numpy(), rows.filter(regex="^p_").to_numpy()
    embeddings = np.stack(rows["embedding"])
    return {
        "`distance`: Euclidean in AVD": apply_pairwise(compute_avd_distances, points),
        "`word_distance`: Hellinger": apply_pairwise(compute_hellinger_distances, probabilities),
        "City block in AVD": cdist(points, points, "cityblock"),
        "Euclidean in arousal and valence": cdist(points[:, :2], points[:, :2]),
        "Total variation of words": cdist(probabilities, probabilities, "cityblock"),
        # The cosine of square roots ranks pairs as the Hellinger distance does.
        "Hellinger on the grid": compute_cosine_distances(np.stack(rows["distribution"]) ** 0.5),
        "Embedding cosine": compute_cosine_distances(embeddings),
        "Embedding cosine, centered on the corpus": compute_cosine_distances(
            embeddings - embeddings.mean(axis=0)
        ),
    }


def compute_auc(bins: np.ndarray, is_positive: np.ndarray) -> float:
    """Return the probability that a positive pair is in a lower bin than a negative one."""
    positive = np.bincount(bins[is_positive], minlength=AUC_BIN_COUNT)
    negative = np.bincount(bins[~is_positive], minlength=AUC_BIN_COUNT)
    farther = negative.sum() - negative.cumsum() + negative / 2
    return float(positive @ farther / (positive.sum() * negative.sum()))


def measure_separation(rows: pd.DataFrame, sentence_pattern: str) -> dict[str, str]:
    """Return each distance's AUC, with a 95% interval from a jackknife over speakers."""
    speakers, emotions, sentences = (
        pd.factorize(column)[0]
        for column in (
            rows["speaker"],
            rows["input_word"],
            rows["file"].str.extract(sentence_pattern)[0],
        )
    )
    is_eligible = (speakers[:, None] != speakers) & (sentences[:, None] != sentences)
    first, second = np.nonzero(np.triu(is_eligible))
    is_same_emotion, count = emotions[first] == emotions[second], speakers.max() + 1
    masks = [(speakers[first] != s) & (speakers[second] != s) for s in range(count)]
    cells = {}
    for name, matrix in compute_distance_matrices(rows).items():
        distances = matrix[first, second]
        bins = (distances.clip(0) / distances.max() * (AUC_BIN_COUNT - 1)).astype(int)
        replicates = [compute_auc(bins[mask], is_same_emotion[mask]) for mask in masks]
        margin = compute_critical_values([count])[0] * np.sqrt((count - 1) * np.var(replicates))
        auc = compute_auc(bins, is_same_emotion)
        cells[name] = f"{auc:.3f} [{auc - margin:.2f}, {auc + margin:.2f}]"
    return cells


def measure_precision(path: Path, rows: pd.DataFrame, word: str, audio_root: Path) -> list[str]:
    """Return the precision of the top rows, of the balanced top rows and of all matching rows."""
    cells = []
    for options in ({"top": TOP_COUNT}, {"top": TOP_COUNT, "balance": "speaker"}, {}):
        labels = affectmap.select(path, word=word, audio_root=audio_root, **options).to_dataframe()[
            "input_word"
        ]
        cells.append(f"{(labels == word).mean():.0%} of {len(labels)}")
    commonest_error = labels[labels != word].mode().get(0, "-")
    return [*cells, f"{(rows['input_word'] == word).mean():.0%}", commonest_error]


def print_table(header: list[str], rows: list[list[str]]) -> None:
    print()
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("scores", type=Path)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    model = affectmap.load(arguments.model).model
    training_corpora = ", ".join(part.corpus for part in model.provenance.training_sets)
    print(f"Model {model.name}, trained on {training_corpora}, with its default words.")
    aucs, precisions = {}, []
    for corpus, sentence_pattern in SENTENCE_PATTERNS.items():
        output = arguments.scores / f"{corpus}-{compute_model_id(model)}.parquet"
        directory = arguments.corpora / corpus
        path = score_corpus(directory / "manifest.csv", output, arguments.model)
        rows = pd.read_parquet(path)
        print(f"{corpus}: {rows['status'].value_counts().to_dict()}")
        aucs[corpus] = measure_separation(rows.dropna(subset="word"), sentence_pattern)
        for word in sorted(rows["word"].dropna().unique()):
            precisions.append([corpus, word, *measure_precision(path, rows, word, directory)])
    print("\nAUC for same emotion, over pairs that differ in both speaker and sentence.")
    print("Unsure rows are included.")
    print_table(["Distance", *aucs], pd.DataFrame(aucs).reset_index().to_numpy().tolist())
    print("\nPrecision of select --word among all of a corpus's emotions, without unsure rows.")
    header = [f"Top {TOP_COUNT}", "Balanced by speaker", "All", "Chance", "Commonest error"]
    print_table(["Corpus", "Word", *header], precisions)


if __name__ == "__main__":
    main()
