"""ONNX Runtime sessions. Only this module imports the runtime, so that its telemetry is off."""

import os
from typing import TypeAlias

# The runtime reads this variable on import, when it would otherwise store a device id and start
# its uploader (see its Privacy.md). Child processes inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

from affectmap.errors import InputError

Session: TypeAlias = onnxruntime.InferenceSession

# Each device's execution provider and its options.
PROVIDERS: dict[str, tuple[str, dict[str, str]]] = {
    "cpu": ("CPUExecutionProvider", {}),
    # TF32 is too coarse for a spectrogram, and the default search is repeated for each length.
    "cuda": ("CUDAExecutionProvider", {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}),
}


def require_device(device: str) -> None:
    """Raise `InputError` unless the installed runtime has an execution provider for `device`."""
    if device not in PROVIDERS:
        raise InputError(f"There is no device named {device!r}. Use {' or '.join(PROVIDERS)}.")
    if PROVIDERS[device][0] in onnxruntime.get_available_providers():
        return
    if _is_installed("onnxruntime-gpu"):
        cause = (
            "onnxruntime-gpu is installed, but the CPU build (onnxruntime) has overwritten its "
            "files, as happens when pip installs or upgrades affectmap or one of its extras"
        )
    else:
        cause = "the installed ONNX Runtime is the CPU build"
    raise InputError(
        f"The device {device!r} is unavailable: {cause}. Use the device 'cpu', or run:\n"
        "  pip uninstall -y onnxruntime onnxruntime-gpu\n"
        '  pip install "onnxruntime-gpu[cuda,cudnn]"'
    )


def make_session_options() -> onnxruntime.SessionOptions:
    """Return the options of a session whose runs use one thread each.

    Windows of audio run concurrently on a shared session instead. That uses the cores better, and
    a window's result does not depend on what else is running.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # It caches a plan for each input length, and all differ.
    options.log_severity_level = 3
    return options


def open_session(graph: bytes, device: str = "cpu") -> Session:
    """Open a serialized graph on `device`. The session never falls back to another device.

    Raises:
        InputError: If the device's execution provider does not start.
    """
    onnxruntime.disable_telemetry_events()  # The Windows backend ignores the variable.
    provider = PROVIDERS[device]
    if device == "cuda":
        onnxruntime.preload_dlls()  # Finds the CUDA libraries that pip installed.
    session = Session(graph, make_session_options(), providers=[provider])
    if provider[0] not in session.get_providers():  # The constructor fell back to the CPU.
        raise InputError("CUDA did not start. Check the driver and cuDNN, or use the device 'cpu'.")
    session.disable_fallback()  # Otherwise a failed run is retried on the CPU.
    return session


def _is_installed(distribution_name: str) -> bool:
    from importlib import metadata

    try:
        metadata.distribution(distribution_name)
    except metadata.PackageNotFoundError:
        return False
    return True
