"""Paths, reading files, and atomic writes."""

import codecs
import io
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path, PurePath
from typing import BinaryIO, cast

from affectmap.errors import InputError

StrPath = str | os.PathLike[str]


def is_stream(path: Path) -> bool:
    """Return whether `path` is a device or pipe, such as /dev/null, which must not be replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


def sync_and_rename(source: Path, target: Path) -> None:
    """Flush `source` to disk and rename it, so that the data it came from may be deleted."""
    with source.open("rb+") as file:
        os.fsync(file.fileno())
    source.replace(target.resolve())


@contextmanager
def atomic_write(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces it if the block succeeds."""
    target = Path(path)
    if is_stream(target):
        yield target
        return
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".partial-{secrets.token_hex(4)}{target.suffix}")
    try:
        yield temporary
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: StrPath, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_write(path) as temporary:
        temporary.write_bytes(text.encode())


def strip_common_parent(paths: Sequence[PurePath]) -> list[PurePath]:
    """Make absolute paths relative to the deepest directory that contains them all.

    Paths on different Windows drives have no such directory, so each starts with its drive's name.
    """
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    common_count = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    if common_count:
        return [PurePath(*path.parts[common_count:]) for path in paths]
    return [PurePath(*re.findall(r"[\w.$-]+", path.drive), *path.parts[1:]) for path in paths]


class FileCursor:
    """A read position of its own in a file that several decoders share.

    Seeking never raises, even to the offsets of a damaged header: an exception cannot pass through
    a native decoder, and would be printed instead.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._position, self._size = file, 0, file.seek(0, os.SEEK_END)

    def read(self, size: int) -> bytes:
        self._file.seek(min(self._position, self._size))
        content = self._file.read(size)
        self._position += len(content)
        return content

    def readinto(self, buffer: memoryview) -> int:
        self._file.seek(min(self._position, self._size))
        byte_count = cast(io.BufferedIOBase, self._file).readinto(buffer)
        self._position += byte_count
        return byte_count

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if 0 <= origin + offset < 1 << 63:
            self._position = origin + offset
        return self._position

    def tell(self) -> int:
        return self._position


def read_bytes(path: Path) -> bytes:
    """Return the content of `path`, or raise `InputError`."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def decode_text(content: bytes, path: Path) -> str:
    """Decode UTF-8, or UTF-16 with a byte order mark, with universal newlines.

    Raises:
        InputError: `content` has another encoding.
    """
    is_utf16 = content.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE))
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-16" if is_utf16 else "utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None


def read_text(path: Path) -> str:
    """Return the text of `path`, or raise `InputError`."""
    return decode_text(read_bytes(path), path)
