"""A request body that comes from a file or a generator.

The gate must know a body before any of it is sent, and a generator can be read only once. So it is read first, to a
temporary file once it is large, and sent from there. A large one is known to the run by its size and digest alone.
"""

import contextlib
import re
import tempfile
import weakref
from collections.abc import AsyncIterator, Iterator
from typing import Any

import orjson
from blake3 import blake3

from runopsy_adapter import calls
from runopsy_adapter.calls import CallContext
from runopsy_adapter.seams.exchange import Exchange
from runopsy_core.values.trees import Tree

_BLOCK_BYTES = 1 << 16
_MOST_IN_MEMORY = 1 << 20


class Upload:
    """Iterating gives the whole body, as often as a retry asks for it."""

    def __init__(self, context: CallContext, content_type: object) -> None:
        assert context.handler is not None
        self._is_kept = context.handler.keeps_upload
        boundary = re.search(r'boundary="?([^";\']+)', str(content_type))
        self._boundary = boundary[1].encode() if boundary else None
        self._file = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY)  # noqa: SIM115 - it lives as long as we do
        weakref.finalize(self, self._file.close)
        self._size = 0

    def add(self, piece: Any) -> None:
        with calls.unrecorded():
            self._size += self._file.write(piece.encode() if isinstance(piece, str) else piece)

    def add_all(self, body: Any) -> None:
        """Read a body as `http.client` would: a reader until it gives nothing, however little it gives at a time."""
        if hasattr(body, "read"):
            while piece := body.read(_BLOCK_BYTES):
                self.add(piece)
        else:
            for piece in body:
                self.add(piece)

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        while block := self._file.read(_BLOCK_BYTES):
            yield block

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for block in self:
            yield block

    def described(self) -> bytes:
        """The body, or the JSON that stands for one that is too large to keep."""
        if self._is_kept(self._size):
            return b"".join(self)
        hasher, size = blake3(), 0
        for block in self._without_boundary():
            hasher.update(block)
            size += len(block)
        return orjson.dumps({"upload": {"bytes": size, "blake3": hasher.hexdigest()}})

    def _without_boundary(self) -> Iterator[bytes]:
        """A multipart boundary is random, and says nothing. One may lie across two blocks."""
        if self._boundary is None:
            yield from self
            return
        held = b""
        for block in self:
            data = (held + block).replace(self._boundary, b"")
            held = data[-len(self._boundary) :]
            yield data[: -len(self._boundary)]
        yield held

    def is_replaced(self, exchange: Exchange) -> bool:
        """Whether a fork's change gave another body. What stands for a large one must never be sent in its place."""
        return exchange.changed and (self._is_kept(self._size) or exchange.body != self.described())


def pieces_of(data: Any) -> Iterator[bytes]:
    """The bytes of whatever `http.client` can send: a buffer, a reader or an iterable."""
    if hasattr(data, "read"):
        while piece := data.read(_BLOCK_BYTES):
            yield piece.encode("latin-1") if isinstance(piece, str) else piece
        return
    try:
        buffers = [memoryview(data)]
    except TypeError:
        buffers = data
    for buffer in buffers:
        yield bytes(memoryview(buffer))


def is_digest(args: Tree) -> bool:
    """Whether these are the arguments of a request whose body was not kept."""
    document = args.get("json") if type(args) is dict else None
    return type(document) is dict and type(document.get("upload")) is dict and "blake3" in document["upload"]


def read_body(context: CallContext, body: Any, content_type: object) -> tuple[bytes, Upload | None]:
    """For clients built on `http.client`: what describes a body, and what to send if that used it up."""
    if body is None or isinstance(body, bytes | str):
        return body.encode(errors="replace") if isinstance(body, str) else body or b"", None
    if not hasattr(body, "read"):
        with contextlib.suppress(TypeError):
            return bytes(memoryview(body)), None
    upload = Upload(context, content_type)
    upload.add_all(body)
    return upload.described(), upload


@contextlib.contextmanager
def sending(request: object, attribute: str, body: object | None) -> Iterator[None]:
    """Put `body` in a request while it is sent. The program, and a redirect, then find their own there again."""
    if body is None:
        yield
        return
    own = getattr(request, attribute)
    setattr(request, attribute, body)
    try:
        yield
    finally:
        setattr(request, attribute, own)
