"""Parses an audformat database's `db.yaml`, and selects the tables that label the voice.

audEERING's databases keep other labels under the same schemes: CREMA-D has ratings of the silent
video and the actors' intended emotions, and EmoDB has laryngograph signals. Only the dotted parts
of a table's id tell them apart.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from affectmap.avd.scale import DIMENSIONS, Scale
from affectmap.corpora.columns import make_corruption_error

_FIELDS_BY_SCHEME = {
    **{name: name for name in DIMENSIONS},
    "activation": "arousal",
    "emotion": "word",
    "speaker": "speaker",
    "votes": "votes",
}
# audEERING's CREMA-D lists the categories that tied for most votes as emotion.0, emotion.1, ...
_TIED_WINNER_COLUMN = re.compile(r"emotion\.\d+")

LABEL_FIELDS = ("word", *DIMENSIONS)

_OTHER_MODALITIES = frozenset({"face", "multimodal", "audiovisual", "video", "visual", "laryngo"})
_INTENDED_LABELS = frozenset({"desired", "intended"})
_PARTITION_PARTS = frozenset({"train", "dev", "test", "gold_standard", "votes"})


@dataclass(frozen=True)
class Column:
    """A column with labels, vote counts or speakers.

    Attributes:
        id: Its name in the table.
        field: The corpus column that it fills, or `votes` if it counts votes for the word `id`.
        rater: Who gave these labels, or None for labels of the clip itself.
        scale: The scheme's range, if it has one.
        words: The words that whole-number labels stand for, if any.
    """

    id: str
    field: str
    rater: str | None
    scale: Scale | None
    words: Mapping[str, str]


@dataclass(frozen=True)
class TableHeader:
    """A table with labels, speakers or a split."""

    id: str
    is_segmented: bool
    split: str | None
    columns: tuple[Column, ...]


def read_header(path: Path) -> list[TableHeader]:
    """Return the tables with labels, speakers or a split, gold standards first."""
    try:
        header = yaml.safe_load(path.read_bytes())
        tables = [
            _parse_table(header, str(name), table) for name, table in header["tables"].items()
        ]
    except (OSError, yaml.YAMLError) as error:
        raise make_corruption_error(path, " ".join(str(error).split())) from None
    except (AttributeError, KeyError, TypeError):
        raise make_corruption_error(
            path, "its tables, schemes, raters and splits are inconsistent"
        ) from None
    relevant_tables = [table for table in tables if table.columns or table.split]
    return sorted(relevant_tables, key=lambda table: not is_gold_standard(table.id))


def is_gold_standard(table_id: str) -> bool:
    """Return whether a table holds aggregated labels, by audformat's naming convention."""
    return table_id.endswith("gold_standard")


def _parse_table(header: Any, table_id: str, table: Any) -> TableHeader:
    split = header["splits"][table["split_id"]].get("type") if "split_id" in table else None
    descriptions = {
        str(name): column or {} for name, column in (table.get("columns") or {}).items()
    }
    schemes = {name: column.get("scheme_id", name) for name, column in descriptions.items()}
    scheme_counts = Counter(schemes.values())

    columns = []
    for name, column in descriptions.items():
        field = _FIELDS_BY_SCHEME.get(str(schemes[name]).lower())
        rater_type = (
            header["raters"][column["rater_id"]].get("type") if "rater_id" in column else None
        )
        if field is None or rater_type == "machine":  # A model's predictions are not ratings.
            continue
        has_gold_standard = f"{table_id}.gold_standard" in header["tables"]
        if rater_type is None and has_gold_standard and _TIED_WINNER_COLUMN.fullmatch(name):
            continue
        is_individual = rater_type == "human" or (
            rater_type is None and scheme_counts[schemes[name]] > 1
        )
        is_individual = is_individual and field != "speaker" and not is_gold_standard(table_id)
        rater = str(column.get("rater_id", name)) if is_individual else None
        scheme = (header.get("schemes") or {}).get(schemes[name]) or {}
        columns.append(
            Column(name, field, rater, _parse_scale(scheme, field), _parse_words(scheme))
        )
    split = split if split in {"train", "dev", "test"} else None
    return TableHeader(table_id, table.get("type") == "segmented", split, tuple(columns))


def _parse_scale(scheme: Any, field: str) -> Scale | None:
    low, high = scheme.get("minimum"), scheme.get("maximum")
    return Scale(low, high) if field in DIMENSIONS and None not in (low, high) else None


def _parse_words(scheme: Any) -> dict[str, str]:
    labels = scheme.get("labels")
    pairs = labels.items() if isinstance(labels, dict) else ()
    return {str(k): word for k, word in pairs if isinstance(k, int) and isinstance(word, str)}


def get_family(table_id: str) -> str:
    """Return the part of an id that an annotation's splits, ratings and gold standard share."""
    return ".".join(part for part in table_id.split(".") if part not in _PARTITION_PARTS)


def select_tables(tables: Sequence[TableHeader], selected_id: str | None) -> list[TableHeader]:
    """Return the tables to read, without the columns that compete with the preferred labels.

    Args:
        tables: All tables of the database.
        selected_id: A table whose family's labels are to be used. The default is the voice as
            listeners heard it.
    """
    family = get_family(selected_id) if selected_id else None
    labeled_tables = filter(_get_label_fields, tables)
    selected = next((table for table in labeled_tables if get_family(table.id) == family), None)
    modalities = _get_parts(selected) & _OTHER_MODALITIES if selected else frozenset()
    voice_tables = [t for t in tables if _get_parts(t) & _OTHER_MODALITIES <= modalities]
    if any(map(_get_label_fields, voice_tables)):
        tables = voice_tables

    if selected:
        is_preferred = [get_family(table.id) == family for table in tables]
        # Individual ratings of the voice complement a selected gold standard, and vice versa.
        keeps_ratings = not (modalities or _get_parts(selected) & _INTENDED_LABELS)
        tables = _prefer_tables(tables, is_preferred, keeps_ratings=keeps_ratings)
    is_perceived = [not _get_parts(table) & _INTENDED_LABELS for table in tables]
    return _prefer_tables(tables, is_perceived, keeps_ratings=False)


def _prefer_tables(
    tables: Sequence[TableHeader], is_preferred: Sequence[bool], *, keeps_ratings: bool
) -> list[TableHeader]:
    """Drop from the other tables each field that a preferred table has."""
    pairs = list(zip(tables, is_preferred, strict=True))
    fields = {
        column.field
        for table, preferred in pairs
        for column in table.columns
        if preferred and column.field in LABEL_FIELDS
        if not (keeps_ratings and _is_rating(column))
    }
    if "word" in fields:
        fields.add("votes")

    def drop_columns(table: TableHeader) -> TableHeader:
        columns = [
            column
            for column in table.columns
            if column.field not in fields or (keeps_ratings and _is_rating(column))
        ]
        return replace(table, columns=tuple(columns))

    return [table if preferred else drop_columns(table) for table, preferred in pairs]


def _is_rating(column: Column) -> bool:
    return column.rater is not None or column.field == "votes"


def _get_parts(table: TableHeader) -> frozenset[str]:
    return frozenset(table.id.lower().split("."))


def _get_label_fields(table: TableHeader) -> set[str]:
    return {column.field for column in table.columns if column.field in LABEL_FIELDS}
