"""Replacing the files of a model directory without losing the old model or the user's work.

The directory itself is never renamed, since it may be a mount point or the working directory.
Instead, the new files are committed together as a subdirectory, which readers prefer, and then
copied into the directory one by one.
"""

import json
import logging
import os
import secrets
import shutil
import tempfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from affectmap.errors import InputError
from affectmap.utils.files import StrPath, atomic_write

INDEX, HEAD, CALIBRATION = "model.json", "head.safetensors", "reference.safetensors"
MIXTURE, NETWORK = "mixture.safetensors", "network.onnx"
LEXICON, ENCODER, FRAME_PROJECTION = "lexicon.csv", "encoder.onnx", "reduction.safetensors"
MODEL_FILES = (INDEX, HEAD, CALIBRATION, MIXTURE, NETWORK, LEXICON, ENCODER, FRAME_PROJECTION)

_PENDING = ".pending-model"

logger = logging.getLogger("affectmap")


def locate_files(directory: Path) -> Path:
    """Return where the model's files are: in `directory`, unless a save was interrupted."""
    return directory / _PENDING if (directory / _PENDING).is_dir() else directory


def check_output_directory(output: StrPath) -> None:
    """Raise `InputError` unless a model can be saved in `output`, replacing at most a model."""
    directory = Path(output).resolve()
    if directory.exists() and not _accepts_model(directory):
        raise InputError(f"{output} exists and is not a model. Name a new or empty directory.")
    ancestor = next(path for path in (directory, *directory.parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=ancestor).close()
    except OSError as error:
        raise InputError(
            f"{output} cannot be written: {ancestor}: {error.strerror}. Name another directory."
        ) from None


def replace_files(output: StrPath, files: Mapping[str, bytes]) -> None:
    """Make `files` the model in `output`. Other files and an edited lexicon are kept."""
    check_output_directory(output)
    directory = Path(output).resolve()
    directory.mkdir(parents=True, exist_ok=True)
    _apply_pending(directory)
    if (edited := _read_edited_lexicon(directory)) not in (None, files.get(LEXICON)):
        logger.warning(
            "Keeping %s, which may have been edited. For the definitions from this training, "
            "delete it and train again.",
            Path(output) / LEXICON,
        )
    temporary = _make_temporary_path(directory)
    try:
        temporary.mkdir()
        for name, content in {**files, **({} if edited is None else {LEXICON: edited})}.items():
            (temporary / name).write_bytes(content)
        temporary.rename(directory / _PENDING)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
    _apply_pending(directory)


def _accepts_model(directory: Path) -> bool:
    if not directory.is_dir():
        return False
    if all((locate_files(directory) / name).is_file() for name in (INDEX, CALIBRATION)):
        return True
    names = [path.name for path in directory.iterdir() if not path.name.startswith(".")]
    may_hold_other_files = directory == Path.cwd().resolve() or os.path.ismount(directory)
    return set(names).isdisjoint(MODEL_FILES) if may_hold_other_files else not names


def _read_edited_lexicon(directory: Path) -> bytes | None:
    """Return the lexicon file, unless it is missing or has the checksum that training recorded."""
    if not (directory / LEXICON).is_file():
        return None
    content = (directory / LEXICON).read_bytes()
    with suppress(OSError, ValueError, KeyError, TypeError):  # Format 1 has no such checksum.
        if json.loads((directory / INDEX).read_bytes())["lexicon_crc32"] == zlib.crc32(content):
            return None
    return content


def _apply_pending(directory: Path) -> None:
    pending = directory / _PENDING
    if not pending.is_dir():
        return
    for name in MODEL_FILES:
        if not (pending / name).exists():
            (directory / name).unlink(missing_ok=True)
            continue
        with atomic_write(directory / name) as temporary:
            shutil.copyfile(pending / name, temporary)
    shutil.rmtree(pending.rename(_make_temporary_path(directory)), ignore_errors=True)


def _make_temporary_path(directory: Path) -> Path:
    return directory / f".partial-{secrets.token_hex(4)}"
