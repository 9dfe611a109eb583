"""The settings that determine a window's features: encoder family, weights and layers."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from affectmap.errors import InputError

# Each family's default checkpoint and layers. Its graph is written by the module of the same name.
PRETRAINED = {
    "whisper": ("openai/whisper-small", (4, 5, 6)),
    "wav2vec2": ("facebook/wav2vec2-base-960h", (2, 4, 6)),
    "wavlm": ("microsoft/wavlm-base-plus", (2, 4, 6)),
}
FAMILIES = (*PRETRAINED, "mel")
# The first layers of the default Whisper checkpoint, with a packaged adapter.
ROBUST_FEATURES, ROBUST_ADAPTER, ROBUST_LAYER = "whisper-robust", "robust-v1", 4
FEATURE_NAMES = (ROBUST_FEATURES, *FAMILIES)


@dataclass(frozen=True)
class EncoderSettings:
    """The identity of an encoder graph.

    Attributes:
        name: The family, one of `FAMILIES`. `mel` has no checkpoint, revision or layers.
        checkpoint: A hub name, or the name of a local directory.
        revision: The hub's commit, or a hash of the local weights.
        layers: Which layers give the features. 0 is the input to the first layer.
        local_path: A checkpoint directory or an ONNX file to use instead of the hub.
        compact: Whether Whisper uses the compact graph. Models of format 1 do not.
        adapter: The name of the packaged adapter that fine-tunes Whisper, or "" for none.
    """

    name: str
    checkpoint: str = ""
    revision: str = ""
    layers: tuple[int, ...] = ()
    local_path: Path | None = field(default=None, compare=False)
    compact: bool = False
    adapter: str = ""

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], local_path: Path | None = None) -> Self:
        if stored["name"] not in FAMILIES:
            raise ValueError(f"there is no encoder named {stored['name']!r}")
        layers = tuple(map(int, stored["layers"]))
        return cls(
            stored["name"],
            stored["checkpoint"],
            stored["revision"],
            layers,
            local_path,
            compact=bool(stored.get("compact")),
            adapter=stored.get("adapter", ""),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form. It is hashed into `model_id`, so a default adds no key."""
        return {
            "name": self.name,
            "checkpoint": self.checkpoint,
            "revision": self.revision,
            "layers": list(self.layers),
            **({"compact": True} if self.compact else {}),
            **({"adapter": self.adapter} if self.adapter else {}),
        }

    def __str__(self) -> str:
        if self.name not in PRETRAINED:
            return self.name
        if self.adapter:
            return ROBUST_FEATURES
        return f"{self.name}:{self.checkpoint}, layers {','.join(map(str, self.layers))}"


@cache
def load_pins() -> dict[str, Any]:
    """For known checkpoints, a revision and the SHA-256 of the stem and of each layer."""
    return dict(json.loads(Path(__file__).with_name("pins.json").read_bytes()))


def choose_encoder(
    features: str = "whisper", layers: Sequence[int] | None = None
) -> EncoderSettings:
    """Read `NAME[:CHECKPOINT]` and pin the checkpoint's revision."""
    name, _, checkpoint = features.partition(":")
    if name not in FEATURE_NAMES:
        raise InputError(f"There are no features named {name!r}. Use {', '.join(FEATURE_NAMES)}.")
    if name not in PRETRAINED:
        if checkpoint or layers:
            raise InputError(f"{name} features take no checkpoint or layers. Give just {name!r}.")
        if name == ROBUST_FEATURES:
            return replace(choose_encoder(), layers=(ROBUST_LAYER,), adapter=ROBUST_ADAPTER)
        return EncoderSettings(name)
    default_checkpoint, default_layers = PRETRAINED[name]
    checkpoint = checkpoint or default_checkpoint
    compact = name == "whisper"
    if checkpoint in load_pins() and checkpoint == default_checkpoint and not layers:
        revision = load_pins()[checkpoint]["revision"]
        return EncoderSettings(name, checkpoint, revision, default_layers, compact=compact)

    from affectmap.encoders.hub import open_checkpoint

    source = open_checkpoint(checkpoint)
    depth = source.get_layer_count(name)
    # A smaller checkpoint than the default one gives its last layers.
    shifted = (max(layer - max(default_layers[-1] - depth, 0), 0) for layer in default_layers)
    chosen = tuple(sorted(set(layers or shifted)))
    if chosen[0] < 0 or chosen[-1] > depth:
        raise InputError(f"{source.name} has layers 0 to {depth}. Choose among those.")
    return EncoderSettings(name, source.name, source.revision, chosen, source.directory, compact)
