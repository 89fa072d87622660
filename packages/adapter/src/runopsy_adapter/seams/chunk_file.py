"""A response body as a file, for the clients that are built on `http.client`."""

import http.client
import io
from collections.abc import Callable, Iterator
from typing import Any

from runopsy_adapter.seams.exchange import Exchange, Served

CHUNK_BYTES = 1 << 16


class _Chunks(io.RawIOBase):
    """Gives up each chunk as soon as it has one."""

    def __init__(
        self,
        chunks: Iterator[bytes],
        on_close: Callable[[], None] | None = None,
        fileno: Callable[[], int] | None = None,
    ) -> None:
        self._chunks, self._on_close, self._fileno = chunks, on_close, fileno
        self._rest = memoryview(b"")
        self._given = 0
        self.has_ended = False

    def fileno(self) -> int:
        return self._fileno() if self._fileno else super().fileno()

    def tell(self) -> int:
        return self._given

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        self._given += size
        self.has_ended = not size
        return size

    def close(self) -> None:
        if self._on_close and not self.closed:
            self._on_close()
        super().close()


class _Body(io.BufferedReader):
    def __init__(self, chunks: _Chunks, length: int | None = None) -> None:
        super().__init__(chunks, CHUNK_BYTES)
        self._chunks, self._length = chunks, length

    def isclosed(self) -> bool:
        """As `http.client` has it: a body that was read to its end is closed."""
        if self.closed:
            return True
        return self.tell() == (self._chunks.tell() if self._chunks.has_ended else self._length or -1)


def file_of(chunks: Iterator[bytes]) -> Any:
    return _Body(_Chunks(chunks))


def served_file(reply: Served) -> tuple[Any, "http.client.HTTPMessage"]:
    """The recorded body, and its headers."""

    def chunks() -> Iterator[bytes]:
        yield from reply.chunks
        if reply.error:
            raise reply.error

    message = http.client.HTTPMessage()
    for name, value in reply.headers:
        message[name] = value
    return file_of(chunks()), message


def twin_of(response: Any) -> Any:
    """A second response on the same open file, to read from once the program's has been given ours."""
    twin = response.__new__(type(response))
    vars(twin).update(vars(response))
    return twin


def live_file(
    exchange: Exchange, read: Callable[[], bytes], source: Any, length: int | None, *, framed: bool = False
) -> Any:
    """The body of the response `source`, recorded as it is read.

    `read` gives what has arrived, and nothing at the end. With `framed`, the file is in HTTP's chunked form.
    """

    def chunks() -> Iterator[bytes]:
        size = 0
        while True:
            with exchange:
                chunk = read()
            if not chunk:
                break
            exchange.received(chunk)
            size += len(chunk)
            if size == length:
                exchange.close()  # A caller that has every byte need not ask for more.
            yield b"%x\r\n%s\r\n" % (len(chunk), chunk) if framed else chunk
        exchange.close()
        if framed:
            yield b"0\r\n\r\n"

    def close() -> None:
        exchange.close(early=True)
        source.close()

    return _Body(_Chunks(chunks(), close, source.fileno), length)
