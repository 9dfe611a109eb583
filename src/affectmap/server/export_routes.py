"""The routes that turn a client's rows and ratings into files and summaries."""

import codecs
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Literal

from fastapi import APIRouter, File, Form, HTTPException, Response, UploadFile
from fastapi.responses import FileResponse

import affectmap
from affectmap import Lexicon
from affectmap.avd.results import Cell, Result, Status, get_column_types
from affectmap.avd.scale import DIMENSIONS
from affectmap.errors import InputError
from affectmap.inputs.annotations.pairing import pair_segments
from affectmap.inputs.annotations.segments import Annotation
from affectmap.output.destination import DATA_FORMATS, TIMELINE_SUFFIXES
from affectmap.output.rows import write_rows
from affectmap.output.timelines.formats import render
from affectmap.server.schemas import (
    CollectionExport,
    Rating,
    SchemaT,
    SummaryRequest,
    TimelineExport,
    parse_json,
    to_lexicon,
)
from affectmap.server.service import Service, ServiceDep, UploadsDep

_RATING_COLUMNS: dict[str, type] = {
    **{"file": str, "start": float, "end": float, "speaker": str, "rater": str},
    **dict.fromkeys(DIMENSIONS, float),
    "channel": int,
}
_MAX_BYTES_PER_ROW = 6000  # A 32-bit posterior takes 3,900.

TimelineFormat = Literal[*TIMELINE_SUFFIXES]  # type: ignore[valid-type]

router = APIRouter()


def _make_download_response(content: bytes, file_name: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return Response(content, 200, headers, "application/octet-stream")


def _parse_rows_upload(schema: type[SchemaT], upload: UploadFile, service: Service) -> SchemaT:
    """Validate uploaded JSON with posteriors, unless its size implies too many rows."""
    if (upload.size or 0) > _MAX_BYTES_PER_ROW * service.limits.max_rows:
        raise HTTPException(413, service.limits.describe_row_limit())
    return parse_json(schema, upload.file.read())


def render_timeline_file(
    service: Service,
    output_format: str,
    results: Sequence[Result],
    seconds: float,
    lexicon: Lexicon,
    annotation: Annotation | None,
) -> Response:
    """Return one recording's results as a download.

    Raises:
        InputError: The recording could not be read, and the format has no `status` to say so.
    """
    errors = [result for result in results if result.status == Status.ERROR]
    fatal_errors = [error for error in errors if error.start is None or len(errors) == len(results)]
    if fatal_errors and output_format not in DATA_FORMATS:
        raise InputError(f"{fatal_errors[0].file} cannot be scored: {fatal_errors[0].message}.")
    content = render(
        output_format,
        results,
        seconds,
        words=lexicon,
        textgrid=annotation.textgrid if annotation else None,
        model_name=service.analyzer.model.name,
        model_id=service.analyzer.model_id,
    )
    return _make_download_response(content, f"timeline{TIMELINE_SUFFIXES[output_format]}")


@router.post("/export", response_class=Response)
def export_timeline(
    service: ServiceDep,
    uploads: UploadsDep,
    output_format: Annotated[TimelineFormat, Form(alias="format")],
    timeline_json: Annotated[
        UploadFile,
        File(alias="heard", description="JSON: `file`, `seconds`, `words` (lexicon rows), `rows`."),
    ],
    segments: Annotated[UploadFile | None, File(description="A TextGrid to copy.")] = None,
) -> Response:
    """Rows from `/hear` or `/live` as a file, in any words. The encoder does not run."""
    timeline = _parse_rows_upload(TimelineExport, timeline_json, service)
    lexicon, analyzer = service.check_word_count(to_lexicon(timeline.words)), service.analyzer
    stored = (row.to_result(timeline.file, analyzer) for row in timeline.rows)
    results = analyzer.relabel(stored, lexicon=lexicon)
    segments_path = uploads.save_document(segments, "segments") if segments else None
    [annotation] = pair_segments([timeline.file], segments_path, None, check_filesystem=False)
    return render_timeline_file(
        service, output_format, results, timeline.seconds, lexicon, annotation
    )


@router.post("/manifest", response_class=FileResponse)
def export_ratings(uploads: UploadsDep, ratings: list[Rating]) -> FileResponse:
    """Ratings as a manifest for `ratings`, `evaluate` and `train`."""
    path = uploads.directory / "ratings.csv"
    write_rows((rating.model_dump() for rating in ratings), _RATING_COLUMNS, "csv", path)
    return FileResponse(path, media_type="text/csv", filename=path.name)


@router.post("/collection/export", response_class=Response)
def export_collection(
    service: ServiceDep,
    uploads: UploadsDep,
    output_format: Annotated[Literal["csv", "xlsx"], Form(alias="format")],
    collection: Annotated[UploadFile, File(description="JSON: `words` (lexicon rows), `rows`.")],
) -> Response:
    """Rows from `/analyze` as one table for Excel, in any words. The encoder does not run."""
    export = _parse_rows_upload(CollectionExport, collection, service)
    lexicon, analyzer = service.check_word_count(to_lexicon(export.words)), service.analyzer
    stored = (row.to_result(row.file, analyzer) for row in export.rows)
    results = analyzer.relabel(stored, lexicon=lexicon)
    rows, column_types = [result.to_dict(lexicon) for result in results], get_column_types(lexicon)

    path = uploads.directory / "rows"
    if output_format == "csv":
        write_rows(rows, column_types, "csv", path)
        # Without a byte order mark, Excel reads a CSV file in the system's code page.
        return _make_download_response(codecs.BOM_UTF8 + path.read_bytes(), "affect.csv")
    write_rows(rows, column_types, "jsonl", path)  # Rounds as for every other format.
    cells = [list(json.loads(line).values()) for line in path.read_bytes().splitlines()]
    provenance = {
        "model": analyzer.model.name,
        "model_id": analyzer.model_id,
        "words": lexicon.sources,
    }
    sheets = {"clips": [list(column_types), *cells], "about": [*map(list, provenance.items())]}
    return _make_download_response(_encode_workbook(sheets), "affect.xlsx")


def _encode_workbook(sheets: Mapping[str, Iterable[Sequence[Cell]]]) -> bytes:
    """Return an .xlsx file with these rows on each sheet. Text never becomes a formula."""
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    workbook = Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            cells = [WriteOnlyCell(sheet) for _ in row]
            for cell, value in zip(cells, row, strict=True):
                if isinstance(value, str):
                    cell.value = ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", value)
                    cell.data_type = "s"
                else:
                    cell.value = value
            sheet.append(cells)
    workbook.save(file := io.BytesIO())
    return file.getvalue()


@router.post("/collection/summary", response_class=Response)
def summarize_collection(
    service: ServiceDep, uploads: UploadsDep, request: SummaryRequest
) -> Response:
    """What `affectmap summarize --format json` gives for these rows."""
    import pandas as pd

    if len(request.rows) > service.limits.max_rows:
        raise HTTPException(413, service.limits.describe_row_limit())
    rows = pd.DataFrame([row.model_dump(mode="json") for row in request.rows])
    path = uploads.directory / "summary.json"
    affectmap.summarize(rows, by=request.by).write(path)
    return Response(path.read_bytes(), media_type="application/json")
