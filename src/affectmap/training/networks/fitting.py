"""The training loop: seeded, resumable, and stopped early on validation speakers."""

import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from affectmap.avd.scale import Floats
from affectmap.errors import AffectmapError
from affectmap.model.head import EncodedWindow
from affectmap.model.network import NetworkHead, OnnxNetwork
from affectmap.training.config import TrainingConfig
from affectmap.training.features import Features, Indices
from affectmap.training.networks.architectures import Batch, Network
from affectmap.training.networks.export import export_network
from affectmap.training.networks.objectives import Objective, create_objective
from affectmap.training.targets import TrainingData
from affectmap.utils.files import atomic_write

_BATCH_SIZE = 32
_BUCKET_SIZE = 4 * _BATCH_SIZE
_AUGMENTATION_PROBABILITY = 0.5

# Change the version when parameter or field names change: older checkpoints are then ignored.
_STATE_KEY = "training_state_v2"

CHECKPOINT_INTERVAL_SECONDS = 10.0

_LEARNING_RATE, _FINE_TUNING_RATE, _WEIGHT_DECAY = 2e-3, 1e-4, 0.05
_BASE_INPUT_WIDTH = 128  # Above it, the input layer's learning rate is inversely proportional.
_EMA_RATE = 0.1  # Validation and export use an exponential moving average of the weights.
_PATIENCE_EPOCHS = 6
# A small corpus has few batches per epoch, so patience also has a minimum in batches.
_MIN_SEQUENCE_PATIENCE_BATCHES, _MIN_POOLED_PATIENCE_BATCHES = 90, 200
_SEQUENCE_SAMPLE_SIZE, _POOLED_SAMPLE_SIZE = 256, 4096  # Clips for standardization statistics.

_TORCH_LOCK = Lock()  # torch's seed and thread count are process-wide.

logger = logging.getLogger("affectmap")


def fit_network(
    config: TrainingConfig,
    features: Features,
    augmented: Features | None,
    data: TrainingData,
    checkpoint_path: Path | None,
) -> tuple[NetworkHead, Floats]:
    """Train a network head.

    Args:
        config: The architecture, training options and seed.
        features: The features of every clip.
        augmented: The features of augmented clips, if augmentation is on.
        data: The targets, and the training and validation clips.
        checkpoint_path: The file to resume from and to save to, or None for no checkpoints.

    Returns:
        The head at its best epoch, and its posteriors for the validation clips.

    Raises:
        AffectmapError: The validation error was never finite.
    """
    name, options = str(config.head), config.training
    loader = _BatchLoader(features, augmented, config.reads_frames, options.device)
    objective = create_objective(data, options)
    top_block = config.load_top_block()
    with _isolate_torch():
        rng = _seed_generators(config.seed)
        sample_size = _SEQUENCE_SAMPLE_SIZE if config.reads_frames else _POOLED_SAMPLE_SIZE
        cpu_loader = _BatchLoader(features, None, config.reads_frames, "cpu")
        sample = cpu_loader.load_batch(rng.permutation(data.train_indices)[:sample_size])
        network = Network(name, sample, objective.output_size, top_block).to(options.device)
        ema_network = deepcopy(network).eval()
        optimizer = _create_optimizer(network)
        loop = _TrainingLoop(network, ema_network, optimizer, objective, loader, data, config.seed)
        gain = loop.run(options.epochs, checkpoint_path)
        outputs = loop.predict_validation().cpu().numpy() * gain + objective.shift
        graph = export_network(ema_network, gain, objective.shift)
    readout = objective.fit_readout(outputs)
    head = NetworkHead(name, OnnxNetwork(graph), readout, tuple(data.words))
    return head, readout.predict_proba(outputs)


@dataclass(frozen=True, eq=False)
class _BatchLoader:
    """Loads one window for each requested clip.

    Attributes:
        augmented: The features of augmented clips, which training samples half of the time.
    """

    features: Features
    augmented: Features | None
    reads_frames: bool
    device: str

    def shuffle_batches(self, indices: Indices, rng: Generator) -> list[Indices]:
        """Return an epoch's batches. Clips are bucketed by length to reduce padding."""
        indices = rng.permutation(indices)
        if self.reads_frames:
            buckets = np.arange(len(indices)) // _BUCKET_SIZE
            indices = indices[np.lexsort((self.features.seconds[indices], buckets))]
        batches = _split_batches(indices)
        return [batches[index] for index in rng.permutation(len(batches))]

    def load_batch(self, indices: Indices, rng: Generator | None = None) -> Batch:
        """Return a random window of each clip, or its longest window if `rng` is None."""
        windows = [self._select_window(index, rng) for index in indices]
        return Batch.from_windows(windows, self.device)

    def _select_window(self, index: int, rng: Generator | None) -> EncodedWindow:
        source = self.features
        if rng and self.augmented and self.augmented.usable[index]:
            source = self.augmented if rng.random() < _AUGMENTATION_PROBABILITY else source
        if not self.reads_frames:
            return EncodedWindow(1.0, source.pooled[index], None)
        windows = source.get_windows(index)
        if rng:
            return windows[rng.integers(len(windows))]
        return max(windows, key=lambda window: window.seconds)


def _split_batches(indices: Indices) -> list[Indices]:
    """Split `indices` evenly, so that the last batch is not too small to estimate a CCC."""
    return np.array_split(indices, -(-len(indices) // _BATCH_SIZE))


@dataclass
class _TrainingState:
    """The position in a training run, and its best result.

    Attributes:
        epoch: The current epoch, counted from 1.
        step: The number of completed batches in that epoch.
        best_weights: The weights after `best_epoch`. With their outputs scaled by `best_gain`,
            the validation error is `best_error`.
    """

    epoch: int = 1
    step: int = 0
    best_epoch: int = 0
    best_error: float = math.inf
    best_gain: float = 1.0
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def __str__(self) -> str:
        if not self.best_weights:
            return ""
        return f"The best held-out error is {self.best_error:.4f}, after epoch {self.best_epoch}."


def save_checkpoint(
    path: Path, network: nn.Module, optimizer: Optimizer, state: _TrainingState
) -> None:
    """Write a checkpoint to `path` atomically."""
    groups = {
        "network": network.state_dict(),
        "best": state.best_weights,
        **optimizer.state_dict()["state"],
    }
    tensors = {
        f"{group_name}/{name}": tensor.contiguous()
        for group_name, group in groups.items()
        for name, tensor in group.items()
    }
    scalars = {name: value for name, value in vars(state).items() if name != "best_weights"}
    with atomic_write(path) as temporary_path:
        save_file(tensors, temporary_path, {_STATE_KEY: json.dumps(scalars)})


def load_checkpoint(path: Path, network: nn.Module, optimizer: Optimizer) -> _TrainingState | None:
    """Restore `network` and `optimizer` in place.

    Returns:
        The saved state, or None if the file is missing, corrupt or of another version.
    """
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    try:
        with safe_open(path, "pt") as file:
            scalars = json.loads(file.metadata()[_STATE_KEY])
            for key in file.keys():  # noqa: SIM118 (it is not a dict)
                group_name, _, name = key.partition("/")
                groups[group_name][name] = file.get_tensor(key).clone()
    except (FileNotFoundError, KeyError, SafetensorError):
        return None
    network.load_state_dict(groups.pop("network"))
    state = _TrainingState(**scalars, best_weights=groups.pop("best", {}))
    moments = {int(index): group for index, group in groups.items()}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    return state


@dataclass(frozen=True, eq=False)
class _TrainingLoop:
    network: Network
    ema_network: Network
    optimizer: torch.optim.Optimizer
    objective: Objective
    loader: _BatchLoader
    data: TrainingData
    seed: int

    def run(self, max_epochs: int, checkpoint_path: Path | None) -> float:
        """Train, restore `ema_network` to its best epoch, and return the best output gain."""
        networks = nn.ModuleList([self.network, self.ema_network])
        state = checkpoint_path and load_checkpoint(checkpoint_path, networks, self.optimizer)
        if state:
            logger.info("Resuming in epoch %d.", state.epoch)
        state, last_save_time = state or _TrainingState(), time.monotonic()
        patience = self._compute_patience()
        while state.epoch <= min(max_epochs, state.best_epoch + patience):
            rng = _seed_generators(self.seed, state.epoch)
            batches = self.loader.shuffle_batches(self.data.train_indices, rng)
            for indices in batches[state.step :]:
                state.step += 1
                self._train_step(indices, _seed_generators(self.seed, state.epoch, state.step))
                if time.monotonic() - last_save_time >= CHECKPOINT_INTERVAL_SECONDS:
                    if checkpoint_path:
                        save_checkpoint(checkpoint_path, networks, self.optimizer, state)
                    logger.info(
                        "Epoch %d, batch %d of %d. %s", state.epoch, state.step, len(batches), state
                    )
                    last_save_time = time.monotonic()
            self._validate(state)
            state.epoch, state.step = state.epoch + 1, 0
        if not state.best_weights:
            raise AffectmapError("Training diverged. Check the features for extreme values.")
        logger.info("Stopped after epoch %d. %s", state.epoch - 1, state)
        self.ema_network.load_state_dict(state.best_weights)
        return state.best_gain

    @torch.no_grad()
    def predict_validation(self) -> Tensor:
        """Return the outputs of `ema_network` for the validation clips."""
        batches = map(self.loader.load_batch, _split_batches(self.data.validation_indices))
        return torch.cat([self.ema_network(batch) for batch in batches])

    def _compute_patience(self) -> int:
        reads_frames = self.loader.reads_frames
        batches = _MIN_SEQUENCE_PATIENCE_BATCHES if reads_frames else _MIN_POOLED_PATIENCE_BATCHES
        batches_per_epoch = len(_split_batches(self.data.train_indices))
        return max(_PATIENCE_EPOCHS, math.ceil(batches / batches_per_epoch))

    def _train_step(self, indices: Indices, rng: Generator) -> None:
        outputs = self.network(self.loader.load_batch(indices, rng)) * self.objective.gains[0]
        self.optimizer.zero_grad()
        torch.autograd.backward(self.objective.compute_loss(outputs, indices))
        self.optimizer.step()
        with torch.no_grad():
            pairs = zip(self.ema_network.parameters(), self.network.parameters(), strict=True)
            for average, current in pairs:
                average.lerp_(current, _EMA_RATE)

    def _validate(self, state: _TrainingState) -> None:
        outputs = self.predict_validation()
        indices, objective = self.data.validation_indices, self.objective
        losses = [
            float(objective.compute_loss(outputs * gain, indices)) for gain in objective.gains
        ]
        gain = objective.gains[int(np.argmin(losses))]
        error = objective.compute_validation_error(outputs * gain, indices)
        if error < state.best_error:
            state.best_error, state.best_gain, state.best_epoch = error, gain, state.epoch
            state.best_weights = deepcopy(self.ema_network.state_dict())


def _create_optimizer(network: Network) -> torch.optim.Optimizer:
    input_rate = _LEARNING_RATE * min(_BASE_INPUT_WIDTH / network.input_layer.in_features, 1)
    rates = {"input_layer": input_rate, "top_block": _FINE_TUNING_RATE}
    groups = [
        {"params": parameters, "lr": rates.get(name, _LEARNING_RATE)}
        for name, module in network.named_children()
        if (parameters := list(module.parameters()))
    ]
    return torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=True)


def _seed_generators(*key: int) -> Generator:
    """Seed torch and return a NumPy generator. A `key` for each batch makes resuming exact."""
    rng = np.random.default_rng([len(key), *key])
    torch.manual_seed(int(rng.integers(2**63)))
    return rng


@contextmanager
def _isolate_torch() -> Iterator[None]:
    """Use one thread, for equal weights on any core count, and restore torch's global state."""
    with _TORCH_LOCK, torch.random.fork_rng(devices=[]):
        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)
