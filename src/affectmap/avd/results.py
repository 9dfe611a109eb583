"""The result types of `analyze` and `timeline`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Self, overload

from affectmap.avd.scale import DIMENSIONS, Floats

if TYPE_CHECKING:
    import pandas as pd

Cell = str | float | bool | None
Row = dict[str, Cell]

_LEADING = {"file": str, "start": float, "end": float}
_VALUES = {"arousal": float, "valence": float, "dominance": float, "word": str, "confidence": float}
_TRAILING = {"status": str, "message": str}
_SEGMENT_COLUMNS = {"speaker": str, "text": str}
_PROVENANCE = {"speech_seconds": float, "channel": int, "adapted": bool, "base_directory": str}
_MESSAGE_SEPARATOR = "; "
_BOUNDS = {f"{name}_{end}": float for name in DIMENSIONS for end in ("low", "high")}


class Status(StrEnum):
    OK = "ok"
    UNSURE = "unsure"
    NO_SPEECH = "no_speech"
    TOO_SHORT = "too_short"
    ERROR = "error"


@dataclass(frozen=True, kw_only=True)
class Result:
    """How one recording, or a part of it, sounds.

    Only `ok` and `unsure` results have a word and values.

    Attributes:
        file: The path as given; None for an array.
        start: Seconds into the recording.
        end: Seconds into the recording.
        arousal: 0 is calm, 1 is active. Like the next two, None if the model lacks it.
        valence: 0 is negative, 1 is positive.
        dominance: 0 is weak, 1 is strong.
        word: The most probable of the chosen words.
        confidence: That word's probability.
        probabilities: Each chosen word's probability. They add up to one.
        status: Whether there is a result, and whether to trust the word.
        message: Why the status is not `ok`, then any note on the audio, such as a truncation.
        intervals: For each dimension, the range that should hold 80% of listeners' mean ratings.
        speaker: Who speaks, if that is known.
        text: The transcript of a given segment, if its file has one.
        speech_seconds: Seconds of speech that were scored. None for a result without values.
        channel: The channel that was scored, counted from 1. None for the mix of all channels.
        adapted: Whether a baseline was applied.
        base_directory: The absolute directory that a relative `file` is relative to.
        distribution: The probability of each cell of the model's grid.
    """

    file: str | None
    start: float | None = None
    end: float | None = None
    arousal: float | None = None
    valence: float | None = None
    dominance: float | None = None
    word: str | None = None
    confidence: float | None = None
    probabilities: Mapping[str, float] = field(default_factory=dict)
    status: Status
    message: str | None = None
    intervals: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    speaker: str | None = None
    text: str | None = None
    speech_seconds: float | None = None
    channel: int | None = None
    adapted: bool = False
    base_directory: str | None = None
    distribution: Floats | None = field(default=None, repr=False, compare=False)

    def with_note(self, note: str | None) -> Self:
        """Return a copy whose `message` ends with a note on the audio, if there is one."""
        return replace(self, message=join_messages(self.message, note)) if note else self

    def to_dict(self, words: Iterable[str] | None = None) -> Row:
        """Flatten the result to a table's row.

        Args:
            words: The words that get a `p_<word>` column. The default is those of this result.

        Returns:
            The cells by column name, with None for a missing value.
        """
        column_words = self.probabilities if words is None else words
        bounds = (end for name in DIMENSIONS for end in self.intervals.get(name, (None, None)))
        return {
            **{name: getattr(self, name) for name in _LEADING | _VALUES},
            **{f"p_{word}": self.probabilities.get(word) for word in column_words},
            "status": self.status.value,
            "message": self.message,
            **dict(zip(_BOUNDS, bounds, strict=True)),
            "speaker": self.speaker,
            "text": self.text,
            **{name: getattr(self, name) for name in _PROVENANCE},
        }


def join_messages(*messages: str | None) -> str | None:
    """Join the messages that are not empty. Return None if all are."""
    return _MESSAGE_SEPARATOR.join(filter(None, messages)) or None


def extract_note(status: Status, message: str | None) -> str | None:
    """Return the part of a scored row's `message` that does not depend on the chosen words."""
    if status == Status.UNSURE and message:
        return message.partition(_MESSAGE_SEPARATOR)[2] or None
    return message or None


def get_column_types(words: Iterable[str]) -> dict[str, type]:
    """Return the name and type of each cell of `Result.to_dict`."""
    probabilities = {f"p_{word}": float for word in words}
    return _LEADING | _VALUES | probabilities | _TRAILING | _BOUNDS | _SEGMENT_COLUMNS | _PROVENANCE


class Results(Sequence[Result]):
    """Results in the order of the input, and the words that they chose from."""

    def __init__(self, results: Iterable[Result], words: Iterable[str]) -> None:
        self._results, self.words = list(results), tuple(words)

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Result | Self:
        if isinstance(index, slice):
            return type(self)(self._results[index], self.words)
        return self._results[index]

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        return f"Results({self._results!r})"

    def to_dataframe(self) -> "pd.DataFrame":
        """Return the columns that the command line writes."""
        import pandas as pd

        types = get_column_types(self.words)
        rows = [result.to_dict(self.words) for result in self]
        dtypes = {name: pd.Int64Dtype() if kind is int else kind for name, kind in types.items()}
        return pd.DataFrame(rows, columns=list(types)).astype(dtypes)
