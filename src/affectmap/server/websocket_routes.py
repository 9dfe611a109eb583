"""The WebSocket routes: live audio in and rows out, and relabeling while a word is dragged."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Literal

import anyio
import numpy as np
from anyio.to_thread import run_sync
from fastapi import APIRouter, WebSocket, WebSocketDisconnect, status
from pydantic import BaseModel, ConfigDict, ValidationError

from affectmap import AffectmapError, ClipResult, InputError, Status, Stream
from affectmap.output.palette import assign_style_indices
from affectmap.server.schemas import (
    RelabelRequest,
    decode_impression,
    format_validation_errors,
    make_row_message,
    to_lexicon,
)
from affectmap.server.service import Service, ServiceDep

_DTYPES_BY_ENCODING = {"s16le": "<i2", "f32le": "<f4"}

router = APIRouter()


class _LiveOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    sample_rate: int = 16_000
    encoding: Literal["s16le", "f32le"] = "s16le"
    words: str | None = None
    hop: float | None = None
    impressions: bool = False


@asynccontextmanager
async def _accept_socket(socket: WebSocket) -> AsyncIterator[None]:
    """Accept a socket and close it afterwards. An input error is sent as an `error` message."""
    with suppress(WebSocketDisconnect):
        await socket.accept()
        try:
            yield
        except ValidationError as error:
            await _close_with_error(socket, format_validation_errors(error.errors()))
        except AffectmapError as error:
            await _close_with_error(socket, str(error))
        else:
            await socket.close()


async def _close_with_error(socket: WebSocket, detail: str) -> None:
    await socket.send_json({"type": "error", "detail": detail})
    await socket.close(status.WS_1008_POLICY_VIOLATION)


async def _receive_message(socket: WebSocket, timeout_seconds: float | None = None) -> bytes | str:
    with anyio.move_on_after(timeout_seconds):
        message = await socket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        text: str | None = message.get("text")
        return bytes(message["bytes"]) if text is None else text
    raise InputError(f"No audio came for {timeout_seconds:g} seconds, so the stream is closed.")


@router.websocket("/live")
async def stream_live_audio(socket: WebSocket, service: ServiceDep) -> None:
    """Binary messages are mono samples, and the text `end` asks for the last rows."""
    async with _accept_socket(socket):
        options, limits = _LiveOptions.model_validate(dict(socket.query_params)), service.limits
        lexicon = service.resolve_lexicon(options.words)
        stream = await run_sync(
            partial(Stream, lexicon=lexicon, hop=options.hop),
            service.analyzer,
            options.sample_rate,
        )

        async def send_rows(results: list[ClipResult]) -> None:
            for result in results:
                row = make_row_message(result, lexicon, with_impression=options.impressions)
                await socket.send_json(row)

        await socket.send_json({"type": "ready", "words": list(lexicon)})
        dtype, buffer = np.dtype(_DTYPES_BY_ENCODING[options.encoding]), b""
        while isinstance(data := await _receive_message(socket, limits.timeout_seconds), bytes):
            buffer += data  # A message may end in the middle of a sample.
            samples = np.frombuffer(buffer, dtype, len(buffer) // dtype.itemsize)
            buffer = buffer[samples.nbytes :]
            if stream.seconds + len(samples) / options.sample_rate > limits.max_seconds:
                raise InputError(limits.describe_duration_limit("The stream"))
            await send_rows(await run_sync(stream.feed, samples))
        if data != "end":
            raise InputError("Send audio as binary messages, and the text `end` to finish.")
        await send_rows(await run_sync(stream.close))
        await socket.send_json({"type": "end", "seconds": stream.seconds})


@router.websocket("/relabel")
async def relabel_rows(socket: WebSocket, service: ServiceDep) -> None:
    """Holds a client's impressions while it is connected, and labels them with any words."""
    results: list[ClipResult] = []
    async with _accept_socket(socket):
        while True:
            request = RelabelRequest.model_validate_json(await _receive_message(socket))
            if response := await run_sync(_handle_relabel_request, service, results, request):
                await socket.send_json(response)


def _handle_relabel_request(
    service: Service, results: list[ClipResult], request: RelabelRequest
) -> dict[str, Any] | None:
    """Append the request's impressions to `results`, and label them all if it has words."""
    analyzer = service.analyzer
    if len(results) + len(request.impressions) > service.limits.max_rows:
        raise InputError(service.limits.describe_row_limit())
    for impression in request.impressions:
        fields = decode_impression(impression, analyzer)
        results.append(ClipResult(file=None, status=Status.OK, **fields))
    if request.words is None:
        return None
    lexicon = service.check_word_count(to_lexicon(request.words))
    style_indices = assign_style_indices(lexicon)
    return {
        "type": "labels",
        "labels": analyzer.compute_labels(results, lexicon=lexicon),
        "thin": analyzer.model.find_uncovered_words(lexicon),
        "styles": [(word, style_indices[word]) for word in lexicon],
    }
