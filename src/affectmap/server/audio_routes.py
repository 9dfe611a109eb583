"""The routes that take audio."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, File, Form, HTTPException, Response, UploadFile
from fastapi.responses import FileResponse, StreamingResponse

from affectmap import ClipResult, EndOfRecording
from affectmap.audio.preview import PEAKS_PER_SECOND, Waveform, is_longer_than, write_playable
from affectmap.avd.lexicon import Lexicon
from affectmap.avd.results import Row
from affectmap.errors import InputError
from affectmap.inputs.annotations.pairing import pair_segments
from affectmap.inputs.annotations.segments import Annotation
from affectmap.server.export_routes import TimelineFormat, render_timeline_file
from affectmap.server.schemas import RowsResponse, make_impression_fields, make_row_message
from affectmap.server.service import (
    Service,
    ServiceDep,
    UploadsDep,
    UploadStore,
    acquire_scoring_slot,
    get_upload_name,
)

router = APIRouter(dependencies=[Depends(acquire_scoring_slot)])

AudioUpload = Annotated[UploadFile, File(description="Audio or video in any common format.")]


@dataclass(frozen=True)
class _ScoringForm:
    """The fields that `/analyze` and `/timeline` share."""

    words: str | None
    lexicon: UploadFile | None
    baseline: list[UploadFile]

    def resolve_lexicon(self, service: Service, uploads: UploadStore) -> Lexicon:
        path = uploads.save_document(self.lexicon, "lexicon") if self.lexicon else None
        return service.resolve_lexicon(self.words, path)

    def save_baseline(self, uploads: UploadStore) -> list[Path]:
        return [uploads.save_audio(upload) for upload in self.baseline]


# It only collects the fields, since FastAPI would run a blocking dependency in a further thread.
async def _get_scoring_form(
    words: Annotated[str | None, Form(description="The words to tell apart: a,b,c.")] = None,
    lexicon: Annotated[UploadFile | None, File(description="Definitions of words.")] = None,
    baseline: Annotated[list[UploadFile] | None, File(description="The voice, calm.")] = None,
) -> _ScoringForm:
    return _ScoringForm(words, lexicon, baseline or [])


ScoringFormDep = Annotated[_ScoringForm, Depends(_get_scoring_form)]


@dataclass(frozen=True, eq=False)
class _TimelineRequest:
    path: Path
    name: str
    annotation: Annotation | None
    lexicon: Lexicon
    events: Iterator[ClipResult | EndOfRecording]


def _prepare_timeline(
    service: ServiceDep,
    uploads: UploadsDep,
    form: ScoringFormDep,
    file: AudioUpload,
    segments: Annotated[
        UploadFile | None, File(description="A TextGrid, RTTM, subtitles, transcript or table.")
    ] = None,
    speakers: Annotated[UploadFile | None, File(description="An RTTM of who speaks.")] = None,
    tier: Annotated[list[str] | None, Form(description="The TextGrid's tiers to score.")] = None,
    channels: Annotated[bool, Form(description="Each channel is a speaker.")] = False,
    hop: Annotated[float | None, Form(description="Seconds from row to row.")] = None,
) -> _TimelineRequest:
    lexicon = form.resolve_lexicon(service, uploads)
    path, name = uploads.save_audio(file), get_upload_name(file)
    segments_path = uploads.save_document(segments, "segments") if segments else None
    speakers_path = uploads.save_document(speakers, "speakers") if speakers else None
    [annotation] = pair_segments([name], segments_path, tier, speakers_path, check_filesystem=False)
    if annotation and annotation.error_message:
        raise InputError(f"{annotation.error_message}.")

    events = service.analyzer.timeline_each(
        path,
        lexicon=lexicon,
        baseline=form.save_baseline(uploads),
        hop=hop,
        segments=annotation,
        channels=channels,
    )
    uploads.exit_stack.callback(events.close)  # Stops the computation if the client disconnects.
    max_rows = service.limits.max_rows
    has_too_many_segments = annotation and len(annotation.segments) > max_rows
    if has_too_many_segments or (hop and is_longer_than(path, hop * max_rows, service.decoders)):
        raise HTTPException(413, service.limits.describe_row_limit())
    return _TimelineRequest(path, name, annotation, lexicon, events)


TimelineRequestDep = Annotated[_TimelineRequest, Depends(_prepare_timeline)]


def _make_rows_response(lexicon: Lexicon, rows: list[Row]) -> Response:
    """Serialize in this thread. FastAPI would validate a returned dict in a further one."""
    body = RowsResponse.model_validate({"words": list(lexicon), "rows": rows}).model_dump_json()
    return Response(body, media_type="application/json")


@router.post("/analyze", response_model=RowsResponse)
def analyze_uploads(
    service: ServiceDep,
    uploads: UploadsDep,
    form: ScoringFormDep,
    file: Annotated[list[UploadFile], File(description="One or more recordings.")],
    impressions: Annotated[bool, Form(description="Add each row's `impression`.")] = False,
) -> Response:
    """A row for each recording. One that cannot be read has the status `error`."""
    lexicon = form.resolve_lexicon(service, uploads)
    audio = [uploads.load_audio(upload) for upload in file]
    results = service.analyzer.analyze(audio, lexicon=lexicon, baseline=form.save_baseline(uploads))
    rows = [
        replace(result, file=get_upload_name(upload)).to_dict(lexicon)
        for result, upload in zip(results, file, strict=True)
    ]
    if impressions:
        for row, result in zip(rows, results, strict=True):
            assert isinstance(result, ClipResult)
            row |= make_impression_fields(result, is_exact=True)
    return _make_rows_response(lexicon, rows)


@router.post("/timeline", response_model=RowsResponse)
def compute_timeline(
    service: ServiceDep,
    request: TimelineRequestDep,
    output_format: Annotated[TimelineFormat | None, Form(alias="format")] = None,
) -> Response:
    """A row for each segment of speech; or, given a `format`, a file of them.

    A recording that cannot be read gets an `error` row, or the status 422 if the `format` is an
    annotation or a figure.
    """
    *rows, end = request.events
    assert isinstance(end, EndOfRecording)
    results = [replace(row, file=request.name) for row in rows if isinstance(row, ClipResult)]
    lexicon, annotation, seconds = request.lexicon, request.annotation, end.seconds
    if output_format:
        return render_timeline_file(service, output_format, results, seconds, lexicon, annotation)
    return _make_rows_response(lexicon, [result.to_dict(lexicon) for result in results])


@router.post("/hear", response_class=StreamingResponse)
def stream_timeline(service: ServiceDep, request: TimelineRequestDep) -> StreamingResponse:
    """A timeline as JSON Lines while it is computed: `waveform`, each `row`, and `end`.

    A row carries its `impression`, with which `/relabel` and `/export` choose other words.
    """
    waveform, annotation = Waveform.from_file(request.path, service.decoders), request.annotation
    tiers = annotation.textgrid.tiers if annotation and annotation.textgrid else ()

    def iter_messages() -> Iterator[object]:
        yield {
            "type": "waveform",
            "seconds": waveform.seconds,
            "channels": waveform.channels,
            "tiers": [tier.name for tier in tiers if tier.tierType == "IntervalTier"],
            "notice": annotation.notice if annotation else None,
            "peaks_per_second": PEAKS_PER_SECOND,
            "peaks": waveform.peaks.astype(float).round(4).tolist(),
        }
        for event in request.events:
            if isinstance(event, ClipResult):
                result = replace(event, file=request.name)
                yield make_row_message(result, request.lexicon, with_impression=True)
        yield {"type": "end"}

    lines = (json.dumps(message) + "\n" for message in iter_messages())
    return StreamingResponse(lines, media_type="application/jsonl")


@router.post("/playable", response_class=FileResponse)
def convert_to_flac(
    service: ServiceDep,
    uploads: UploadsDep,
    file: AudioUpload,
    channel: Annotated[int | None, Form(ge=1, description="Only this one, counted from 1.")] = None,
) -> FileResponse:
    """The recording as 16 kHz mono FLAC, for a browser that cannot play the original."""
    flac_path = uploads.directory / "playable.flac"
    write_playable(uploads.save_audio(file), flac_path, service.decoders, channel)
    return FileResponse(flac_path, media_type="audio/flac")
