"""Infers a recording's speaker from its path, where exactly one known name fits."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path, PurePath

from affectmap.inputs.schema import normalize_name

_DIRECTORY_LEVELS = 2  # LibriSpeech and VoxCeleb have speaker/session/clip.
_SPEAKER_NUMBER = re.compile(
    r"(?<![^\W_])(?:(?:speaker|spkr?|participant|subject|subj|actor)[\W_]?|p)(\d+)(?!\d)"
)
_COUNTER_NUMBER = re.compile(
    r"(?<![^\W_])(?:take|session|sess|part|clip|rec|recording|trial|block|run|day|item|scene"
    r"|segment|seg|utterance|utt|sentence|chapter|episode|ep|track|channel|ch)[\W_]?\d+"
)
_DATE = re.compile(r"(?<!\d)(?:\d{4}|\d\d?)([-_.])\d\d?\1(?:\d{4}|\d\d?)(?:\1\d\d?)*(?!\d)")


def infer_speaker(file: str, names: Iterable[str]) -> str | None:
    """Return the one of `names` that a path refers to, or None if none or several do.

    A name matches a whole word of the file's stem, or of its two nearest directories. Numbers also
    count takes and sessions, so a numeric name must be in a speaker's position: `speaker_3`,
    `P3_a`, `3/a`, `03a01` or `DK_003_1`.
    """
    path = PurePath(file)
    stem = _fold_case(path.stem)
    directories = [_fold_case(name) for name in _get_nearest_directories(path)]
    names = list(names)

    name_by_number = {normalize_name(name): name for name in names if name.isdecimal()}
    numbers = _find_speaker_numbers(stem, directories, set(name_by_number))
    matches = {name_by_number[number] for number in numbers}
    for name in names:
        word = _fold_case(name)
        if name.isdecimal() or not any(word in text for text in (stem, *directories)):
            continue
        # `s1` also matches `s1a01`, but not `s12`.
        boundary = r"(?!\d)" if word[-1].isdecimal() else r"(?![^\W_])"
        if word in directories or re.search(rf"(?<![^\W_]){re.escape(word)}{boundary}", stem):
            matches.add(name)
            # Beside a name, any number that is a speaker's makes the path ambiguous.
            words = map(normalize_name, re.split(r"[\W_]", _COUNTER_NUMBER.sub("", stem)))
            matches.update(name_by_number[key] for key in words if key in name_by_number)
    return matches.pop() if len(matches) == 1 else None


def _fold_case(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _get_nearest_directories(path: PurePath) -> list[str]:
    """Return their names, nearest first. The home directory names the user, not the speaker."""
    home = Path(os.path.expanduser("~"))
    return [parent.name for parent in path.parents[:_DIRECTORY_LEVELS] if parent != home]


def _find_speaker_numbers(stem: str, directories: list[str], known: set[str]) -> set[str]:
    """Return the `known` numbers that may be the speaker, or none if the evidence conflicts."""
    labeled = {
        normalize_name(number)
        for text in (stem, *directories)
        for number in _SPEAKER_NUMBER.findall(text)
    }
    if labeled:
        return labeled if labeled <= known else set()

    # Of `3/1/a.wav`, the speaker is the outer directory.
    numeric_directories = [normalize_name(name) for name in directories if name.isdecimal()]
    numbers = set(numeric_directories[-1:])
    stem = _DATE.sub("#", _COUNTER_NUMBER.sub("#", stem))
    is_counter = stem.isdecimal() and any(re.search(r"\d", name) for name in directories[:1])
    first = re.match(r"(\d+)|\D*[\W_](\d{2,})[\W_].", stem)
    if first and not is_counter:
        numbers.add(normalize_name(first[1] or first[2]))
    if numeric_directories and len(numbers) > 1 and len(numeric_directories[-1]) < 4:
        return set()
    return numbers & known
