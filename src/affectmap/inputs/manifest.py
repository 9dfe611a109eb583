"""A whole table that names audio, times or speakers, read by the shared schema."""

import logging
from pathlib import Path

from affectmap.inputs.paths import PathResolver, normalize_path
from affectmap.inputs.schema import (
    MANIFEST_HEADER,
    NameRegistry,
    Schema,
    TimeRange,
    parse_channel,
    parse_name,
    require_duration,
)
from affectmap.inputs.tables import TextTable, read_table
from affectmap.utils.files import StrPath
from affectmap.utils.text import unescape_formula

logger = logging.getLogger("affectmap")


class Manifest:
    """A table whose columns are accessed by field, such as `file` or `start`, not by title.

    The methods return one item for each row, and raise `InputError` with the file and row.
    """

    def __init__(self, table: TextTable) -> None:
        self.table = table
        self.schema = Schema(table.names)

    def __len__(self) -> int:
        return len(self.table)

    def __contains__(self, field: object) -> bool:
        return field in self.schema.columns

    def require(self, *fields: str) -> None:
        """Raise `InputError` unless the table has a column for each of these fields."""
        missing = [field for field in fields if field not in self]
        if {"start", "end"}.intersection(missing):
            self.read_spans()  # Its error about a time column in an unknown unit is more specific.
        self.table.require(*missing)

    def get_text(self, field: str) -> list[str]:
        """Return a field's cells, trimmed. An empty cell or an absent column gives ""."""
        if field not in self:
            return [""] * len(self)
        return list(map(unescape_formula, self.table.get_text(self.schema.columns[field])))

    def get_names(self, field: str) -> list[str | None]:
        """Return speakers or raters, each under the first of their spellings."""
        cells = self.get_text(field)
        registry = NameRegistry()
        names: dict[str, str | None] = {}
        for cell in dict.fromkeys(cells):
            name = parse_name(cell)
            names[cell] = name and registry.register(name)
        if merged := [f"{cell} is {name}" for cell, name in names.items() if name and name != cell]:
            logger.warning(
                "%s: %s names that differ in letter case or leading zeros are one person: %s.",
                self.table.path,
                field,
                ", ".join(merged[:10]),
            )
        return [names[cell] for cell in cells]

    def read_spans(self, *, allow_empty: bool = True) -> list[TimeRange]:
        """Return each row's start and end in seconds. `allow_empty` lets them be equal."""
        titles = self.schema.time_titles
        if not titles:
            return [(None, None)] * len(self)
        for title in titles:
            self.table.check_decimal_marks(title)
        rows = list(zip(*map(self.table.get_text, titles), strict=True))

        def parse_row(row: tuple[str, ...]) -> TimeRange:
            span = self.schema.parse_span(dict(zip(titles, row, strict=True)))
            if not allow_empty:
                require_duration(span)
            return span

        return self.table.parse_distinct(rows, parse_row)

    def read_channels(self) -> list[int | None]:
        """Return each row's channel, counted from 1, or None for the mix."""
        return self.table.parse_distinct(self.get_text("channel"), parse_channel)

    def read_files(self) -> list[str]:
        """Return each row's file as it is listed, which must not be empty."""
        self.require("file")
        files = self.get_text("file")
        if "" in files:
            raise self.table.make_error(
                files.index(""), "file is empty. Fill it in or delete the row."
            )
        return files

    def resolve_paths(self) -> list[str | None]:
        """Return the absolute path of each row's file, which may not exist. None if unnamed."""
        resolver = PathResolver(self.table.path.absolute(), list_directories=True)
        rows = list(zip(self.get_text("file"), self.get_text("base_directory"), strict=True))
        paths = {
            row: normalize_path(resolver.resolve(*row).path)
            for row in dict.fromkeys(rows)
            if row[0]
        }
        return [paths.get(row) for row in rows]


def read_manifest(path: StrPath) -> Manifest:
    """Read a table in any format of `read_table`.

    Raises:
        InputError: The file cannot be read as a table.
    """
    return Manifest(read_table(Path(path), MANIFEST_HEADER))
