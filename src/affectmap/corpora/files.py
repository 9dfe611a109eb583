"""Finds a corpus's label files and recordings, in any letter case.

Each directory is listed once and no recording is opened, which is fast on a network drive.
"""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import pandas as pd

from affectmap.corpora.corpus import Corpus
from affectmap.errors import InputError
from affectmap.inputs.paths import (
    DirectoryIndex,
    DirectoryListing,
    list_directory,
    normalize_stem,
)

# Clips that their publishers label, but ship no sound for.
_NOT_SHIPPED = {"msp-podcast_1909_1017"}
_SHIPPED_EMPTY = {"1076_mti_sad_xx"}
_MAX_MISSING_LISTED = 50

logger = logging.getLogger("affectmap")


def find_paths(directory: Path, *patterns: str) -> list[Path]:
    """Return the paths in `directory` that match a regular expression per level, in any case."""
    found = [directory]
    for pattern in patterns:
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
        found = [
            parent / name for parent in found for name in list_directory(parent) if matches(name)
        ]
    return sorted(found)


def matches_header(path: Path, pattern: bytes) -> bool:
    """Return whether the top of a file has a match, for label files whose name is a common one."""
    try:
        with path.open("rb") as file:
            return bool(re.search(pattern, file.read(1024), re.IGNORECASE))
    except OSError:
        return False


def _list_subdirectories(directory: Path) -> list[Path]:
    """Return the directories inside `directory` that may hold current labels or audio."""
    _, names, _ = next(os.walk(directory), ("", [], []))
    return [
        directory / name
        for name in sorted(names)
        if not name.lower().startswith((".", "__macosx", "previous_releases"))
    ]


def list_directory_levels(directory: Path, depth: int) -> list[list[Path]]:
    """Return `[directory]`, its subdirectories, theirs, and so on for `depth` levels."""
    levels = [[directory]]
    for _ in range(depth):
        levels.append([child for parent in levels[-1] for child in _list_subdirectories(parent)])
    return levels


def locate_audio(directory: Path, files: Iterable[str]) -> list[str]:
    """Return the full path of each file, or of its copy in another format beside it."""
    index = DirectoryIndex()
    return [index.find(path) or path for path in _join_paths(directory, files)]


def locate_in_corpus(root: Path, files: Sequence[str]) -> list[str]:
    """Like `locate_audio`, but search all of `root` if no file is at its expected path."""
    index = DirectoryIndex()
    expected = _join_paths(root, files)
    found = [index.find(path) for path in expected]
    if not any(found):
        paths_by_stem: dict[str, str] = {}
        for directory in chain.from_iterable(list_directory_levels(root.absolute(), 5)):
            for stem, name in DirectoryListing(directory).audio_by_stem.items():
                paths_by_stem.setdefault(stem, f"{directory}{os.sep}{name}")
        if paths_by_stem:
            found = [
                paths_by_stem.get(normalize_stem(path.rpartition(os.sep)[2])) for path in expected
            ]
    return [match or path for match, path in zip(found, expected, strict=True)]


def _join_paths(directory: Path, files: Iterable[str]) -> list[str]:
    base = str(directory.absolute())
    return [os.path.join(base, file.replace("/", os.sep)) for file in files]


def require_audio(corpus: Corpus) -> Corpus:
    """Check that every clip has its recording, before any long work.

    Returns:
        The corpus without the few clips that their publishers are known to have left out.

    Raises:
        InputError: One error that counts all missing recordings and names the first of them.
    """
    if corpus.clips["audio"].isna().any():
        raise InputError(f"{corpus.name} names no recordings. Give it a file column.")
    index = DirectoryIndex()
    paths = corpus.clips["audio"].unique().tolist()
    missing, omitted = [], []
    for path in paths:
        # The index knows only exact names; the file system may accept other letter cases.
        absent = index.find(path) != path and not os.path.isfile(path)
        stem = normalize_stem(path.rpartition(os.sep)[2])
        if stem in _SHIPPED_EMPTY or (absent and stem in _NOT_SHIPPED):
            logger.warning("Excluding %s: its publisher ships no sound for it.", Path(path).stem)
            omitted.append(path)
        elif absent:
            missing.append(path)
    if missing:
        raise InputError(_describe_missing(corpus.name, missing, len(paths)))
    return corpus.select_clips(~corpus.clips["audio"].isin(omitted)) if omitted else corpus


def _describe_missing(name: str, missing: list[str], total: int) -> str:
    lines = missing[:_MAX_MISSING_LISTED]
    if rest := missing[_MAX_MISSING_LISTED:]:
        directories = pd.Series([path.rpartition(os.sep)[0] for path in rest]).value_counts()
        lines += [f"and {n:,} more in {directory}" for directory, n in directories.head(5).items()]
        if len(directories) > 5:
            lines.append(f"and {directories.iloc[5:].sum():,} more in other directories")
    return (
        f"{name}: {len(missing):,} of {total:,} recordings are missing. Restore them or "
        "remove their labels. Paths in a manifest are relative to the manifest.\n  "
        + "\n  ".join(lines)
    )
