"""Whisper's log-mel spectrogram, as part of a graph."""

import numpy as np

from affectmap.audio.signal import SAMPLE_RATE
from affectmap.encoders.graph import GraphBuilder, Weights

_WINDOW_SAMPLES, _HOP_SAMPLES = 400, 160
_BIN_COUNT = _WINDOW_SAMPLES // 2 + 1


def add_log_mel(graph: GraphBuilder, samples: str, band_count: int) -> str:
    """Add the spectrogram at 100 Hz, with the 80 dB below its peak scaled to about ±1."""
    padded = graph.op("Pad", samples, [_WINDOW_SAMPLES // 2] * 2, mode="reflect")
    # A convolution with the Fourier basis is faster than the runtime's STFT at this size.
    signal = graph.op("Reshape", padded, [1, 1, -1])
    parts = graph.op("Conv", signal, _make_fourier_basis(), strides=[_HOP_SAMPLES])
    squares = graph.op("Slice", graph.op("Mul", parts, parts), [0], [-1], [2])
    power = graph.op("MatMul", np.tile(_make_mel_filters(band_count), 2), squares)
    bels = graph.op("Div", graph.op("Log", graph.op("Max", power, 1e-10)), np.log(10))
    floor = graph.op("Sub", graph.op("ReduceMax", bels, keepdims=0), 8.0)
    scaled = graph.op("Div", graph.op("Add", graph.op("Max", bels, floor), 4.0), 4.0)
    return graph.transpose(scaled)


def _make_fourier_basis() -> Weights:
    angles = (
        2 * np.pi * np.outer(np.arange(_BIN_COUNT), np.arange(_WINDOW_SAMPLES)) / _WINDOW_SAMPLES
    )
    hann = np.hanning(_WINDOW_SAMPLES + 1)[:-1]
    basis = np.concatenate([np.cos(angles), np.sin(angles)]) * hann
    return np.asarray(basis[:, None, :], np.float32)


def _make_mel_filters(band_count: int) -> Weights:
    """Return triangular filters of equal area on Slaney's scale, which is linear up to 1 kHz."""
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2 / 1000) / log_step, band_count + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * log_step))
    hertz = np.linspace(0, SAMPLE_RATE / 2, _BIN_COUNT)
    triangles = [np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(band_count)]
    return np.asarray(triangles * (2 / (edges[2:] - edges[:-2]))[:, None], np.float32)
