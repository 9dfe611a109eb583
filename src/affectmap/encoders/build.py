"""Building an encoder's graph from its checkpoint, whose tensors are fetched and verified."""

import hashlib
import logging
from collections import ChainMap
from importlib import import_module

from affectmap.encoders.checkpoint import DamagedWeightsError, LocalCheckpoint
from affectmap.encoders.graph import GraphBuilder, Tensors
from affectmap.encoders.hub import HubCheckpoint
from affectmap.encoders.mel import add_log_mel
from affectmap.encoders.settings import EncoderSettings, load_pins

_MEL_BAND_COUNT = 80

logger = logging.getLogger("affectmap")


def build_graph(
    settings: EncoderSettings, *, int8: bool = True, keep_weights: bool = False
) -> bytes:
    """Return a graph from `samples` to `frames`, the concatenated features of the layers.

    Args:
        int8: Whether to quantize Whisper's matrix products.
        keep_weights: Whether the downloaded weights stay in the cache, for another graph.
    """
    if settings.name == "mel":
        graph = GraphBuilder()
        frames = add_log_mel(graph, "samples", _MEL_BAND_COUNT)
        return graph.serialize({"samples": ["count"]}, {"frames": frames})
    logger.info("Preparing the encoder (%s). This happens once.", settings)
    try:
        return _build_pretrained_graph(settings, int8, keep_weights)
    except DamagedWeightsError:  # The damaged download was deleted, so a retry fetches it.
        return _build_pretrained_graph(settings, int8, keep_weights)


def digest(tensors: Tensors) -> str:
    """Return the SHA-256 that `pins.json` records. The hub's covers only the whole file."""
    total = hashlib.sha256()
    for name in sorted(tensors):
        total.update(tensors[name].data)
    return total.hexdigest()


def _build_pretrained_graph(settings: EncoderSettings, int8: bool, keep_weights: bool) -> bytes:
    source = (
        LocalCheckpoint(settings.local_path, settings.checkpoint, settings.revision)
        if settings.local_path
        else HubCheckpoint(settings.checkpoint, settings.revision)
    )
    family, layers = import_module(f"affectmap.encoders.{settings.name}"), settings.layers
    parts = source.read_tensors(
        [family.STEM, *((f"{family.LAYERS}{n}.",) for n in range(max(layers)))]
    )
    # int8 changes wav2vec2's features by 10% in the layers, and by 50% in the convolutions.
    graph = GraphBuilder(int8=int8 and settings.name == "whisper")
    pin = load_pins().get(source.name, {})
    try:
        if pin.get("revision") == source.revision and (
            list(map(digest, parts)) != pin["sha256"][: len(parts)]
        ):
            raise KeyError("a pinned tensor")
        features = family.add_layer_features(
            graph, "samples", source.config, ChainMap(*parts), settings
        )
    except KeyError as error:
        source.discard(damaged=True)
        raise DamagedWeightsError(source.name) from error
    frames = graph.op("Concat", *features, axis=2)
    if not keep_weights:
        source.discard()
    return graph.serialize({"samples": ["count"]}, {"frames": frames})
