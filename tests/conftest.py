import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import affectmap
from affectmap.utils import offload
from affectmap.utils.cache import get_cache_path
from tests.material import read_speech, write_rated_corpus

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import onnxruntime directly.

EXAMPLE = Path(__file__).with_name("speech.flac")


@pytest.fixture(scope="session", autouse=True)
def _separate_cache():
    """Keep the tests' features out of the user's cache, but keep encoders from run to run."""
    directory = get_cache_path("tests").parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AFFECTMAP_CACHE", os.fspath(directory))
        yield


@pytest.fixture(scope="session", autouse=True)
def _limit_blas_threads():
    """The tests' matrices are small, so further BLAS threads would only busy-wait."""
    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture(scope="session")
def corpora():
    """The real corpora, which lie beside the checkout where they are available."""
    directory = Path(__file__).parents[2] / "shared" / "corpora"
    if not directory.is_dir():
        pytest.skip("the real corpora are not here")
    return directory


@pytest.fixture
def offloaded_results(monkeypatch):
    """Offload every call to two worker processes, and collect what they return."""
    results = []

    def try_call(self, item):
        results.append(self._call(item))
        return results[-1]

    monkeypatch.setattr(offload, "count_usable_cores", lambda: 2)
    monkeypatch.setattr(offload.Offloader, "try_call", try_call)
    return results


@pytest.fixture(scope="session")
def analyzer():
    return affectmap.load()


@pytest.fixture(scope="session")
def speech():
    """A synthesized sentence, at 16 kHz."""
    samples = read_speech()
    samples.flags.writeable = False
    return samples


@pytest.fixture(scope="session")
def rated_manifest(tmp_path_factory):
    return write_rated_corpus(tmp_path_factory.mktemp("rated"))


@pytest.fixture
def rewrite_corpus(rated_manifest, tmp_path):
    """Return a function that saves a transformed manifest beside a copy of the audio."""
    directory = shutil.copytree(rated_manifest.parent, tmp_path / "copy")

    def save(transform):
        transform(pd.read_csv(rated_manifest)).to_csv(directory / "rated.csv", index=False)
        return directory / "rated.csv"

    return save


@pytest.fixture(scope="session")
def run():
    """Run the real command line in its own process."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "affectmap", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, encoding="utf-8", **options)

    return run
