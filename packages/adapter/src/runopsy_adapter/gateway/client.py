"""One connection from the program to the gateway."""

import select
import socket
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

import h11

from runopsy_adapter.wire.bodies import MAX_BODY_BYTES
from runopsy_adapter.wire.http import Headers, is_secret_header
from runopsy_core.secrets.redaction import SHORTEST_SECRET

_HOP_BY_HOP = frozenset(
    {
        "connection",
        "keep-alive",
        "proxy-connection",
        "proxy-authorization",
        "te",
        "trailer",
        "transfer-encoding",
        "expect",
    }
)
_MOST_HEAD_BYTES = 1 << 20
_REASONS = {status.value: status.phrase for status in HTTPStatus}


class HttpRequest(NamedTuple):
    method: str
    url: str
    headers: Headers
    """As they were spelled, without those that are for the gateway."""
    body: bytes
    rest: Iterator[bytes] | None = None
    """What is still to come of a body that is too large to keep."""

    def header(self, name: str) -> str:
        return next((value for key, value in self.headers if key.lower() == name), "")

    def without(self, *names: str) -> Headers:
        return [(name, value) for name, value in self.headers if name.lower() not in names]

    @property
    def address(self) -> tuple[str, int]:
        parts = urlsplit(self.url)
        return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)

    @property
    def target(self) -> str:
        """The path and query, byte for byte."""
        return "/" + self.url.partition("://")[2].partition("/")[2]


def end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    decoded = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]
    return [(name, value) for name, value in decoded if name.lower() not in _HOP_BY_HOP]


def encoded(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1", "replace")) for name, value in headers]


class Client:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=_MOST_HEAD_BYTES)
        self._length = 0

    def _next(self) -> h11.Event | type[h11.PAUSED]:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            if self._http.they_are_waiting_for_100_continue:
                self._send(h11.InformationalResponse(status_code=100, headers=[]))
            self._http.receive_data(self.socket.recv(1 << 18))
        return event  # type: ignore[return-value]

    def _send(self, event: h11.Event) -> None:
        self.socket.sendall(self._http.send(event) or b"")

    def read_head(self) -> h11.Request | None:
        """None once the connection can carry no other request."""
        if self._http.our_state is h11.DONE and self._http.their_state is h11.DONE:
            self._http.start_next_cycle()
        event = self._next() if self._http.our_state is h11.IDLE else None
        if not isinstance(event, h11.Request):
            return None
        self._length = int(dict(event.headers).get(b"content-length", 0))
        return event

    def read_body(self) -> tuple[bytes, Iterator[bytes] | None]:
        """The body, or its start and its rest if it is too large to keep."""
        body, chunks = bytearray(), self._chunks()
        for chunk in chunks:
            body += chunk
            if len(body) > MAX_BODY_BYTES or self._length > MAX_BODY_BYTES:
                return bytes(body), chunks
        return bytes(body), None

    def _chunks(self) -> Iterator[bytes]:
        while isinstance(event := self._next(), h11.Data):
            yield bytes(event.data)

    @property
    def has_left(self) -> bool:
        """A client that waits for a response sends nothing but its goodbye."""
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        return bool(poll.poll(0))

    def begin(self, status: int, headers: Headers, reason: bytes = b"") -> None:
        self._send(
            h11.Response(status_code=status, reason=reason or _REASONS.get(status, ""), headers=encoded(headers))
        )

    def switch(self, headers: Iterable[tuple[bytes, bytes]]) -> None:
        """Agree to an upgrade. After it the connection is no longer HTTP."""
        lines = [b"HTTP/1.1 101 Switching Protocols", *(b"%s: %s" % header for header in headers)]
        self.socket.sendall(b"\r\n".join([*lines, b"", b""]))

    def write(self, chunk: bytes) -> None:
        self._send(h11.Data(data=chunk))

    def end(self) -> None:
        self._send(h11.EndOfMessage())


def credentials_of(request: HttpRequest) -> set[str]:
    found = {value.rpartition(" ")[2] for name, value in request.headers if is_secret_header(name.lower())}
    return {value for value in found if len(value) >= SHORTEST_SECRET}
