"""A response body as a file, for the clients that are built on `http.client`."""

import http.client
import io
from collections.abc import Callable, Iterator
from typing import Any

from runopsy_adapter.seams.exchange import Exchange, Served

CHUNK_BYTES = 1 << 16


class _Chunks(io.RawIOBase):
    """Gives up each chunk as soon as it has one."""

    def __init__(self, chunks: Iterator[bytes], on_close: Callable[[], None] | None = None) -> None:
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


def served_file(reply: Served) -> tuple[Any, http.client.HTTPMessage]:
    """The recorded body, and its headers."""

    def chunks() -> Iterator[bytes]:
        yield from reply.chunks
        if reply.error:
            raise reply.error

    message = http.client.HTTPMessage()
    for name, value in reply.headers:
        message[name] = value
    return io.BufferedReader(_Chunks(chunks()), CHUNK_BYTES), message


def live_file(exchange: Exchange, read: Callable[[], bytes], release: Callable[[], None]) -> Any:
    """A body that is recorded as it is read. `read` gives what has arrived, and nothing at the end."""

    def chunks() -> Iterator[bytes]:
        while True:
            with exchange:
                chunk = read()
            if not chunk:
                return exchange.close()
            exchange.received(chunk)
            yield chunk

    def close() -> None:
        exchange.close(early=True)
        release()

    return io.BufferedReader(_Chunks(chunks(), close), CHUNK_BYTES)


def whole_body(body: Any) -> bytes:
    """A request body's bytes. A file or a generator is used up, so send these in its place."""
    if body is None or isinstance(body, bytes | bytearray | memoryview | str):
        return body.encode() if isinstance(body, str) else bytes(body or b"")
    return b"".join(map(whole_body, [body.read()] if hasattr(body, "read") else body))
