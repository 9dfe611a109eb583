"""Resolves paths, directories, wildcards and the names in a table to files on disk."""

import glob
import os
import sqlite3
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from affectmap.inputs.tables import TABLE_SUFFIXES
from affectmap.utils.files import StrPath

_AUDIO_EXTENSIONS = """wav flac aiff aif opus ogg m4a mp3 webm mp4 3gp aac ac3 aifc amr ape asf au
avi caf flv m4b m4v mka mkv mov mp2 mpeg mpg mts mxf oga ogv rf64 sph spx w64 wave wma wmv wv"""
AUDIO_SUFFIXES = tuple(f".{extension}" for extension in _AUDIO_EXTENSIONS.split())
"""What a search finds, in order of preference. A file that is named is recognized by content."""

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

_MAX_NAMES_IN_MEMORY = 10_000

_PathFilter = Callable[[str], bool]

# Where Common Voice and LJSpeech keep the audio that their tables list by name.
_AUDIO_SUBDIRECTORIES = ("clips", "wavs")
_AUDIO_SUFFIX_SET = frozenset(AUDIO_SUFFIXES)


def is_audio_name(path: str) -> bool:
    return path.lower().endswith(AUDIO_SUFFIXES)


def get_archive_suffix(path: str) -> str | None:
    """Return the suffix that makes `path` the name of a shard or a manifest."""
    return next(filter(path.lower().endswith, (*TAR_SUFFIXES, *TABLE_SUFFIXES)), None)


def find_audio(paths: Iterable[StrPath], is_match: _PathFilter = is_audio_name) -> Iterator[str]:
    """Search directories, and expand the wildcards that Windows shells do not.

    Any other path is yielded as given, so that a missing file or a directory without audio gets
    its own `error` row.
    """
    for path in (os.fspath(given) for given in paths):
        found = False
        for match in _expand_wildcard(path):
            for file in _search_tree(match, set(), is_match) if os.path.isdir(match) else [match]:
                found = True
                yield file
        if not found:
            yield path


def _expand_wildcard(path: str) -> Iterable[str]:
    if os.path.lexists(path) or not glob.has_magic(path):
        return [path]
    return _sort_names(glob.iglob(path))


def _search_tree(root: str, visited_roots: set[Path], is_match: _PathFilter) -> Iterator[str]:
    """Search a directory or a link's target, unless it lies within one of `visited_roots`."""
    real_path = Path(os.path.realpath(root))
    if visited_roots.isdisjoint([real_path, *real_path.parents]):
        visited_roots.add(real_path)
        yield from _walk_directory(root, real_path, visited_roots, is_match)


def _walk_directory(
    directory: str, real_path: Path, visited_roots: set[Path], is_match: _PathFilter
) -> Iterator[str]:
    try:
        with os.scandir(directory) as entries:
            visible = (entry for entry in entries if not entry.name.startswith("."))
            # A final NUL marks a directory without changing the order of the names.
            marked_names = _sort_names(
                entry.name + "\0" * _is_directory(entry) for entry in visible
            )
    except OSError:
        yield directory  # It gets an `error` row, and the rest is still scored.
        return
    for marked_name in marked_names:
        name = marked_name.rstrip("\0")
        path = os.path.join(directory, name)
        if name == marked_name:
            yield from filter(is_match, [path])
        elif os.path.islink(path):
            yield from _search_tree(path, visited_roots, is_match)
        elif real_path / name not in visited_roots:
            yield from _walk_directory(path, real_path / name, visited_roots, is_match)


def _is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # Such as a link to itself.
        return False


def _sort_names(names: Iterator[str]) -> Iterable[str]:
    """Like `sorted`, but on disk if there are many, since one directory can hold millions."""
    first_names = list(islice(names, _MAX_NAMES_IN_MEMORY))
    if len(first_names) < _MAX_NAMES_IN_MEMORY:
        return sorted(first_names)
    database = sqlite3.connect("", check_same_thread=False)
    encoded = ([name.encode(errors="surrogatepass")] for name in chain(first_names, names))
    database.execute("CREATE TABLE names (name BLOB)")
    database.executemany("INSERT INTO names VALUES (?)", encoded)

    def iter_sorted() -> Iterator[str]:
        with closing(database):
            for (name,) in database.execute("SELECT name FROM names ORDER BY name"):
                yield name.decode(errors="surrogatepass")

    return iter_sorted()


class ResolvedPath(NamedTuple):
    """The location of a listed recording.

    Attributes:
        path: Where the recording is or, if it was not found, where it should be.
        base_directory: The absolute directory that a relative name starts from.
    """

    path: str
    base_directory: str | None


class PathResolver:
    """Finds the recordings that one table lists.

    A relative name is tried beside the table, in `clips/` and `wavs/` there, and then in the
    working directory. In each, a file with the same stem in another audio format matches too.

    Args:
        table_path: The table.
        list_directories: List each directory once and stat no file. That is faster on a network
            drive, but takes memory for each file.
    """

    def __init__(self, table_path: StrPath, *, list_directories: bool = False) -> None:
        directory = os.path.dirname(os.fspath(table_path))
        subdirectories = (os.path.join(directory, name) for name in _AUDIO_SUBDIRECTORIES)
        directories = dict.fromkeys([directory, *filter(os.path.isdir, subdirectories), ""])
        self._directories = {path: os.path.abspath(path) for path in directories}
        self._list_directories = list_directories
        self._index = DirectoryIndex()

    def resolve(self, name: str, base_directory: str | None = None) -> ResolvedPath:
        """Find the file `name`, in which `/` and `\\` both separate directories.

        Args:
            name: The path as the table lists it.
            base_directory: The directory to try first, from the column of that name.
        """
        portable_name = name.replace("\\", "/").replace("/", os.sep)
        if portable_name.startswith("~" + os.sep):
            name = portable_name = os.path.expanduser(portable_name)
        if os.path.isabs(portable_name):
            return ResolvedPath(self._find(name) or self._find(portable_name) or name, None)
        directories = self._directories
        if base_directory and os.path.isdir(base_directory):
            # A file that is gone from there must not be replaced by a namesake elsewhere.
            directories = {base_directory: os.path.abspath(base_directory)}
        for directory, absolute_directory in directories.items():
            for spelling in dict.fromkeys((name, portable_name)):
                if path := self._find(os.path.join(directory, spelling)):
                    return ResolvedPath(path, absolute_directory)
        directory, absolute_directory = next(iter(directories.items()))
        return ResolvedPath(os.path.join(directory, portable_name), absolute_directory)

    def _find(self, path: str) -> str | None:
        if not self._list_directories and os.path.isfile(path):
            return path
        return self._index.find(path)


class DirectoryListing:
    """The visible names in one directory."""

    def __init__(self, directory: StrPath) -> None:
        self.names = frozenset(list_directory(directory))

    @cached_property
    def audio_by_stem(self) -> dict[str, str]:
        """The name of each recording in its preferred format, by normalized stem."""
        return {normalize_stem(name): name for name in reversed(sort_audio_by_format(self.names))}


class DirectoryIndex:
    """Finds files by listing each directory once."""

    def __init__(self) -> None:
        self._listings: dict[str, DirectoryListing] = {}

    def find(self, path: str) -> str | None:
        """Return `path` if it exists, or else the same recording in another format or case."""
        parent, separator, name = path.rpartition(os.sep)
        directory = parent + separator
        if directory not in self._listings:
            self._listings[directory] = DirectoryListing(directory or os.curdir)
        listing = self._listings[directory]
        if name in listing.names:
            return path
        match = listing.audio_by_stem.get(normalize_stem(name))
        return match and directory + match


def get_base_directory(file: str | None) -> str | None:
    """Return the working directory if `file` is relative to it, or else None."""
    return os.getcwd() if file and not os.path.isabs(file) else None


def normalize_path(path: str) -> str:
    """Return an absolute path without `.` and `..`, so that two spellings of it are equal."""
    directory, name = os.path.split(path)
    if os.pardir in directory.split(os.sep):
        # Removing `..` as text would change the target if it follows a symbolic link.
        return os.path.join(os.path.realpath(directory), name)
    return os.path.abspath(path)


def list_directory(directory: StrPath) -> list[str]:
    """List a directory without hidden files, such as `._` metadata. A missing one is empty."""
    try:
        names = os.listdir(directory)  # A Path for each of 265,000 names is too slow.
    except (OSError, ValueError):
        return []
    return [name for name in names if not name.startswith(".")]


def sort_audio_by_format(names: Iterable[str]) -> list[str]:
    """Return the names of audio files only, in the order of `AUDIO_SUFFIXES`."""
    by_suffix: dict[str, list[str]] = {suffix: [] for suffix in AUDIO_SUFFIXES}
    for name in sorted(names):
        if (group := by_suffix.get("." + name.rpartition(".")[2].lower())) is not None:
            group.append(name)
    return list(chain.from_iterable(by_suffix.values()))


def normalize_stem(name: str) -> str:
    """Return what two copies of a recording have in common, across formats and file systems."""
    name = unicodedata.normalize("NFC", name).lower()
    stem, dot, extension = name.rpartition(".")
    return stem if dot + extension in _AUDIO_SUFFIX_SET else name
