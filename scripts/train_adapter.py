"""Train the default encoder's adapter: `python -m scripts.train_adapter CORPORA OUTPUT`.

The student is Whisper's first four layers. It hears two distorted copies of a clip, and learns to
give both the features that layers 4 to 6 give the clean clip. A linear projection then maps its
pooled features to the principal subspace of those. No label is used, and only audio that the
`open` model may learn from.
"""

import argparse
import logging
from collections import ChainMap
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr
import torch
from numpy.random import Generator
from safetensors.numpy import save_file
from scipy.signal import fftconvolve
from torch import Tensor
from torch.nn import functional

from affectmap.audio import augment
from affectmap.audio.decode import read_file
from affectmap.audio.energy import normalize_rms, trim_silence
from affectmap.audio.signal import SAMPLE_RATE, Samples, Span
from affectmap.audio.windowing import MAX_WINDOW_SAMPLES
from affectmap.encoders import whisper
from affectmap.encoders.adapter import FEATURE_MEAN, FEATURE_SCALE, GATE, PROJECTION
from affectmap.encoders.encoder import Encoder
from affectmap.encoders.hub import HubCheckpoint
from affectmap.encoders.settings import ROBUST_FEATURES, ROBUST_LAYER, choose_encoder
from scripts.adapter_network import AdapterNetwork
from scripts.build_model import NEUTRAL_CORPUS, OPEN_CORPORA, read_whole_corpus

TEACHER_LAYERS = (4, 5, 6)
RANK, BATCH_CLIPS = 32, 12
LEARNING_RATE, GATE_LEARNING_RATE, READOUT_LEARNING_RATE = 1.5e-3, 3e-3, 5e-5
PLAIN_FRACTION = 0.35
MIN_SAMPLES, MAX_SAMPLES = SAMPLE_RATE // 2, 3 * SAMPLE_RATE
STATISTICS_CLIPS, COMPONENT_COUNT = 3_000, 384
CONSISTENCY_WEIGHT, FEATURE_WEIGHT = 2.0, 0.3
PROJECTION_CLIPS, PROJECTION_WIDTH = 7_000, 640

logger = logging.getLogger("affectmap")


def read_samples(path: Path | str) -> Samples:
    return np.concatenate(list(read_file(str(path), Span())))


class ClipSampler:
    """Draws clips, each corpus by the square root of its size, and distorts them."""

    def __init__(self, corpora_directory: Path, rng: Generator) -> None:
        def list_audio(name: str) -> list[Path]:
            return sorted((corpora_directory / name / "audio").iterdir())

        acted = [
            list(read_whole_corpus(corpora_directory, name).clips["audio"]) for name in OPEN_CORPORA
        ]
        sizes = np.sqrt([len(paths) for paths in acted])
        self._corpora = [*acted, list_audio(NEUTRAL_CORPUS)]
        self._probabilities = [*(1 - PLAIN_FRACTION) * sizes / sizes.sum(), PLAIN_FRACTION]
        self._noises = [trim_silence(read_samples(path)) for path in list_audio("noise")]
        room_paths = sorted((corpora_directory / "rooms").glob("*.flac"))
        self._rooms = [read_samples(path)[:SAMPLE_RATE] for path in room_paths]
        self._rng = rng

    def draw_clip(self, max_samples: int = MAX_SAMPLES) -> Samples:
        """Return up to `max_samples` of a trimmed and normalized clip."""
        rng, samples = self._rng, np.empty(0, np.float32)
        while len(samples) < MIN_SAMPLES:
            paths = self._corpora[rng.choice(len(self._corpora), p=self._probabilities)]
            samples = trim_silence(read_samples(paths[rng.integers(len(paths))]))
        start = rng.integers(max(len(samples) - max_samples, 0) + 1)
        return normalize_rms(samples[start : start + max_samples])

    def distort(self, samples: Samples, strength: float) -> Samples:
        """Apply each kind of distortion with a probability that is proportional to `strength`."""
        rng = self._rng
        if rng.random() < 0.25 * strength:  # Another vocal tract length, pitch and tempo.
            rate = SAMPLE_RATE * np.exp(rng.uniform(-0.15, 0.15))
            samples = soxr.resample(samples, SAMPLE_RATE, rate)
        if rng.random() < 0.2 * strength:
            samples = self._reverberate(samples)
        if rng.random() < 0.4 * strength:
            samples = augment.apply_random_filter(samples, rng, rng.uniform(0, 6))
        if rng.random() < 0.55 * strength:
            samples = self._add_noise(samples)
        if rng.random() < 0.3 * strength:
            samples = augment.simulate_telephone(samples, rng)
        return normalize_rms(samples.astype(np.float32))

    def _reverberate(self, samples: Samples) -> Samples:
        response = self._rooms[self._rng.integers(len(self._rooms))]
        response = response[np.abs(response).argmax() :]
        wet = fftconvolve(samples, response / np.linalg.norm(response))[: len(samples)]
        return np.asarray(samples + self._rng.uniform(0.2, 2) * wet, np.float32)

    def _add_noise(self, samples: Samples) -> Samples:
        """Add noise, also before and after the speech, where it prevents trimming."""
        rng, snr_db = self._rng, self._rng.uniform(12, 30)
        samples = np.pad(samples, (rng.random(2) ** 2 * 0.8 * SAMPLE_RATE).astype(int))
        if rng.random() < 0.75:
            return augment.add_noise(samples, rng, snr_db, max(rng.uniform(-2, 2), 0))
        noise = self._noises[rng.integers(len(self._noises))]
        noise = np.resize(np.roll(noise, rng.integers(len(noise) + 1)), len(samples))
        return samples + noise * (samples.std() / (noise.std() + 1e-9) * 10 ** (-snr_db / 20))


def compute_moments(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return each column's mean, and its standard deviation with a floor."""
    scale = features.std(0)
    return features.mean(0), scale.clamp(min=0.3 * scale.median())


def solve_ridge(inputs: Tensor, targets: Tensor, penalty: float) -> Tensor:
    gram = inputs.T @ inputs + penalty * len(inputs) * torch.eye(inputs.shape[1])
    return torch.linalg.solve(gram, inputs.T @ targets)


def fit_projection(student_features: Tensor, teacher_features: Tensor) -> dict[str, Tensor]:
    """Regress the teacher's principal components on the student's features of the same clips."""
    mean, scale = compute_moments(teacher_features)
    teacher = (teacher_features - mean) / scale
    _, _, components = torch.svd_lowrank(teacher, PROJECTION_WIDTH)
    # Heads standardize each feature. A rotation keeps that from whitening the components.
    rotation, _ = torch.linalg.qr(torch.randn(PROJECTION_WIDTH, PROJECTION_WIDTH))
    targets = teacher @ components @ rotation
    mean, scale = compute_moments(student_features)
    weight = solve_ridge((student_features - mean) / scale, targets / targets.std(), 0.03)
    return {FEATURE_MEAN: mean, FEATURE_SCALE: scale, PROJECTION: weight.T.contiguous()}


@dataclass(frozen=True)
class DistillationLoss:
    """Compares the student with the teacher, mainly in the teacher's principal components.

    Attributes:
        mean: The mean of the teacher's features. The student's features are their first columns.
        scale: Their standard deviations.
        components: Teacher features × components, partly whitened.
        readout: Student features × components. It is trained, and then discarded.
    """

    mean: Tensor
    scale: Tensor
    components: Tensor
    readout: Tensor

    @classmethod
    def fit(cls, teacher_features: Tensor, student_width: int) -> "DistillationLoss":
        mean, scale = compute_moments(teacher_features)
        standardized = (teacher_features - mean) / scale
        _, singular_values, components = torch.svd_lowrank(standardized, COMPONENT_COUNT)
        components = components / singular_values.sqrt()
        components = components / (standardized @ components).std()
        readout = solve_ridge(standardized[:, :student_width], standardized @ components, 0.3)
        return cls(mean, scale, components, readout.contiguous().requires_grad_())

    def __call__(self, student_features: Tensor, teacher_features: Tensor) -> Tensor:
        """Return the loss for two copies × clips × features, and the teacher's clips × features."""
        width = len(self.readout)
        student = (student_features - self.mean[:width]) / self.scale[:width]
        teacher = (teacher_features - self.mean) / self.scale

        def compare(copies: Tensor, target: Tensor) -> Tensor:
            error = functional.smooth_l1_loss(copies, target.expand_as(copies), beta=2)
            return error + CONSISTENCY_WEIGHT * functional.smooth_l1_loss(*copies, beta=2)

        component_loss = compare(student @ self.readout, teacher @ self.components)
        return component_loss + FEATURE_WEIGHT * compare(student, teacher[:, :width])


def load_student() -> AdapterNetwork:
    settings = choose_encoder(ROBUST_FEATURES)
    prefixes = [whisper.STEM, *((f"{whisper.LAYERS}{index}.",) for index in range(ROBUST_LAYER))]
    parts = HubCheckpoint(settings.checkpoint, settings.revision).read_tensors(prefixes)
    tensors = whisper.prune_tensors(ChainMap(*parts), settings)
    return AdapterNetwork(tensors, ROBUST_LAYER, RANK)


def train_adapter(sampler: ClipSampler, step_count: int) -> dict[str, Tensor]:
    """Return the adapter's tensors after `step_count` batches."""
    teacher = Encoder(choose_encoder("whisper", TEACHER_LAYERS))
    mel, student = Encoder(choose_encoder("mel")), load_student()

    def run_teacher(clips: list[Samples]) -> Tensor:
        return torch.tensor(np.array([teacher.pooled(clip) for clip in clips]))

    def run_student(clips: list[Samples]) -> Tensor:
        return student([torch.tensor(mel.frames(clip)) for clip in clips])

    statistics = run_teacher([sampler.draw_clip() for _ in range(STATISTICS_CLIPS)])
    compute_loss = DistillationLoss.fit(statistics, len(student.adapter[GATE]))
    updates = [tensor for name, tensor in student.adapter.items() if name != GATE]
    rates = [LEARNING_RATE, GATE_LEARNING_RATE, READOUT_LEARNING_RATE]
    groups = [updates, [student.adapter[GATE]], [compute_loss.readout]]
    optimizer = torch.optim.AdamW([{"params": group} for group in groups], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, rates, step_count, pct_start=0.1, anneal_strategy="linear", cycle_momentum=False
    )
    for step in range(step_count):
        clips = [sampler.draw_clip() for _ in range(BATCH_CLIPS)]
        copies = [sampler.distort(clip, strength) for strength in (0.2, 1) for clip in clips]
        features = run_student(copies)
        loss = compute_loss(features.unflatten(0, (2, -1)), run_teacher(clips))
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(student.adapter.values(), 1)
        optimizer.step()
        schedule.step()
        logger.info("Step %d of %d: loss %.4f", step + 1, step_count, loss.item())

    clips = [sampler.draw_clip(MAX_WINDOW_SAMPLES) for _ in range(PROJECTION_CLIPS)]
    with torch.no_grad():
        features = torch.cat([run_student([clip]) for clip in clips])
    return student.adapter | fit_projection(features, run_teacher(clips))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("output", type=Path, help="A .safetensors file.")
    parser.add_argument("--steps", type=int, default=400)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    torch.manual_seed(0)
    adapter = train_adapter(
        ClipSampler(arguments.corpora, np.random.default_rng(0)), arguments.steps
    )
    arrays = {name: tensor.detach().half().numpy() for name, tensor in adapter.items()}
    save_file(arrays, arguments.output)


if __name__ == "__main__":
    main()
