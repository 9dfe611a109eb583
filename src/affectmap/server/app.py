"""The ASGI application, and the uvicorn server that runs it."""

import hashlib
import mimetypes
import socket
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp

from affectmap import Analyzer, DecoderPool, InputError, Lexicon, __version__
from affectmap.avd.lexicon import DEFAULT_WORDS
from affectmap.inputs.annotations.formats import ANNOTATION_SUFFIXES
from affectmap.inputs.lexicon import make_lexicon_rows
from affectmap.inputs.paths import AUDIO_SUFFIXES
from affectmap.output.destination import TIMELINE_SUFFIXES
from affectmap.server import (
    audio_routes,
    document_routes,
    export_routes,
    websocket_routes,
)
from affectmap.server.middleware import AuthMiddleware, RequestLimitMiddleware, make_error_response
from affectmap.server.schemas import AboutResponse, ErrorResponse, format_validation_errors
from affectmap.server.service import Service, ServiceDep
from affectmap.server.settings import Access, Limits
from affectmap.utils.files import StrPath

_PAGE_DIRECTORY = Path(__file__).with_name("page")
_MAX_MESSAGE_BYTES = 1 << 20
_DESCRIPTION = """\
How a voice sounds to listeners, not what a person feels. The EU AI Act, Article 5(1)(f), prohibits
inferring emotions at work and in education, except for medical or safety reasons.

`GET /about` gives the limits. Uploads are deleted as soon as they are answered. A server that was
started with a token needs `Authorization: Bearer TOKEN`.

OpenAPI cannot describe the two WebSockets:

- `/live?sample_rate=16000&encoding=s16le` takes binary messages of mono samples (`s16le` or
  `f32le`), then the text `end`. It sends JSON whose `type` is `ready`, `row`, `end` or `error`.
  `words`, `hop` and `impressions=true` are optional.
- `/relabel` takes `{"impressions": [...]}` to hold, and answers `{"words": [lexicon rows]}` with
  `labels`: the word, the confidence and any doubt for each impression held.
"""
_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status_code: {"model": ErrorResponse, "description": description}
    for status_code, description in {
        401: "The token is missing or wrong.",
        403: "Another origin or host name.",
        408: "The upload stalled.",
        413: "Too large, too long or too many rows.",
        422: "The input cannot be used.",
        503: "The queue is full.",
    }.items()
}

_page_router = APIRouter()


@_page_router.get("/", include_in_schema=False)
def get_page() -> FileResponse:
    return FileResponse(_PAGE_DIRECTORY / "index.html")


@_page_router.get("/example.flac", include_in_schema=False)
def get_example() -> FileResponse:
    return FileResponse(_PAGE_DIRECTORY.parent.with_name("example.flac"))


@_page_router.get("/about", response_model=AboutResponse)
async def describe_server(service: ServiceDep) -> dict[str, Any]:
    """The model's name and dimensions, the words, the formats and the limits."""
    model = service.analyzer.model
    return {
        "version": __version__,
        # Browsers store this value beside their results, so it cannot become the `model_id`.
        "model": hashlib.sha256(model.calibration.mean_posterior.tobytes()).hexdigest()[:16],
        "model_name": model.name,
        "dimensions": model.grid.dimensions,
        "words": make_lexicon_rows(service.default_words),
        "vocabulary": sorted(service.vocabulary),
        "formats": TIMELINE_SUFFIXES,
        "audio_suffixes": AUDIO_SUFFIXES,
        "segment_suffixes": ANNOTATION_SUFFIXES,
        "limits": service.limits,
    }


def create_app(
    analyzer: Analyzer,
    *,
    words: str | Iterable[str] | None = None,
    lexicon: StrPath | Lexicon | None = None,
    access: Access | None = None,
    limits: Limits | None = None,
) -> FastAPI:
    """Create the page and the API as an ASGI application.

    Args:
        analyzer: Holds the model to serve.
        words: The default words of a request.
        lexicon: Definitions of words. Without `words`, all of them are the default.
        access: Who may connect. The default is loopback, without a token.
        limits: The limits on requests.

    Returns:
        The application. It decodes uploads in other processes, which end with it.

    Raises:
        InputError: `words` or `lexicon` cannot be used.
    """
    definitions = analyzer.words(lexicon=lexicon)
    if words is None and lexicon is None:
        words = DEFAULT_WORDS
    default_words = analyzer.words(words, lexicon and definitions)
    decoders, vocabulary = DecoderPool(min_offload_cores=2), analyzer.words() | definitions
    analyzer = Analyzer(analyzer.model, decoders)
    service = Service(analyzer, decoders, default_words, vocabulary, limits or Limits())
    # Not in a lifespan handler, which a mounted application and a bare test client never run.
    weakref.finalize(service, decoders.close)
    # Unusable words fail here, not in each request.
    analyzer.relabel([], lexicon=service.check_word_count(default_words))

    # FastAPI's own documentation pages would load scripts from the internet.
    app = FastAPI(
        title="affectmap",
        version=__version__,
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        responses=_ERROR_RESPONSES,
        exception_handlers={
            InputError: _handle_input_error,
            RequestValidationError: _handle_validation_error,
        },
    )
    app.state.service = service
    app.include_router(_page_router)
    for module in (audio_routes, document_routes, export_routes, websocket_routes):
        app.include_router(module.router)
    mimetypes.add_type("text/javascript", ".js")  # The Windows registry may say text/plain.
    app.mount("/page", StaticFiles(directory=_PAGE_DIRECTORY))
    app.add_middleware(RequestLimitMiddleware, limits=service.limits)
    app.add_middleware(AuthMiddleware, access=access or Access())
    return app


async def _handle_input_error(_: Request, error: InputError) -> Response:
    return make_error_response(422, str(error))


async def _handle_validation_error(_: Request, error: RequestValidationError) -> Response:
    return make_error_response(422, format_validation_errors(error.errors()))


def open_listener(access: Access, port: int) -> socket.socket:
    """Bind `port`, or any free one for 0. Connections queue until the server runs."""
    family = socket.AF_INET6 if ":" in access.host else socket.AF_INET
    try:
        listener = socket.create_server((access.host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {access.host}, port {port}: {error.strerror}. "
            "Stop what uses it, or choose another --port or --host."
        ) from None
    # Connections inherit this. Without it, each small response waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_url(listener: socket.socket) -> str:
    """Return the page's URL for a browser on this machine."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def create_server(app: ASGIApp) -> uvicorn.Server:
    """Return a server whose `run([listener])` serves until it is interrupted."""
    config = uvicorn.Config(
        app,
        log_level="warning",  # An access log would show the token.
        ws_max_size=_MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,  # Audio hardly compresses.
        timeout_graceful_shutdown=2,
    )
    return uvicorn.Server(config)
