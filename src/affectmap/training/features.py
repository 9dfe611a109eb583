"""The features of a corpus's clips."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from affectmap.audio.signal import SAMPLE_RATE
from affectmap.avd.scale import Floats
from affectmap.corpora import Corpus
from affectmap.encoders.encoder import Encoder
from affectmap.errors import AudioError, InputError
from affectmap.model.head import EncodedWindow, FrameProjection
from affectmap.model.model import Predictor
from affectmap.model.posterior import Posterior, average_posteriors
from affectmap.training.extraction import Arrays, DistortionKey, Extraction, hash_audio_files
from affectmap.training.feature_store import FeatureStore
from affectmap.training.workspace import IN_MEMORY, FeatureFiles, Workspace, make_file_name

Indices = NDArray[np.intp]
NO_INDICES: Indices = np.empty(0, np.intp)

# Half precision halves the memory, and its rounding error is far below that of the int8 encoder.
Vectors = NDArray[np.float16]

_MAX_LOGGED_ERRORS = 10
_SIZE_SAMPLE_CLIPS = 24

logger = logging.getLogger("affectmap")


class PooledClips(NamedTuple):
    """Each clip's pooled features, and the duration of its windows."""

    pooled: Vectors
    seconds: Floats


@dataclass(frozen=True, eq=False)
class Features:
    """One row for each clip, in the corpus's order.

    Attributes:
        pooled: Clips × features: a clip's windows, averaged by their duration.
        usable: False where the audio is unreadable, silent or too short.
        detected: False where speech detection found nothing, so that all sound was encoded.
        seconds: The duration of the clip.
        window_seconds: The mean duration of its windows.
        window_arrays: The arrays of at least those clips that have frames or several windows.
        frame_projection: What made the frames.
        digests: A hash of the decoded audio, or "" if it is not usable.
    """

    pooled: Vectors
    usable: NDArray[np.bool_]
    detected: NDArray[np.bool_]
    seconds: Floats
    window_seconds: Floats
    window_arrays: dict[int, Arrays] | FeatureFiles
    frame_projection: FrameProjection | None
    digests: list[str]

    def __getstate__(self) -> dict[str, Any]:
        # Another process maps the largest array from the disk instead of receiving a copy.
        pooled = self.pooled
        if not isinstance(pooled, np.memmap):
            return vars(self)
        pooled.flush()
        return vars(self) | {"pooled": (pooled.filename, pooled.shape)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if isinstance(state["pooled"], tuple):
            path, shape = state["pooled"]
            state["pooled"] = np.memmap(path, np.float16, "r", shape=shape)
        vars(self).update(state)

    def select(self, indices: Indices) -> PooledClips:
        return PooledClips(self.pooled[indices], self.window_seconds[indices])

    def get_windows(self, index: int) -> list[EncodedWindow]:
        """Return the windows of a usable clip."""
        if (arrays := self.window_arrays.get(index)) is None:
            return [EncodedWindow(float(self.window_seconds[index]), self.pooled[index])]
        if "steps" not in arrays:
            return list(map(EncodedWindow, arrays["seconds"], arrays["pooled"]))
        frames = np.split(arrays["steps"], arrays["lengths"].cumsum()[:-1])
        return list(map(EncodedWindow, arrays["seconds"], arrays["pooled"], frames))

    def predict(self, model: Predictor, index: int) -> Posterior:
        """Return the posterior of a usable clip, window by window as in `analyze`."""
        windows = self.get_windows(index)
        posterior = average_posteriors(
            (item.seconds, model.predict_encoded(item)) for item in windows
        )
        assert posterior
        return posterior


@dataclass(frozen=True, eq=False)
class DistortedCopies:
    """The features of a distorted copy of each of some clips.

    Attributes:
        sources: The clip that each copy comes from.
    """

    sources: Indices
    copies: PooledClips

    @classmethod
    def encode(
        cls,
        corpus: Corpus,
        features: Features,
        indices: Indices,
        encoder: Encoder | FeatureStore,
        distortion: DistortionKey,
        workspace: Workspace,
    ) -> Self:
        if not len(indices):
            return cls(indices, features.select(indices))
        copies = extract_features(corpus.clips.iloc[indices], encoder, distortion, None, workspace)
        return cls(indices[copies.usable], copies.select(np.flatnonzero(copies.usable)))

    def select(self, indices: Indices) -> tuple[PooledClips, Indices]:
        """Return the copies of these clips, and their sources."""
        mask = np.isin(self.sources, indices)
        return PooledClips(self.copies.pooled[mask], self.copies.seconds[mask]), self.sources[mask]

    def compute_deltas(self, features: Features, indices: Indices) -> NDArray[np.float32]:
        """Return the features of the copies of these clips minus the originals' `features`."""
        copies, sources = self.select(indices)
        return copies.pooled.astype(np.float32) - features.pooled[sources]


def extract_features(
    clips: pd.DataFrame,
    encoder: Encoder | FeatureStore,
    distortion: DistortionKey | None = None,
    frame_projection: FrameProjection | None = None,
    workspace: Workspace = IN_MEMORY,
) -> Features:
    """Encode every clip that is not cached yet. Unusable clips are logged, and cost no others.

    Raises:
        InputError: No clip is usable.
    """
    window_arrays: dict[int, Arrays] | FeatureFiles = {}
    outcomes: Iterator[tuple[int, Arrays | AudioError]]
    if isinstance(encoder, FeatureStore):
        outcomes = enumerate(encoder.look_up(clips))
    else:
        extraction = Extraction(encoder, distortion, frame_projection)
        if workspace.directory:
            name = make_file_name(extraction.key, hash_audio_files(clips))
            window_arrays = FeatureFiles(workspace.directory / name)
            outcomes = _extract_to_files(clips, extraction, window_arrays, workspace)
        else:
            outcomes = enumerate(extraction.run(clips, workspace.cluster))

    count = len(clips)
    pooled: Vectors | None = None
    usable, detected = np.zeros((2, count), bool)
    seconds, window_seconds = np.zeros((2, count))
    digests, errors = [""] * count, []
    for index, arrays in outcomes:
        if isinstance(arrays, AudioError):
            errors.append(f"{clips['audio'].iloc[index]}: {arrays}")
            continue
        if pooled is None:
            pooled = workspace.make_matrix(count, arrays["pooled"].shape[1])
        pooled[index] = _average_windows(arrays)
        if isinstance(window_arrays, dict) and (len(arrays["seconds"]) > 1 or "steps" in arrays):
            window_arrays[index] = arrays
        usable[index], detected[index] = True, arrays["detected"].item()
        seconds[index] = arrays["samples"].item() / SAMPLE_RATE
        window_seconds[index] = arrays["seconds"].mean()
        digests[index] = arrays["digest"].tobytes().hex()
    listing = "\n  ".join(["", *errors[:_MAX_LOGGED_ERRORS]])
    if pooled is None:
        raise InputError(f"None of the {count:,} clips has usable audio.{listing}")
    if errors and not distortion:
        logger.warning("Leaving out %d of %d clips:%s", len(errors), count, listing)
    return Features(
        pooled, usable, detected, seconds, window_seconds, window_arrays, frame_projection, digests
    )


def _average_windows(arrays: Arrays) -> NDArray[Any]:
    pooled = arrays["pooled"]
    if len(pooled) > 1:  # Most clips have one window, and converting half precision is slow.
        return np.asarray(np.average(pooled, axis=0, weights=arrays["seconds"]))
    return np.asarray(pooled[0])


def _extract_to_files(
    clips: pd.DataFrame, extraction: Extraction, files: FeatureFiles, workspace: Workspace
) -> Iterator[tuple[int, Arrays | AudioError]]:
    """Yield the clips that an interrupted run stored, then encode and store the others."""
    missing = []
    for index in range(len(clips)):
        if stored := files.get(index):
            yield index, stored
        else:
            missing.append(index)
    if not missing:
        return
    sample = missing[:: len(missing) // _SIZE_SAMPLE_CLIPS + 1]
    sampled = list(zip(sample, extraction.run(clips.iloc[sample], workspace.cluster), strict=True))
    sizes = [files.get_size(arrays) for _, arrays in sampled if isinstance(arrays, dict)]
    total_bytes = float(np.mean(sizes or 0)) * len(missing)
    workspace.require_space(total_bytes, f"features of {len(missing):,} {extraction}")
    rest = sorted(set(missing) - set(sample))
    others = zip(rest, extraction.run(clips.iloc[rest], workspace.cluster), strict=True)
    for index, arrays in chain(sampled, others):
        if isinstance(arrays, dict):
            files.put(index, arrays)
        yield index, arrays
