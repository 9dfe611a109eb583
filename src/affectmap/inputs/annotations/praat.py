"""A parser for the TextGrid formats that Praat saves: long, short, chronological and binary.

praatio's parser searches the text for keywords, so it fails on exponents and on labels that
contain those keywords. Praat itself reads only the strings, numbers and flags, in order:
https://www.fon.hum.uva.nl/praat/manual/TextGrid_file_formats.html
"""

import io
import math
import re
import struct
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from affectmap.errors import InputError
from affectmap.utils.files import decode_text, read_bytes

_BINARY_MAGIC = b"ooBinaryFile"
_CHRONOLOGICAL_MAGIC = "Praat chronological TextGrid text file"
_UTF16_MARKER = 0xFFFF
_TOKEN = re.compile(
    r'"(?P<string>[^"]*+(?:""[^"]*+)*+)"'
    r"|(?<![^\s=])(?P<number>[-+]?\.?\d[^\s!]*+)"
    r"|<(?P<flag>exists|absent)>"
    r"|![^\n]*+"  # A comment.
    r"|\[[ \d]*+\]"  # An index.
)


@dataclass
class Tier:
    """A tier as stored. Each entry is (start, end, label); a point's start equals its end."""

    is_interval_tier: bool
    name: str
    start: float
    end: float
    entries: list[tuple[float, float, str]] = field(default_factory=list)


@dataclass
class TextGrid:
    """The time domain in seconds, and the tiers in file order."""

    start: float
    end: float
    tiers: list[Tier]


def parse_textgrid(path: Path) -> TextGrid:
    """Parse a TextGrid file.

    Raises:
        InputError: The file is unreadable, truncated or not a TextGrid.
    """
    content = read_bytes(path)
    try:
        if content.startswith(_BINARY_MAGIC):
            return _parse_tiers(_BinaryReader(content.removeprefix(_BINARY_MAGIC)))
        try:
            reader = _TextReader(decode_text(content, path))
        except InputError:  # Praat's text writing preferences also offer ISO Latin-1.
            reader = _TextReader(content.decode("latin-1"))
        is_chronological = reader.read_string() == _CHRONOLOGICAL_MAGIC
        return _parse_chronological(reader) if is_chronological else _parse_tiers(reader)
    except ValueError as error:
        raise InputError(
            f"{path} is not a TextGrid: {error}. Open it in Praat, and save it as a text file."
        ) from None


class _TextReader:
    """Reads a file's values in order, and raises `ValueError` for a missing or wrong one."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = deque(token for token in _TOKEN.finditer(text) if token.lastgroup)

    def read_string(self) -> str:
        return self._pop_token("string").replace('""', '"')

    read_class_name = read_string

    def read_time(self) -> float:
        position = self._tokens[0].start() if self._tokens else 0
        number = self._pop_token("number")
        try:
            return float(number)
        except ValueError:
            line_number = self._get_line_number(position)
            raise ValueError(f"{number!r} on line {line_number} is not a number") from None

    def read_count(self) -> int:
        return int(self._pop_token("number"))

    def read_flag(self) -> bool:
        return self._pop_token("flag") == "exists"

    def has_time(self) -> bool:
        return bool(self._tokens) and self._tokens[0].lastgroup == "number"

    def has_string(self) -> bool:
        return bool(self._tokens) and self._tokens[0].lastgroup == "string"

    def _pop_token(self, kind: str) -> str:
        if not self._tokens:
            raise ValueError(f"it ends where a {kind} is expected")
        token = self._tokens.popleft()
        if token.lastgroup != kind:
            raise ValueError(f"a {kind} is expected on line {self._get_line_number(token.start())}")
        return token[kind]

    def _get_line_number(self, position: int) -> int:
        return self._text.count("\n", 0, position) + 1


class _BinaryReader:
    """Numbers are big-endian, and a string follows its length."""

    def __init__(self, content: bytes) -> None:
        self._stream = io.BytesIO(content)

    def read_class_name(self) -> str:
        return self._read_bytes(self._read_integer(1)).decode("latin-1")

    def read_string(self) -> str:
        length = self._read_integer(2)
        if length != _UTF16_MARKER:
            return self._read_bytes(length).decode("latin-1")
        encoded = bytearray()
        for _ in range(self._read_integer(2)):  # The length counts code points, not code units.
            encoded += self._read_bytes(2)
            if 0xD8 <= encoded[-2] <= 0xDB:
                encoded += self._read_bytes(2)
        return encoded.decode("utf-16-be")

    def read_time(self) -> float:
        return float(struct.unpack(">d", self._read_bytes(8))[0])

    def read_count(self) -> int:
        return self._read_integer(4)

    def read_flag(self) -> bool:
        return bool(self._read_integer(1))

    def has_time(self) -> bool:
        return False

    def has_string(self) -> bool:
        return False

    def _read_integer(self, byte_count: int) -> int:
        return int.from_bytes(self._read_bytes(byte_count), "big")

    def _read_bytes(self, byte_count: int) -> bytes:
        content = self._stream.read(byte_count)
        if len(content) < byte_count:
            raise ValueError("it is truncated")
        return content


_ValueReader = _TextReader | _BinaryReader


def _parse_tiers(reader: _ValueReader) -> TextGrid:
    """Parse the formats that store tier after tier. Entries beyond a stale count are read too."""
    if (class_name := reader.read_class_name()) != "TextGrid":
        raise ValueError(f"its object class is {class_name[:40]!r}")
    textgrid = TextGrid(*_parse_span(reader), tiers=[])
    tier_count = reader.read_count() if reader.read_flag() else 0
    while len(textgrid.tiers) < tier_count or reader.has_string():
        tier = _parse_tier_header(reader)
        entry_count = reader.read_count()
        while len(tier.entries) < entry_count or reader.has_time():
            _parse_entry(reader, tier)
        textgrid.tiers.append(tier)
    return textgrid


def _parse_chronological(reader: _TextReader) -> TextGrid:
    start, end = _parse_span(reader)
    tiers = [_parse_tier_header(reader) for _ in range(reader.read_count())]
    while reader.has_time():
        tier_number = reader.read_count()
        if not 1 <= tier_number <= len(tiers):
            raise ValueError(f"an entry belongs to tier {tier_number}, of {len(tiers)} tiers")
        _parse_entry(reader, tiers[tier_number - 1])
    return TextGrid(start, end, tiers)


def _parse_tier_header(reader: _ValueReader) -> Tier:
    class_name = reader.read_class_name()
    if class_name not in {"IntervalTier", "TextTier"}:
        raise ValueError(f"a tier has the class {class_name[:40]!r}")
    return Tier(class_name == "IntervalTier", reader.read_string(), *_parse_span(reader))


def _parse_entry(reader: _ValueReader, tier: Tier) -> None:
    if tier.is_interval_tier:
        start, end = _parse_span(reader)
    else:
        start = end = reader.read_time()
    tier.entries.append((start, end, reader.read_string().strip()))


def _parse_span(reader: _ValueReader) -> tuple[float, float]:
    start, end = reader.read_time(), reader.read_time()
    if not -math.inf < start <= end < math.inf:
        raise ValueError(f"an interval starts at {start:g} s and ends at {end:g} s")
    return start, end
