"""The columns of manifests, corpus tables, baselines and segments: their names and values."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from affectmap.avd.scale import DIMENSIONS
from affectmap.inputs.spreadsheets import HeaderSpec, normalize_column_name
from affectmap.inputs.tables import MISSING_MARKERS, NUMBER

UNIT_SECONDS = {
    **dict.fromkeys(("us", "µs", "μs", "usec", "microsecond", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}

_DECIMALS = 9
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_CLOCK = re.compile(
    r"(?:(?P<days>\d{1,4}) days?,? )?(?:(?P<hours>\d{1,4}):(?=[0-5]?\d:))?"
    r"(?P<minutes>\d{1,6}):(?P<seconds>[0-5]?\d(?:[.,]\d+)?)"
)
_QUANTITY = re.compile(r"(\d{1,15}(?:[.,]\d+)?) ?([^\W\d]+) ?")
_ISO_PREFIX = re.compile(r"p(?:(\d+d)t?|t)")

# Each field's column names, in order of preference. Case and punctuation are ignored.
_COLUMN_NAMES = {
    "file": "file audio_filepath audio_filename audio_file audio_path path file_path file_name "
    "audio wav_path wav_file wav_filename wav",
    "speaker": "speaker speaker_id speaker_name spk spk_id client_id",
    "text": "text transcript transcription sentence",
    "channel": "channel",
    "word": "word emotion category",
    "rater": "rater rater_id annotator annotator_id",
    "split": "split partition",
    "base_directory": "base_directory",
    **{dimension: dimension for dimension in DIMENSIONS},
}
# A time column's name is one of these, with optional qualifiers and a unit: `Start time (ms)`.
_TIME_NAMES = {
    "start": "start begin beginning onset tmin xmin",
    "end": "end stop finish tmax xmax",
    "offset": "offset",
    "duration": "duration dur length",
}
_TIME_QUALIFIERS = "timestamp time ts t segment seg utterance utt turn clip audio speech"
# With these words, `start` or `end` is not a position in the recording: `start_date`, `f0_end`.
_NOT_POSITIONS = re.compile(
    r"date|datetime|days?|month|year|utc|char|character|token|f\d|pitch|voice"
    r"|input|manifest|source|original|orig"
)
_CHANNEL_NAMES = {"left": 1, "l": 1, "right": 2, "r": 2}
_MAX_TIME_DIFFERENCE_SECONDS = 0.011  # Two columns may round one time differently.

_FIELD_BY_NAME = {
    name.replace("_", ""): field for field, names in _COLUMN_NAMES.items() for name in names.split()
}
_TIME_FIELD_BY_NAME = {
    name: field for field, names in _TIME_NAMES.items() for name in names.split()
}
_QUALIFIERS = f"(?:{'|'.join(_TIME_QUALIFIERS.split())}){{0,3}}"
_UNITS = "|".join(unit for unit, seconds in UNIT_SECONDS.items() if seconds <= 3600)
_TIME_COLUMN = re.compile(
    f"{_QUALIFIERS}(?P<name>{'|'.join(_TIME_FIELD_BY_NAME)}){_QUALIFIERS}(?:at|in)?"
    f"(?:(?P<unit>{_UNITS})|ssmsec"
    "|(?P<clock>(?:h*m+s+|minsec)(?:ms|f+|x+|m+)?))?"
)
_AMBIGUOUS_TIME_COLUMN = re.compile(
    f"{_QUALIFIERS}(?:(?P<start>from|in|t0)|to|out|t1){_QUALIFIERS}(?:{_UNITS})?"
)
_BARE_TIME_COLUMN = re.compile(f"(?:time|position)(?:{_UNITS})?")

TimeRange = tuple[float | None, float | None]
"""Start and end in seconds. None stands for the recording's own start or end."""


class _TimeColumn(NamedTuple):
    title: str
    unit_seconds: float | None


def get_field(title: str) -> str | None:
    """Return the field that a column means, such as `start` for `Onset (ms)`."""
    name = _strip_punctuation(title)
    if match := _TIME_COLUMN.fullmatch(name):
        return _TIME_FIELD_BY_NAME[match["name"]]
    return _FIELD_BY_NAME.get(name)


MANIFEST_HEADER = HeaderSpec(
    tuple(dict.fromkeys(["file", "speaker", *_TIME_NAMES, *_COLUMN_NAMES])), get_field=get_field
)


class Schema:
    """The meaning of one table's columns.

    Attributes:
        columns: For each field that the table has, the title of its preferred column.
        time_titles: The titles of all columns that `parse_span` reads.
    """

    def __init__(self, titles: Iterable[str]) -> None:
        titles = list(titles)
        title_by_name = {_strip_punctuation(title): title for title in reversed(titles)}
        self.columns: dict[str, str] = {}
        for name, field in _FIELD_BY_NAME.items():
            if name in title_by_name:
                self.columns.setdefault(field, title_by_name[name])

        self._time_columns = _find_time_columns(titles)
        for field, columns in self._time_columns.items():
            if columns:
                self.columns[field] = columns[0].title
        self._unknown_time_titles = [title for title in titles if self._is_unknown_time(title)]
        known = (column.title for columns in self._time_columns.values() for column in columns)
        self.time_titles = [*known, *self._unknown_time_titles]

    def parse_span(self, cells: Mapping[str, str]) -> TimeRange:
        """Return a row's start and end, which may be equal.

        Args:
            cells: The row's text under each of `time_titles`.

        Raises:
            ValueError: A time or a time column is not understood, or the times are out of order.
        """
        for title in self._unknown_time_titles:
            if re.match(r"\s*[.,]?\d", cells[title]):
                raise ValueError(
                    f"the column {title} looks like a time, but its meaning or unit is unknown. "
                    "Give times in columns named start and end, in seconds, or start_ms and "
                    f"end_ms. If it is not a time, rename it to input_{title}."
                )
        start, end = self._parse_field("start", cells), self._parse_field("end", cells)
        # Without a start or an end, a duration describes the whole file and is usually rounded.
        if start is not None and end is None:
            duration = self._parse_field("duration", cells)
            # NeMo reads to the end of the file if the duration is 0.
            if duration or (duration == 0 and get_field(self.columns["start"]) != "offset"):
                end = round(start + duration, 9)
        elif end is not None and "start" not in self.columns:
            duration = self._parse_field("duration", cells)
            start = None if duration is None else round(end - duration, 9)
        if (start or 0) < 0 or (end is not None and end < (start or 0)):
            raise ValueError(
                f"start is {start or 0:g} s{'' if end is None else f' and end is {end:g} s'}. "
                "Give times with 0 <= start < end."
            )
        return start, end

    def _parse_field(self, field: str, cells: Mapping[str, str]) -> float | None:
        first_title, first_seconds = None, None
        for title, unit_seconds in self._time_columns[field]:
            try:
                seconds = parse_time(cells[title], unit_seconds)
            except ValueError as error:
                raise ValueError(f"{title} is {cells[title]!r}, but {error}.") from None
            if first_seconds is None:
                first_title, first_seconds = title, seconds
            elif (
                seconds is not None and abs(seconds - first_seconds) > _MAX_TIME_DIFFERENCE_SECONDS
            ):
                raise ValueError(
                    f"{first_title} and {title} both give the {field}, but differ. Remove one "
                    f"column, or rename it to input_{title}."
                )
        return first_seconds

    def _is_unknown_time(self, title: str) -> bool:
        """Whether a column may hold a start or an end that no known column gives."""
        field = None if get_field(title) else _guess_time_field(title)
        if "duration" in self.columns and _BARE_TIME_COLUMN.fullmatch(_strip_punctuation(title)):
            field = "start"
        if field == "start":
            return "start" not in self.columns
        has_end = "end" in self.columns or self.columns.keys() >= {"start", "duration"}
        if field == "duration":
            return "start" in self.columns and not has_end
        return field == "end" and not has_end


@lru_cache(maxsize=256)
def get_schema(titles: tuple[str, ...]) -> Schema:
    """Return a cached schema, for formats in which each row has its own keys."""
    return Schema(titles)


def parse_time(text: str, unit_seconds: float | None = 1.0) -> float | None:
    """Parse a time or a duration.

    Accepted forms are `3.4`, `3,4`, `3400 ms`, `1m30s`, `1:30.5` (minutes and seconds),
    `00:01:30,500`, pandas' `0 days 00:01:30.500000` and ISO 8601's `PT1M30.5S`.

    Args:
        text: The cell.
        unit_seconds: The length of the unit of a bare number. None refuses any but 0.

    Returns:
        Seconds, or None for an empty cell or a marker such as `NA`.

    Raises:
        ValueError: The text has none of these forms.
    """
    text = text.strip().lower().replace("−", "-")
    if text in MISSING_MARKERS or text == "nat":
        return None
    if NUMBER.fullmatch(text):
        number = _parse_decimal(text)
        if unit_seconds is None:
            if number:
                raise ValueError("its column is for clock times, such as 1:30.5")
            return 0.0
        if unit_seconds < 1 and _THOUSANDS.fullmatch(text):
            raise ValueError("its comma could mark decimals or thousands")
        return round(number * unit_seconds, _DECIMALS)
    if match := _CLOCK.fullmatch(text):
        quantities = [(number, unit) for unit, number in match.groupdict("0").items()]
    else:
        quantities = _split_quantities(text)
    seconds = sum(_parse_decimal(number) * UNIT_SECONDS[unit] for number, unit in quantities)
    return round(seconds, _DECIMALS)


def _parse_decimal(text: str) -> float:
    return float(text.replace(",", "."))


def _split_quantities(text: str) -> list[tuple[str, str]]:
    """Return the numbers and units of text such as `1m30s` or `p0dt0h1m30s`."""
    if prefix := _ISO_PREFIX.match(text):
        text = (prefix[1] or "") + text[prefix.end() :]
    quantities: list[tuple[str, str]] = _QUANTITY.findall(text)
    has_known_units = all(unit in UNIT_SECONDS for _, unit in quantities)
    if not quantities or not has_known_units or _QUANTITY.sub("", text):
        raise ValueError("a time is written as 90.5, 1:30.5, 00:01:30.500 or 90500 ms")
    return quantities


def require_duration(span: TimeRange) -> None:
    """Raise `ValueError` if a span is empty."""
    start, end = span
    if end == (start or 0):
        raise ValueError(f"start and end are both {end:g} s. Give times with 0 <= start < end.")


def parse_channel(text: str) -> int | None:
    """Parse a 1-based channel. Return None for the mix, or for text such as a station's name.

    Raises:
        ValueError: The text is a number, but not a positive integer.
    """
    text = text.strip().lower()
    if match := re.fullmatch(r"(?:ch(?:annel)? ?)?0*([1-9]\d{0,8})(?:[.,]0*)?", text):
        return int(match[1])
    if re.fullmatch(r"[+-]?\d+[.,]?\d*", text):
        raise ValueError(
            f"channel is {text}, but channels are counted from 1. Renumber the column, or rename "
            "it to input_channel to score the mix."
        )
    return _CHANNEL_NAMES.get(text)


def parse_name(text: str) -> str | None:
    """Parse a speaker's or rater's name. A placeholder such as `NA` or `Unknown` gives None."""
    name = text.strip()
    is_placeholder = name.lower() in {"unknown", "?", "-"} or name.lower() in MISSING_MARKERS
    return None if is_placeholder and name not in ("Na", "Nan") else name  # Both are given names.


def normalize_name(name: str) -> str:
    """Return the identity of a speaker or rater: `Ann` is `ANN`, and `07` is `7` and `7.0`."""
    key = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    match = re.fullmatch(r"0*(\d+?)(?:\.0)?", key)
    return match[1] if match else key


class NameRegistry:
    """Maps every spelling of a speaker's or rater's name to the first one seen."""

    def __init__(self) -> None:
        self._first_spellings: dict[str, str] = {}

    def register(self, name: str) -> str:
        return self._first_spellings.setdefault(normalize_name(name), name)


def _strip_punctuation(title: str) -> str:
    return re.sub(r"[\W_]+", "", normalize_column_name(title))


def _find_time_columns(titles: Iterable[str]) -> dict[str, list[_TimeColumn]]:
    """Return the columns that give the start, the end and the duration."""
    columns: dict[str, list[_TimeColumn]] = {field: [] for field in _TIME_NAMES}
    for title in titles:
        if match := _TIME_COLUMN.fullmatch(_strip_punctuation(title)):
            unit_seconds = None if match["clock"] else UNIT_SECONDS[match["unit"] or "s"]
            columns[_TIME_FIELD_BY_NAME[match["name"]]].append(_TimeColumn(title, unit_seconds))
    for field, candidates in columns.items():
        exact = [column for column in candidates if normalize_column_name(column.title) == field]
        columns[field] = exact or candidates

    # `offset` is the start in NeMo's `offset, duration`, and the end in `onset, offset`.
    offsets = columns.pop("offset")
    has_onset = any("onset" in column.title.lower() for column in columns["start"])
    if not columns["start"] or (columns["duration"] and not columns["end"] and not has_onset):
        columns["start"] += offsets
    elif not columns["end"]:
        columns["end"] = offsets
    return columns


def _guess_time_field(title: str) -> str | None:
    """Return the field that an unknown name such as `start_frame` or `vad_end` suggests."""
    words = re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", title).lower())
    if not words or any(map(_NOT_POSITIONS.fullmatch, words)):
        return None
    name = "".join(words)
    if match := _AMBIGUOUS_TIME_COLUMN.fullmatch(name):
        return "start" if match["start"] else "end"
    if match := re.fullmatch(r"(start|end)(?:sample|frame|time|index|pos).*", name):
        return match[1]
    if words[0] == "offset":
        return "start"
    fields = (_TIME_FIELD_BY_NAME.get(word) for word in words if word != "offset")
    return next(filter(None, fields), None)
