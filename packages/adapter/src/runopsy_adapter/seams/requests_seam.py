"""requests, at its transport adapter."""

import functools
import http.client
import io
import types
from collections.abc import Iterator
from typing import Any

import urllib3

from runopsy_adapter.seams.exchange import Exchange, Served, wanted


class _Body(io.RawIOBase):
    """A file that gives up each chunk as soon as it has one."""

    def __init__(self, chunks: Iterator[bytes], on_close: Any = None) -> None:
        self._chunks = chunks
        self._on_close = on_close
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size

    def close(self) -> None:
        if self._on_close and not self.closed:
            self._on_close()
        super().close()


class _Response(urllib3.HTTPResponse):
    def stream(self, amt: int | None = 2**16, decode_content: bool | None = None) -> Any:
        # The inherited method waits until it has `amt` bytes, which would hold events back.
        while chunk := self.read1(amt or 2**16, decode_content=decode_content):
            yield chunk


def _response(body: _Body, status: int, headers: Any, message: Any, reason: str | None) -> _Response:
    return _Response(
        io.BufferedReader(body, 2**16),
        headers=urllib3.HTTPHeaderDict(headers),
        status=status,
        version=11,
        reason=reason,
        preload_content=False,
        decode_content=False,
        enforce_content_length=False,
        # requests takes cookies from here.
        original_response=types.SimpleNamespace(msg=message, isclosed=lambda: False, close=body.close),  # type: ignore[arg-type]
    )


def _served(reply: Served) -> _Response:
    def chunks() -> Iterator[bytes]:
        yield from reply.chunks
        if reply.error:
            raise reply.error

    message = http.client.HTTPMessage()
    for name, value in reply.headers:
        message[name] = value
    return _response(_Body(chunks()), reply.status, reply.headers, message, http.client.responses.get(reply.status))


def _tee(raw: Any, exchange: Exchange) -> _Response:
    def chunks() -> Iterator[bytes]:
        while True:
            with exchange:
                chunk = raw.read1(2**16, decode_content=False)
            if not chunk:
                raw.release_conn()
                return exchange.close()
            exchange.received(chunk)
            yield chunk

    def close() -> None:
        exchange.close(early=True)
        raw.close()
        raw.release_conn()

    headers = list(raw.headers.items())
    exchange.responded(raw.status, headers)
    message = getattr(raw._original_response, "msg", http.client.HTTPMessage())
    return _response(_Body(chunks(), close), raw.status, headers, message, raw.reason)


def _whole_body(request: Any) -> bytes:
    """The body's bytes. A file or generator is read once, and its content sent in its place."""
    body = request.body
    if body is None or isinstance(body, bytes | bytearray | str):
        return body.encode() if isinstance(body, str) else bytes(body or b"")
    parts = [body.read()] if hasattr(body, "read") else body
    _set_body(request, b"".join(part.encode() if isinstance(part, str) else part for part in parts))
    return bytes(request.body)


def _set_body(request: Any, body: bytes) -> None:
    request.body, request._body_position = body, None
    request.headers.pop("Transfer-Encoding", None)
    request.headers["Content-Length"] = str(len(body))


def patch(requests: Any) -> None:
    send = requests.adapters.HTTPAdapter.send

    @functools.wraps(send)
    def send_in_run(adapter: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if (position := wanted()) is None:
            return send(adapter, request, *args, **kwargs)
        body = _whole_body(request)
        headers = [(name, v.decode("latin-1") if isinstance(v, bytes) else v) for name, v in request.headers.items()]
        exchange = Exchange(position, request.method, request.url, headers, body)
        if exchange.answer is not None:
            return adapter.build_response(request, _served(exchange.replay()))
        if exchange.changed:
            request = request.copy()
            request.url = exchange.url
            _set_body(request, exchange.body)
        with exchange:
            response = send(adapter, request, *args, **kwargs)
            response.raw = _tee(response.raw, exchange)
        return response

    requests.adapters.HTTPAdapter.send = send_in_run
