"""Audio that arrives through a pipe: raw PCM, or a container."""

import io
import math
import wave
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO, cast

import numpy as np

from affectmap.audio.decode import decode_file_object
from affectmap.audio.headers import UNKNOWN_SIZE, is_chunk_header
from affectmap.audio.signal import Block, check_file_rate, check_given_rate, to_float32
from affectmap.errors import AudioError, InputError

ENCODINGS = {"s16le": "<i2", "s16be": ">i2", "s32le": "<i4", "f32le": "<f4", "u8": "u1"}

_MAX_READ_BYTES = 1 << 16
_MAX_METADATA_BYTES = 1 << 24


@dataclass(frozen=True)
class PcmFormat:
    """The format of samples without a header, with the channels interleaved."""

    rate: int
    encoding: str = "s16le"
    channels: int = 1

    def __post_init__(self) -> None:
        check_given_rate(self.rate)
        if self.encoding not in ENCODINGS:
            raise InputError(
                f"There is no encoding {self.encoding!r}. Use one of {', '.join(ENCODINGS)}."
            )


def decode_pipe(pipe: BinaryIO, pcm: PcmFormat | None) -> Iterator[Block]:
    """Yield the audio of an unbuffered pipe as soon as it has arrived.

    Args:
        pcm: The format of raw samples. None if the pipe carries a file with a header.

    Raises:
        AudioError: The audio cannot be decoded.
    """
    if pcm:
        yield from _decode_pcm(pipe, pcm)
        return
    has_started = False
    try:
        for block in decode_file_object(pipe) if pipe.seekable() else _decode_unseekable(pipe):
            has_started = True
            yield block
    except AudioError as error:
        if has_started:
            raise
        raise AudioError(f"{error}; for raw PCM, give its rate with --sample-rate") from None


def _decode_unseekable(pipe: BinaryIO) -> Iterator[Block]:
    """Decode 16-bit WAV here, since FFmpeg would buffer its first 64 kB, which is seconds."""
    header = _CapturingReader(pipe)
    with suppress(wave.Error, EOFError, RuntimeError), wave.open(cast(BinaryIO, header)) as wav:
        channel_count, sample_bytes, sample_rate, frame_count, *_ = wav.getparams()
        if sample_bytes == 2:
            check_file_rate(sample_rate)
            pcm = PcmFormat(sample_rate, "s16le", channel_count)
            return _decode_wav_samples(pipe, pcm, frame_count * channel_count * sample_bytes)
    from affectmap.audio.ffmpeg import decode_container_pipe

    return decode_container_pipe(cast(BinaryIO, _PrefixedReader(pipe, header.consumed)))


def _decode_wav_samples(pipe: BinaryIO, pcm: PcmFormat, declared_bytes: int) -> Iterator[Block]:
    """Yield the samples after a WAV header, also those beyond a stale `declared_bytes`."""
    byte_count = yield from _decode_pcm(pipe, pcm, declared_bytes)
    if byte_count == declared_bytes:
        trailer = _CapturingReader(pipe).read(8)
        if len(trailer) == 8 and not is_chunk_header(trailer, _MAX_METADATA_BYTES):
            yield from _decode_pcm(cast(BinaryIO, _PrefixedReader(pipe, trailer)), pcm)
    elif declared_bytes + 2 * pcm.channels < UNKNOWN_SIZE.start:
        note = (
            f"it is truncated: its header declares {declared_bytes:,} bytes of audio, "
            f"but {byte_count:,} arrived"
        )
        yield Block(np.empty((0, pcm.channels), np.float32), pcm.rate, note)


def _decode_pcm(
    pipe: BinaryIO, pcm: PcmFormat, max_bytes: float = math.inf
) -> Generator[Block, None, int]:
    """Yield raw samples, and return the number of bytes that were read."""
    dtype, pending, byte_count = np.dtype(ENCODINGS[pcm.encoding]), b"", 0
    frame_bytes = dtype.itemsize * pcm.channels
    while content := pipe.read(int(min(_MAX_READ_BYTES, max_bytes - byte_count))):
        pending += content
        byte_count += len(content)
        samples = np.frombuffer(pending, dtype, len(pending) // frame_bytes * pcm.channels)
        pending = pending[samples.nbytes :]
        yield Block(to_float32(samples.reshape(-1, pcm.channels)), pcm.rate)
    return byte_count


class _CapturingReader:
    """Reads exactly the requested number of bytes, and keeps them in `consumed`."""

    def __init__(self, pipe: BinaryIO) -> None:
        self._pipe, self.consumed = pipe, bytearray()

    def read(self, size: int) -> bytes:
        start = len(self.consumed)
        while content := self._pipe.read(start + size - len(self.consumed)):
            self.consumed += content
        return bytes(self.consumed[start:])


class _PrefixedReader:
    """Reads a prefix that was consumed from a pipe, and then the rest of the pipe."""

    def __init__(self, pipe: BinaryIO, prefix: bytes | bytearray) -> None:
        self._pipe, self._prefix = pipe, io.BytesIO(prefix)

    def read(self, size: int) -> bytes:
        return self._prefix.read(size) or self._pipe.read(size)
