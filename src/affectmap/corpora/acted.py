"""CREMA-D, EmoDB and RAVDESS: acted speech, with the intended emotion in each file's name."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from affectmap.corpora.columns import (
    MAX_VOTE_COUNT,
    Text,
    compute_plurality,
    map_distinct,
    parse_word,
)
from affectmap.corpora.corpus import Corpus
from affectmap.corpora.files import find_paths
from affectmap.inputs.paths import list_directory, sort_audio_by_format
from affectmap.inputs.spreadsheets import HeaderSpec
from affectmap.inputs.tables import read_table

_CREMA_D_VOTES_PATTERN = r"voice_votes\.csv"
_CREMA_D_WORDS = ("angry", "disgusted", "fearful", "happy", "neutral", "sad")
# The letters are German: A is Angst and F is Freude.
_EMODB_WORDS = {
    "A": "fearful",
    "E": "disgusted",
    "F": "happy",
    "L": "bored",
    "N": "neutral",
    "T": "sad",
    "W": "angry",
}
_RAVDESS_WORDS = ("neutral", "calm", "happy", "sad", "angry", "fearful", "disgusted", "surprised")

logger = logging.getLogger("affectmap")


@dataclass(frozen=True)
class NamingScheme:
    """How a corpus names its recordings, and where it keeps them.

    Attributes:
        pattern: Matches a file's stem. Its named groups become columns.
        subdirectories: Where to look besides the root, as a regular expression for each level.
    """

    pattern: str
    subdirectories: Sequence[Sequence[str]]

    def find_recordings(self, root: Path) -> list[Path]:
        """Return the audio files whose stem matches `pattern`."""
        is_match = re.compile(self.pattern).fullmatch
        return [Path(file) for stem, file in self._list_audio(root) if is_match(stem)]

    def parse_names(self, root: Path) -> pd.DataFrame:
        """Return `id`, `audio` and the groups of `pattern`, for each clip's preferred format."""
        clips = pd.DataFrame(self._list_audio(root), columns=["id", "audio"], dtype="str")
        clips = clips.drop_duplicates("id").sort_values("id")
        fields = clips["id"].str.extract(f"^(?:{self.pattern})$")
        if (is_unmatched := fields.isna().all(axis=1)).any():
            logger.warning(
                "Skipping %d recordings whose names do not match the corpus's pattern, such as %s.",
                is_unmatched.sum(),
                clips["audio"][is_unmatched].iloc[0],
            )
        return clips.join(fields)[~is_unmatched].reset_index(drop=True)

    def _list_audio(self, root: Path) -> list[tuple[str, str]]:
        """Return the stem and path of each audio file, preferred formats first."""
        files = sort_audio_by_format(
            f"{directory}{os.sep}{name}"
            for levels in ([], *self.subdirectories)
            for directory in find_paths(root, *levels)
            for name in list_directory(directory)
        )
        return [(os.path.basename(file).rpartition(".")[0], file) for file in files]


CREMA_D = NamingScheme(
    r"(?P<speaker>\d{4})_(?P<sentence>[A-Z]{3})_(?P<word>ANG|DIS|FEA|HAP|NEU|SAD)"
    r"_(?P<intensity>LO|MD|HI|XX?)",
    [["audio(wav|mp3)?|wav"]],
)
EMODB = NamingScheme(
    r"(?P<speaker>\d\d)(?P<sentence>[ab]\d\d)(?P<word>[AEFLNTW])[a-z]", [["wav|audio"]]
)
# Only modality 03: the videos repeat the same takes.
RAVDESS = NamingScheme(
    r"03-(?P<vocal_channel>0[12])-(?P<word>0[1-8])-(?P<intensity>0[12])-(?P<sentence>\d\d)-\d\d"
    r"-(?P<speaker>\d\d)",
    [[r"actor_\d+"], ["audio_(speech|song)_actors.*", r"actor_\d+"]],
)


def find_crema_d_label_files(root: Path) -> list[Path]:
    """Return the recordings, whose names are the labels, and the listeners' votes."""
    recordings = CREMA_D.find_recordings(root)
    return recordings + find_paths(root, _CREMA_D_VOTES_PATTERN) if recordings else []


def read_crema_d(root: Path) -> Corpus:
    """Read CREMA-D. `perceived` is the listeners' plurality, if their votes are there."""
    clips = CREMA_D.parse_names(root)
    intensities = {"LO": "low", "MD": "medium", "HI": "high"}
    clips = clips.assign(
        id=_normalize_crema_d_ids(clips["id"]),
        word=map_distinct(clips["word"], parse_word),
        intensity=map_distinct(clips["intensity"], intensities.get),
        language="English",
    ).drop_duplicates("id")
    ratings = None
    if vote_files := find_paths(root, _CREMA_D_VOTES_PATTERN):
        ratings = _read_crema_d_votes(vote_files[0])
        votes = compute_plurality(clips["id"], ratings)
        clips = clips.join(votes.rename(columns={"word": "perceived"}))
    return Corpus.from_tables(root.name, "crema-d", clips, ratings).drop_orphan_ratings()


def _normalize_crema_d_ids(ids: Text) -> Text:
    """Repair the one name that ends in `_X`."""
    return ids.str.replace("_X$", "_XX", regex=True)


def _read_crema_d_votes(path: Path) -> pd.DataFrame:
    """Expand the vote counts, under each word's initial, into one anonymous rating a vote."""
    initials = [word[0] for word in _CREMA_D_WORDS]
    table = read_table(path, HeaderSpec(("filename", *initials)))
    ids = _normalize_crema_d_ids(pd.Series(table.get_text("filename"), dtype="str"))
    counts = np.column_stack([table.parse_numbers(initial) for initial in initials])
    if (is_invalid := ~np.isin(counts, range(MAX_VOTE_COUNT)).all(axis=1)).any():
        raise table.make_error(
            int(is_invalid.argmax()), "each word needs a count of votes, such as 0 or 7."
        )
    votes = pd.MultiIndex.from_product([ids, list(_CREMA_D_WORDS)], names=["id", "word"])
    return votes.repeat(counts.astype(int).ravel()).to_frame(index=False)


def read_emodb(root: Path) -> Corpus:
    """Read the Berlin Database of Emotional Speech."""
    clips = EMODB.parse_names(root)
    clips = clips.assign(word=map_distinct(clips["word"], _EMODB_WORDS.get), language="German")
    return Corpus.from_tables(root.name, "emodb", clips)


def read_ravdess(root: Path) -> Corpus:
    """Read the speech and song of RAVDESS."""
    clips = RAVDESS.parse_names(root)
    clips = clips.assign(
        word=map_distinct(clips["word"], lambda code: _RAVDESS_WORDS[int(code) - 1]),
        vocal_channel=map_distinct(clips["vocal_channel"], {"01": "speech", "02": "song"}.get),
        intensity=map_distinct(clips["intensity"], {"01": "normal", "02": "strong"}.get),
        sex=map_distinct(clips["speaker"], lambda actor: "male" if int(actor) % 2 else "female"),
        language="English",
    )
    return Corpus.from_tables(root.name, "ravdess", clips)
