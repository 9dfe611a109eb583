"""The routes that read the user's words, lexicons and annotation files for the page."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import numpy as np
from fastapi import APIRouter, File, Form, Query, Response, UploadFile

from affectmap.avd.lexicon import DEFAULT_SPREAD, Lexicon, Word, normalize_word
from affectmap.avd.results import Row
from affectmap.errors import InputError
from affectmap.inputs.annotations.formats import read_annotations
from affectmap.inputs.annotations.pairing import MatchError, NameMatcher, find_named_recordings
from affectmap.inputs.lexicon import format_lexicon, make_lexicon_rows
from affectmap.inputs.manifest import Manifest, read_manifest
from affectmap.inputs.tables import TABLE_SUFFIXES
from affectmap.server.schemas import (
    AnnotationMatch,
    RecordingNames,
    WordDefinition,
    parse_json,
    to_lexicon,
)
from affectmap.server.service import ServiceDep, UploadsDep
from affectmap.utils.text import escape_formula

# The map shows arousal and valence only, so a fixed dominance would keep a dragged word away from
# the points that it appears to cover.
_NEW_WORD_CENTER = (0.5, 0.5, np.nan)
# A .json file may be a transcript, which only the annotation reader knows.
_MANIFEST_SUFFIXES = frozenset(TABLE_SUFFIXES) - {".json"}

router = APIRouter()


@router.get("/word", response_model=WordDefinition)
def get_word(service: ServiceDep, name: Annotated[str, Query(max_length=200)]) -> Row:
    """A word in its canonical spelling. An unknown one is centered, and has any dominance."""
    name = normalize_word(name)
    # A saved lexicon would escape a formula, and --words would split at a comma.
    if not name or not name.isprintable() or escape_formula(name) != name or "," in name:
        raise InputError("A word cannot be empty, hold a comma, or begin with = + - or @.")
    covariance = DEFAULT_SPREAD**2 * np.eye(len(_NEW_WORD_CENTER))
    new_word = Word(name, np.array(_NEW_WORD_CENTER), covariance, "placed on the map")
    return make_lexicon_rows(Lexicon([service.vocabulary.get(name, new_word)]))[0]


@router.post("/lexicon/read", response_model=list[WordDefinition])
def read_lexicon_file(service: ServiceDep, uploads: UploadsDep, file: UploadFile) -> list[Row]:
    """The rows of a lexicon file, with every column filled in."""
    return make_lexicon_rows(service.resolve_lexicon(None, uploads.save_document(file, "lexicon")))


@router.post("/lexicon/write", response_class=Response)
def write_lexicon_file(words: list[WordDefinition]) -> Response:
    """Rows as a CSV file for `--lexicon`."""
    return Response(format_lexicon(to_lexicon(words)), media_type="text/csv")


@router.post("/annotations/match")
def match_annotation(
    uploads: UploadsDep,
    file: Annotated[UploadFile, File(description="A file of segments, or a table of speakers.")],
    names: Annotated[str, Form(description="JSON: the recordings' paths.")],
) -> AnnotationMatch:
    """Which recordings a file names. The paths are compared as text, and never opened."""
    recording_names = parse_json(RecordingNames, names).root
    path = uploads.save_document(file, "segments")
    if path.suffix.lower() in _MANIFEST_SUFFIXES:
        manifest = read_manifest(path)
        if "file" in manifest and "start" not in manifest:
            speakers = _match_speakers(manifest, recording_names)
            return AnnotationMatch(has_names=True, segments=[], speakers=speakers)
    return _match_segments(path, recording_names)


def _match_segments(path: Path, recording_names: Sequence[str]) -> AnnotationMatch:
    has_names = None not in read_annotations(path, check_filesystem=False)
    flags = find_named_recordings(recording_names, path)
    segments = [name for name, is_named in zip(recording_names, flags, strict=True) if is_named]
    return AnnotationMatch(has_names=has_names, segments=segments, speakers={})


def _match_speakers(manifest: Manifest, recording_names: Sequence[str]) -> dict[str, str]:
    """Return the speaker of each recording for which the manifest lists exactly one."""
    speakers_by_file = defaultdict(set)
    for file, speaker in zip(manifest.read_files(), manifest.get_names("speaker"), strict=True):
        if speaker:
            speakers_by_file[file].add(speaker)
    matcher = NameMatcher(speakers_by_file, recording_names, None)
    speakers = {}
    for name in recording_names:
        with suppress(MatchError):
            candidates = speakers_by_file[matcher.find_name(name)]
            if len(candidates) == 1:
                [speakers[name]] = candidates
    return speakers
