"""Checksummed blobs on disk. A damaged entry reads as missing, so it is recomputed."""

import hashlib
import json
import os
import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from affectmap.errors import AffectmapError, InputError
from affectmap.utils.files import atomic_write

_CHECKSUM_BYTES = 4
_NEVER_EVICTED = ("encoders", "downloads")  # Restoring these would need the network.
_DEFAULT_GB = "5"
_EVICTION_TARGET_FRACTION = 0.8
_EVICTIONS_PER_LIMIT = 50
_RANDOM = random.SystemRandom()  # Unaffected by a seed that the caller has set.


def get_cache_path(kind: str, *key: object) -> Path:
    """Return the path of the entry for a JSON-serializable key."""
    from platformdirs import user_cache_path

    root = Path(os.environ.get("AFFECTMAP_CACHE") or user_cache_path("affectmap", appauthor=False))
    name = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:32]
    return root / kind / name


def read_entry(path: Path) -> bytes | None:
    """Return an entry's content, or None if it is missing or damaged."""
    try:
        with path.open("rb", buffering=0) as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with suppress(OSError):  # A shared cache can be read-only.
        os.utime(path)  # Eviction is by least recent use.
    return content if content and checksum == _compute_checksum(content) else None


def write_entry(path: Path, content: bytes) -> None:
    """Store an entry, and keep the entries of its kind within `AFFECTMAP_CACHE_GB`."""
    limit = _get_limit_bytes()
    with (
        translate_write_errors(path.parent),
        atomic_write(path) as temporary,
        temporary.open("wb") as file,
    ):
        file.write(_compute_checksum(content))
        file.write(content)
    # Listing the directory is slow, so it happens at random, in proportion to the bytes written.
    # Unlike a running total, that needs no state that processes would have to share.
    is_due = _RANDOM.random() * limit < _EVICTIONS_PER_LIMIT * len(content)
    if is_due and path.parent.name not in _NEVER_EVICTED:
        _evict_entries(path.parent, _EVICTION_TARGET_FRACTION * limit)


@contextmanager
def translate_write_errors(directory: Path) -> Iterator[None]:
    """Create a cache directory, and turn a failure to write there into `AffectmapError`."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise AffectmapError(
            f"The cache {directory} cannot be written: {error.strerror}. "
            "Set AFFECTMAP_CACHE to a writable directory with free space."
        ) from None


def _get_limit_bytes() -> float:
    value = os.environ.get("AFFECTMAP_CACHE_GB") or _DEFAULT_GB
    with suppress(ValueError):
        if float(value) >= 0:
            return float(value) * 1e9
    raise InputError(f"AFFECTMAP_CACHE_GB is {value!r}. Set it to a number, such as 5 or 0.5.")


def _evict_entries(directory: Path, max_bytes: float) -> None:
    """Delete the least recently used entries. Other processes may delete any meanwhile."""
    entries = []
    for entry in os.scandir(directory):
        with suppress(OSError):
            if not entry.name.startswith("."):  # Such a file is still being written.
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.name))
    for _, entry_bytes, name in sorted(entries, reverse=True):
        if (max_bytes := max_bytes - entry_bytes) < 0:
            with suppress(OSError):
                (directory / name).unlink()


def _compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)
