"""aiohttp 3.12 or later, as the innermost client middleware of every request."""

import asyncio
import functools
import http.client
import inspect
import types
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from runopsy_adapter.calls import CallContext
from runopsy_adapter.objects.arguments import Keywords
from runopsy_adapter.seams.exchange import Exchange, Served, wanted
from runopsy_adapter.seams.uploads import Upload
from runopsy_adapter.tools import await_cancellation

_NO_CONNECTION: Any = types.SimpleNamespace(
    connected=True, _reading_paused=False, pause_reading=lambda: None, resume_reading=lambda **_: None
)


class _PulledBody(aiohttp.StreamReader):
    """A body that fetches its next chunk when the caller waits for one."""

    def __init__(self, pull: Callable[[], Awaitable[bytes]], on_release: Callable[[], None] | None = None) -> None:
        super().__init__(_NO_CONNECTION, 1 << 18)
        self._pull, self._on_release = pull, on_release

    async def _wait(self, func_name: str) -> None:
        if chunk := await self._pull():
            self.feed_data(chunk)
        else:
            self.feed_eof()

    def set_exception(self, *args: Any, **kwargs: Any) -> None:
        """How aiohttp tells a body that its response was released."""
        if self._on_release:
            self._on_release()
        super().set_exception(*args, **kwargs)


class _ReadPayload(aiohttp.Payload):
    """Stands for a payload that has been read, and is sent with the same length or none."""

    def __init__(self, own: aiohttp.Payload, upload: Upload) -> None:
        super().__init__(upload, headers=own.headers, content_type=own.content_type)
        self._own, self._size = own, own.size

    async def fill(self) -> None:
        async def write(piece: bytes, **_: object) -> None:
            self._value.add(piece)

        writer: Any = types.SimpleNamespace(write=write)
        await self._own.write(writer)
        self._consumed = self._own.consumed

    async def write(self, writer: Any) -> None:
        await self.write_with_length(writer, None)

    async def write_with_length(self, writer: Any, content_length: int | None) -> None:
        sent = 0
        for block in self._value:
            await writer.write(block if content_length is None else block[: max(0, content_length - sent)])
            sent += len(block)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(self._value).decode(encoding, errors)

    async def close(self) -> None:
        await self._own.close()


async def _read_body(context: CallContext, request: Any) -> tuple[bytes, Upload | None]:
    payload = request.body
    if not isinstance(payload, aiohttp.Payload):
        return bytes(payload or b""), None
    if isinstance(payload, aiohttp.BytesPayload):
        return await payload.as_bytes(), None
    upload = Upload(context, request.headers.get("Content-Type"))
    # Not `update_body`, which would close the program's file and work the headers out anew.
    request._body = _ReadPayload(payload, upload)
    await request._body.fill()
    return upload.described(), upload


def _served(request: Any, reply: Served) -> Any:
    chunks = iter(reply.chunks)

    async def pull() -> bytes:
        if not (chunk := next(chunks, b"")) and reply.error:
            raise reply.error
        return chunk

    options: Keywords = {
        "writer": None,
        "continue100": None,
        "timer": None,
        "request_info": request.request_info,
        "traces": [],
    }
    options |= {"loop": asyncio.get_running_loop(), "session": request.session}
    if "stream_writer" in inspect.signature(aiohttp.ClientResponse).parameters:
        options["stream_writer"] = types.SimpleNamespace(output_size=0)
    response = request.response_class(request.method, request.original_url, **options)
    response.version, response.status = aiohttp.HttpVersion11, reply.status
    response.reason, response.content = http.client.responses.get(reply.status), _PulledBody(pull)
    response._headers = CIMultiDictProxy(CIMultiDict(reply.headers))
    response._raw_headers = tuple((name.encode(), value.encode()) for name, value in reply.headers)
    response._raw_cookie_headers = tuple(response._headers.getall("set-cookie", ())) or None
    return response


def _tee(response: Any, exchange: Exchange, decompressed: bool) -> None:
    source = response.content
    stale = ("content-encoding", "content-length") if decompressed and "content-encoding" in response.headers else ()
    exchange.responded(response.status, [item for item in response.headers.items() if item[0].lower() not in stale])

    async def pull() -> bytes:
        with exchange:
            chunk: bytes = await source.readany()
        exchange.received(chunk) if chunk else exchange.close()
        return chunk

    response.content = _PulledBody(pull, lambda: exchange.close(early=True))
    if source.is_eof():
        exchange.received(whole := source.read_nowait())
        exchange.close()
        response.content.feed_data(whole)
        response.content.feed_eof()


async def _handle(decompressed: bool, request: Any, send: Any) -> Any:
    # A WebSocket is no request and reply. Its connection shows as a gap, and a fork holds it.
    if (context := wanted()) is None or "upgrade" in request.headers:
        return await send(request)
    body, upload = await _read_body(context, request)
    exchange = Exchange(context, request.method, str(request.url), request.headers.items(), body)
    if exchange.answer is not None:
        if exchange.pending:
            await await_cancellation(exchange.pending)
        return _served(request, exchange.replay())
    if exchange.changed:
        request.url = URL(exchange.url, encoded=True)
        request.headers["Host"] = request.url.host_port_subcomponent
        request.headers.update(exchange.signature)
    if upload.is_replaced(exchange) if upload else exchange.changed:
        await request.update_body(exchange.body)
    with exchange:
        response = await send(request)
    _tee(response, exchange, decompressed)
    return response


def patch(module: Any) -> None:
    request = module.ClientSession._request
    if "middlewares" not in inspect.signature(request).parameters:
        raise NotImplementedError("upgrade aiohttp to 3.12 or later")

    @functools.wraps(request)
    def request_in_run(session: Any, *args: Any, **options: Any) -> Any:
        if wanted() is not None:
            own, decompress = options.get("middlewares"), options.get("auto_decompress")
            ours = functools.partial(_handle, session.auto_decompress if decompress is None else decompress)
            options["middlewares"] = (*((session._middlewares or ()) if own is None else own), ours)
        return request(session, *args, **options)

    module.ClientSession._request = request_in_run
