"""Writing test recordings in the formats that people have."""

import av
import numpy as np
import soxr

from affectmap.audio.decode import decode_file, read_file
from affectmap.audio.signal import Span

CONTAINERS = {
    "a.wav": "pcm_s16le",
    "a.flac": "flac",
    "a.mp3": "libmp3lame",
    "a.ogg": "libopus",
    "a.opus": "libopus",
    "a.m4a": "aac",
    "a.aac": "aac",
    "a.webm": "libopus",
    "a.mp4": "aac",
    "a.avi": "libmp3lame",
}
_WITH_VIDEO = (".mp4", ".avi")


def encode(path, samples, rate=48_000):
    """Write 16 kHz samples in stereo, with the codec that suits the name. Videos get a picture."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("mpeg4", rate=25) if path.suffix in _WITH_VIDEO else None
        if samples is not None:
            audio = container.add_stream(CONTAINERS[f"a{path.suffix}"], rate=rate, layout="stereo")
        if video:
            video.codec_context.width = video.codec_context.height = 32
            picture = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), format="rgb24")
            container.mux([*video.encode(picture), *video.encode()])
        if samples is not None:
            both = np.tile(soxr.resample(samples / 2, 16_000, rate), (2, 1))
            frame = av.AudioFrame.from_ndarray(both, format="fltp", layout="stereo")
            frame.sample_rate, frame.pts = rate, 0
            container.mux([*audio.encode(frame), *audio.encode()])
    return path


def write_tracks(path, tracks, options=None):
    """Write mono tracks. Each is a dict of `runs`, which are (start time, 16 kHz samples), and
    optionally `codec`, `rate`, `language` and `is_default`."""
    with av.open(str(path), "w", options=options or {}) as container:
        streams = []
        for track in tracks:
            codec, rate = track.get("codec", "pcm_f32le"), track.get("rate", 16_000)
            stream = container.add_stream(codec, rate=rate, layout="mono")
            stream.metadata["language"] = track.get("language", "und")
            if track.get("is_default"):
                stream.disposition = av.stream.Disposition.default
            streams.append(stream)
        packets = []
        for stream, track in zip(streams, tracks, strict=True):
            for start_time, samples in track["runs"]:
                samples = soxr.resample(samples, 16_000, stream.codec_context.rate)
                for offset in range(0, len(samples), 320):
                    chunk = samples[None, offset : offset + 320]
                    frame = av.AudioFrame.from_ndarray(chunk, format="flt", layout="mono")
                    frame.sample_rate = stream.codec_context.rate
                    frame.pts = round(start_time * stream.codec_context.rate) + offset
                    packets += stream.encode(frame)
            packets += stream.encode()
        container.mux(packets)
    return path


def copy_packets(source, destination, edit_packet):
    """Remux the audio of `source`. `edit_packet(packet, seconds)` returns False to drop one."""
    with av.open(str(source)) as reader, av.open(str(destination), "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.audio[0])
        for packet in reader.demux(audio=0):
            if packet.size and edit_packet(packet, packet.pts * float(packet.time_base)):
                packet.stream = stream
                writer.mux(packet)
    return destination


def decode(path, *span):
    return np.concatenate([np.empty(0, np.float32), *read_file(path, Span(*span))])


def get_note(path):
    return list(decode_file(path))[-1].note


def find_match(samples, pattern):
    """Return the time in seconds at which `pattern` fits best, and the correlation there."""
    size = len(samples) + len(pattern)
    products = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(pattern, size).conj(), size)
    lag = int(products.argmax())
    lag -= size if lag >= len(samples) else 0
    matched = samples[max(lag, 0) : lag + len(pattern)]
    return lag / 16_000, products.max() / np.linalg.norm(matched) / np.linalg.norm(pattern)
