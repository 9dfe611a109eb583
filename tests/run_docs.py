"""Run the `sh` and `python` examples of each docs page, in a directory of sample files.

Run as `python -m tests.run_docs [PAGE...]`. The examples use the affectmap of that Python.
"""

import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import soundfile

from tests.material import read_speech, write_rated_corpus

ROOT = Path(__file__).parents[1]


def write_sample_files(directory):
    speech = read_speech()
    write_rated_corpus(directory)
    soundfile.write(directory / "speech.wav", speech, 16_000)
    turns = np.resize(np.pad(speech, (0, 80_000)), 20 * 16_000)
    soundfile.write(
        directory / "call.wav", np.stack([turns, np.roll(turns, 68_000)], axis=1), 16_000
    )
    (directory / "recordings").mkdir()
    for number in range(3):
        soundfile.write(directory / f"recordings/take{number}.wav", speech[4000 * number :], 16_000)


def run_page(page):
    """The number of examples that ran, and a report of the first that failed, if any."""
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as directory:
        write_sample_files(Path(directory))
        for language, code in blocks:
            runner = ["bash", "-euo", "pipefail"] if language == "sh" else [sys.executable]
            done = subprocess.run(
                [*runner, "-c", code],
                cwd=directory,
                env=environment,
                capture_output=True,
                text=True,
            )
            if done.returncode:
                return 0, f"{page.name}:\n{code}\n{done.stderr}"
    return len(blocks), None


if __name__ == "__main__":
    pages = [*map(Path, sys.argv[1:])] or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    with ThreadPoolExecutor(2) as pool:
        counts, failures = zip(*pool.map(run_page, pages), strict=True)
    print(f"{sum(counts)} examples ran on {len(pages)} pages.")
    sys.exit("\n".join(filter(None, failures)) or None)
