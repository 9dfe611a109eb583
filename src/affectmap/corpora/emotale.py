"""EmoTale: acted Danish and English, with every rater's columns side by side in one table."""

import re
from pathlib import Path

import pandas as pd

from affectmap.avd.scale import DIMENSIONS, Scale
from affectmap.corpora.columns import (
    Text,
    compute_plurality,
    map_distinct,
    normalize_ratings,
    parse_sex,
)
from affectmap.corpora.corpus import Corpus
from affectmap.corpora.files import find_paths, locate_in_corpus, matches_header
from affectmap.errors import InputError
from affectmap.inputs.spreadsheets import HeaderSpec
from affectmap.inputs.tables import MISSING_MARKERS, TextTable, read_table

_SCALE = Scale(1, 5)
_WORDS = {"A": "angry", "B": "bored", "H": "happy", "N": "neutral", "S": "sad"}
_LANGUAGES = {"DK": "Danish", "EN": "English"}
_NAME_PATTERN = r"^(?P<id>(?P<language>DK|EN)_(?P<speaker>\d{3})_[ABHNS]_\d+)(?:\.\w+)?$"


def find_label_files(root: Path) -> list[Path]:
    """Return `annotations.csv`, unless it is an unrelated manifest of the same name."""
    return [
        path for path in find_paths(root, r"annotations\.csv") if matches_header(path, rb"a1_A")
    ]


def read_emotale(root: Path) -> Corpus:
    """Read the corpus. `word` is the enacted emotion, and `perceived` the raters' majority."""
    table = read_table(find_label_files(root)[0], HeaderSpec(("file", "a1_a", "gt_emotion")))
    if not len(table):
        raise InputError(f"{table.path} has a header but no rows.")
    clips = pd.Series(table.get_text("file"), dtype="str").str.extract(_NAME_PATTERN)
    if (is_invalid := clips["id"].isna() | clips["id"].duplicated()).any():
        raise table.make_error(
            int(is_invalid.argmax()),
            "file must be a name such as DK_900_A_1.wav, listed only once.",
        )

    raters = [name[:-2] for name in table.names if re.fullmatch(r"a\d+_a", name)]
    ratings = pd.concat([_read_rater_columns(table, rater, clips["id"]) for rater in raters])
    ratings = ratings.dropna(subset=["word", *DIMENSIONS], how="all").sort_index(kind="stable")
    votes = compute_plurality(clips["id"], ratings)
    clips = clips.join(ratings.groupby(level=0)[list(DIMENSIONS)].mean()).assign(
        audio=locate_in_corpus(root, [f"wav/{clip}.wav" for clip in clips["id"]]),
        word=_read_words(table, "gt_emotion"),
        no_agreement=votes["no_agreement"],
        perceived=votes["word"],
        language=map_distinct(clips["language"], _LANGUAGES.get),
        sex=map_distinct(clips["speaker"], _read_speaker_sexes(root).get),
    )
    return Corpus.from_tables(root.name, "emotale", clips, ratings, _SCALE)


def _read_rater_columns(table: TextTable, rater: str, ids: Text) -> pd.DataFrame:
    ratings = pd.DataFrame({"id": ids, "rater": rater, "word": _read_words(table, f"{rater}_cat")})
    for name in DIMENSIONS:
        values = table.parse_numbers(f"{rater}_{name[0]}")
        ratings[name] = normalize_ratings(values, name, _SCALE, table.make_error)
    return ratings


def _read_words(table: TextTable, column: str) -> Text:
    codes = [cell.upper() for cell in table.get_text(column)]
    for index, code in enumerate(codes):
        if code not in _WORDS and code.lower() not in MISSING_MARKERS:
            raise table.make_error(index, f"{column} is {code!r}. Use one of {', '.join(_WORDS)}.")
    return map_distinct(codes, _WORDS.get)


def _read_speaker_sexes(root: Path) -> dict[str, str | None]:
    sexes = {}
    for path in find_paths(root, r"speaker_info\.csv"):
        table = read_table(path, HeaderSpec(("speaker", "gender")))
        for speaker, sex in zip(table.get_text("speaker"), table.get_text("gender"), strict=True):
            sexes[speaker.zfill(3)] = parse_sex(sex)
    return sexes
