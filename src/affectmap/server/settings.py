"""The server's access rules and limits. This module imports nothing of the `serve` extra."""

import ipaddress
import re
from dataclasses import dataclass

from affectmap.errors import InputError

BYTES_PER_MEGABYTE = 1_000_000

# The characters that pass unchanged through a URL and a cookie.
_TOKEN_PATTERN = re.compile(r"[\w.~-]{16,}", re.ASCII)


@dataclass(frozen=True)
class Limits:
    """The limits on requests.

    Attributes:
        max_megabytes: The size of one request.
        max_minutes: The duration of one recording or live stream.
        max_requests: Requests that are being received, queued or processed.
        max_streams: Concurrent live streams, and separately concurrent `/relabel` sockets.
        max_words: The size of a lexicon.
        max_rows: Rows to relabel or export at once.
        timeout_seconds: How long a client may neither send nor read before it is disconnected.
    """

    max_megabytes: int = 1000
    max_minutes: float = 240
    max_requests: int = 16
    max_streams: int = 16
    max_words: int = 200
    max_rows: int = 30_000
    timeout_seconds: float = 30

    @property
    def max_seconds(self) -> float:
        return 60 * self.max_minutes

    def describe_duration_limit(self, name: str) -> str:
        """Return the error message for a recording or stream that exceeds `max_minutes`."""
        return (
            f"{name} lasts over {self.max_minutes:g} minutes, the limit of this server. "
            "Use the command line, or serve with a larger --max-minutes."
        )

    def describe_row_limit(self) -> str:
        """Return the error message for a request that exceeds `max_rows`."""
        return f"That makes over {self.max_rows:,} rows, the server's limit. Use the command line."


@dataclass(frozen=True)
class Access:
    """Who may use the server.

    Attributes:
        host: The address to listen on.
        token: The secret that every request must carry. Only loopback may do without.
        allowed_hosts: Further host names under which clients reach the server.

    Raises:
        InputError: `token` is too short, or is missing although other machines could connect.
    """

    host: str = "127.0.0.1"
    token: str | None = None
    allowed_hosts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.token is None and (self.allowed_hosts or not _is_loopback(self.host)):
            hosts = ", ".join(self.allowed_hosts) or self.host
            raise InputError(
                f"Other machines could reach the server at {hosts}. "
                "Set a secret as `token` (the command also reads AFFECTMAP_TOKEN), "
                "or stay on 127.0.0.1."
            )
        if self.token is not None and not _TOKEN_PATTERN.fullmatch(self.token):
            raise InputError("A token needs at least 16 characters: letters, digits and . _ ~ -")

    def allows_host(self, name: str) -> bool:
        """Return whether to accept a Host header. Refusing other names prevents DNS rebinding."""
        if _is_loopback(name) or name in map(str.lower, (self.host, *self.allowed_hosts)):
            return True
        return not _is_loopback(self.host) and _parse_ip_address(name) is not None


def _parse_ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _parse_ip_address(name)
    return address.is_loopback if address else name == "localhost"
