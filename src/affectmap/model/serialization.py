"""A model as a directory of JSON, safetensors, CSV and ONNX files. None can run as code."""

import json
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from safetensors.numpy import load, save

from affectmap.avd.grid import Grid
from affectmap.avd.lexicon import Lexicon
from affectmap.avd.scale import DIMENSIONS
from affectmap.encoders.encoder import Encoder, load_graph
from affectmap.encoders.settings import EncoderSettings
from affectmap.errors import InputError, ModelError
from affectmap.inputs.lexicon import format_lexicon, read_lexicon
from affectmap.model import directory
from affectmap.model.audeering import load_audeering
from affectmap.model.calibration import CalibrationStats
from affectmap.model.head import FrameProjection, Head
from affectmap.model.linear import LinearHead, MixtureHead
from affectmap.model.model import Model, compute_model_id
from affectmap.model.network import NetworkHead, OnnxNetwork
from affectmap.model.provenance import Provenance, SourceTerms, TrainingSet
from affectmap.model.readout import READOUTS, CellReadout, PointReadout, WordReadout
from affectmap.utils.files import StrPath

FORMAT = 2
DEFAULT_MODEL = "bundled"
BUNDLED_MODELS = (DEFAULT_MODEL, "open", "emotale")
BUNDLED_DIRECTORY = Path(__file__).with_name("bundled")

# The stored key of each field. The keys are part of the file format.
_KEYS: dict[type, dict[str, str]] = {
    LinearHead: {name: name for name in ("projection", "offset", "weights", "bias")},
    MixtureHead: {name: name for name in ("projection", "offset", "regions")},
    PointReadout: {"cells": "cells", "precision": "precision"},
    CellReadout: {"basis": "basis", "bias": "bias"},
    WordReadout: {"regions": "regions"},
    FrameProjection: {"columns": "columns", "gains": "gains"},
    SourceTerms: {name: name for name in ("source", "credit", "license", "commercial_use")},
    TrainingSet: {
        "corpus": "corpus",
        "layout": "layout",
        "clip_count": "clips",
        "speaker_count": "speakers",
        "minutes": "minutes",
        "labels": "labels",
    },
}
_MIXTURE_SETTINGS = ("rating_weight", "full_seconds", "duration_exponent")

_Part = TypeVar("_Part")


def load_model(name: StrPath | None = None) -> Model:
    """Read a model. Its encoder is loaded on first use.

    Args:
        name: A model's directory, audEERING's, or one of `BUNDLED_MODELS`.

    Raises:
        InputError: `name` is not a model.
        ModelError: The model is damaged, or needs a newer version of affectmap.
    """
    path = BUNDLED_DIRECTORY / DEFAULT_MODEL if name is None else Path(name)
    if str(name) in BUNDLED_MODELS and not (path / directory.INDEX).is_file():
        path = BUNDLED_DIRECTORY / path
    files_path = directory.locate_files(path)
    if not (files_path / directory.INDEX).is_file():
        graphs = [
            file for file in path.glob("[!.]*.onnx") if file.name not in directory.MODEL_FILES
        ]
        if len(graphs) == 1:
            return load_audeering(graphs[0])
        raise InputError(
            f"{path} is not a model: it has no {directory.INDEX}. Name a directory from "
            f"`affectmap train`, that of audEERING's model, or one of {', '.join(BUNDLED_MODELS)}."
        )
    try:
        return _read_model(files_path, path.resolve().name)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, FileNotFoundError) as error:
        raise ModelError(
            f"The model in {path} is damaged ({error}). Copy or train it again."
        ) from error


def load_bundled_models() -> list[Model]:
    """Return the models in the package, the default first."""
    return [load_model(BUNDLED_DIRECTORY / name) for name in BUNDLED_MODELS]


def find_bundled_model(model_id: str) -> Model | None:
    """Return the bundled model with this id, or None."""
    models = load_bundled_models()
    return next((model for model in models if compute_model_id(model) == model_id), None)


def save_model(model: Model, output: StrPath) -> None:
    """Write a model to the directory `output`. An interrupt leaves the old model or the new one."""
    settings, provenance = model.encoder.settings, model.provenance
    head_index, files = _serialize_head(model.head)
    arrays = {**model.calibration.to_arrays(), "marks": provenance.fingerprints}
    files[directory.CALIBRATION] = save(arrays)
    if settings.local_path:  # Another machine could not download it.
        files[directory.ENCODER] = load_graph(settings)
    if model.frame_projection:
        files[directory.FRAME_PROJECTION] = _serialize_arrays(model.frame_projection)
    index = {
        "format": FORMAT,
        "dimensions": model.grid.dimensions,
        "encoder": settings.to_dict(),
        **head_index,
        "trained_on": list(map(_to_dict, provenance.training_sets)),
        "terms": list(map(_to_dict, provenance.terms)),
        "crc32": {name: zlib.crc32(content) for name, content in files.items()},
    }
    if model.lexicon:
        files[directory.LEXICON] = format_lexicon(model.lexicon).encode()
        index["lexicon_crc32"] = zlib.crc32(files[directory.LEXICON])
    files[directory.INDEX] = f"{json.dumps(index, indent=2)}\n".encode()
    directory.replace_files(output, files)


def _serialize_head(head: Head) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the head's entries in the index, and its files."""
    if isinstance(head, LinearHead):
        return {"head": "ridge"}, {directory.HEAD: _serialize_arrays(head)}
    if isinstance(head, MixtureHead):
        settings = {name: getattr(head, name) for name in _MIXTURE_SETTINGS}
        return {"head": "mixture", "words": head.words, **settings}, {
            directory.HEAD: _serialize_arrays(head.rating_head),
            directory.MIXTURE: _serialize_arrays(head),
        }
    assert isinstance(head, NetworkHead) and isinstance(head.outputs, OnnxNetwork)
    return {"head": head.name, "objective": head.readout.objective, "words": head.words}, {
        directory.HEAD: _serialize_arrays(head.readout),
        directory.NETWORK: head.outputs.graph,
    }


def _read_head(index: Mapping[str, Any], read_file: Callable[[str], bytes]) -> Head:
    arrays = load(read_file(directory.HEAD))
    if index["head"] == "ridge":
        return _from_dict(LinearHead, arrays)
    if index["head"] == "mixture":
        return _from_dict(
            MixtureHead,
            load(read_file(directory.MIXTURE)),
            rating_head=_from_dict(LinearHead, arrays),
            words=tuple(index["words"]),
            **{name: float(index[name]) for name in _MIXTURE_SETTINGS},
        )
    readout = _from_dict(READOUTS[index["objective"]], arrays)
    network = OnnxNetwork(read_file(directory.NETWORK))
    return NetworkHead(index["head"], network, readout, tuple(index["words"]))


def _read_model(path: Path, name: str) -> Model:
    index = json.loads((path / directory.INDEX).read_bytes())
    if index["format"] > FORMAT:
        raise ModelError(f"The model in {path} needs a newer affectmap. Upgrade to use it.")

    def read_file(file_name: str) -> bytes:
        content = (path / file_name).read_bytes()
        if zlib.crc32(content) != index["crc32"][file_name]:
            raise ValueError(f"{file_name} has changed")
        return content

    encoder_path = frame_projection = None
    if directory.ENCODER in index["crc32"]:
        read_file(directory.ENCODER)
        encoder_path = path / directory.ENCODER
    if directory.FRAME_PROJECTION in index["crc32"]:
        frame_projection = _from_dict(FrameProjection, load(read_file(directory.FRAME_PROJECTION)))
    arrays = load(read_file(directory.CALIBRATION))
    calibration = CalibrationStats.from_arrays(arrays)
    grid = Grid(tuple(dimension for dimension in DIMENSIONS if dimension in index["dimensions"]))
    if len(grid.cells) != len(calibration.rating_density):
        raise ValueError("its dimensions do not match its head")
    labels = "words" if index.get("words") else "ratings"  # Format 1 does not store them.
    provenance = Provenance(
        tuple(_from_dict(TrainingSet, {"labels": labels} | item) for item in index["trained_on"]),
        arrays["marks"],
        tuple(_from_dict(SourceTerms, item) for item in index.get("terms", ())),
    )
    lexicon_path = path / directory.LEXICON
    return Model(
        _read_head(index, read_file),
        grid,
        calibration,
        read_lexicon(lexicon_path) if lexicon_path.exists() else Lexicon(),
        provenance,
        frame_projection,
        encoder=Encoder(EncoderSettings.from_dict(index["encoder"], encoder_path)),
        name=name,
    )


def _to_dict(part: object) -> dict[str, Any]:
    return {key: getattr(part, field) for field, key in _KEYS[type(part)].items()}


def _from_dict(part_type: type[_Part], stored: Mapping[str, Any], **other_fields: Any) -> _Part:
    fields = {field: stored[key] for field, key in _KEYS[part_type].items()}
    return part_type(**fields, **other_fields)


def _serialize_arrays(part: object) -> bytes:
    return save({key: np.ascontiguousarray(array) for key, array in _to_dict(part).items()})
