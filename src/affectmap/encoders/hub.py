"""Checkpoints on the Hugging Face hub, read from the hub client's cache or by HTTP range."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from http import HTTPStatus
from pathlib import Path
from threading import Lock
from typing import Any

from huggingface_hub import HfApi, constants, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    build_hf_headers,
    hf_raise_for_status,
    http_backoff,
    http_stream_backoff,
)

from affectmap.encoders.checkpoint import (
    CONFIG_FILES,
    MODEL_CONFIG_FILE,
    PREPROCESSOR_CONFIG_FILE,
    PROCESSOR_CONFIG_FILE,
    SAFETENSORS_FILE,
    TORCH_FILE,
    Checkpoint,
    LocalCheckpoint,
    read_byte_range,
    require_weights,
)
from affectmap.encoders.settings import load_pins
from affectmap.errors import AffectmapError, ModelError
from affectmap.utils.cache import get_cache_path, read_entry, translate_write_errors, write_entry
from affectmap.utils.files import atomic_write

_METADATA_TIMEOUT_SECONDS = 15

# Files of the hub client's cache that failed verification. They are not ours to delete, so this
# process ignores them instead.
_damaged_paths: set[Path] = set()


class HubCheckpoint(Checkpoint):
    """A hub repository. Files that the hub client has cached are read without the network.

    Each downloaded range stays on disk until `discard`, so an interrupted download resumes. A
    checkpoint without a pin stays at the revision that it had on first use.
    """

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name = name
        self._downloads: dict[Path, str] = {}  # Each cache entry in use, and its source file.
        self._whole_file_lock = Lock()
        revision = revision or load_pins().get(name, {}).get("revision")

        listing_path = get_cache_path("downloads", name, revision)
        if (listing := read_entry(listing_path)) is None:
            with self._translate_errors():
                commit_and_files = _list_snapshot(name, revision) or _list_remote(name, revision)
            listing = json.dumps(commit_and_files).encode()
            write_entry(listing_path, listing)
        commit, self.files = json.loads(listing)
        self.revision = revision or commit
        require_weights(name, self.files)

    def read(self, file: str, start: int = 0, end: int | None = None) -> bytes:
        if path := _find_in_hub_cache(self.name, self.revision, file):
            return read_byte_range(path, start, end)
        entry_path = self._register_download(file, start, end)
        if (content := read_entry(entry_path)) is not None:
            return content
        whole_path = self._register_download(file, "whole")
        if not whole_path.exists():
            with self._translate_errors():
                content = self._request_range(file, start, end, whole_path)
        if content is None:
            return read_byte_range(whole_path, start, end)
        write_entry(entry_path, content)
        return content

    def discard(self, *, damaged: bool = False) -> None:
        for path, file in self._downloads.items():
            # A valid configuration stays, so that layers can be chosen offline.
            if damaged or file == SAFETENSORS_FILE:
                path.unlink(missing_ok=True)
        if damaged:
            paths = (_find_in_hub_cache(self.name, self.revision, file) for file in self.files)
            _damaged_paths.update(filter(None, paths))

    def download(self) -> LocalCheckpoint:
        """Fetch whole files into the hub client's cache, since torch's format has no index."""
        with self._translate_errors():
            paths = [
                HfApi().hf_hub_download(self.name, file, revision=self.revision)
                for file in (*CONFIG_FILES, TORCH_FILE)
                if file in self.files
            ]
        return LocalCheckpoint(Path(paths[0]).parent, self.name, self.revision)

    def _register_download(self, file: str, *key: object) -> Path:
        path = get_cache_path("downloads", self.name, self.revision, file, *key)
        self._downloads[path] = file
        return path

    def _request_range(
        self, file: str, start: int, end: int | None, whole_path: Path
    ) -> bytes | None:
        """Return the range, or None after saving the file because the server sent all of it."""
        headers = build_hf_headers()
        if end is not None:
            headers["Range"] = f"bytes={start}-{end - 1}"
        url = hf_hub_url(self.name, file, revision=self.revision)
        options: dict[str, Any] = {"headers": headers, "timeout": constants.HF_HUB_DOWNLOAD_TIMEOUT}
        # The first range is streamed, since the response may be the whole file. The others are
        # buffered, so that the client also retries a connection that fails in mid-response.
        with (
            http_stream_backoff("GET", url, **options)
            if start == 0
            else nullcontext(http_backoff("GET", url, **options))
        ) as response:
            hf_raise_for_status(response)
            if end is None or response.status_code == HTTPStatus.PARTIAL_CONTENT:
                return response.read()
            with self._whole_file_lock:  # A server may ignore `Range` (RFC 9110, section 14.2).
                if not whole_path.exists():
                    _save_chunks(response.iter_bytes(), whole_path)
        return None

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except AffectmapError:
            raise
        except Exception as error:  # The hub client's errors share no base class.
            reason = " ".join(str(error).split()) or type(error).__name__
            if _may_need_login(error):
                remedy = (
                    "Check the name. If the repository is private or gated, log in with "
                    "`hf auth login` or set HF_TOKEN."
                )
            else:
                remedy = (
                    "Check the name and the connection, then run the command again; "
                    "it goes on where it stopped. For an offline machine, run "
                    "`affectmap download` elsewhere and copy the cache."
                )
            raise ModelError(
                f"Cannot download {self.name} from Hugging Face ({reason}) into the cache "
                f"{get_cache_path('downloads').parents[1]}. {remedy}"
            ) from error


def open_checkpoint(name: str) -> Checkpoint:
    """Open the directory `name` if it exists, and otherwise the hub repository of that name."""
    path = Path(name).expanduser()
    if path.exists() or path.is_absolute() or name.startswith("."):
        return LocalCheckpoint(path.resolve())
    checkpoint = HubCheckpoint(name)
    return checkpoint if SAFETENSORS_FILE in checkpoint.files else checkpoint.download()


def _list_remote(name: str, revision: str | None) -> tuple[str | None, list[str]]:
    info = HfApi().model_info(name, revision=revision, timeout=_METADATA_TIMEOUT_SECONDS)
    return info.sha, [file.rfilename for file in info.siblings or ()]


def _list_snapshot(name: str, revision: str | None) -> tuple[str, list[str]] | None:
    """Return the commit and files of the hub client's snapshot, if it has all that is needed."""
    if not (config_path := _find_in_hub_cache(name, revision, MODEL_CONFIG_FILE)):
        return None
    # A saved or pinned revision is always read from safetensors.
    weight_files = (SAFETENSORS_FILE,) if revision else (SAFETENSORS_FILE, TORCH_FILE)
    files = [
        file for file in (*CONFIG_FILES, *weight_files) if _find_in_hub_cache(name, revision, file)
    ]
    # Loading only a model leaves its preprocessing out of the snapshot. That decides
    # `do_normalize`, so it must be cached or known to be absent. Whisper has no such setting.
    is_preprocessing_known = b'"whisper"' in config_path.read_bytes() or any(
        try_to_load_from_cache(name, file, revision=revision)
        for file in (PREPROCESSOR_CONFIG_FILE, PROCESSOR_CONFIG_FILE)
    )
    if is_preprocessing_known and any(file in files for file in weight_files):
        return config_path.parent.name, files
    return None


def _find_in_hub_cache(name: str, revision: str | None, file: str) -> Path | None:
    path = try_to_load_from_cache(name, file, revision=revision)
    return Path(path) if isinstance(path, str) and Path(path) not in _damaged_paths else None


def _save_chunks(chunks: Iterator[bytes], path: Path) -> None:
    with (
        translate_write_errors(path.parent),
        atomic_write(path) as temporary,
        temporary.open("wb") as file,
    ):
        file.writelines(chunks)


def _may_need_login(error: Exception) -> bool:
    if isinstance(error, RepositoryNotFoundError):  # The hub answers so for private ones too.
        return True
    return (
        isinstance(error, HfHubHTTPError) and error.response.status_code == HTTPStatus.UNAUTHORIZED
    )
