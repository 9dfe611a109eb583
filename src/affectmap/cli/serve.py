"""`affectmap serve`."""

import logging
import sys
from contextlib import suppress
from typing import Annotated

from typer import Option

import affectmap
from affectmap.cli import options
from affectmap.errors import AffectmapError
from affectmap.server.settings import Access, Limits

logger = logging.getLogger("affectmap")


def serve(
    model: options.ModelName = None,
    words: options.WordNames = None,
    lexicon: options.LexiconFile = None,
    host: Annotated[
        str, Option("--host", metavar="ADDRESS", help="Any but loopback needs a token.")
    ] = Access.host,
    port: Annotated[
        int, Option("--port", min=0, max=65535, metavar="N", help="0 takes any free port.")
    ] = 8765,
    token: Annotated[
        str | None,
        Option("--token", envvar="AFFECTMAP_TOKEN", metavar="SECRET", help="Require this secret."),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        Option("--allow-host", metavar="NAME", help="A further name of this server (repeatable)."),
    ] = None,
    max_megabytes: Annotated[
        int, Option(min=1, metavar="N", help="The largest request.")
    ] = Limits.max_megabytes,
    max_minutes: Annotated[
        float, Option(min=0.1, max=100_000, metavar="N", help="The longest recording or stream.")
    ] = Limits.max_minutes,
    max_queue: Annotated[
        int, Option(min=1, metavar="N", help="Requests at once.")
    ] = Limits.max_requests,
    max_streams: Annotated[
        int, Option(min=1, metavar="N", help="Live streams at once.")
    ] = Limits.max_streams,
    browser: Annotated[bool, Option(help="Open the page, when run in a terminal.")] = True,
) -> None:
    """Open a local page to explore, compare and rate recordings, with an HTTP API."""
    access = Access(host, token, tuple(allow_host or ()))
    limits = Limits(max_megabytes, max_minutes, max_queue, max_streams)
    try:
        from affectmap.server.app import create_app, create_server, get_url, open_listener
    except ModuleNotFoundError as error:
        raise AffectmapError(
            f'The server needs {error.name}. In the checkout, run: pip install ".[serve]"'
        ) from None
    import threading
    import webbrowser

    with open_listener(access, port) as listener, suppress(KeyboardInterrupt):
        analyzer = affectmap.load(model)
        app = create_app(analyzer, words=words, lexicon=lexicon, access=access, limits=limits)
        analyzer.load_encoder()
        url = get_url(listener)
        logger.info("Serving %s%s (Ctrl-C stops it)", url, "?token=YOUR_TOKEN" if token else "")
        logger.info(
            "Limits: %s MB and %g minutes a recording, %d requests and %d live streams at once.",
            max_megabytes,
            max_minutes,
            max_queue,
            max_streams,
        )
        # The token stays out of the browser's command line, which other users can read.
        if browser and not token and sys.stdout.isatty():
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        create_server(app).run([listener])
