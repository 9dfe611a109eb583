"""IEMOCAP: acted dialogues in five sessions, with one label file per dialogue."""

import math
import re
from pathlib import Path
from typing import Any

import pandas as pd

from affectmap.avd.lexicon import normalize_word
from affectmap.avd.scale import DIMENSIONS, Scale
from affectmap.corpora.columns import NO_AGREEMENT, parse_sex, parse_word, read_lines
from affectmap.corpora.corpus import Corpus
from affectmap.corpora.files import find_paths, locate_in_corpus
from affectmap.inputs.spreadsheets import RowError

_SCALE = Scale(1, 5)  # Values of 0.5 and 5.5 occur, and are kept.
_NUMBER = r"\d+(?:\.\d+)?"
_CLIP_LINE = re.compile(
    r"\[[^]]*\]\s+(?P<id>(?P<dialog>Ses0(?P<session>\d)[FM]_\S+)_(?P<sex>[FM])\d+)\s+(?P<code>\w+)"
    rf"\s+\[(?P<valence>{_NUMBER}),\s*(?P<arousal>{_NUMBER}),\s*(?P<dominance>{_NUMBER})\]"
)
_CATEGORY_LINE = re.compile(r"C-(?P<rater>E\d+):(?P<words>[^(]*)")
_ATTRIBUTE_LINE = re.compile(
    rf"A-(?P<rater>E\d+):\s*val\s*(?P<valence>{_NUMBER})?\s*;\s*act\s*(?P<arousal>{_NUMBER})?\s*;"
    rf"\s*dom\s*(?P<dominance>{_NUMBER})?\s*(?:;|\(|$)"
)

_Record = dict[str, Any]


def find_label_files(root: Path) -> list[Path]:
    """Return the dialogues' label files, but not the per-rater ones in subdirectories."""
    return find_paths(root, r"session\d", "dialog", "emoevaluation", r"ses\d\d.*\.txt")


def read_iemocap(root: Path) -> Corpus:
    """Read the corpus, without the actors' self-ratings."""
    clips: dict[str, _Record] = {}
    ratings: dict[tuple[str, str], _Record] = {}
    for path in find_label_files(root):
        _read_dialog(path, clips, ratings)
    files = [
        f"Session{clip['session']}/sentences/wav/{clip['dialog']}/{name}.wav"
        for name, clip in clips.items()
    ]
    table = pd.DataFrame(clips.values()).assign(audio=locate_in_corpus(root, files))
    return Corpus.from_tables(root.name, "iemocap", table, pd.DataFrame(ratings.values()), _SCALE)


def _read_dialog(
    path: Path, clips: dict[str, _Record], ratings: dict[tuple[str, str], _Record]
) -> None:
    """Add one file's clips and ratings. A rater's category line and attribute line share a row."""
    clip_id = ""
    lines = read_lines(path)
    for line_number, line in zip(lines.index, lines.tolist(), strict=True):
        if (match := _CLIP_LINE.match(line)) and match["id"] not in clips:
            clip_id = match["id"]
            clips[clip_id] = _parse_clip(match)
        elif clip_id and (match := _CATEGORY_LINE.match(line) or _ATTRIBUTE_LINE.match(line)):
            rater = match["rater"]
            rating = ratings.setdefault((clip_id, rater), {"id": clip_id, "rater": rater})
            rating |= (
                _parse_categories(match) if match.re is _CATEGORY_LINE else _parse_dimensions(match)
            )
        elif line.startswith(("[", "C-E", "A-E")):
            raise RowError(
                path,
                line_number,
                f"{line!r} is malformed or duplicated. Restore the file from the download.",
            )


def _parse_clip(match: re.Match[str]) -> _Record:
    return {
        "id": match["id"],
        # The letter in a dialogue's name is the actor with motion capture; the last is the speaker.
        "speaker": f"Ses0{match['session']}{match['sex']}",
        "word": parse_word(match["code"]),
        "no_agreement": match["code"] in NO_AGREEMENT,
        "session": match["session"],
        "dialog": match["dialog"],
        "sex": parse_sex(match["sex"]),
        **_parse_dimensions(match),
    }


def _parse_categories(match: re.Match[str]) -> _Record:
    words = [word for word in map(normalize_word, match["words"].split(";")) if word]
    return {"word": words[0] if words else None, "secondary": ",".join(words[1:]) or None}


def _parse_dimensions(match: re.Match[str]) -> _Record:
    return {name: _SCALE.to_unit(float(match[name] or math.nan)) for name in DIMENSIONS}
