"""MSP-Podcast (releases 1.6 to 2.0, and WHiSER) and MSP-IMPROV, which share codes and label lines.

A clip's line and a rater's line are, in this order:

    <file name>; A; A:6.200000; V:1.600000; D:5.000000;
    <rater>; Angry; Angry,Annoyed; A:7.000000; V:1.000000; D:5.000000;
"""

import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from affectmap.avd.lexicon import normalize_word
from affectmap.avd.scale import DIMENSIONS, Scale
from affectmap.corpora.columns import (
    RowErrorFactory,
    Text,
    make_corruption_error,
    make_row_error_factory,
    map_distinct,
    normalize_published_ratings,
    parse_numbers,
    parse_sex,
    parse_split,
    parse_word,
    read_csv,
    read_lines,
    reject_first_invalid,
)
from affectmap.corpora.corpus import OTHER, Corpus
from affectmap.corpora.files import find_paths, locate_in_corpus, matches_header
from affectmap.inputs.schema import parse_name
from affectmap.inputs.spreadsheets import HeaderSpec
from affectmap.inputs.tables import read_table

_PODCAST_SCALE = Scale(1, 7)
_DIMENSION_COLUMNS = {"arousal": "emoact", "valence": "emoval", "dominance": "emodom"}
_CONSENSUS_PATTERN = r"labels_con[sc]ensus\.csv"
_DETAILED_PATTERN = r"labels_detailed\.csv"
_BLOCKS_PATTERN = r"labels\.txt"
_PARTITIONS_PATTERN = r"partitions?\.txt"

_IMPROV_SCALE = Scale(1, 5)
_IMPROV_NAME_PATTERN = (
    r"^MSP-IMPROV-(?P<sentence>S\d\d(?P<intended>[AHSN]))-(?P<speaker>[FM]0(?P<session>\d))"
    r"-(?P<recording>[A-Z])-\w+$"
)

_NO_AGREEMENT_CODE = "X"
_WORDS = {
    "A": "angry",
    "C": "contemptuous",
    "D": "disgusted",
    "F": "fearful",
    "H": "happy",
    "N": "neutral",
    "O": OTHER,
    "S": "sad",
    "U": "surprised",
}
_SECONDARY_WORDS = {
    *_WORDS.values(),
    *("amused", "annoyed", "concerned", "confused"),
    *("depressed", "disappointed", "excited", "frustrated"),
}
_DIMENSIONS_PATTERN = (
    r"^(?P<arousal>[^;]*);\s*V:(?P<valence>[^;]*);\s*D:(?P<dominance>[^;]*)(?:;|$)"
)


def find_podcast_label_files(root: Path) -> list[Path]:
    """Return the label files of the current release, never those kept from earlier ones."""
    for directory_patterns in (["labels?", "labels?"], ["labels?"], []):
        if consensus := find_paths(root, *directory_patterns, _CONSENSUS_PATTERN):
            return find_paths(
                consensus[0].parent, f"{_CONSENSUS_PATTERN}|{_DETAILED_PATTERN}|{_BLOCKS_PATTERN}"
            )
    return []


def read_msp_podcast(root: Path) -> Corpus:
    """Read MSP-Podcast, or a corpus in its layout. Test3 has no labels, and is left out."""
    label_directory = find_podcast_label_files(root)[0].parent
    clips = _read_consensus(find_paths(label_directory, _CONSENSUS_PATTERN)[0])
    clips["audio"] = locate_in_corpus(root, ("Audios/" + clips["id"] + ".wav").tolist())
    if "split" not in clips and (partitions := find_paths(root, _PARTITIONS_PATTERN)):
        clips["split"] = map_distinct(clips["id"], _read_partitions(partitions[0]).get)

    ratings = None
    detailed = find_paths(label_directory, _DETAILED_PATTERN)
    if sources := detailed or find_paths(label_directory, _BLOCKS_PATTERN):
        ratings = normalize_published_ratings(_read_ratings(sources[0]), _PODCAST_SCALE, sources[0])
    return Corpus.from_tables(
        root.name, "msp-podcast", clips, ratings, _PODCAST_SCALE
    ).drop_orphan_ratings()


def _read_consensus(path: Path) -> pd.DataFrame:
    required = ("filename", "emoclass", *_DIMENSION_COLUMNS.values())
    table = read_table(path, HeaderSpec(required))
    table.require(*required)
    ids = _parse_ids(pd.Series(table.get_text("filename"), dtype="str"))
    reject_first_invalid(
        ids.duplicated() | (ids == ""), ids, table.make_error, "is an empty or duplicate clip name"
    )

    clips = _parse_consensus(pd.Series(table.get_text("emoclass"), dtype="str"), table.make_error)
    clips = clips.assign(
        id=ids, **{name: table.parse_numbers(key) for name, key in _DIMENSION_COLUMNS.items()}
    )
    for name, key, parse_cell in (
        ("speaker", "spkrid", parse_name),
        ("sex", "gender", parse_sex),
        ("split", "split_set", parse_split),
    ):
        if key in table:
            clips[name] = map_distinct(table.get_text(key), parse_cell)
    return normalize_published_ratings(clips, _PODCAST_SCALE, path)


def _parse_ids(files: Text) -> Text:
    return files.str.strip().str.removesuffix(".wav")


def _read_partitions(path: Path) -> dict[str, str | None]:
    fields = (line.partition(";") for line in read_lines(path))
    return {file.strip().removesuffix(".wav"): parse_split(split) for split, _, file in fields}


def _read_ratings(path: Path) -> pd.DataFrame:
    """Read ratings in text blocks, or in a table's packed or wide form."""
    if path.suffix.lower() == ".txt":
        lines = read_lines(path)
        return _parse_blocks(lines, make_row_error_factory(path, lines))[1]

    rows = read_csv(path).rename(columns=lambda name: name.strip().lower())
    rows = rows.rename(columns={"workers": "workerid"})
    error = make_row_error_factory(path, rows)
    if {"filename", "emodetail"} <= set(rows.columns):
        parsed = _parse_lines(rows["emodetail"], error)
        return _build_ratings(parsed, _parse_ids(rows["filename"]))

    wide_columns = {"filename", "workerid", "emoclass_major", "emoclass_second"}
    wide_columns.update(_DIMENSION_COLUMNS.values())
    if missing := sorted(wide_columns - set(rows.columns)):
        raise make_corruption_error(path, f"it has neither EmoDetail nor {', '.join(missing)}")
    return pd.DataFrame(
        {
            "id": _parse_ids(rows["filename"]),
            "rater": map_distinct(rows["workerid"], parse_name),
            "word": map_distinct(rows["emoclass_major"], _parse_primary_word),
            "secondary": map_distinct(rows["emoclass_second"], _parse_secondary_words),
            **{name: parse_numbers(rows[key], error) for name, key in _DIMENSION_COLUMNS.items()},
        }
    )


def find_improv_label_files(root: Path) -> list[Path]:
    """Return the label file, whose name the publisher misspelled in some copies."""
    return [
        path for path in find_paths(root, r"evalua?tion\.txt") if matches_header(path, rb"-IMPROV-")
    ]


def read_msp_improv(root: Path) -> Corpus:
    """Read MSP-IMPROV. `word` is the perceived emotion, and `intended` the acted one."""
    path = find_improv_label_files(root)[0]
    lines = read_lines(path)
    blocks, ratings = _parse_blocks(lines, make_row_error_factory(path, lines))
    blocks, ratings = (
        _normalize_improv_labels(blocks, path),
        _normalize_improv_labels(ratings, path),
    )

    error = make_row_error_factory(path, blocks)
    fields = blocks["id"].str.extract(_IMPROV_NAME_PATTERN)
    is_invalid = fields["speaker"].isna() | blocks["id"].duplicated()
    reject_first_invalid(is_invalid, blocks["name"], error, "is an invalid or duplicate clip name")
    audio_directory = next((directory.name for directory in find_paths(root, "audios?")), ".")
    files = [
        Path(
            audio_directory, f"session{clip.session}/{clip.sentence}/{clip.recording}/{name}.wav"
        ).as_posix()
        for name, clip in zip(blocks["id"], fields.itertuples(), strict=True)
    ]
    clips = blocks[["id", *DIMENSIONS]].join(_parse_consensus(blocks["choices"], error))
    clips = clips.join(fields[["speaker", "session", "recording"]]).assign(
        audio=locate_in_corpus(root, files),
        sex=map_distinct(fields["speaker"].str[0], parse_sex),
        intended=_parse_consensus(fields["intended"], error)["word"],
    )
    return Corpus.from_tables(root.name, "msp-improv", clips, ratings, _IMPROV_SCALE)


def _normalize_improv_labels(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Map ids to the audio's names and ratings to 0–1. Arousal is stored with 1 as active."""
    table = normalize_published_ratings(table, _IMPROV_SCALE, path)
    ids = table["id"].str.replace("^UTD-", "MSP-", regex=True)
    return table.assign(id=ids, arousal=1 - table["arousal"])


def _parse_consensus(codes: Text, error: RowErrorFactory) -> pd.DataFrame:
    """Return `word` and `no_agreement` for clips' one-letter codes."""
    is_known = codes.isin([*_WORDS, _NO_AGREEMENT_CODE, ""])
    reject_first_invalid(~is_known, codes, error, f"is none of the categories {' '.join(_WORDS)} X")
    return pd.DataFrame(
        {"word": map_distinct(codes, _WORDS.get), "no_agreement": codes == _NO_AGREEMENT_CODE}
    )


def _parse_primary_word(cell: str) -> str | None:
    """Read a rater's primary choice. `Other-<free text>` is other, as in the publisher's vote."""
    return OTHER if cell.strip().lower().startswith(OTHER) else parse_word(cell)


def _parse_secondary_words(cell: str) -> str | None:
    """Read a rater's secondary choices, with all free text as other."""
    words = [word for word in map(normalize_word, re.split("[,;]", cell)) if word]
    return ",".join(dict.fromkeys(w if w in _SECONDARY_WORDS else OTHER for w in words)) or None


def _parse_lines(lines: Text, error: RowErrorFactory) -> pd.DataFrame:
    """Return `name`, `choices` and the stored dimensions, for lines of either kind."""
    # Free text can hold anything, so the numbers are found from the end of the line.
    reject_first_invalid(~lines.str.contains(";.*A:"), lines, error, "has no ratings")
    head, tail = _split_once(lines, "A:", last=True)
    name, choices = _split_once(head + ";", ";")

    codes, tails = tail.factorize()
    stored = pd.Series(tails).str.extract(_DIMENSIONS_PATTERN).take(codes).set_axis(lines.index)
    reject_first_invalid(stored["arousal"].isna(), lines, error, "does not end in A:, V: and D:")
    parsed = pd.DataFrame({"name": name.str.strip(), "choices": choices.str.strip("; ")})
    return parsed.assign(**{name: parse_numbers(stored[name], error) for name in DIMENSIONS})


def _build_ratings(parsed: pd.DataFrame, ids: Text) -> pd.DataFrame:
    """Convert raters' parsed lines to ratings, on the corpus's own scale."""
    choices = parsed["choices"]
    return parsed[list(DIMENSIONS)].assign(
        id=ids,
        rater=map_distinct(parsed["name"], parse_name),
        word=map_distinct(choices, lambda cell: _parse_primary_word(cell.partition(";")[0])),
        secondary=map_distinct(
            choices, lambda cell: _parse_secondary_words(cell.partition(";")[2])
        ),
    )


def _parse_blocks(lines: Text, error: RowErrorFactory) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Read clips' lines, each followed by its raters' lines.

    Returns:
        The clips' lines, parsed and with an `id`, and the ratings.
    """
    parsed = _parse_lines(lines, error)
    is_clip = parsed["name"].str.endswith((".wav", ".avi"))
    parsed["id"] = parsed["name"].str[:-4].where(is_clip).ffill()
    reject_first_invalid(parsed["id"].isna(), lines, error, "comes before any clip's line")
    return parsed[is_clip], _build_ratings(parsed[~is_clip], parsed["id"][~is_clip])


def _split_once(cells: Text, separator: str, *, last: bool = False) -> tuple[Text, Text]:
    """Split every cell in two. Arrow does this ten times as fast as `Series.str.partition`."""
    parts = pc.split_pattern(pa.array(cells), separator, max_splits=1, reverse=last)
    left, right = (pc.list_element(parts, i).to_pandas().set_axis(cells.index) for i in (0, 1))
    return left, right
