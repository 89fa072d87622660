"""An HTTP/1 request, put together from the bytes that a client sends."""

import http.client
import io
from collections.abc import Iterator

from runopsy_adapter.calls import CallContext
from runopsy_adapter.seams.uploads import Upload
from runopsy_adapter.wire.http import Headers

_END_OF_HEAD = b"\r\n\r\n"


class RawRequest:
    def __init__(self, context: CallContext, first_bytes: bytes) -> None:
        """`http.client` sends the whole head at once."""
        self._head, _, rest = first_bytes.partition(_END_OF_HEAD)
        line, _, fields = self._head.partition(b"\r\n")
        self.method, self.target, _ = line.decode("latin-1").split(" ", 2)
        message = http.client.parse_headers(io.BytesIO(fields + _END_OF_HEAD))
        self.headers: Headers = message.items()
        self.body = Upload(context, message.get("content-type"))
        self._is_chunked = "chunked" in message.get("transfer-encoding", "").lower()
        self._awaited = 0 if self._is_chunked else int(message.get("content-length", 0))
        """The bytes that the body, or its current chunk, still lacks."""
        self._framing = b""
        self.is_complete = False
        self.add(rest)

    def add(self, data: bytes) -> None:
        if not self._is_chunked:
            self.body.add(data)
            self._awaited -= len(data)
            self.is_complete = self._awaited <= 0
            return
        data, self._framing = self._framing + data, b""
        while data:
            if self._awaited:
                piece, data = data[: self._awaited], data[self._awaited :]
                self.body.add(piece)
                self._awaited -= len(piece)
                continue
            line, ended, rest = data.removeprefix(b"\r\n").partition(b"\r\n")
            size = int(line.partition(b";")[0], 16) if ended else 0
            if not size:
                self._framing, self.is_complete = data, bool(ended) and data.endswith(_END_OF_HEAD)
                return
            self._awaited, data = size, rest

    def as_sent(self) -> Iterator[bytes]:
        yield self._head + _END_OF_HEAD
        for block in self.body:
            yield b"%x\r\n%s\r\n" % (len(block), block) if self._is_chunked else block
        if self._framing:
            yield self._framing.removeprefix(b"\r\n")


def head_bytes(first_line: str, headers: Headers) -> bytes:
    lines = [first_line, *(f"{name}: {value}" for name, value in headers)]
    return "\r\n".join(lines).encode("latin-1", "replace") + _END_OF_HEAD
