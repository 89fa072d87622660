"""One connection from the program to the gateway."""

import socket
from collections.abc import Iterable
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

import h11
import orjson

from runopsy_adapter.wire.bodies import MAX_BODY_BYTES
from runopsy_adapter.wire.http import Headers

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
        return event if isinstance(event, h11.Request) else None

    def read_body(self) -> bytes:
        body = bytearray()
        while isinstance(event := self._next(), h11.Data):
            body += event.data
            if len(body) > MAX_BODY_BYTES:
                raise h11.RemoteProtocolError(f"a request is limited to {MAX_BODY_BYTES >> 20} MB", 413)
        return bytes(body)

    def begin(self, status: int, headers: Headers) -> None:
        self._send(h11.Response(status_code=status, reason=_REASONS.get(status, ""), headers=encoded(headers)))

    def write(self, chunk: bytes) -> None:
        self._send(h11.Data(data=chunk))

    def end(self) -> None:
        self._send(h11.EndOfMessage())

    def refuse(self, status: int, why: str, *headers: tuple[str, str]) -> None:
        """In the form that providers give their errors, so that an agent shows the reason."""
        body = orjson.dumps({"type": "error", "error": {"type": "gateway_error", "message": f"runopsy: {why}"}})
        sized = [("content-type", "application/json"), ("content-length", str(len(body))), ("connection", "close")]
        self.begin(status, [*sized, *headers])
        self.write(body)
        self.end()
