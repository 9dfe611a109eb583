"""The speed of the default encoder's int8 products on one core, from the runtime's profile."""

import json
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from affectmap.encoders.encoder import load_graph
from affectmap.encoders.settings import ROBUST_FEATURES, choose_encoder
from affectmap.utils.onnx_session import Session, make_session_options


def describe_products(clips: Sequence[np.ndarray]) -> str:
    with tempfile.TemporaryDirectory() as directory:
        options = make_session_options()
        options.enable_profiling, options.profile_file_prefix = True, f"{directory}/profile"
        session = Session(load_graph(choose_encoder(ROBUST_FEATURES)), options)
        for clip in clips:
            session.run(None, {"samples": clip})
        events = json.loads(Path(session.end_profiling()).read_bytes())
    nodes = [event for event in events if event["cat"] == "Node"]
    products = [node for node in nodes if node["args"]["op_name"] == "DynamicQuantizeMatMul"]
    microseconds = sum(node["dur"] for node in products)
    share = microseconds / sum(node["dur"] for node in nodes)
    rate = sum(map(_count_operations, products)) / microseconds / 1000
    return (
        f"int8 products: {share:.0%} of the encoder's time, {rate:.0f} billion operations a second"
    )


def _count_operations(node: dict) -> int:
    """Count a multiplication and an addition for each input value and output column."""
    input_shape = node["args"]["input_type_shape"][0]["float"]
    output_shape = node["args"]["output_type_shape"][0]["float"]
    return 2 * math.prod(input_shape) * output_shape[-1]
