"""Words as Gaussian regions of AVD space, each under one canonical spelling."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from affectmap.avd.grid import CELL_WIDTH, softmax
from affectmap.avd.scale import DIMENSIONS, Floats
from affectmap.errors import InputError

DEFAULT_WORDS = ("angry", "happy", "neutral", "sad")
DEFAULT_SPREAD = 0.12

# The pseudo-count of `DEFAULT_SPREAD`, which keeps the covariance of few ratings nonsingular.
_PRIOR_COUNT = 3

# Only forms of the same word belong here. Near synonyms, such as joyful and happy, stay distinct,
# because listeners may rate them differently.
_OTHER_FORMS = {
    "amused": "amusement",
    "angry": "ang anger angered",
    "annoyed": "annoyance",
    "anxious": "anx anxiety",
    "ashamed": "shame",
    "bored": "bor boredom",
    "calm": "calmness",
    "concerned": "concern",
    "confused": "confusion",
    "contemptuous": "contempt",
    "content": "contented contentment",
    "depressed": "depression",
    "disappointed": "disappointment",
    "disgusted": "dis disgust",
    "elated": "elation",
    "embarrassed": "embarrassment",
    "excited": "exc excitement",
    "fearful": "fea fear",
    "frustrated": "fru frustration",
    "happy": "hap happiness",
    "interested": "interest",
    "irritated": "irritation",
    "joyful": "joy",
    "nervous": "nervousness",
    "neutral": "neu neutrality",
    "other": "oth",
    "proud": "pride",
    "relaxed": "relaxation",
    "relieved": "relief",
    "sad": "sadness",
    "surprised": "sur surprise",
    "tender": "tenderness",
    "tired": "tiredness",
}
_CANONICAL = {form: word for word, forms in _OTHER_FORMS.items() for form in [word, *forms.split()]}


@dataclass(frozen=True, eq=False)
class Word:
    """An emotion word, defined as a Gaussian over AVD.

    Attributes:
        name: The word, in its canonical spelling.
        center: Its mean arousal, valence and dominance. NaN leaves a dimension undefined.
        covariance: Its covariance, 3 × 3.
        source: The origin of the definition.
    """

    name: str
    center: Floats
    covariance: Floats
    source: str

    def compute_mahalanobis(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the squared Mahalanobis distances of n × 3 points, and the covariance used.

        Only the dimensions that the word and all points have are compared.
        """
        shared = ~(np.isnan(self.center) | np.isnan(points).any(axis=0))
        offsets, covariance = (points - self.center)[:, shared], self.covariance[shared][:, shared]
        return np.einsum("nd,de,ne->n", offsets, np.linalg.inv(covariance), offsets), covariance

    def widen_for_grid(self) -> "Word":
        """Return a copy with a cell's variance added, so that the grid can represent it."""
        return replace(
            self, covariance=self.covariance + CELL_WIDTH**2 / 12 * np.eye(len(DIMENSIONS))
        )

    def compute_log_density(self, points: Floats) -> Floats:
        """Return the log density at each of n × 3 points, over the dimensions that both have."""
        distances, covariance = self.compute_mahalanobis(points)
        return np.asarray(-0.5 * (distances + np.linalg.slogdet(2 * np.pi * covariance)[1]))


class Lexicon(Mapping[str, Word]):
    """Words by name, in order. A word overrides an earlier one with the same name."""

    def __init__(self, words: Iterable[Word] = ()) -> None:
        self._words = {word.name: word for word in words}

    def __getitem__(self, name: str) -> Word:
        return self._words[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._words)

    def __len__(self) -> int:
        return len(self._words)

    def __or__(self, other: "Lexicon") -> "Lexicon":
        return Lexicon([*self.values(), *other.values()])

    def __repr__(self) -> str:
        return f"Lexicon({', '.join(self)})"

    def select(self, names: str | Iterable[str]) -> "Lexicon":
        """Return a lexicon of some of the words.

        Args:
            names: The words in the order to keep, as an iterable or as `a,b,c`.

        Raises:
            InputError: `names` is empty, or has a word that is not defined.
        """
        requested = parse_words(names)
        if unknown := [name for name in requested if name not in self]:
            raise InputError(
                " ".join(map(self._format_undefined_word, unknown))
                + " `affectmap words` lists the words; `lexicon` adds your own."
            )
        return Lexicon(self[name] for name in requested)

    def compute_membership(self, points: Floats, exponent: float = 1) -> Floats:
        """Return P(word | point), n × words, for equal priors and densities to the `exponent`."""
        log_densities = np.stack(
            [word.compute_log_density(points) for word in self.values()], axis=1
        )
        return softmax(exponent * log_densities)

    @property
    def sources(self) -> str:
        """Where the definitions come from, as a phrase for reports."""
        counts = Counter(word.source for word in self.values())
        if len(counts) == 1:
            return next(iter(counts))
        return "; ".join(f"{source} ({count} of {len(self)})" for source, count in counts.items())

    def _format_undefined_word(self, name: str) -> str:
        matches = difflib.get_close_matches(name, self, n=3, cutoff=0.6)
        suggestion = f" Did you mean {' or '.join(matches)}?" if matches else ""
        return f"The word {name!r} is not defined.{suggestion}"


def parse_words(names: str | Iterable[str]) -> list[str]:
    """Return unique canonical names, from a sequence or from `a,b,c`."""
    spellings = names.split(",") if isinstance(names, str) else names
    words = list(dict.fromkeys(normalize_word(name) for name in spellings if name.strip()))
    if not words:
        raise InputError("The list of words is empty. Give some, such as angry,happy,sad.")
    return words


def measure_lexicon(words: Sequence[str], points: Floats, source: str) -> Lexicon:
    """Define each word by the mean of its items and a covariance shared by all words.

    Measure first and select afterwards, so that a definition never depends on the selection.
    """
    rated = ~np.isnan(points).all(axis=1)
    names, index = np.unique(np.asarray(words, dtype=str)[rated], return_inverse=True)
    points = points[rated]
    present = ~np.isnan(points)
    sums, counts = np.zeros((2, len(names), len(DIMENSIONS)))
    np.add.at(sums, index, np.nan_to_num(points))
    np.add.at(counts, index, present)
    centers = np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)
    residuals = np.nan_to_num(points - centers[index])
    scatter = residuals.T @ residuals + _PRIOR_COUNT * DEFAULT_SPREAD**2 * np.eye(len(DIMENSIONS))
    degrees_of_freedom = (counts - 1).clip(0).sum(axis=0) + _PRIOR_COUNT
    covariance = scatter / np.sqrt(np.outer(degrees_of_freedom, degrees_of_freedom))
    return Lexicon(
        Word(str(name), center.clip(0, 1), covariance, source)
        for name, center in zip(names, centers, strict=True)
    )


def normalize_word(text: str) -> str:
    """Return the lower-case adjective for a spelling: `Anger`, `ang` and `angry` give `angry`.

    A word that is not known is only trimmed, lower-cased and normalized to NFC.
    """
    word = unicodedata.normalize("NFC", text.strip().lower())
    key = unicodedata.normalize("NFKC", word).rstrip(".!")  # NFKC maps full-width letters.
    return _CANONICAL.get(key, word)
