"""WebDataset shards: tar files of audio members with sidecar members, in any order.

A first pass indexes the sidecars in a temporary SQLite database, which spills to disk, so memory
does not grow with the shard. A second pass streams the audio.
"""

import lzma
import posixpath
import re
import sqlite3
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple

from affectmap.inputs.paths import is_audio_name
from affectmap.inputs.records import parse_json_object

_TEXT_SUFFIXES = (".json", ".txt", ".text", ".cls", ".lab", ".transcript", ".speaker")
_DOCUMENTATION_NAME = re.compile(r"(readme|licen[sc]e|copying)(\.\w+)?", re.IGNORECASE)
_MAX_TEXT_BYTES = 1 << 20
_MAX_AUDIO_BYTES = 1 << 30
_READ_ERRORS = (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError)
# Names are stored as bytes, because they need not be valid Unicode.
_SCHEMA = """
    CREATE TABLE members (position INTEGER PRIMARY KEY, group_name, name, content, error_message);
    CREATE TABLE samples (position INTEGER PRIMARY KEY, key, error_message);
    CREATE TABLE links (sample_position, extension, sidecar_position);
    CREATE INDEX links_by_sample ON links (sample_position);
"""


@dataclass(frozen=True)
class Sample:
    """An audio member with its metadata, or an error.

    Attributes:
        key: The name that the sample's members share. None if the error is about the whole shard.
        member_name: As the tar file stores it.
        audio: The member's bytes. None if there is an error.
        metadata: Each key of a JSON sidecar, and the text of each other sidecar by its extension.
    """

    key: str | None = None
    member_name: str | None = None
    audio: bytes | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    error_message: str | None = None


class _MemberError(Exception):
    """One member is unusable, and the others are not affected."""


def iter_samples(path: str) -> Iterator[Sample]:
    """Yield a sample for each audio member, and an error for each member that belongs to none.

    A truncated or corrupt shard yields the samples before the damage, and then an error.
    """
    # A generator may be resumed by another thread, though never by two at once.
    with closing(sqlite3.connect("", check_same_thread=False)) as index:
        index.executescript(_SCHEMA)
        member_count, error_message = _index_members(path, index)
        _link_sidecars(index, reports_orphans=error_message is None)
        last_name = None
        try:
            for position, (tar, member) in enumerate(islice(_iter_members(path), member_count)):
                if sample := _read_sample(index, position, tar, member):
                    yield sample
                last_name = member.name
        except _READ_ERRORS:
            error_message = _describe_damage(last_name)
    if error_message:
        yield Sample(error_message=error_message)


def _iter_members(path: str) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    """Yield the members other than directories and hidden metadata, such as macOS's `._a.wav`."""
    with tarfile.open(path) as tar:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # The cache grows with the shard.
            name = posixpath.basename(member.name)
            is_metadata = name.startswith("._") or (name[:1] == "." and not is_audio_name(name))
            if not (member.isdir() or is_metadata):
                yield tar, member
        # tarfile treats a corrupt or missing header as the end. A valid end is zeros only.
        file: Any = tar.fileobj
        file.seek(tar.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError
        if any(any(chunk) for chunk in iter(lambda: file.read(tarfile.RECORDSIZE), b"")):
            raise tarfile.ReadError


def _index_members(path: str, index: sqlite3.Connection) -> tuple[int, str | None]:
    """Store each member's name and any text. Return their count, and a message about damage."""
    member_count, last_name = 0, None
    try:
        for tar, member in _iter_members(path):
            name = posixpath.normpath(member.name)
            content, error_message = None, None
            if name.lower().endswith(_TEXT_SUFFIXES):
                try:
                    content = _read_member(tar, member, _MAX_TEXT_BYTES)
                except _MemberError as error:
                    error_message = str(error)
            group_name = _encode(_list_prefixes(name)[-1])  # Up to the first dot.
            row = (member_count, group_name, _encode(name), content, _encode(error_message))
            index.execute("INSERT INTO members VALUES (?, ?, ?, ?, ?)", row)
            member_count, last_name = member_count + 1, member.name
    except _READ_ERRORS:
        return member_count, _describe_damage(last_name)
    return member_count, None


def _link_sidecars(index: sqlite3.Connection, *, reports_orphans: bool) -> None:
    """Fill `samples` and `links`, one group of members at a time."""
    rows = index.execute("SELECT group_name, position, name FROM members ORDER BY 1, 2")
    for _, group in groupby(rows, itemgetter(0)):
        members = [_Member(position, _decode(name)) for _, position, name in group]
        matches, orphans = _match_sidecars(
            [member for member in members if is_audio_name(member.name)],
            [member for member in members if not is_audio_name(member.name)],
        )
        for member, match in matches.items():
            _insert_sample(index, member.position, match.key, match.error_message)
            for extension, sidecar in match.sidecars.items():
                link = (member.position, _encode(extension), sidecar.position)
                index.execute("INSERT INTO links VALUES (?, ?, ?)", link)
        for position, name in orphans if reports_orphans else ():
            if not _DOCUMENTATION_NAME.fullmatch(posixpath.basename(name)):
                message = f"{name} is not audio, and no audio member has its name"
                _insert_sample(index, position, posixpath.splitext(name)[0], message)


def _insert_sample(
    index: sqlite3.Connection, position: int, key: str, error_message: str | None
) -> None:
    row = (position, _encode(key), _encode(error_message))
    index.execute("INSERT INTO samples VALUES (?, ?, ?)", row)


def _read_sample(
    index: sqlite3.Connection, position: int, tar: tarfile.TarFile, member: tarfile.TarInfo
) -> Sample | None:
    """Return the member's sample, or None if it is the sidecar of another member."""
    query = "SELECT key, error_message FROM samples WHERE position = ?"
    if (row := index.execute(query, (position,)).fetchone()) is None:
        return None
    key, metadata = _decode(row[0]), {}
    try:
        if row[1]:
            raise _MemberError(_decode(row[1]))
        metadata = _read_metadata(index, position)
        return Sample(key, member.name, _read_member(tar, member, _MAX_AUDIO_BYTES), metadata)
    except _MemberError as error:
        return Sample(key, member.name, None, metadata, str(error))


def _read_metadata(index: sqlite3.Connection, position: int) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    for extension, name, content, error_message in index.execute(
        "SELECT extension, name, content, error_message FROM links "
        "JOIN members ON position = sidecar_position WHERE sample_position = ? ORDER BY position",
        (position,),
    ).fetchall():
        if error_message:
            raise _MemberError(_decode(error_message))
        if content is None:  # Such as an image.
            continue
        fields = _parse_sidecar(_decode(name), _decode(extension), content)
        speakers = {str(source["speaker"]) for source in (metadata, fields) if "speaker" in source}
        if len(speakers) > 1:
            raise _MemberError(f"{_decode(name)} and another sidecar name different speakers")
        metadata |= fields
    return metadata


def _parse_sidecar(name: str, extension: str, content: bytes) -> dict[str, Any]:
    if not name.lower().endswith(".json"):
        return {extension: content.decode("utf-8-sig", "replace").strip()}
    if (fields := parse_json_object(content)) is None:
        raise _MemberError(f"{name} is not a JSON object")
    return fields


def _read_member(tar: tarfile.TarFile, member: tarfile.TarInfo, max_bytes: int) -> bytes:
    if member.size > max_bytes:
        raise _MemberError(f"{member.name} is over {max_bytes >> 20:,} MiB; unpack it")
    file = tar.extractfile(member) if member.isfile() else None
    if file is None:
        raise _MemberError(f"{member.name} is a link; pack the file itself")
    return file.read()


def _describe_damage(last_name: str | None) -> str:
    location = f"after {last_name}" if last_name else "at its start"
    return f"the shard is damaged or truncated {location}; copy or download it again"


def _encode(text: str | None) -> bytes | None:
    return None if text is None else text.encode("utf-8", "surrogatepass")


def _decode(content: bytes) -> str:
    return content.decode("utf-8", "surrogatepass")


class _Member(NamedTuple):
    """A file in a shard. `position` counts from 0 and tells members of one name apart."""

    position: int
    name: str


@dataclass
class _SidecarMatch:
    """The sidecars of one audio member.

    Attributes:
        key: The part of the name that the audio shares with its sidecars, or else its stem.
        sidecars: By the rest of their names, such as `json` or `normalized.txt`.
        error_message: Why the match is ambiguous, if it is.
    """

    key: str
    sidecars: dict[str, _Member] = field(default_factory=dict)
    error_message: str | None = None


def _match_sidecars(
    audio_members: Sequence[_Member], sidecars: Sequence[_Member]
) -> tuple[dict[_Member, _SidecarMatch], list[_Member]]:
    """Match the members of one group, which come in the order of the shard.

    WebDataset groups the members whose names agree up to the first dot. `ep.01.wav` and `ep.02.wav`
    break that rule, so a sidecar goes to the audio that shares the most of its name.

    Returns:
        The match of each audio member, and the sidecars that belong to no audio.
    """
    audio_by_name = _group_by_name(audio_members)
    audio_names_by_prefix = defaultdict(list)
    for name in audio_by_name:
        for prefix in _list_prefixes(name):
            audio_names_by_prefix[prefix].append(name)
    matches = {member: _SidecarMatch(_get_stem(member.name)) for member in audio_members}

    # With dr.lee.wav beside dr.lee.json, dr.smith.json cannot describe dr.jones.wav.
    sidecar_stems = {_get_stem(member.name) for member in sidecars}
    paired_stems = sidecar_stems.intersection(map(_get_stem, audio_by_name))
    has_dotted_keys = any("." in posixpath.basename(stem) for stem in paired_stems)

    keyed_sidecars, orphans = [], []
    for name, copies in _group_by_name(sidecars).items():
        key = next((p for p in _list_prefixes(name) if p in audio_names_by_prefix), "")
        candidates = audio_names_by_prefix.get(key, [])
        if owner_names := list(_select_owners(name, key, candidates, has_dotted_keys)):
            keyed_sidecars.append((key, copies, owner_names))
        else:
            orphans += copies

    # A longer key comes later, and replaces a sidecar of the same kind that a group shares.
    for key, copies, owner_names in sorted(keyed_sidecars, key=lambda item: len(item[0])):
        for owner_name in owner_names:
            _attach_copies(key, copies, [matches[owner] for owner in audio_by_name[owner_name]])
    return matches, orphans


def _select_owners(
    sidecar_name: str, key: str, audio_names: Sequence[str], has_dotted_keys: bool
) -> Iterator[str]:
    """Yield those of `audio_names`, which all start with `key`, that the sidecar describes.

    After the key, a word names a kind of member, as in `a.meta.json` and `a.noisy.wav`. A number
    names another sample, as in `ep.02.json`.
    """
    sidecar_infix = _get_stem(sidecar_name)[len(key) + 1 :]
    has_exact_audio = any(_get_stem(name) == key for name in audio_names)
    for name in audio_names:
        audio_infix = _get_stem(name)[len(key) + 1 :]
        if not audio_infix:
            is_owner = not sidecar_infix[:1].isdigit()
        elif sidecar_infix:
            is_owner = not (has_dotted_keys or any(map(str.isdigit, sidecar_infix)))
        else:
            is_owner = not (has_exact_audio and audio_infix[0].isdigit())
        if is_owner:
            yield name


def _attach_copies(key: str, copies: Sequence[_Member], matches: Sequence[_SidecarMatch]) -> None:
    """Pair members that repeat a name in their order, as concatenated shards hold them."""
    name = copies[0].name
    for index, match in enumerate(matches):
        match.key = key
        if len(copies) == len(matches):
            match.sidecars[name[len(key) + 1 :]] = copies[index]
        else:
            match.error_message = (
                f"the shard has {len(copies)} of {name} for {len(matches)} of this audio member, "
                "so the match is ambiguous; give each sample its own name"
            )


def _group_by_name(members: Sequence[_Member]) -> dict[str, list[_Member]]:
    groups = defaultdict(list)
    for member in members:
        groups[member.name].append(member)
    return groups


def _get_stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def _list_prefixes(name: str) -> list[str]:
    """Return `d/a.b.c`, `d/a.b` and `d/a` for `d/a.b.c`."""
    prefixes = [name]
    while (stem := _get_stem(prefixes[-1])) != prefixes[-1]:
        prefixes.append(stem)
    return prefixes
