"""Decoding compressed audio and video containers with FFmpeg, on the container's own clock."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import BinaryIO, cast

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard, Disposition

from affectmap.audio.headers import INCOMPLETE_PACKET_NOTE, HeaderReport
from affectmap.audio.resample import resample_blocks
from affectmap.audio.signal import (
    BLOCK_FRAMES,
    MAX_CHANNELS,
    SAMPLE_RATE,
    WHOLE,
    Block,
    Samples,
    Span,
    check_file_rate,
    to_float32,
)
from affectmap.avd.results import join_messages
from affectmap.errors import AudioError
from affectmap.utils.files import FileCursor

# Only formats that hold their own audio. A playlist would make FFmpeg open other files or URLs.
_FORMATS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,mxf,"
    "nistsphere,ogg,w64,wav,wv"
)
_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
# By default FFmpeg probes seconds of a stream before it returns the first packet.
_LOW_LATENCY_OPTIONS = {"analyzeduration": "100000", "max_probe_packets": "1"}
# These headers describe their streams. Probing would also decode video frames and cover art.
_DEMUXER_OPTIONS = {
    "mov": {"codec_whitelist": "none"},
    "mp3": {"codec_whitelist": "none", "probesize": "32"},
    None: {},
}
_UNKNOWN_LANGUAGES = {None, "", "und", "unk", "mis", "mul", "zxx"}

# These store timestamps. For the others FFmpeg counts samples, and errs when the rate changes.
_TIMESTAMPED_FORMATS = {"asf", "avi", "flv", "matroska", "mov", "mpeg", "mpegts", "mxf", "ogg"}
# These are played from time 0. The others are played from their first timestamp.
_ZERO_BASED_FORMATS = {"matroska", "mov"}
_MAX_LEADING_SECONDS = 3600  # A later first timestamp is that of a live stream, joined midway.
_MAX_SILENCE_SECONDS = 24 * 3600  # The sum of the gaps that are filled in one track.
_MAX_MPEG_GAP_SECONDS = 600  # MPEG streams may restart their clock at any value.

# Timestamps jitter. The samples are moved only once they are this far from their timestamps.
_MIN_GAP_SECONDS, _MIN_OVERLAP_SECONDS = 0.05, 0.1
_MAX_OVERLAP_SECONDS = 1.0  # A larger step back is a restart of the clock.
_MAX_DRIFT_RATIO = 0.02  # Following the clock never discards a larger share of the samples.

_PREROLL_SECONDS = 1.0  # A decoder needs some packets to settle after a seek.
# A few bad packets are common, such as a tag between two concatenated MP3 files.
_MAX_BAD_PACKET_RATIO = 0.05
_MAX_MISSING_SECONDS = 0.1
_EXACT_DURATION_FORMATS = {"ape", "flac", "wv"}
_CONSTANT_PACKET_SIZE_CODECS = {"ac3", "mp2"}
_MPEG1_LAYER3_KBPS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_LAYER3_KBPS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)


def decode_container(file: BinaryIO, span: Span, report: HeaderReport) -> Iterator[Block]:
    """Yield a span of a seekable file: the channels of its one track, or a channel for each track.

    Raises:
        AudioError: The file cannot be decoded, or the span lies past its end.
    """
    options = _OPTIONS | _DEMUXER_OPTIONS[report.demuxer]
    if report.is_stale:
        options["ignore_length"] = "1"
    with ExitStack() as stack:

        def open_again() -> InputContainer:
            cursor = cast(BinaryIO, FileCursor(file))
            return stack.enter_context(_open_container(cursor, options, report.demuxer))

        container = open_again()
        indices, note = _select_tracks(container)
        # A demuxer for each track, so that a gap or early end in one buffers none of the others.
        containers = [container, *(open_again() for _ in indices[1:])]
        decoders = [
            _TrackDecoder(each, _isolate_track(each, index), span, exact_start=len(indices) > 1)
            for each, index in zip(containers, indices, strict=True)
        ]
        blocks = decoders[0].iter_blocks() if len(decoders) == 1 else _merge_tracks(decoders)
        yield from _prepend_note(blocks, note)
        span.check_within(max(decoder.end_time for decoder in decoders))


def decode_container_pipe(pipe: BinaryIO) -> Iterator[Block]:
    """Yield the default track of an unbuffered pipe, each packet as soon as it has arrived."""
    with _open_container(pipe, _OPTIONS | _LOW_LATENCY_OPTIONS) as container:
        indices, note = _select_tracks(container)
        if len(indices) > 1:
            indices = [_find_default_track(container, indices)]
            note = _describe_selection(container, indices, "a pipe gives one track at a time")
        stream = _isolate_track(container, indices[0])
        decoder = _TrackDecoder(container, stream, WHOLE, block_frames=1)
        yield from _prepend_note(decoder.iter_blocks(), note)


@contextmanager
def _open_container(
    file: BinaryIO, options: dict[str, str], demuxer: str | None = None
) -> Iterator[InputContainer]:
    try:
        container = av.open(file, "r", demuxer, container_options=options)
    except (av.FFmpegError, OSError):
        raise AudioError(
            "it is not a known audio or video format, or its header is damaged"
        ) from None
    with container:
        try:
            yield container
        except av.FFmpegError as error:
            raise AudioError(
                f"it is damaged or truncated ({error.strerror}); copy or export it again"
            ) from None


def _select_tracks(container: InputContainer) -> tuple[list[int], str | None]:
    """Return the indices of the audio tracks to decode, and a note if that is not all of them."""
    tracks = container.streams.audio
    if not tracks:
        raise AudioError("it has no audio track")
    indices = [index for index, track in enumerate(tracks) if track.codec_context is not None]
    if not indices:
        raise AudioError("its audio codec is not supported; export it as WAV or FLAC")
    if len({tracks[index].language for index in indices} - _UNKNOWN_LANGUAGES) > 1:
        indices = [_find_default_track(container, indices)]
        return indices, _describe_selection(container, indices, "the tracks differ in language")
    if len(indices) > MAX_CHANNELS:
        raise AudioError(f"it has {len(indices)} audio tracks, and the limit is {MAX_CHANNELS}")
    if len(indices) < len(tracks):
        return indices, _describe_selection(container, indices, "the others' codec is unknown")
    return indices, None


def _find_default_track(container: InputContainer, indices: Sequence[int]) -> int:
    tracks = container.streams.audio
    defaults = (index for index in indices if tracks[index].disposition & Disposition.default)
    return next(defaults, indices[0])


def _describe_selection(container: InputContainer, indices: Sequence[int], reason: str) -> str:
    tracks, names = container.streams.audio, []
    for index in indices:
        language = tracks[index].language
        names.append(f"{index + 1}" + ("" if language in _UNKNOWN_LANGUAGES else f" ({language})"))
    return f"of {len(tracks)} audio tracks, only track {', '.join(names)} was used: {reason}"


def _isolate_track(container: InputContainer, index: int) -> av.AudioStream:
    """Return an audio track, and let the demuxer skip the packets of all other streams."""
    track = container.streams.audio[index]
    for stream in container.streams:
        if stream.index != track.index:
            stream.discard = Discard.all
    return track


def _merge_tracks(decoders: Sequence["_TrackDecoder"]) -> Iterator[Block]:
    """Yield 16 kHz blocks with one channel for each track. Silence pads the shorter tracks."""
    sources = [resample_blocks(decoder.iter_blocks()) for decoder in decoders]
    pending: list[Samples] = [np.empty((0, 1), np.float32)] * len(sources)
    while True:
        for index, source in enumerate(sources):
            if not len(pending[index]):
                nonempty = (block.samples for block in source if len(block.samples))
                pending[index] = next(nonempty, pending[index])
        frame_count = min(filter(None, map(len, pending)), default=0)
        merged = np.zeros((frame_count, len(sources)), np.float32)
        for index, samples in enumerate(pending):
            merged[: len(samples), index] = samples[:frame_count, 0]
            pending[index] = samples[frame_count:]
        notes = dict.fromkeys(decoder.note for decoder in decoders)
        yield Block(merged, SAMPLE_RATE, join_messages(*notes))
        if not frame_count:
            return


def _prepend_note(blocks: Iterator[Block], note: str | None) -> Iterator[Block]:
    return (block._replace(note=join_messages(note, block.note)) for block in blocks)


class _TrackDecoder:
    """Decodes a span of one track. Silence fills a late start, gaps and lost packets.

    Args:
        block_frames: The least number of frames to gather into a block.
        exact_start: Whether even a start within the jitter of 0 is kept, to align several tracks.

    Attributes:
        end_time: The time in seconds that decoding has reached.
    """

    def __init__(
        self,
        container: InputContainer,
        stream: av.AudioStream,
        span: Span,
        *,
        block_frames: int = BLOCK_FRAMES,
        exact_start: bool = False,
    ) -> None:
        self._container, self._stream, self._span = container, stream, span
        self._block_frames, self._trusts_first_timestamp = block_frames, exact_start
        self._format = container.format.name.split(",")[0]
        self._tick_seconds = float(stream.time_base)

        start_time = (container.start_time or 0) / av.time_base
        is_zero_based = self._format in _ZERO_BASED_FORMATS and start_time <= _MAX_LEADING_SECONDS
        self._origin = 0.0 if is_zero_based else start_time
        self._declared_end = math.inf
        if container.duration:
            self._declared_end = start_time - self._origin + container.duration / av.time_base

        self.end_time = 0.0
        self._last_resync_time = self._silence_seconds = 0.0
        self._lost_seconds = 0.0  # Of the packets that failed since the last frame.
        self._lost_packet_count = 0
        self._truncation_note: str | None = None

    @property
    def note(self) -> str | None:
        """What has been found to be missing from the track so far."""
        if self._truncation_note or not self._lost_packet_count:
            return self._truncation_note
        return f"silence replaces damaged packets ({self._lost_packet_count})"

    def iter_blocks(self) -> Iterator[Block]:
        """Yield the part of the span that the track covers. The last block has the final note.

        Raises:
            AudioError: The track is damaged.
        """
        position, span_end, block = self._span.start, self._span.end, None
        for start_time, samples, sample_rate in self._iter_timed_samples():
            check_file_rate(sample_rate)
            gap_frames = round((min(start_time, span_end) - position) * sample_rate)
            for offset in range(0, gap_frames, BLOCK_FRAMES):
                shape = (min(gap_frames - offset, BLOCK_FRAMES), samples.shape[1])
                yield Block(np.zeros(shape, np.float32), sample_rate, self.note)
            first, last = (
                round(min(max((time - start_time) * sample_rate, 0), len(samples)))
                for time in (position, span_end)
            )
            block = Block(samples[first:last], sample_rate, self.note)
            yield block
            position = max(position, start_time + len(samples) / sample_rate)
            if position >= span_end:
                return
        if block and block.note != self.note:
            yield Block(block.samples[:0], block.sample_rate, self.note)

    def _iter_timed_samples(self) -> Iterator[tuple[float, Samples, int]]:
        """Yield runs of consecutive frames: the start time, frames × channels, and the rate.

        The codec's small frames are joined inside FFmpeg, which is far cheaper than in Python.
        """
        self._seek()
        has_timestamps = self._format in _TIMESTAMPED_FORMATS
        fifo, run_start = av.AudioFifo(), 0.0
        for frame in self._iter_frames():
            expected_time, pts = self.end_time, frame.pts
            time, self._lost_seconds = expected_time + self._lost_seconds, 0.0
            if pts is not None and (has_timestamps or self._trusts_first_timestamp):
                time = self._synchronize(time, pts * self._tick_seconds - self._origin)
            frame.pts = None  # The FIFO would insist on gapless timestamps.
            if time != expected_time or not _try_write(fifo, frame):
                yield from _drain_fifo(fifo, run_start)
                fifo = av.AudioFifo()
                fifo.write(frame)
            if (buffered_frames := fifo.samples) == frame.samples:
                run_start = time
            self.end_time = run_start + buffered_frames / frame.sample_rate
            if buffered_frames >= self._block_frames or self.end_time >= self._span.end:
                yield from _drain_fifo(fifo, run_start)
        yield from _drain_fifo(fifo, run_start)

    def _seek(self) -> None:
        # Seeking no further than the end leaves frames to decode, which tell the true duration.
        target = min(self._span.start, self._declared_end) - _PREROLL_SECONDS
        if target <= 0 or not self._tick_seconds:
            return
        self._container.seek(int((self._origin + target) / self._tick_seconds), stream=self._stream)
        self.end_time, self._trusts_first_timestamp = target, True

    def _synchronize(self, counted_time: float, timestamp: float) -> float:
        """Return where to put a frame, given the time by counting samples and by the clock."""
        drift = timestamp - counted_time
        if self._trusts_first_timestamp:
            self._trusts_first_timestamp = False
        elif -_MIN_OVERLAP_SECONDS < drift < _MIN_GAP_SECONDS:
            return counted_time
        elif self._is_clock_restart(drift, timestamp):
            self._origin += drift
            self._declared_end = math.inf
            return counted_time
        elif -drift > _MAX_DRIFT_RATIO * (counted_time - self._last_resync_time):
            return counted_time
        self._last_resync_time = timestamp
        self._silence_seconds += max(drift, 0)
        return timestamp

    def _is_clock_restart(self, drift: float, timestamp: float) -> bool:
        if drift < 0:
            return drift < -_MAX_OVERLAP_SECONDS
        return (
            timestamp > self._declared_end + _MAX_OVERLAP_SECONDS
            or self._silence_seconds + drift > _MAX_SILENCE_SECONDS
            or (self._format.startswith("mpeg") and drift > _MAX_MPEG_GAP_SECONDS)
        )

    def _iter_frames(self) -> Iterator[av.AudioFrame]:
        frame_count = bad_count = pending_bad_count = 0
        previous = last = None
        for packet in self._container.demux(self._stream):
            if packet.size:  # An empty packet flushes the decoder at the end.
                previous, last = last, packet
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                bad_count += 1
                if frame_count:
                    pending_bad_count += 1
                    self._lost_seconds += (packet.duration or 0) * self._tick_seconds
                continue
            if pending_bad_count and packet.size:
                self._lost_packet_count += pending_bad_count
                pending_bad_count = 0
            frame_count += len(frames)
            yield from frames
        # One bad packet is allowed in any case: a truncated file ends with one.
        if bad_count > max(_MAX_BAD_PACKET_RATIO * frame_count, min(frame_count, 1)):
            raise AudioError(
                f"it is damaged: {bad_count} of {frame_count + bad_count} packets cannot be "
                "decoded; copy or export it again"
            )
        if self._has_exact_duration():
            if self.end_time + _MAX_MISSING_SECONDS < self._declared_end:
                self._report_truncation(
                    f"it is truncated: its header declares {self._declared_end:.1f} s of audio, "
                    f"but the file holds {self.end_time:.1f} s"
                )
        elif previous is not None and last is not None:
            has_failed = pending_bad_count > 0
            if self._is_incomplete(bytes(last), previous.size, has_failed=has_failed):
                self._report_truncation(INCOMPLETE_PACKET_NOTE)

    def _report_truncation(self, note: str) -> None:
        if self._format == "flac":
            raise AudioError(f"{note}; copy or export it again")
        self._truncation_note = note

    def _has_exact_duration(self) -> bool:
        is_audio_flv = self._format == "flv" and len(self._container.streams) == 1
        return (
            (self._format in _EXACT_DURATION_FORMATS or is_audio_flv)
            and self._container.duration_estimation_method == "stream"
            and math.isfinite(self._declared_end)
        )

    def _is_incomplete(self, last: bytes, previous_size: int, *, has_failed: bool) -> bool:
        """Return whether the file ends inside its `last` packet."""
        context = self._stream.codec_context
        codec = context.codec.canonical_name
        if codec == "mp3":  # The decoder accepts a partial frame, and fails on a trailing tag.
            return len(last) < _get_mp3_frame_size(last, context.sample_rate)
        if codec in _CONSTANT_PACKET_SIZE_CODECS:
            return len(last) < previous_size - 2  # Padding varies the size by up to 2 bytes.
        return has_failed and self._format != "wav"


def _get_mp3_frame_size(frame: bytes, sample_rate: int) -> int:
    """Return the bytes, without padding, that a Layer III header declares, or 0 for no header."""
    if len(frame) < 3 or frame[0] != 0xFF or not sample_rate:
        return 0
    is_mpeg1 = frame[1] & 0x08
    kbps = (_MPEG1_LAYER3_KBPS if is_mpeg1 else _MPEG2_LAYER3_KBPS)[frame[2] >> 4]
    return (144_000 if is_mpeg1 else 72_000) * kbps // sample_rate


def _try_write(fifo: av.AudioFifo, frame: av.AudioFrame) -> bool:
    """Append a frame and return True, unless its rate, layout or format differs from the FIFO's."""
    try:
        fifo.write(frame)
    except ValueError:
        return False
    return True


def _drain_fifo(fifo: av.AudioFifo, start_time: float) -> Iterator[tuple[float, Samples, int]]:
    if frame := fifo.read():
        samples = to_float32(np.asarray(frame.to_ndarray()))
        samples = samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
        yield start_time, samples, frame.sample_rate
