"""Pairs each recording with its annotation, from one file or a directory, without guessing."""

import logging
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from affectmap.audio.signal import Segment
from affectmap.errors import InputError
from affectmap.inputs.annotations.formats import ANNOTATION_SUFFIXES, read_annotations
from affectmap.inputs.annotations.segments import Annotation
from affectmap.inputs.paths import normalize_stem
from affectmap.utils.files import StrPath
from affectmap.utils.text import escape_control_characters

SegmentSource = StrPath | Annotation | Iterable[Sequence[Any]]
TierNames = str | Iterable[str]

_RTTM_SUFFIX = ".rttm"

_Directories = tuple[str, ...]
_Key = tuple[str, _Directories]  # A stem, and the last few directories above it.

logger = logging.getLogger("affectmap")


def pair_segments(
    files: Sequence[str | None],
    source: SegmentSource | None,
    tier: TierNames | None,
    speakers: StrPath | None = None,
    *,
    check_filesystem: bool = True,
) -> list[Annotation | None]:
    """Return an annotation for each recording, or None for each if no source is given.

    A recording without an unambiguous, readable annotation gets one with an `error_message`.

    Args:
        files: The recordings' paths, with None for an array or a stream.
        source: An annotation file, a directory of them, or tuples of start, end, speaker and text.
        tier: The TextGrid tiers to read.
        speakers: An RTTM file or a directory of them, which names the segments' speakers. Without
            `source`, its turns are the segments.
        check_filesystem: False if `files` are only names, as those of uploads are.

    Raises:
        InputError: A named file is unreadable, or describes one recording while there are several.
    """
    tier_names = [tier] if isinstance(tier, str) else list(tier or ())
    if tier_names and not isinstance(source, str | os.PathLike):
        raise InputError(f"The tier {tier_names[0]!r} is given, but `segments` names no TextGrid.")
    diarizations = None if speakers is None else _pair_speakers(files, speakers, check_filesystem)
    if isinstance(source, Annotation):  # It is paired already.
        return [source] * len(files)
    if source is None:
        return [None] * len(files) if diarizations is None else list(diarizations)

    if isinstance(source, str | os.PathLike):
        suffixes = list(ANNOTATION_SUFFIXES[:1] if tier_names else ANNOTATION_SUFFIXES)
        if speakers is not None:  # One directory may hold both transcripts and diarizations.
            suffixes.sort(key=lambda suffix: suffix == _RTTM_SUFFIX)
        annotations = _pair_path(files, Path(source), suffixes, tier_names, check_filesystem)
    else:
        annotations = _pair_unnamed(files, Annotation(_parse_tuples(source)), "A list of segments")
    _log_notices(annotations)
    if diarizations is None:
        return list(annotations)
    return list(map(_add_speaker_turns, annotations, diarizations))


def find_named_recordings(files: Sequence[str], path: StrPath) -> list[bool]:
    """Return whether the annotation file `path` itself names each recording, by name alone.

    Raises:
        InputError: The file cannot be read as an annotation.
    """
    annotations = read_annotations(path, check_filesystem=False)
    paired = _pair_named(files, annotations, Path(path), check_filesystem=False)
    return [annotation.error_message is None for annotation in paired]


def _pair_speakers(
    files: Sequence[str | None], speakers: StrPath, check_filesystem: bool
) -> list[Annotation]:
    path = Path(speakers)
    if path.suffix.lower() != _RTTM_SUFFIX and not path.is_dir():
        raise InputError(f"speakers must be an .rttm file or a directory of them, not {path}.")
    return _pair_path(files, path, [_RTTM_SUFFIX], (), check_filesystem)


def _add_speaker_turns(annotation: Annotation, diarization: Annotation) -> Annotation:
    if annotation.error_message:
        return annotation
    if diarization.error_message:
        return replace(
            annotation, error_message=diarization.error_message, speakers_path=diarization.path
        )
    if annotation.detects_speech:
        annotation = replace(annotation, segments=diarization.segments, detects_speech=False)
        return replace(annotation, speakers_path=diarization.path)
    return replace(annotation, speaker_turns=diarization.segments, speakers_path=diarization.path)


def _pair_path(
    files: Sequence[str | None],
    path: Path,
    suffixes: Sequence[str],
    tier_names: Sequence[str],
    check_filesystem: bool,
) -> list[Annotation]:
    if path.is_dir():
        return _pair_directory(files, path, suffixes, tier_names)
    annotations = read_annotations(path, tier_names, check_filesystem=check_filesystem)
    # An RTTM's file id is often a placeholder such as "waveform", and an array has no name.
    ignores_name = path.suffix.lower() == _RTTM_SUFFIX or None in files
    if None in annotations or (len(annotations) == len(files) == 1 and ignores_name):
        [annotation] = annotations.values()
        return _pair_unnamed(files, annotation, str(path))
    return _pair_named(files, annotations, path, check_filesystem=check_filesystem)


def _pair_unnamed(
    files: Sequence[str | None], annotation: Annotation, description: str
) -> list[Annotation]:
    if len(files) > 1:
        raise InputError(
            f"{description} is for one recording, and there are {len(files):,}. Name a directory "
            "with an annotation file for each, or a table with a file column."
        )
    return [annotation] * len(files)


def _pair_named(
    files: Sequence[str | None],
    annotations: Mapping[str | None, Annotation],
    path: Path,
    *,
    check_filesystem: bool,
) -> list[Annotation]:
    matcher = NameMatcher(
        filter(None, annotations),
        list(filter(None, files)),
        path.parent if check_filesystem else None,
    )
    paired = []
    for file in files:
        try:
            paired.append(annotations[matcher.find_name(file)])
        except MatchError as error:
            paired.append(Annotation(path=path, error_message=f"{path} {error}"))
    return paired


def _pair_directory(
    files: Sequence[str | None], directory: Path, suffixes: Sequence[str], tier_names: Sequence[str]
) -> list[Annotation]:
    paths = _list_annotation_files(directory, suffixes)
    matcher = NameMatcher(paths, list(filter(None, files)), directory)
    paired = []
    for file in files:
        try:
            path = paths[matcher.find_name(file)]
        except MatchError as error:
            paired.append(Annotation(error_message=f"{directory} {error}"))
            continue
        try:
            paired += _pair_path([file], path, suffixes, tier_names, check_filesystem=True)
        except InputError as error:
            paired.append(Annotation(path=path, error_message=str(error).rstrip(".")))
    return paired


def _list_annotation_files(directory: Path, suffixes: Sequence[str]) -> dict[str, Path]:
    """Return each recording's file in the preferred format, by relative path without suffix."""
    paths = [
        path
        for path in directory.rglob("[!.]*")
        if path.suffix.lower() in suffixes
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    ]
    if not paths:
        raise InputError(f"{directory} holds no annotation file: {', '.join(suffixes)}.")
    paths.sort(key=lambda path: (suffixes.index(path.suffix.lower()), path), reverse=True)
    return {path.relative_to(directory).with_suffix("").as_posix(): path for path in paths}


def _parse_tuples(rows: Iterable[Sequence[Any]]) -> list[Segment]:
    segments = []
    for row in rows:
        try:
            speaker, text, channel = list(row[2:]) + [None] * (5 - len(row))
            segment = Segment(float(row[0]), float(row[1]), speaker, text, channel)
        except (TypeError, ValueError, LookupError):
            raise InputError(f"The segment {row!r} is not (start, end, speaker, text).") from None
        if not (segment.channel is None or (type(segment.channel) is int and segment.channel > 0)):
            raise InputError(f"The fifth item of the segment {row!r} must be a channel, from 1.")
        if not segment.is_valid:
            raise InputError(f"The segment {row!r} must start at 0 or later, and end after that.")
        segments.append(segment)
    return segments


def _log_notices(annotations: Iterable[Annotation]) -> None:
    """Log each distinct notice once, since a directory's files tend to share their tiers."""
    paths_by_notice: dict[str, list[Path | None]] = {}
    for annotation in annotations:
        if annotation.notice:
            paths_by_notice.setdefault(annotation.notice, []).append(annotation.path)
    for notice, paths in paths_by_notice.items():
        others = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
        logger.warning("%s", escape_control_characters(f"{paths[0]}{others}: {notice}"))


class MatchError(LookupError):
    """No name is unambiguously the recording's. The message is a clause about the source."""


class _ParsedPath(NamedTuple):
    """`directories` and `stem` are normalized; `path` keeps its spelling."""

    path: PurePosixPath
    directories: _Directories
    stem: str

    def iter_keys(self) -> Iterator[_Key]:
        """Yield the stem with all of its directories, then with ever fewer of the last ones."""
        for index in range(len(self.directories) + 1):
            yield self.stem, self.directories[index:]


class NameMatcher:
    """Pairs by stem, and by the directories above it where a stem repeats on either side.

    Args:
        names: Paths of recordings, with or without an audio suffix, as a source lists them.
        files: All the recordings to pair.
        base_directory: The directory that `names` are relative to. None keeps the matcher from
            accessing the file system.
    """

    def __init__(
        self, names: Iterable[str], files: Sequence[str], base_directory: Path | None
    ) -> None:
        self._base_directory = base_directory
        self._by_location: dict[_Key, list[str]] = defaultdict(list)
        self._by_full_name: dict[_Key, list[str]] = defaultdict(list)
        self._by_partial_name: dict[_Key, list[str]] = defaultdict(list)
        for name in names:
            self._index_name(name)

        recordings = [_parse_path(os.path.abspath(file)) for file in files]
        self._paths = {recording.path for recording in recordings}
        levels = zip(*(recording.directories for recording in recordings), strict=False)
        self._common_depth = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
        # Formats of one recording, such as talk.mp4 and talk.wav, count once.
        self._recordings: dict[_Key, set[PurePosixPath]] = defaultdict(set)
        for recording in recordings:
            for key in recording.iter_keys():
                self._recordings[key].add(recording.path.parent / recording.path.stem)

    def find_name(self, file: str | None) -> str:
        """Return the name that belongs to the recording `file`, which is None for an array.

        Raises:
            MatchError: There is none, or the match is ambiguous.
        """
        if not file:
            raise MatchError("pairs segments by file name, and this audio has none")
        recording = _parse_path(os.path.abspath(file))
        if self._base_directory and (names := self._by_location.get(_get_location(file))):
            own_key = (recording.stem, recording.directories)
            return self._select_name(names, recording, own_key, is_same_directory=True)
        for key in recording.iter_keys():
            if names := self._by_full_name.get(key) or self._by_partial_name.get(key):
                mirrors_tree = key[1] == recording.directories[self._common_depth :]
                is_same_directory = mirrors_tree and key in self._by_full_name
                name = self._select_name(names, recording, key, is_same_directory=is_same_directory)
                if key not in self._by_full_name:
                    self._reject_sibling_name(name, file)
                return name
        raise MatchError(f"has no segments for {recording.path.stem}")

    def _index_name(self, name: str) -> None:
        if self._base_directory is not None:
            self._by_location[_get_location(self._base_directory / _to_posix(name))].append(name)
            if os.path.isabs(name) and os.path.isfile(name):
                return  # It is that file's, and no other's.
        parsed = _parse_path(name)
        self._by_full_name[parsed.stem, parsed.directories].append(name)
        for key in parsed.iter_keys():
            self._by_partial_name[key].append(name)

    def _select_name(
        self, names: list[str], recording: _ParsedPath, key: _Key, *, is_same_directory: bool
    ) -> str:
        """Return the only one of `names`, if no other recording has an equal claim to it."""
        path = recording.path
        if is_same_directory:
            for spelling in (path.name, path.stem):
                exact_names = [name for name in names if _to_posix(name).name == spelling]
                if len(exact_names) == 1:
                    return exact_names[0]
            key = (recording.stem, recording.directories)
        if len(names) > 1:
            raise MatchError(
                f"has segments for both {names[0]} and {names[1]}, and either could be "
                f"{path.name}; mirror the recordings' directories"
            )
        listed_path = path.parent / _to_posix(names[0]).name
        names_other_format = listed_path != path and listed_path in self._paths
        if names_other_format or len(self._recordings.get(key, ())) > 1:
            raise MatchError(
                f"has segments for {names[0]}, which could belong to another recording named "
                f"{path.stem}; mirror the recordings' directories"
            )
        return names[0]

    def _reject_sibling_name(self, name: str, file: str) -> None:
        """Reject `ann/take` for `bo/take.wav` if `ann/take.wav` exists, input or not."""
        if self._base_directory is None:
            return
        path, directory = Path(os.path.abspath(file)), _to_posix(name).parent
        for ancestor in path.parents:
            sibling = ancestor / directory / path.name
            if os.path.isfile(sibling) and os.path.realpath(sibling) != os.path.realpath(path):
                raise MatchError(f"has no segments for {path.stem}: {name} belongs to {sibling}")


def _get_location(path: str | Path) -> _Key:
    """Return the stem and real directory. A link keeps its own name, as in a download cache."""
    directory, name = os.path.split(path)
    parsed = _parse_path(os.path.join(os.path.realpath(directory), name))
    return parsed.stem, parsed.directories


def _to_posix(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))


def _parse_path(name: str) -> _ParsedPath:
    path = _to_posix(name)
    parts = (part for part in path.parent.parts if part != "..")
    directories = tuple(unicodedata.normalize("NFC", part).casefold() for part in parts)
    # pyannote replaces the spaces of a file id with underscores.
    return _ParsedPath(path, directories, "_".join(normalize_stem(path.name).split()))
