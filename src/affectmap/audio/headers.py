"""Comparing the size that a file's headers declare with the size that it has.

libsndfile and FFmpeg read most truncated files without an error, and stop at the declared end of
a WAV file whose recorder never updated the header.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import BinaryIO, Literal

UNKNOWN_SIZE = range(0x7F00_0000, 0x1_0000_0000)
"""The placeholders that programs write for a 32-bit size when their output is a pipe."""
MAX_TRAILER_BYTES = 1024
"""So much after the declared end of the samples is taken for padding or a tag."""
INCOMPLETE_PACKET_NOTE = "it is truncated: its last audio packet is incomplete"

_MAX_MISSING_BYTES = 128  # Some writers count the header in the size of the samples.
_MAX_CHUNKS = 100_000
_PREFIX_BYTES = 4096
_TAG_PREFIXES = (b"LIST", b"ID3", b"id3 ", b"TAG", b"APETAGEX")
_CHUNK_ID = re.compile(rb"[ -~]{4}")
_MP4_MEDIA_BOXES = (b"mdat", b"moov", b"moof")
_MATROSKA_SEGMENT_ID = b"\x18\x53\x80\x67"
_MATROSKA_CLUSTER_ID = b"\x1f\x43\xb6\x75"
_MATROSKA_TAIL_BYTES = 1 << 20
_ASF_FILE_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_OGG_HEADER_BYTES, _MAX_OGG_PAGE_BYTES, _OGG_END_OF_STREAM = 27, 65_307, 0x04

ByteOrder = Literal["little", "big"]


@dataclass(frozen=True)
class HeaderReport:
    """What the comparison found. The default is a file that is as its headers say.

    Attributes:
        note: What the recording's rows must say.
        is_error: Whether the note is the message of an `error`, as for a truncated WAV or M4A.
        is_stale: Whether the samples of a WAV file continue past their declared end.
        demuxer: FFmpeg's name for the format, if it is one of the two that are costly to probe.
    """

    note: str | None = None
    is_error: bool = False
    is_stale: bool = False
    demuxer: str | None = None


class _Reader:
    """Random access to the bytes of a file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = file.seek(0, os.SEEK_END)

    def read(self, offset: int, count: int) -> bytes:
        self._file.seek(min(offset, self.size))
        return self._file.read(count)

    def read_int(self, offset: int, count: int, byte_order: ByteOrder = "big") -> int:
        return int.from_bytes(self.read(offset, count), byte_order)

    def compare_size(self, declared_size: int, *, is_error: bool = False) -> HeaderReport:
        if declared_size - self.size <= _MAX_MISSING_BYTES:
            return HeaderReport()
        note = (
            f"it is truncated: its header declares {declared_size:,} bytes, "
            f"but the file holds {self.size:,}"
        )
        return HeaderReport(note, is_error)


def inspect_headers(file: BinaryIO) -> HeaderReport:
    """Check the declared size of a seekable file, in any format that declares one."""
    reader = _Reader(file)
    magic = reader.read(0, 8)
    if magic[4:] == b"ftyp":
        return replace(_inspect_mp4(reader), demuxer="mov")
    return _INSPECTORS.get(magic[:4], _inspect_mp3)(reader)


def is_chunk_header(header: bytes, max_size: int, byte_order: ByteOrder = "little") -> bool:
    """Return whether 8 bytes start a tag, or a RIFF chunk of at most `max_size` bytes."""
    if header.startswith(_TAG_PREFIXES):
        return True
    return bool(_CHUNK_ID.match(header)) and int.from_bytes(header[4:8], byte_order) <= max_size


def _find_chunk(reader: _Reader, chunk_id: bytes, byte_order: ByteOrder) -> tuple[int, int] | None:
    """Return the offset and the declared size of the content of a RIFF or AIFF chunk."""
    offset = 12
    for _ in range(_MAX_CHUNKS):
        if len(header := reader.read(offset, 8)) < 8:
            break
        size = int.from_bytes(header[4:], byte_order)
        if header[:4] == chunk_id:
            return offset + 8, size
        offset += 8 + size + size % 2
    return None


def _inspect_riff(reader: _Reader) -> HeaderReport:
    header = reader.read(0, 12)
    byte_order: ByteOrder = "big" if header.startswith(b"RIFX") else "little"
    if header[8:] != b"WAVE":  # AVI
        size = int.from_bytes(header[4:8], byte_order)
        return reader.compare_size(0 if size in UNKNOWN_SIZE else 8 + size)
    if not (chunk := _find_chunk(reader, b"data", byte_order)):
        return HeaderReport()
    offset, size = chunk
    if header.startswith(b"RF64"):
        size = reader.read_int(28, 8, "little")  # From the `ds64` chunk, which comes first.
    elif size in UNKNOWN_SIZE and offset + size > reader.size:
        return HeaderReport()
    if reader.read(offset + size, 4) == b"RIFF":
        return HeaderReport("only the first of several concatenated WAV files was read")
    if _has_undeclared_samples(reader, offset + size, byte_order):
        return HeaderReport(is_stale=True)
    return reader.compare_size(offset + size, is_error=True)


def _inspect_aiff(reader: _Reader) -> HeaderReport:
    chunk = _find_chunk(reader, b"SSND", "big")
    if not chunk or chunk[1] in UNKNOWN_SIZE:
        return HeaderReport()
    offset, size = chunk
    has_samples = size > 8  # Otherwise the length was left open, and the file is read to its end.
    if has_samples and _has_undeclared_samples(reader, offset + size, "big"):
        unread_bytes = reader.size - offset - size
        return HeaderReport(f"{unread_bytes:,} bytes after its declared end were not read")
    return reader.compare_size(offset + size, is_error=True)


def _has_undeclared_samples(reader: _Reader, declared_end: int, byte_order: ByteOrder) -> bool:
    trailer_bytes = reader.size - declared_end
    if trailer_bytes <= MAX_TRAILER_BYTES:
        return False
    offsets = {declared_end, declared_end + declared_end % 2}  # Some writers omit the pad byte.
    headers = (reader.read(offset, 8) for offset in offsets)
    return not any(is_chunk_header(header, trailer_bytes, byte_order) for header in headers)


def _inspect_wave64(reader: _Reader) -> HeaderReport:
    size = reader.read_int(16, 8, "little")
    return reader.compare_size(size if size < 1 << 62 else 0)  # Larger is a placeholder.


def _inspect_au(reader: _Reader) -> HeaderReport:
    offset, size = reader.read_int(4, 4), reader.read_int(8, 4)
    return reader.compare_size(0 if size in UNKNOWN_SIZE else offset + size)


def _inspect_caf(reader: _Reader) -> HeaderReport:
    offset = 8
    for _ in range(_MAX_CHUNKS):
        if len(header := reader.read(offset, 12)) < 12:
            break
        offset += 12 + max(int.from_bytes(header[4:], "big", signed=True), 0)  # -1 is unknown.
        if header[:4] == b"data":
            return reader.compare_size(offset)
    return HeaderReport()


def _inspect_sphere(reader: _Reader) -> HeaderReport:
    header, size = reader.read(0, 1024), 1
    for field in (b"sample_count", b"channel_count", b"sample_n_bytes"):
        match = re.search(field + rb" -i (\d+)", header)
        size *= int(match[1]) if match else 0
    is_compressed = b"embedded-" in header
    return reader.compare_size(0 if is_compressed else len(header) + size)


def _inspect_asf(reader: _Reader) -> HeaderReport:
    offset = reader.read(0, _PREFIX_BYTES).find(_ASF_FILE_PROPERTIES_GUID)
    is_broadcast = reader.read_int(offset + 88, 1) & 1  # Such a file declares no valid size.
    if offset < 0 or is_broadcast:
        return HeaderReport()
    return reader.compare_size(reader.read_int(offset + 40, 8, "little"))


def _inspect_mp4(reader: _Reader) -> HeaderReport:
    offset = 0
    for _ in range(_MAX_CHUNKS):
        header = reader.read(offset, 16)
        size = int.from_bytes(header[:4], "big")
        if size == 1:  # A 64-bit size follows the type.
            size = int.from_bytes(header[8:], "big")
        if size < 8:  # The end of the file, or a box that extends to it.
            break
        offset += size
        if offset > reader.size and header[4:8] in _MP4_MEDIA_BOXES:
            return reader.compare_size(offset, is_error=True)
    return HeaderReport()


def _inspect_matroska(reader: _Reader) -> HeaderReport:
    offset = reader.read(0, _PREFIX_BYTES).find(_MATROSKA_SEGMENT_ID)
    if offset < 0:
        return HeaderReport()
    offset, size = _read_ebml_header(reader, offset)
    if size is not None:
        return reader.compare_size(offset + size)
    # A live recording declares no total size, but the elements of its last cluster have sizes.
    tail_offset = max(reader.size - _MATROSKA_TAIL_BYTES, 0)
    cluster_offset = reader.read(tail_offset, _MATROSKA_TAIL_BYTES).rfind(_MATROSKA_CLUSTER_ID)
    if cluster_offset < 0:
        return HeaderReport()
    offset = tail_offset + cluster_offset
    while offset < reader.size:
        offset, size = _read_ebml_header(reader, offset)
        offset += size or 0
    if offset > reader.size:
        return HeaderReport("it is truncated: its last Matroska cluster is incomplete")
    return HeaderReport()


def _read_ebml_header(reader: _Reader, offset: int) -> tuple[int, int | None]:
    """Return the offset of an element's content, and its size, or None if that is unknown."""
    # The leading zeros of an ID or a size give its width in bytes. A size of all ones is unknown.
    offset += 9 - reader.read_int(offset, 1).bit_length()
    width = 9 - reader.read_int(offset, 1).bit_length()
    mask = (1 << 7 * width) - 1
    size = reader.read_int(offset, width) & mask
    return offset + width, None if size == mask else size


def _inspect_ogg(reader: _Reader) -> HeaderReport:
    tail = reader.read(max(reader.size - _MAX_OGG_PAGE_BYTES, 0), _MAX_OGG_PAGE_BYTES)
    if (offset := tail.rfind(b"OggS\0")) < 0:
        return HeaderReport()
    header, body = tail[offset:][:_OGG_HEADER_BYTES], tail[offset + _OGG_HEADER_BYTES :]
    segment_count = header[-1]
    if len(header) < _OGG_HEADER_BYTES or len(body) < segment_count + sum(body[:segment_count]):
        return HeaderReport("it is truncated: its last Ogg page is incomplete")
    if not header[5] & _OGG_END_OF_STREAM:
        return HeaderReport("it may be truncated: its last Ogg page does not end the stream")
    return HeaderReport()


def _inspect_mp3(reader: _Reader) -> HeaderReport:
    offset = 0
    if reader.read(0, 3) == b"ID3":  # The size of the tag has 7 bits in each byte.
        size_bytes = reversed(reader.read(6, 4))
        offset = 10 + sum(byte << 7 * index for index, byte in enumerate(size_bytes))
    frame = reader.read(offset, 64)
    match = re.search(rb"Xing|Info", frame)
    if not frame.startswith(b"\xff") or not match:
        return HeaderReport()
    flags = reader.read_int(offset + match.end(), 4)
    has_frame_count, has_byte_count = flags & 1, flags & 2
    byte_count = reader.read_int(offset + match.end() + 4 + 4 * has_frame_count, 4)
    counts_tag = byte_count == reader.size  # As a few encoders do.
    report = reader.compare_size(offset + byte_count if has_byte_count and not counts_tag else 0)
    is_layer3 = frame[1] & 0xE6 == 0xE2  # The end of the sync word, and the bits of the layer.
    return replace(report, demuxer="mp3") if is_layer3 and has_frame_count else report


_INSPECTORS: dict[bytes, Callable[[_Reader], HeaderReport]] = {
    b"RIFF": _inspect_riff,
    b"RIFX": _inspect_riff,
    b"RF64": _inspect_riff,
    b"FORM": _inspect_aiff,
    b"riff": _inspect_wave64,
    b".snd": _inspect_au,
    b"caff": _inspect_caf,
    b"NIST": _inspect_sphere,
    b"\x30\x26\xb2\x75": _inspect_asf,
    b"\x1a\x45\xdf\xa3": _inspect_matroska,
    b"OggS": _inspect_ogg,
}
