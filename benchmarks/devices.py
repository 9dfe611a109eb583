"""The difference between the default model's values on `cuda` and `cpu`, on every third clip."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

import affectmap
from affectmap.audio.decode import read_file
from affectmap.audio.signal import Samples
from affectmap.audio.windowing import extract_speech_windows
from affectmap.encoders.encoder import Encoder
from affectmap.utils import onnx_session

_TOLERANCE = 0.01


def read_first_window(path: Path) -> Samples:
    return extract_speech_windows(np.concatenate(list(read_file(path))), detect=False)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--no-gpu", action="store_true", help="run the CUDA graphs on the CPU")
    arguments = parser.parse_args()
    if arguments.no_gpu:
        onnx_session.PROVIDERS["cuda"] = onnx_session.PROVIDERS["cpu"]
    windows = [read_first_window(path) for path in sorted(arguments.directory.iterdir())[::3]]
    model = affectmap.load().model

    def predict_points(device: str, scale: float = 1.0) -> np.ndarray:
        device_model = replace(model, encoder=Encoder(model.encoder.settings, device))
        with ThreadPoolExecutor(device_model.encoder.concurrency) as pool:
            posteriors = pool.map(
                device_model.predict_window, [window * scale for window in windows]
            )
            return np.array(
                [posterior.probabilities @ model.grid.cells for posterior in posteriors]
            )

    expected = predict_points("cpu")
    for name, actual in {
        "cuda": predict_points("cuda"),
        "cpu, louder": predict_points("cpu", 1.000001),
    }.items():
        differences = np.abs(actual - expected)
        exceeding_count = np.count_nonzero(differences.max(axis=1) > _TOLERANCE)
        print(
            f"{name}: mean {differences.mean():.4f}, max {differences.max():.4f}, "
            f"{exceeding_count}/{len(differences)} above {_TOLERANCE}"
        )


if __name__ == "__main__":
    main()
