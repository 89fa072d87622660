"""httpx and httpx2, at their transports. They are separate packages with the same shape."""

import functools
from collections.abc import AsyncIterator, Iterator
from typing import Any

from runopsy_adapter.calls import CallContext
from runopsy_adapter.seams.exchange import Exchange, Served, wanted
from runopsy_adapter.seams.uploads import Upload, sending
from runopsy_adapter.tools import await_cancellation


class ServedBody:
    def __init__(self, served: Served) -> None:
        self._served = served

    def __iter__(self) -> Iterator[bytes]:
        yield from self._served.chunks
        if self._served.error:
            raise self._served.error

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


class LiveBody:
    """Hands each chunk on as it arrives."""

    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._stream = stream
        self._exchange = exchange

    def __iter__(self) -> Iterator[bytes]:
        chunks = iter(self._stream)
        while True:
            with self._exchange:
                chunk = next(chunks, None)
            if chunk is None:
                return self._exchange.close()
            self._exchange.received(chunk)
            yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._stream)
        while True:
            with self._exchange:
                chunk = await anext(chunks, None)
            if chunk is None:
                self._exchange.close()
                return
            self._exchange.received(chunk)
            yield chunk

    def close(self) -> None:
        self._exchange.close(early=True)
        with self._exchange:
            self._stream.close()

    async def aclose(self) -> None:
        self._exchange.close(early=True)
        with self._exchange:
            await self._stream.aclose()


def patch(httpx: Any) -> None:
    streams = (httpx.SyncByteStream, httpx.AsyncByteStream)
    served_body = type("ServedBody", (ServedBody, *streams), {})
    live_body = type("LiveBody", (LiveBody, *streams), {})
    streamed_body = type("StreamedBody", (Upload, *streams), {})
    send, asend = httpx.HTTPTransport.handle_request, httpx.AsyncHTTPTransport.handle_async_request

    def open_exchange(context: CallContext, request: Any, upload: Upload | None) -> tuple[Exchange, Any, Upload | None]:
        body = upload.described() if upload else request.read()
        exchange = Exchange(context, request.method, str(request.url), request.headers.multi_items(), body)
        if upload and upload.is_replaced(exchange):
            upload = None
        if exchange.changed:
            stale = ("host",) if upload else ("content-length", "transfer-encoding", "content-encoding", "host")
            headers = [(name, value) for name, value in request.headers.multi_items() if name not in stale]
            headers = [it for it in headers if it[0] not in exchange.signature] + list(exchange.signature.items())
            content = upload or exchange.body
            request = httpx.Request(
                request.method, exchange.url, headers=headers, content=content, extensions=request.extensions
            )
        return exchange, request, upload

    def upload_for(context: CallContext, request: Any) -> Upload | None:
        is_in_memory = isinstance(request.stream, httpx.ByteStream)
        return None if is_in_memory else streamed_body(context, request.headers.get("content-type"))

    def served(exchange: Exchange) -> Any:
        reply = exchange.replay()
        headers = [(name.encode(), value.encode()) for name, value in reply.headers]
        return httpx.Response(reply.status, headers=headers, stream=served_body(reply))

    def tee(exchange: Exchange, response: Any) -> Any:
        exchange.responded(response.status_code, response.headers.multi_items())
        response.stream = live_body(response.stream, exchange)
        return response

    @functools.wraps(send)
    def handle_request(transport: Any, request: Any) -> Any:
        if (context := wanted()) is None:
            return send(transport, request)
        if upload := upload_for(context, request):
            upload.add_all(request.stream)
        exchange, request, upload = open_exchange(context, request, upload)
        if exchange.answer is not None:
            return served(exchange)
        with exchange, sending(request, "stream", upload):
            return tee(exchange, send(transport, request))

    @functools.wraps(asend)
    async def handle_async_request(transport: Any, request: Any) -> Any:
        if (context := wanted()) is None:
            return await asend(transport, request)
        if upload := upload_for(context, request):
            async for piece in request.stream:
                upload.add(piece)
        exchange, request, upload = open_exchange(context, request, upload)
        if exchange.answer is not None:
            if exchange.pending:
                await await_cancellation(exchange.pending)
            return served(exchange)
        with exchange, sending(request, "stream", upload):
            return tee(exchange, await asend(transport, request))

    httpx.HTTPTransport.handle_request = handle_request
    httpx.AsyncHTTPTransport.handle_async_request = handle_async_request
