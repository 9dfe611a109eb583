"""An adapter from audEERING's pretrained wav2vec2 regressor to a `Model`."""

import hashlib
import logging
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from affectmap.avd.grid import Grid
from affectmap.avd.lexicon import Lexicon
from affectmap.avd.scale import DIMENSIONS, Floats
from affectmap.encoders.encoder import Encoder
from affectmap.encoders.settings import EncoderSettings
from affectmap.errors import InputError, ModelError
from affectmap.model.calibration import INTERVAL, CalibrationStats
from affectmap.model.head import FrameSequence
from affectmap.model.model import Model
from affectmap.model.network import NetworkHead
from affectmap.model.posterior import compute_log_probabilities
from affectmap.model.provenance import Provenance, SourceTerms, TrainingSet
from affectmap.model.readout import PointReadout
from affectmap.utils.cache import get_cache_path, translate_write_errors
from affectmap.utils.files import atomic_write

NAME = "audeering"

_TERMS = SourceTerms(
    "audEERING's wav2vec2 model", "Wagner et al. 2023", "CC BY-NC-SA 4.0", commercial_use=False
)
_OUTPUT_ORDER = ("arousal", "dominance", "valence")
# Standard deviations of its error and of the ratings. Assumed, since its training data is absent.
_ERROR_STD, _RATING_STD = 0.1, 0.2

logger = logging.getLogger("affectmap")


def load_audeering(graph_path: Path) -> Model:
    """Read the ONNX file of audEERING's model, and cache its conversion to an encoder.

    Raises:
        InputError: The graph has other inputs or outputs.
        ModelError: The file is damaged.
    """
    with graph_path.open("rb") as file:
        revision = hashlib.file_digest(file, "sha256").hexdigest()
    encoder_path = get_cache_path("encoders", NAME, revision).with_suffix(".onnx").resolve()
    if not encoder_path.exists():
        content = _convert_to_encoder(graph_path)
        with translate_write_errors(encoder_path.parent), atomic_write(encoder_path) as temporary:
            temporary.write_bytes(content)
    logger.warning(
        "Reading %s as audEERING's model. Its license is CC BY-NC-SA 4.0, which excludes "
        "commercial use. Its intervals and confidences are based on an assumed error.",
        graph_path,
    )
    regressor = Encoder(EncoderSettings(NAME, graph_path.name, revision, (), encoder_path))
    grid, midpoint = Grid(), np.full(len(DIMENSIONS), 0.5)
    readout = PointReadout.from_covariance(grid, _ERROR_STD**2 * np.eye(len(DIMENSIONS)))
    prior = grid.make_soft_labels(midpoint[None], _RATING_STD)[0]
    calibration = CalibrationStats(
        rating_density=prior,
        mean_posterior=prior,
        neutral_log_posterior=compute_log_probabilities(readout.predict_proba(midpoint)),
        interval_quantiles=np.tile([[(1 - INTERVAL) / 2], [(1 + INTERVAL) / 2]], len(DIMENSIONS)),
        feature_mean=np.zeros(1, np.float32),
        feature_scale=np.full(1, np.inf, np.float32),  # The OOD score is always 0.
    )
    training_set = TrainingSet(
        "MSP-Podcast 1.7", "msp-podcast", clip_count=0, speaker_count=0, minutes=0
    )
    provenance = Provenance((training_set,), terms=(_TERMS,))
    head = NetworkHead(NAME, _extract_point, readout)
    return Model(head, grid, calibration, Lexicon(), provenance, encoder=regressor, name=NAME)


def _extract_point(pooled: NDArray[Any], frames: FrameSequence | None) -> Floats:
    return pooled[: len(DIMENSIONS)].astype(float)


def _convert_to_encoder(path: Path) -> bytes:
    """Return the graph as an encoder, whose only frame is the point in `DIMENSIONS` order."""
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from onnx.helper import make_node, make_tensor_value_info
    from onnx.numpy_helper import from_array

    try:
        model = onnx.load(path)
    except DecodeError:
        raise ModelError(f"{path} is damaged. Unzip it again.") from None
    graph = model.graph
    shapes = {node.name: node.type.tensor_type.shape.dim for node in graph.output}
    width = [size.dim_value for size in shapes.get("logits", ())][-1:]
    if [node.name for node in graph.input] != ["signal"] or width != [len(DIMENSIONS)]:
        raise InputError(
            f"{path} is not audEERING's model of arousal, dominance and valence, which takes "
            "`signal` and gives three `logits`."
        )
    order = [_OUTPUT_ORDER.index(name) for name in DIMENSIONS]
    nodes = [
        make_node("Constant", [], ["batch_shape"], value=from_array(np.array([1, -1], np.int64))),
        make_node("Reshape", ["samples", "batch_shape"], ["signal"]),
        *graph.node,
        make_node(
            "Constant", [], ["output_indices"], value=from_array(np.array([order], np.int64))
        ),
        make_node("Gather", ["logits", "output_indices"], ["frames"], axis=1),
    ]
    samples = make_tensor_value_info("samples", onnx.TensorProto.FLOAT, ["count"])
    frames = make_tensor_value_info("frames", onnx.TensorProto.FLOAT, [1, 1, len(DIMENSIONS)])
    graph.CopyFrom(onnx.helper.make_graph(nodes, NAME, [samples], [frames], graph.initializer))
    return bytes(model.SerializeToString())
