"""Named evaluation protocols. `--help` imports this module, so it has no heavy imports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Protocol:
    """How a corpus is split and labeled.

    Attributes:
        description: The protocol in a phrase, for reports.
        split_column: The column that assigns each clip to a fold.
        layout: The corpus layout that it requires, if any.
        words: The classes that are scored. None means the corpus's words.
        merged_words: Replacements for word labels.
    """

    description: str
    split_column: Literal["speaker", "session", "split"]
    layout: str | None = None
    words: tuple[str, ...] | None = None
    merged_words: Mapping[str, str] = field(default_factory=dict)


_FOUR_WORDS = ("angry", "happy", "neutral", "sad")

# A layout's first protocol is its default.
PROTOCOLS = {
    "speakers": Protocol("Cross-validation over speakers", "speaker"),
    "split": Protocol("The corpus's own training and test sets", "split"),
    "iemocap4": Protocol(
        "IEMOCAP's four classes, with excited merged into happy, one session held out at a time",
        "session",
        "iemocap",
        _FOUR_WORDS,
        {"excited": "happy"},
    ),
    "iemocap4-unmerged": Protocol(
        "IEMOCAP's four classes, without excited, one session held out at a time",
        "session",
        "iemocap",
        _FOUR_WORDS,
    ),
    "msp-podcast5": Protocol(
        "MSP-Podcast's five classes on its own partitions",
        "split",
        "msp-podcast",
        ("angry", "disgusted", "happy", "neutral", "sad"),
    ),
    "msp-improv4": Protocol(
        "MSP-IMPROV's four classes, one session held out at a time",
        "session",
        "msp-improv",
        _FOUR_WORDS,
    ),
}
