"""One source of audio to score: a file, a part of one, an array, or a file's bytes."""

import io
import os
import wave
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from affectmap.audio.decode import FractionCallback, decode_array, decode_file, decode_file_object
from affectmap.audio.headers import MAX_TRAILER_BYTES
from affectmap.audio.resample import resample_blocks
from affectmap.audio.signal import BLOCK_FRAMES, MAX_CHANNELS, WHOLE, Block, Span, to_float32
from affectmap.errors import AudioError

_MAX_FILE_BYTES = 1 << 21
_WAV_MAGIC = b"RIFF"


@dataclass(frozen=True, eq=False)
class Recording:
    """A source of audio. Its methods decode in this process, and raise `AudioError`.

    Attributes:
        file: Its path. With `array` or `content` it is only a name, and may be None.
        span: The part to score.
        speaker: Who speaks, if that is known.
        array: Samples and their rate, instead of a file.
        content: The bytes of an audio file, instead of a file.
        error: Why the audio could not be obtained, instead of any audio.
    """

    file: str | None
    span: Span = WHOLE
    speaker: str | None = None
    array: tuple[ArrayLike, int] | None = None
    content: bytes | None = None
    error: str | None = None

    @property
    def needs_decoder(self) -> bool:
        """Whether the audio is encoded, as opposed to samples in memory."""
        return self.array is None and self.error is None

    def with_absolute_path(self) -> Self:
        """Return a copy that a process with another working directory can read."""
        if not self.file or os.path.isabs(self.file):
            return self
        return replace(self, file=os.path.join(os.getcwd(), self.file))

    def read_mono(self, on_read: FractionCallback | None = None) -> Iterator[Block]:
        """Return the span as 16 kHz mono blocks."""
        return self.read_without_decoder(on_read) or self.decode_mono(on_read)

    def read_without_decoder(
        self, on_read: FractionCallback | None = None
    ) -> Iterator[Block] | None:
        """Return what `read_mono` does, or None if that takes a native decoder, which can crash."""
        if not self.needs_decoder:
            return self.decode_mono()
        source = self.file if self.content is None else self.content
        block = read_plain_wav(source) if source and self.span == WHOLE else None
        if block and on_read:
            on_read(1.0)
        return resample_blocks([block]) if block else None

    def decode_mono(self, on_read: FractionCallback | None = None) -> Iterator[Block]:
        """Return what `read_mono` does, without the fast path for short WAV files."""
        return resample_blocks(self.read_channels(on_read))

    def read_channels(self, on_read: FractionCallback | None = None) -> Iterator[Block]:
        """Return the span as blocks with the source's own channels and sample rate."""
        if self.error is not None:
            raise AudioError(self.error)
        if self.array is not None:
            return decode_array(*self.array, self.span)
        if self.content is not None:
            return decode_file_object(io.BytesIO(self.content), self.span)
        return decode_file(self.file or "", self.span, on_read)


@dataclass(frozen=True, eq=False)
class LiveAudio:
    """Audio that arrives in real time and can be read only once, such as that of a pipe.

    Attributes:
        read_blocks: Starts reading, and yields each block as soon as it has arrived.
    """

    read_blocks: Callable[[], Iterable[Block]]


def read_plain_wav(source: str | bytes) -> Block | None:
    """Return the one block that the decoder would give for a path or a file's bytes.

    Returns:
        None for any other kind of file, and for one whose size disagrees with its header.
    """
    try:
        content = _read_content(source)
        with io.BytesIO(content) as file, wave.open(file) as wav:
            channel_count, sample_bytes, sample_rate, frame_count = wav.getparams()[:4]
            is_small = channel_count <= MAX_CHANNELS and 0 < frame_count <= BLOCK_FRAMES
            if sample_bytes != 2 or not is_small:
                return None
            samples = np.frombuffer(wav.readframes(frame_count), np.int16)
            if len(content) - file.tell() > MAX_TRAILER_BYTES:
                return None
            return Block(to_float32(samples.reshape(frame_count, channel_count)), sample_rate)
    except (wave.Error, EOFError, OSError, RuntimeError, ValueError):
        return None


def _read_content(source: str | bytes) -> bytes:
    if isinstance(source, bytes):
        return source
    if not 0 < os.path.getsize(source) <= _MAX_FILE_BYTES:
        return b""  # That includes pipes and devices, whose size is 0.
    with open(source, "rb", buffering=0) as file:
        magic = file.read(len(_WAV_MAGIC))
        return magic + file.read() if magic == _WAV_MAGIC else b""
