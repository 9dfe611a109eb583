"""What a model was trained on: the corpora, their terms, and fingerprints of their clips."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class TrainingSet:
    """One corpus that a model has learned from.

    Attributes:
        labels: `ratings`, `words`, `ratings and words` or `plain speech`.
    """

    corpus: str
    layout: str
    clip_count: int
    speaker_count: int
    minutes: float
    labels: str = "ratings"


@dataclass(frozen=True)
class SourceTerms:
    """The credit and license of a corpus, word norms or an encoder.

    Attributes:
        commercial_use: Whether the license allows it.
    """

    source: str
    credit: str
    license: str
    commercial_use: bool


@dataclass(frozen=True, eq=False)
class Provenance:
    """The origin of a model, including that of the model that its training started from.

    Attributes:
        training_sets: The corpora, the earliest first.
        fingerprints: Sorted hashes of the training clips and speakers, to refuse them in a test.
        terms: The terms of each source that a bundled model brings.
    """

    training_sets: tuple[TrainingSet, ...] = ()
    fingerprints: NDArray[np.uint64] = field(default_factory=lambda: hash_keys([]))
    terms: tuple[SourceTerms, ...] = ()

    def contains(self, keys: Iterable[str]) -> NDArray[np.bool_]:
        return np.isin(hash_keys(keys), self.fingerprints)

    def describe_training_data(self) -> str:
        """Return a phrase such as `words in emodb, jl; plain speech in commonvoice`."""
        return "; ".join(
            f"{labels} in {', '.join(training_set.corpus for training_set in group)}"
            for labels, group in groupby(self.training_sets, lambda item: item.labels)
        )


def hash_keys(keys: Iterable[str]) -> NDArray[np.uint64]:
    hashes = b"".join(
        hashlib.blake2b(key.encode(errors="replace"), digest_size=8).digest() for key in keys
    )
    return np.frombuffer(hashes, "<u8")
