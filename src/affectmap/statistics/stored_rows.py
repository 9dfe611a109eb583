"""Streaming readers of the files that `analyze` and `timeline` write."""

import io
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

from affectmap.errors import InputError
from affectmap.inputs.records import (
    DELIMITED_SUFFIXES,
    JSON_SUFFIXES,
    PARQUET_SUFFIXES,
    iter_records,
)
from affectmap.inputs.schema import MANIFEST_HEADER
from affectmap.inputs.spreadsheets import RowError
from affectmap.statistics.batches import (
    ColumnFilter,
    batch_records,
    filter_columns,
    has_result_columns,
    is_numeric_column,
    normalize_table,
)
from affectmap.utils.text import unescape_formula

_SUFFIXES = (*PARQUET_SUFFIXES, *JSON_SUFFIXES, *DELIMITED_SUFFIXES, ".xlsx")
_BLOCK_BYTES = 1 << 21
_PARQUET_BATCH_ROWS = 20_000
_RECORD_BATCH_ROWS = 1_000  # A record may hold an embedding.
_JSON_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), list: pa.list_(pa.float64())}

logger = logging.getLogger("affectmap")


def is_stored_output(path: str) -> bool:
    """Return whether `path` holds result rows, as opposed to audio, a shard or a manifest."""
    is_table = path.lower().endswith(_SUFFIXES) and os.path.isfile(path)
    return is_table and has_result_columns(read_column_names(path))


def read_column_names(path: str) -> list[str]:
    """Return the column names of a table."""
    if path.lower().endswith(PARQUET_SUFFIXES):
        return list(_read_parquet_schema(path).names)
    records = (record for _, record in iter_records(Path(path), MANIFEST_HEADER))
    valid_records = (record for record in records if not isinstance(record, RowError))
    return list(next(valid_records, {}))


def read_model_identity(path: str) -> tuple[str | None, str | None]:
    """Return the model's name and id from a Parquet file's metadata, or None for each."""
    is_parquet = path.lower().endswith(PARQUET_SUFFIXES)
    metadata = (_read_parquet_schema(path).metadata if is_parquet else None) or {}
    name, model_id = (metadata.get(key) for key in (b"affectmap.model", b"affectmap.model_id"))
    return name and name.decode(), model_id and model_id.decode()


def read_stored_batches(path: str, is_needed: ColumnFilter) -> Iterator[pa.Table]:
    """Yield the rows of a stored output as validated tables of bounded size.

    Raises:
        InputError: The file is damaged, or a row is invalid.
    """
    if path.lower().endswith(PARQUET_SUFFIXES):
        return _read_parquet(path, is_needed)
    if path.lower().endswith(JSON_SUFFIXES):
        return _read_text(path, is_needed, _parse_json_blocks)
    return map(_remove_formula_escapes, _read_text(path, is_needed, _parse_csv_blocks))


def _read_parquet_schema(path: str) -> pa.Schema:
    try:
        with open(path, "rb") as file:  # An open file, so that no path is taken for a URL.
            return pq.read_schema(file)
    except pa.ArrowException as error:
        raise _make_parquet_error(path, error) from None


def _make_parquet_error(path: str, error: Exception) -> InputError:
    return InputError(f"{path} is not valid Parquet ({error}). Copy or write it again.")


def _read_parquet(path: str, is_needed: ColumnFilter) -> Iterator[pa.Table]:
    with open(path, "rb") as file:
        try:
            parquet = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
            names = filter_columns(parquet.schema_arrow.names, is_needed)
            row_count = 0
            for batch in parquet.iter_batches(_PARQUET_BATCH_ROWS, columns=names):
                row_numbers = range(row_count + 1, row_count + len(batch) + 1)
                yield normalize_table(pa.table(batch), path, row_numbers)
                row_count += len(batch)
        except (pa.ArrowException, OSError) as error:
            raise _make_parquet_error(path, error) from None


def _read_text(
    path: str, is_needed: ColumnFilter, parse_blocks: Callable[..., Iterator[pa.Table]]
) -> Iterator[pa.Table]:
    """Parse with Arrow as far as the file is regular, and the remainder record by record.

    Arrow is several times faster. The record readers accept what a spreadsheet saves, and know
    the line number of an invalid row.
    """
    row_count = 0
    try:
        for table in parse_blocks(path, is_needed):
            yield normalize_table(table, path, range(len(table)))
            row_count += len(table)
    except (pa.ArrowException, InputError, UnicodeDecodeError) as error:
        logger.debug("%s is read by record after %d rows: %s", path, row_count, error)
        records = islice(_require_valid_records(path), row_count, None)
        yield from batch_records(records, is_needed, path, _RECORD_BATCH_ROWS)


def _require_valid_records(path: str) -> Iterator[tuple[int, Mapping[str, Any]]]:
    for row_number, record in iter_records(Path(path), MANIFEST_HEADER):
        if isinstance(record, RowError):
            raise record
        yield row_number, record


def _parse_csv_blocks(path: str, is_needed: ColumnFilter) -> Iterator[pa.Table]:
    _, first_record = next(_require_valid_records(path))
    names = filter_columns(first_record, is_needed)
    conversion = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()),
        include_columns=names,
        null_values=[""],
        strings_can_be_null=True,
    )
    with pa.OSFile(path) as file:
        reader = pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(use_threads=False, block_size=_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            conversion,
        )
        with reader:
            yield from map(pa.table, reader)


def _parse_json_blocks(path: str, is_needed: ColumnFilter) -> Iterator[pa.Table]:
    _, first_record = next(_require_valid_records(path))
    # An explicit schema, because Arrow would convert text that looks like a date.
    schema = pa.schema(
        (name, pa.float64() if is_numeric_column(name) else _JSON_TYPES.get(type(cell), "str"))
        for name, cell in first_record.items()
    )
    names = filter_columns(schema.names, is_needed)
    parsing = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error")
    with open(path, "rb") as file:
        while block := file.read(_BLOCK_BYTES) + file.readline():
            reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
            yield pyarrow.json.read_json(io.BytesIO(block), reading, parsing).select(names)


def _remove_formula_escapes(table: pa.Table) -> pa.Table:
    for index, column in enumerate(table.columns):
        if pa.types.is_string(column.type) and pc.any(pc.starts_with(column, "'")).as_py():
            cells = [cell and unescape_formula(cell) for cell in column.to_pylist()]
            table = table.set_column(index, table.field(index), pa.array(cells, pa.string()))
    return table
