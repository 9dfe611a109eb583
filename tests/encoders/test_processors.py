import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest

from affectmap.encoders.graph import GraphBuilder

SCRIPT = """
import sys, numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.stdin.buffer.read())
print(*session.run(None, {"frames": np.ones((1, 4, 64), np.float32)})[0].ravel())
"""


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu on x86"
)
def test_int8_products_do_not_saturate_without_vnni():
    # The worst case: every input and every weight is at the end of its range.
    weight = np.repeat(np.float32([[1], [-1]] * 8), 64, axis=1)
    graph = GraphBuilder()
    sums = graph.linear("frames", weight, np.zeros(16, np.float32))
    printed = subprocess.run(
        ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", SCRIPT],
        input=graph.serialize({"frames": [1, 4, 64]}, {"sums": sums}),
        capture_output=True,
        check=True,
    ).stdout
    assert list(map(float, printed.split())) == pytest.approx([64, -64] * 32, rel=1e-5)
