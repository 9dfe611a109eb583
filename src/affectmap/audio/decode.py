"""Decoding files and arrays in blocks. Formats are recognized by content, never by name."""

import os
import stat
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from affectmap.audio.headers import INCOMPLETE_PACKET_NOTE, inspect_headers
from affectmap.audio.resample import resample_blocks
from affectmap.audio.signal import (
    BLOCK_FRAMES,
    MAX_CHANNELS,
    WHOLE,
    Block,
    Samples,
    Span,
    check_file_rate,
    select_channel,
    to_float32,
)
from affectmap.avd.results import join_messages
from affectmap.errors import AudioError, InputError
from affectmap.utils.files import FileCursor, StrPath

# Each decoder's library is imported on first use. A short WAV file needs neither.
if TYPE_CHECKING:
    from soundfile import SoundFile

FractionCallback = Callable[[float], None]
"""Receives the fraction of a file's bytes that has been read."""

# libsndfile is ten times faster than FFmpeg on short files, so it gets what it reads well.
_SOUNDFILE_MAGIC = (b"RIFF", b"RIFX", b"RF64", b"riff", b"fLaC", b"FORM", b"NIST", b"caff", b".snd")
_REMEDY = "copy or export it again"


def read_file(path: StrPath, span: Span = WHOLE) -> Iterator[Samples]:
    """Yield a span of a local file as one-dimensional arrays of 16 kHz mono samples.

    Raises:
        AudioError: The file cannot be decoded, or it lacks the span.
    """
    return (block.samples[:, 0] for block in resample_blocks(decode_file(path, span)))


def decode_file(
    path: StrPath, span: Span = WHOLE, on_read: FractionCallback | None = None
) -> Iterator[Block]:
    """Yield a span of a local file, with the file's own channels and sample rate.

    Raises:
        AudioError: The file cannot be decoded, or it lacks the span.
    """
    if "\0" in os.fspath(path):
        raise AudioError("it cannot be opened: its name holds a NUL character")
    try:
        file_status = os.stat(path)
        if stat.S_ISDIR(file_status.st_mode):
            raise AudioError("it is a directory in which no audio or video file can be found")
        if not stat.S_ISREG(file_status.st_mode):
            raise AudioError("it is not a regular file")
        # Decoders get an open file with no name, so nothing in a path can act as a URL or format.
        with open(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)), "rb") as file:
            for block in decode_file_object(file, span):
                yield block
                if on_read:
                    on_read(file.tell() / file_status.st_size)
    except OSError as error:
        raise AudioError(f"it cannot be opened: {error.strerror}") from None


def decode_file_object(file: BinaryIO, span: Span = WHOLE) -> Iterator[Block]:
    """Yield a span of a seekable binary file, with the file's own channels and sample rate.

    Raises:
        AudioError: The file cannot be decoded, or it lacks the span. A truncated WAV, AIFF, FLAC
            or MP4 file raises after its readable part.
    """
    if file.seek(0, os.SEEK_END) == 0:
        raise AudioError("the file is empty")
    report = inspect_headers(file)
    if not report.is_stale and (sound := _open_with_soundfile(file)):
        blocks = _decode_with_soundfile(sound, span)
    else:
        from affectmap.audio.ffmpeg import decode_container

        blocks = decode_container(file, span, report)
    try:
        for samples, sample_rate, note in blocks:
            notes = _combine_notes(report.note, note)
            yield Block(select_channel(samples, span.channel), sample_rate, notes)
    except AudioError as error:
        if not report.is_error:
            raise AudioError(join_messages(report.note, str(error))) from None
    if report.is_error:
        raise AudioError(f"{report.note}; {_REMEDY}")


def decode_array(samples: ArrayLike, sample_rate: int, span: Span = WHOLE) -> Iterator[Block]:
    """Return a span of an array as blocks. Of two axes, the shorter one is the channels.

    Raises:
        InputError: The array cannot be audio.
        AudioError: The array lacks the span, or the sample rate is not supported.
    """
    array = np.asarray(samples)
    if array.ndim == 2 and 0 < array.shape[0] < array.shape[1]:
        array = array.T
    array = to_frames(array)
    check_file_rate(sample_rate)
    array = array[span.to_slice(sample_rate, len(array))]
    offsets = range(0, len(array) if array.size else 0, BLOCK_FRAMES)
    chunks = (to_float32(array[offset : offset + BLOCK_FRAMES]) for offset in offsets)
    return (Block(select_channel(chunk, span.channel), sample_rate) for chunk in chunks)


def to_frames(samples: ArrayLike) -> NDArray[np.generic]:
    """Return frames, or frames × channels, as frames × channels.

    Raises:
        InputError: The array cannot be audio.
    """
    array = np.asarray(samples)
    if array.dtype.kind not in "fiu" or array.ndim not in (1, 2):
        raise InputError(
            "Audio must be a path, or float or integer samples with one or two axes, "
            f"not {array.dtype} of shape {array.shape}."
        )
    if array.ndim == 2 and array.shape[1] > MAX_CHANNELS:
        raise InputError(
            f"An array of shape {array.shape} has over {MAX_CHANNELS} channels. "
            "Pass one recording at a time, as frames × channels."
        )
    return array[:, None] if array.ndim == 1 else array


def _combine_notes(header_note: str | None, decoder_note: str | None) -> str | None:
    """Join the notes. A truncation that the headers show explains an incomplete last packet."""
    if header_note and decoder_note:
        decoder_note = decoder_note.removesuffix(INCOMPLETE_PACKET_NOTE).removesuffix("; ")
    return join_messages(header_note, decoder_note)


def _open_with_soundfile(file: BinaryIO) -> "SoundFile | None":
    """Open the file with libsndfile, or return None if it is one for FFmpeg."""
    file.seek(0)
    if file.read(4) not in _SOUNDFILE_MAGIC:
        return None
    import soundfile

    try:
        sound = soundfile.SoundFile(FileCursor(file))
    except soundfile.LibsndfileError:
        return None  # Such as AVI, or a WAV with a codec that only FFmpeg knows.
    # A recorder may leave the length open, and libsndfile only estimates that of MP3 inside WAV.
    if 0 < sound.frames < np.iinfo(np.int64).max and not sound.subtype.startswith("MPEG"):
        return sound
    sound.close()
    return None


def _decode_with_soundfile(sound: "SoundFile", span: Span) -> Iterator[Block]:
    import soundfile

    with sound:
        sample_rate = sound.samplerate
        indices = span.to_slice(sample_rate, sound.frames)
        position = indices.start
        try:
            if position and sound.seekable():
                sound.seek(position)
            elif position:
                sound.read(position, "int16")
            while position < indices.stop:
                frame_count = min(BLOCK_FRAMES, indices.stop - position)
                samples = sound.read(frame_count, "float32", always_2d=True)
                if not len(samples):
                    raise AudioError(
                        f"it is truncated: its header declares {sound.frames / sample_rate:.1f} s "
                        f"of audio, but the file holds {position / sample_rate:.1f} s; {_REMEDY}"
                    )
                position += len(samples)
                yield Block(samples, sample_rate)
        except soundfile.LibsndfileError as error:
            reason = error.error_string.rstrip(".")
            raise AudioError(f"it is damaged or truncated ({reason}); {_REMEDY}") from None
