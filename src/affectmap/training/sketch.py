"""Construction of an encoder's `FrameProjection`, independently of any corpus."""

from importlib.resources import as_file, files

import numpy as np

from affectmap.audio.decode import read_file
from affectmap.audio.energy import normalize_rms
from affectmap.audio.signal import SAMPLE_RATE
from affectmap.encoders.encoder import Encoder, Frames
from affectmap.model.head import FrameProjection

WIDTH = 640
STEP_SECONDS = 0.08


def make_frame_projection(encoder: Encoder, passthrough_width: int = 0) -> FrameProjection:
    """Return a projection to one step per `STEP_SECONDS`.

    Narrow frames, such as mel bands, are concatenated, which is lossless. Wide ones are averaged
    and count-sketched: each feature is added to one of `WIDTH` buckets, with a random sign. If
    `passthrough_width` is not 0, a step is instead that many trailing features of its first frame.
    """
    frames, seconds = _encode_example(encoder)
    stride, width = max(round(STEP_SECONDS * len(frames) / seconds), 1), frames.shape[1]
    if passthrough_width:
        columns = np.arange(width - passthrough_width, width)[None]
        gains = np.zeros((stride, 1, passthrough_width))
        gains[0] = 1
    elif stride * width <= WIDTH:
        columns = np.tile(np.arange(width), stride)[None]
        gains = np.eye(stride).repeat(width, axis=1)[:, None]
    else:
        rng, bucket_count = np.random.default_rng(0), min(width, WIDTH)
        assignments = rng.permutation(width + -width % bucket_count).reshape(-1, bucket_count)
        columns = assignments % width
        # Without standardization, a few high-variance features would dominate their buckets.
        deviations = frames.std(axis=0)
        deviations = np.maximum(deviations, max(float(np.median(deviations)), 1e-6))
        gain = rng.choice([-1, 1], assignments.shape) * (assignments < width) / deviations[columns]
        gains = np.tile(gain / stride / np.sqrt(len(assignments)), (stride, 1, 1))
    return FrameProjection(columns.astype(np.int32), gains.astype(np.float32))


def _encode_example(encoder: Encoder) -> tuple[Frames, float]:
    with as_file(files("affectmap") / "example.flac") as path:
        samples = normalize_rms(np.concatenate(list(read_file(path))))
    return encoder.frames(samples), len(samples) / SAMPLE_RATE
