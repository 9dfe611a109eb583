"""The checks that run before any route: who may connect, and how much they may send."""

import math
import re
import secrets
from collections import Counter
from dataclasses import dataclass, field

import anyio
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from affectmap.server.settings import BYTES_PER_MEGABYTE, Access, Limits

_TOKEN_COOKIE = "affectmap_token"
_HOST_PATTERN = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; media-src blob:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

# JSON is parsed in memory, whereas uploads go to disk.
_MAX_JSON_MEGABYTES = 16


def make_error_response(
    status_code: int, detail: str, headers: dict[str, str] | None = None
) -> Response:
    """Return an error in the API's one format."""
    return JSONResponse({"detail": detail}, status_code, headers)


@dataclass
class AuthMiddleware:
    """Rejects unauthorized requests and WebSockets, and adds security headers to responses."""

    app: ASGIApp
    access: Access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        request = HTTPConnection(scope)
        handler = self._check_origin(request) or self._check_token(request) or self.app
        return await handler(scope, receive, send_with_headers)

    def _check_origin(self, request: HTTPConnection) -> Response | None:
        """Return the response to a request for another host name or from another origin."""
        host = request.headers.get("host", "").lower()
        match = _HOST_PATTERN.fullmatch(host)
        if not match or not self.access.allows_host(match[1] or match[2]):
            detail = "The server does not answer to this host name. See --allow-host."
            return make_error_response(403, detail)
        origin = request.headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return make_error_response(403, "Pages from other origins may not use this server.")
        return None

    def _check_token(self, request: HTTPConnection) -> Response | None:
        """Return the response to a login, or to a request without the token."""
        token = self.access.token
        if token is None:
            return None
        if request.scope["path"] == "/" and _is_equal(request.query_params.get("token", ""), token):
            # The token moves out of the address bar, to a cookie that scripts cannot read.
            redirect = RedirectResponse(".", 303)
            is_secure = request.scope["scheme"] == "https"
            redirect.set_cookie(_TOKEN_COOKIE, token, httponly=True, secure=is_secure)
            return redirect
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            credentials = request.cookies.get(_TOKEN_COOKIE, "")
        if _is_equal(credentials, token):
            return None
        return make_error_response(
            401,
            "This server needs its token. Send `Authorization: Bearer TOKEN`, "
            "or open /?token=TOKEN in a browser.",
            {"WWW-Authenticate": "Bearer"},
        )


def _is_equal(credentials: str, token: str) -> bool:
    return secrets.compare_digest(credentials.encode(), token.encode())


@dataclass
class RequestLimitMiddleware:
    """Rejects requests past the limits, and disconnects a client that stalls."""

    app: ASGIApp
    limits: Limits
    _active_counts: Counter[str] = field(default_factory=Counter)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            kind, max_count, option = scope["path"], self.limits.max_streams, "--max-streams"
        elif scope.get("method") == "POST":
            kind, max_count, option = "requests", self.limits.max_requests, "--max-queue"
            receive = self._limit_body(scope, receive)
        else:
            return await self.app(scope, receive, send)
        if self._active_counts[kind] >= max_count:
            detail = (
                f"The server is busy with {max_count} others, its limit ({option}). Try again soon."
            )
            response = make_error_response(503, detail, {"Retry-After": "5"})
            return await response(scope, receive, send)

        with anyio.CancelScope() as cancel_scope:

            async def send_with_timeout(message: Message) -> None:
                cancel_scope.deadline = anyio.current_time() + self.limits.timeout_seconds
                await send(message)
                cancel_scope.deadline = math.inf

            self._active_counts[kind] += 1
            try:
                await self.app(scope, receive, send_with_timeout)
            finally:
                self._active_counts -= Counter([kind])  # Subtraction also drops keys at zero.
        return None

    def _limit_body(self, scope: Scope, receive: Receive) -> Receive:
        """Return a `receive` that raises once the body is too large or stalls."""
        headers = Headers(scope=scope)
        max_megabytes, remedy = self.limits.max_megabytes, "serve with a larger --max-megabytes"
        if not headers.get("content-type", "").startswith("multipart/form-data"):
            max_megabytes, remedy = min(max_megabytes, _MAX_JSON_MEGABYTES), "send less at once"
        received_bytes, is_complete = 0, False

        def check_size(byte_count: int) -> None:
            if byte_count > max_megabytes * BYTES_PER_MEGABYTE:
                raise HTTPException(
                    413,
                    f"The request is over {max_megabytes:,} MB, the limit of this server. "
                    f"Use the command line, or {remedy}.",
                )

        async def receive_within_limits() -> Message:
            nonlocal received_bytes, is_complete
            if is_complete:
                return await receive()  # Only a disconnection can follow, at any time.
            check_size(int(headers.get("content-length", 0)))
            with anyio.move_on_after(self.limits.timeout_seconds) as timeout:
                message = await receive()
            if timeout.cancelled_caught:
                raise HTTPException(408, "The upload stalled. Send it again.")
            received_bytes += len(message.get("body", b""))
            is_complete = not message.get("more_body")
            check_size(received_bytes)
            return message

        return receive_within_limits
