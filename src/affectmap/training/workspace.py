"""The resources of a run: a work directory that persists after a kill, and a cluster."""

import logging
import math
import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save
from threadpoolctl import threadpool_limits

from affectmap.errors import InputError
from affectmap.training.extraction import Arrays
from affectmap.utils.cache import get_cache_path
from affectmap.utils.files import atomic_write

_MARKER_FILE, _LOCK_FILE, _MATRIX_SUFFIX = "unfinished-affectmap-run", "lock", ".matrix"
MIN_CLIPS_FOR_BLAS_THREADS = 2_000

logger = logging.getLogger("affectmap")


@dataclass(frozen=True)
class Workspace:
    """The storage and the workers of one run.

    Attributes:
        directory: For features and checkpoints. Unlike the cache, it evicts nothing. If it is
            None, features stay in memory and training cannot resume.
        cluster: The address of a Dask scheduler.
    """

    directory: Path | None = None
    cluster: str | None = None

    def make_matrix(self, row_count: int, column_count: int) -> NDArray[np.float16]:
        """Return a matrix of zeros, memory-mapped in `directory` if there is one."""
        if self.directory is None:
            return np.zeros((row_count, column_count), np.float16)
        path = self.directory / f"{secrets.token_hex(8)}{_MATRIX_SUFFIX}"
        return np.memmap(path, np.float16, "w+", shape=(row_count, column_count))

    def require_space(self, byte_count: float, description: str) -> None:
        """Log that `directory` needs `byte_count` more bytes, or raise if the disk lacks them."""
        assert self.directory
        free_bytes = shutil.disk_usage(self.directory).free
        message = (
            f"The {description} need about {_format_bytes(byte_count)} in {self.directory}, "
            f"where {_format_bytes(free_bytes)} are free."
        )
        if byte_count > free_bytes:
            raise InputError(f"{message} Free disk space, or use another disk.")
        logger.info(message)


IN_MEMORY = Workspace()


@contextmanager
def open_workspace(directory: Path | None, cluster: str | None) -> Iterator[Workspace]:
    """Lock `directory` for a run, and remove it on success. After a failure it allows resuming.

    Raises:
        InputError: `directory` holds other files, or another run has locked it.
    """
    if directory is None:
        yield Workspace(None, cluster)
        return
    directory = directory.resolve()
    directory.mkdir(parents=True, exist_ok=True)
    if any(directory.iterdir()) and not (directory / _MARKER_FILE).exists():
        raise InputError(
            f"{directory} is needed for this run, but holds other files. Move it away."
        )
    (directory / _MARKER_FILE).touch()
    try:
        lock = FileLock(directory / _LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another run is working in {directory}. Wait for it, or stop it."
        ) from None
    try:
        with lock:
            for stale in directory.glob(f"*{_MATRIX_SUFFIX}"):
                stale.unlink()
            yield Workspace(directory, cluster)
    except BaseException:
        if {path.name for path in directory.iterdir()} <= {_MARKER_FILE, _LOCK_FILE}:
            shutil.rmtree(directory, ignore_errors=True)
        raise
    shutil.rmtree(directory, ignore_errors=True)


def limit_blas_threads(clip_count: int) -> AbstractContextManager[object]:
    """Use one thread for a small corpus, where synchronization would cost more than it saves."""
    limits: AbstractContextManager[object] = threadpool_limits(
        1 if clip_count < MIN_CLIPS_FOR_BLAS_THREADS else None
    )
    return limits


def make_file_name(*key: object) -> str:
    """Return a file name that is the hash of a JSON-serializable key."""
    return get_cache_path("", *key).name


def _format_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{math.ceil(size / 1e6)} MB"


@dataclass(frozen=True)
class FeatureFiles:
    """A file for each clip of a corpus."""

    directory: Path

    def get(self, index: int) -> Arrays | None:
        try:
            return load((self.directory / str(index)).read_bytes())
        except (FileNotFoundError, SafetensorError):
            return None

    def put(self, index: int, arrays: Arrays) -> None:
        with atomic_write(self.directory / str(index)) as temporary:
            temporary.write_bytes(save(arrays))

    def get_size(self, arrays: Arrays) -> int:
        """Return the bytes that a clip takes, with its row of the matrix of pooled features."""
        return sum(array.nbytes for array in arrays.values()) + int(arrays["pooled"][0].nbytes)
