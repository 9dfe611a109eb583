"""What routes depend on: the state that all requests share, and one request's uploads."""

import re
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated

import anyio
from fastapi import Depends, HTTPException, UploadFile
from starlette.requests import HTTPConnection

from affectmap import Analyzer, DecoderPool, Lexicon
from affectmap.audio.preview import is_longer_than
from affectmap.errors import AudioError, InputError
from affectmap.server.settings import Limits
from affectmap.utils.parallel import count_worker_threads

_MAX_IN_MEMORY_BYTES = 1 << 22  # For each request.


def _create_scoring_slots() -> anyio.Semaphore:
    return anyio.Semaphore(count_worker_threads())


@dataclass(frozen=True, eq=False)
class Service:
    """The shared state.

    Attributes:
        decoders: The processes that decode every upload, so that a crash cannot end the server.
        default_words: The words of a request that names none.
        vocabulary: All words that a request may name.
        scoring_slots: Limits how many recordings are scored at once.
    """

    analyzer: Analyzer
    decoders: DecoderPool
    default_words: Lexicon
    vocabulary: Lexicon
    limits: Limits
    scoring_slots: anyio.Semaphore = field(default_factory=_create_scoring_slots)

    def resolve_lexicon(self, words: str | None, lexicon_path: Path | None = None) -> Lexicon:
        """Return the words that a request chooses, or raise `InputError`."""
        if lexicon_path:
            return self.check_word_count(self.analyzer.words(words, lexicon_path))
        return self.check_word_count(self.vocabulary.select(words) if words else self.default_words)

    def check_word_count(self, lexicon: Lexicon) -> Lexicon:
        """Return `lexicon`, or raise `InputError` if it exceeds `max_words`."""
        if len(lexicon) > self.limits.max_words:
            raise InputError(
                f"There are {len(lexicon):,} words, and the server takes up to "
                f"{self.limits.max_words}. Choose fewer, or use the command line."
            )
        return lexicon


async def _get_service(connection: HTTPConnection) -> Service:
    service: Service = connection.app.state.service
    return service


ServiceDep = Annotated[Service, Depends(_get_service)]


async def acquire_scoring_slot(connection: HTTPConnection) -> AsyncIterator[None]:
    """A dependency that makes a route wait for a free scoring slot."""
    async with connection.app.state.service.scoring_slots:
        yield


def get_upload_name(upload: UploadFile) -> str:
    return upload.filename or "upload"


class UploadStore:
    """Saves uploads under generated names, so that a client's file name never reaches the disk.

    Attributes:
        exit_stack: Closed after the response. It also deletes `directory`.
    """

    def __init__(self, exit_stack: ExitStack, service: Service) -> None:
        self.exit_stack, self._service = exit_stack, service
        self._client_names: dict[Path, str] = {}
        self._free_memory_bytes = _MAX_IN_MEMORY_BYTES

    @cached_property
    def directory(self) -> Path:
        """The request's temporary directory, which is created on first use."""
        return Path(self.exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="affectmap-")))

    def load_audio(self, upload: UploadFile) -> bytes | Path:
        """Return the bytes of a short recording, and save any other."""
        if not upload.size or upload.size > self._free_memory_bytes:
            return self.save_audio(upload)
        self._free_memory_bytes -= upload.size
        content = upload.file.read()
        self._check_duration(content, upload)
        return content

    def save_audio(self, upload: UploadFile) -> Path:
        """Save a recording without a suffix, so that it cannot be read as a manifest."""
        path = self._save(upload, f"audio-{len(self._client_names):06}")
        self._check_duration(path, upload)
        return path

    def save_document(self, upload: UploadFile, stem: str) -> Path:
        """Save a lexicon or an annotation with its suffix, which determines its format."""
        suffix = re.search(r"\.[A-Za-z]{1,10}\Z", get_upload_name(upload))
        return self._save(upload, stem + (suffix[0] if suffix else ".txt"))

    def restore_client_names(self, message: str) -> str:
        """Return `message` with the client's file names in place of the saved paths."""
        for path, name in self._client_names.items():
            message = message.replace(str(path), name)
        return message

    def _check_duration(self, source: Path | bytes, upload: UploadFile) -> None:
        limits = self._service.limits
        if is_longer_than(source, limits.max_seconds, self._service.decoders):
            raise HTTPException(413, limits.describe_duration_limit(get_upload_name(upload)))

    def _save(self, upload: UploadFile, name: str) -> Path:
        path = self.directory / name
        with path.open("wb") as file:
            shutil.copyfileobj(upload.file, file)
        self._client_names[path] = get_upload_name(upload)
        return path


async def _open_upload_store(connection: HTTPConnection) -> AsyncIterator[UploadStore]:
    with ExitStack() as exit_stack:
        uploads = UploadStore(exit_stack, connection.app.state.service)
        try:
            yield uploads
        except InputError as error:
            raise InputError(uploads.restore_client_names(str(error))) from None
        except AudioError as error:
            raise InputError(f"The recording cannot be read: {error}.") from None


UploadsDep = Annotated[UploadStore, Depends(_open_upload_store)]
