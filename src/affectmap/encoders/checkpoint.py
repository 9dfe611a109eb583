"""Pretrained weights in the transformers layout, in a directory or on the hub."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from hashlib import file_digest
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from affectmap.encoders.graph import Weights
from affectmap.errors import InputError, ModelError
from affectmap.utils.progress import report_progress

SAFETENSORS_FILE = "model.safetensors"
TORCH_FILE = "pytorch_model.bin"
MODEL_CONFIG_FILE = "config.json"
PREPROCESSOR_CONFIG_FILE = "preprocessor_config.json"
PROCESSOR_CONFIG_FILE = "processor_config.json"
CONFIG_FILES = (MODEL_CONFIG_FILE, PREPROCESSOR_CONFIG_FILE, PROCESSOR_CONFIG_FILE)

TensorPrefixes = tuple[str, ...]
"""The prefixes of some tensors' names."""

_WRAPPER_PREFIXES = ("model.", "wav2vec2.", "wavlm.")  # Added by a model with a task head.
_DTYPES = {"F32": "<f4", "F16": "<f2"}
_MAX_HEADER_BYTES = 100_000_000  # The format's own limit.
_CONNECTION_COUNT = 4

_Tensor = TypeVar("_Tensor")


class DamagedWeightsError(ModelError):
    def __init__(self, name: str) -> None:
        super().__init__(f"The weights of {name} are damaged or incomplete. Fetch them again.")


class Checkpoint(ABC):
    """Reads single tensors by byte range, so that the rest of the file is never fetched."""

    name: str
    revision: str
    files: Collection[str]
    directory: Path | None = None

    @abstractmethod
    def read(self, file: str, start: int = 0, end: int | None = None) -> bytes:
        """Return a byte range of one of the checkpoint's files."""

    def discard(self, *, damaged: bool = False) -> None:  # noqa: B027
        """Delete downloaded weights and, if `damaged`, the downloaded configuration."""

    @cached_property
    def config(self) -> dict[str, Any]:
        """The settings of the model and of its preprocessing, together."""
        with self._detect_damage():
            # As in transformers 5, settings nested in the processor's file take precedence.
            processor = self._read_json(PROCESSOR_CONFIG_FILE)
            preprocessing = processor.get("feature_extractor", processor.get("audio_processor"))
            if preprocessing is None:
                preprocessing = self._read_json(PREPROCESSOR_CONFIG_FILE)
            return {**preprocessing, **self._read_json(MODEL_CONFIG_FILE)}

    def get_layer_count(self, family: str) -> int:
        """Return the number of layers, after checking that the model type is `family`."""
        if (model_type := self.config.get("model_type")) != family:
            raise InputError(f"{self.name} is a {model_type} checkpoint, not a {family} one.")
        with self._detect_damage():
            return int(self.config.get("encoder_layers") or self.config["num_hidden_layers"])

    def read_tensors(self, parts: Sequence[TensorPrefixes]) -> list[dict[str, Weights]]:
        """Read the tensors of each part."""
        groups = _group_by_prefix(self._read_index(), parts)
        entries = {name: entry for group in groups for name, entry in group.items()}
        sizes = [entry["end"] - entry["start"] for entry in entries.values()]
        tensors = {}
        label = f"Fetching {sum(sizes) / 1e6:.0f} MB of {self.name}"
        with (
            report_progress(label, sum(sizes)) as advance,
            ThreadPoolExecutor(_CONNECTION_COUNT) as pool,
        ):
            results = pool.map(self._read_tensor, entries.values())
            for name, size, tensor in zip(entries, sizes, results, strict=True):
                tensors[name] = tensor
                advance(size)
        return [{name: tensors[name] for name in group} for group in groups]

    def _read_json(self, file: str) -> Any:
        return json.loads(self.read(file)) if file in self.files else {}

    def _read_index(self) -> dict[str, dict[str, Any]]:
        """A safetensors file is a header's length, the header in JSON, then the tensors."""
        with self._detect_damage():
            data_offset = 8 + int.from_bytes(self.read(SAFETENSORS_FILE, 0, 8), "little")
            if data_offset > _MAX_HEADER_BYTES:
                raise ValueError("not a safetensors file")
            header = json.loads(self.read(SAFETENSORS_FILE, 8, data_offset))
            header.pop("__metadata__", None)
            index = {}
            for name, entry in header.items():
                start, end = entry["data_offsets"]
                index[name] = {**entry, "start": data_offset + start, "end": data_offset + end}
            return index

    def _read_tensor(self, entry: dict[str, Any]) -> Weights:
        if entry["dtype"] not in _DTYPES:
            raise InputError(f"{self.name} holds {entry['dtype']} weights. Save them as float32.")
        with self._detect_damage():
            stored = self.read(SAFETENSORS_FILE, entry["start"], entry["end"])
            values = np.frombuffer(stored, _DTYPES[entry["dtype"]])
            return values.reshape(entry["shape"]).astype(np.float32, copy=False)

    @contextmanager
    def _detect_damage(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            self.discard(damaged=True)
            raise DamagedWeightsError(self.name) from error


class LocalCheckpoint(Checkpoint):
    """A directory. `name` defaults to its name, and `revision` to a hash of its content."""

    def __init__(self, directory: Path, name: str = "", revision: str = "") -> None:
        self._directory = self.directory = directory
        self.files = {path.name for path in directory.glob("*")}
        require_weights(str(directory), self.files)
        self.name = name or directory.resolve().name
        self.revision = revision or self._compute_hash()

    def read(self, file: str, start: int = 0, end: int | None = None) -> bytes:
        return read_byte_range(self._directory / file, start, end)

    def read_tensors(self, parts: Sequence[TensorPrefixes]) -> list[dict[str, Weights]]:
        if SAFETENSORS_FILE in self.files:
            return super().read_tensors(parts)
        try:
            import torch
        except ImportError as error:
            raise ModelError(
                f"{self.name} has its weights only as {TORCH_FILE}, which requires "
                'torch. Install the train extra: pip install ".[train]".'
            ) from error
        try:
            stored = torch.load(self._directory / TORCH_FILE, "cpu", weights_only=True)
            groups = _group_by_prefix(stored, parts)
            return [
                {name: group[name].detach().float().numpy() for name in group} for group in groups
            ]
        except Exception as error:  # What torch raises depends on where the file is broken.
            raise DamagedWeightsError(self.name) from error

    def _compute_hash(self) -> str:
        file_name = SAFETENSORS_FILE if SAFETENSORS_FILE in self.files else TORCH_FILE
        with (self._directory / file_name).open("rb") as file:
            digest = file_digest(file, "sha256")
        digest.update(json.dumps(self.config, sort_keys=True).encode())
        return digest.hexdigest()


def read_byte_range(path: Path, start: int, end: int | None) -> bytes:
    """Read from `start` to `end`, or to the end of the file if `end` is None."""
    with path.open("rb") as file:
        file.seek(start)
        return file.read(-1 if end is None else end - start)


def require_weights(name: str, files: Collection[str]) -> None:
    """Raise `InputError` unless `files` includes a model configuration and weights."""
    if MODEL_CONFIG_FILE not in files or not (SAFETENSORS_FILE in files or TORCH_FILE in files):
        raise InputError(
            f"{name} is not a checkpoint: it needs {MODEL_CONFIG_FILE}, "
            f"and {SAFETENSORS_FILE} or {TORCH_FILE}."
        )


def _group_by_prefix(
    stored: Mapping[str, _Tensor], parts: Sequence[TensorPrefixes]
) -> list[dict[str, _Tensor]]:
    unwrapped = {
        name.partition(".")[2] if name.startswith(_WRAPPER_PREFIXES) else name: value
        for name, value in stored.items()
    }
    return [
        {name: unwrapped[name] for name in sorted(unwrapped) if name.startswith(part)}
        for part in parts
    ]
