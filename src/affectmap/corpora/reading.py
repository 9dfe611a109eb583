"""Reads the corpora that a user names, after detecting their layouts from their files."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from affectmap.avd.scale import DIMENSIONS, Scale
from affectmap.corpora import acted, audformat, emotale, iemocap, msp
from affectmap.corpora.columns import parse_word
from affectmap.corpora.corpus import Corpus, merge_corpora
from affectmap.corpora.files import find_paths, list_directory_levels
from affectmap.corpora.manifest import join_ratings_files, read_manifest_corpus, read_rated_items
from affectmap.errors import InputError
from affectmap.inputs.manifest import read_manifest
from affectmap.inputs.paths import is_audio_name
from affectmap.output.destination import protect_inputs
from affectmap.utils.files import StrPath

_TableReader = Callable[[Path, Scale | None], Corpus]

_GENERIC_NAMES = ("manifest", "audio")  # Such a corpus is named after its parent directory.

logger = logging.getLogger("affectmap")


class Layout(NamedTuple):
    """The functions that handle one corpus layout. Both take the corpus's root directory.

    Attributes:
        find_label_files: Returns the files that identify the layout, or none.
        read: Reads the corpus.
    """

    find_label_files: Callable[[Path], list[Path]]
    read: Callable[[Path], Corpus]


# The first match wins, so layouts with label files come before those known by file names.
LAYOUTS = {
    "audformat": Layout(audformat.find_label_files, audformat.read_audformat),
    "IEMOCAP": Layout(iemocap.find_label_files, iemocap.read_iemocap),
    "MSP-Podcast": Layout(msp.find_podcast_label_files, msp.read_msp_podcast),
    "MSP-IMPROV": Layout(msp.find_improv_label_files, msp.read_msp_improv),
    "EmoTale": Layout(emotale.find_label_files, emotale.read_emotale),
    "CREMA-D": Layout(acted.find_crema_d_label_files, acted.read_crema_d),
    "EmoDB": Layout(acted.EMODB.find_recordings, acted.read_emodb),
    "RAVDESS": Layout(acted.RAVDESS.find_recordings, acted.read_ravdess),
}

_MANIFEST_PATTERN = r"manifest\.csv"
_MAX_ANCESTOR_LEVELS = 4  # From an IEMOCAP label file to the root.
_MAX_SEARCH_DEPTH = 2  # A download often unpacks into nested directories.


def read_corpus(paths: StrPath | Sequence[StrPath], *, scale: str | Scale | None = None) -> Corpus:
    """Read the labels of one corpus, or of several as one. No audio is needed.

    Args:
        paths: Directories in a known layout or with a `manifest.csv`, or manifests. A path may end
            in its own scale, as `mine.csv@1:7` does. Ratings tables about the same recordings
            share their clips.
        scale: The scale, such as `"1:7"`, of ratings that have none from their layout or path.

    Returns:
        The clips and their ratings.

    Raises:
        InputError: A path is not a corpus, its labels cannot be read without guessing, or one
            rater has different answers for a clip in two files.
    """
    return merge_corpora(read_corpora(paths, scale=scale))


def read_corpora(
    paths: StrPath | Sequence[StrPath], *, scale: str | Scale | None = None
) -> list[Corpus]:
    """Like `read_corpus`, but return the corpora separately, in order.

    Tables with a `rater` column that are about the same recordings form one corpus.
    """
    return _read_all(paths, scale, read_manifest_corpus)


def read_rated_words(
    paths: StrPath | Sequence[StrPath], *, scale: str | Scale | None = None
) -> Corpus:
    """As `read_corpus`, but a table needs only words and ratings, and each row is one item."""
    corpus = merge_corpora(_read_all(paths, scale, read_rated_items))
    if corpus.clips.dropna(subset="word")[list(DIMENSIONS)].isna().all(axis=None):
        raise InputError(
            f"{corpus.name} has no item with both a word and a rating of {', '.join(DIMENSIONS)}, "
            "so no word can be measured from it."
        )
    return corpus


def protect_corpora(output: Path | None, inputs: Iterable[StrPath | None]) -> None:
    """Raise `InputError` if `output` is one of `inputs`, or may be labels or audio of one."""
    if output is None or not output.exists():
        return
    for path, _ in map(_split_scale, filter(None, inputs)):
        protect_inputs(output, [path])
        root = path if _find_manifest(path) else None
        with suppress(InputError):  # A directory that is not a corpus, such as a model.
            if not root and path.exists() and (detected := _detect_layout(path)):
                root = detected[1]
        # No layout keeps labels in HTML or JSON, so such a file is an earlier report.
        is_report = output.suffix in (".html", ".json")
        if root and not is_report and output.resolve().is_relative_to(root.resolve()):
            raise InputError(f"{output} is a file of the corpus. Choose another `output`.")


def list_paths(*arguments: object) -> tuple[str, ...]:
    """Return the paths among `arguments` and their lists, without the data held in memory."""
    items = (item for x in arguments for item in (x if isinstance(x, list | tuple) else [x]))
    return tuple(os.fspath(item) for item in items if isinstance(item, str | os.PathLike))


def _read_all(
    paths: StrPath | Sequence[StrPath], scale: str | Scale | None, read_table: _TableReader
) -> list[Corpus]:
    if isinstance(scale, str):
        scale = Scale.parse(scale) if scale else None
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not given:
        raise InputError("Name at least one corpus.")
    corpora: dict[Path, Corpus] = {}
    for path, own_scale in map(_split_scale, given):
        if not path.exists():
            raise InputError(f"{path} does not exist. Name a corpus directory or a manifest file.")
        if path.is_file() and is_audio_name(path.name):
            raise InputError(f"{path} is a recording. Name a corpus directory or a manifest file.")
        source, corpus = _read_path(path, own_scale or scale, read_table)
        if source.resolve() in corpora:
            raise InputError(f"{source} is named twice, which would count every clip twice.")
        if corpus.name.lower() in _GENERIC_NAMES:
            corpus = replace(corpus, name=Path(os.path.abspath(source)).parent.name or corpus.name)
        if corpus.clips.empty:
            raise InputError(f"{source} has no labeled clips.")
        _warn_if_unused(own_scale, [corpus])
        corpora[source.resolve()] = corpus
    _warn_if_unused(scale, list(corpora.values()))
    return join_ratings_files(list(corpora.values()))


def _read_path(path: Path, scale: Scale | None, read_table: _TableReader) -> tuple[Path, Corpus]:
    """Return the root directory or the table that `path` stands for, and its corpus.

    A directory's manifest decides, since file names can resemble those of another corpus. A
    published layout, whose reader gives more columns, is used only if it agrees with the manifest.
    """
    manifest_path = _find_manifest(path)
    if manifest_path is None:
        if detected := _detect_layout(path):
            return detected[1], _read_layout(*detected, path, scale)
        return path, read_table(path, scale)
    with suppress(InputError):  # There is no published layout, or it cannot be read.
        detected = _detect_layout(path)
        if detected and (corpus := _read_if_consistent(*detected, manifest_path, scale)):
            return detected[1], corpus
    return manifest_path, read_table(manifest_path, scale)


def _read_layout(layout: Layout, root: Path, path: Path, scale: Scale | None) -> Corpus:
    """Only audformat may lack a scale, and only there does naming a file select its labels."""
    if layout is LAYOUTS["audformat"]:
        return audformat.read_audformat(root, scale, path if path.is_file() else None)
    return layout.read(root)


def _read_if_consistent(
    layout: Layout, root: Path, manifest_path: Path, scale: Scale | None
) -> Corpus | None:
    """Read a published layout, unless the manifest has other clips, other words or ratings."""
    table = read_manifest(manifest_path)
    if any(name in table for name in DIMENSIONS):
        return None
    if "word" not in table:
        return _read_layout(layout, root, root, scale)
    words = (parse_word(cell) or "" for cell in table.get_text("word"))
    listed_paths = (os.path.abspath(path or "") for path in table.resolve_paths())
    expected = dict(zip(listed_paths, words, strict=True))
    labeled_audio = {
        str(file) for file in layout.find_label_files(root) if is_audio_name(file.name)
    }
    if labeled_audio and not labeled_audio >= expected.keys():
        return None  # Reading would warn of skipping the recordings that the manifest lists.
    corpus = _read_layout(layout, root, root, scale)
    paths = (os.path.abspath(str(path)) for path in corpus.clips["audio"])
    published = dict(zip(paths, corpus.clips["word"].fillna(""), strict=True))
    return corpus if published == expected else None


def _split_scale(given: StrPath) -> tuple[Path, Scale | None]:
    match = re.fullmatch(r"(.+)@([^@/\\]*:[^@/\\]*)", os.fspath(given))
    if not match or Path(given).exists():
        return Path(given), None
    return Path(match[1]), Scale.parse(match[2])


def _warn_if_unused(scale: Scale | None, corpora: Sequence[Corpus]) -> None:
    if scale and all(corpus.scale not in (scale, None) for corpus in corpora):
        own = ", ".join(f"{corpus.name} is on {corpus.scale}" for corpus in corpora)
        logger.warning("The scale %s is not used: %s.", scale, own)


def _detect_layout(path: Path) -> tuple[Layout, Path] | None:
    """Return the layout and root directory of the corpus at `path`, or None for any other file.

    Args:
        path: The root, a directory above it, the directory of labels, or a label file.

    Raises:
        InputError: `path` is a directory with no corpus, or with several.
    """
    absolute_path = Path(os.path.abspath(path))  # Symbolic links stay unresolved, for the name.
    if enclosing := _find_enclosing_corpus(absolute_path):
        return enclosing
    if not absolute_path.is_dir():
        return None
    for directories in list_directory_levels(absolute_path, _MAX_SEARCH_DEPTH):
        corpora = [(match, root) for root in directories if (match := _match_layout(root))]
        if len(corpora) == 1:
            return corpora[0]
        if corpora:
            names = ", ".join(str(root.relative_to(absolute_path)) for _, root in corpora)
            raise InputError(f"{path} holds several corpora: {names}. Name the ones you mean.")
    tables = find_paths(path, r".*\.(csv|tsv|xlsx)")
    example = f" such as {tables[0]}" if tables else ""
    raise InputError(
        f"{path} is in no known layout ({', '.join(LAYOUTS)}). Give the root directory of one of "
        f"these, or a manifest file{example}."
    )


def _find_manifest(path: Path) -> Path | None:
    """Return the `manifest.csv` of `path`, if that is a directory with one."""
    return next(iter(find_paths(path, _MANIFEST_PATTERN)), None) if path.is_dir() else None


def _match_layout(root: Path) -> Layout | None:
    return next((layout for layout in LAYOUTS.values() if layout.find_label_files(root)), None)


def _find_enclosing_corpus(path: Path) -> tuple[Layout, Path] | None:
    """Find the corpus of which `path` is a label file, or the directory with all the labels."""
    is_directory = path.is_dir()
    for root in reversed(path.parents[:_MAX_ANCESTOR_LEVELS]):
        for layout in LAYOUTS.values():
            files = layout.find_label_files(root)
            holds_labels = is_directory and files and all(path in file.parents for file in files)
            if path in files or holds_labels:
                return layout, root
    return None
