"""DSPy's own HTTP client, lm15, at its two transports. It writes to sockets itself."""

import dataclasses
import functools
import http.client
from collections.abc import AsyncIterator
from typing import Any

from runopsy_adapter.seams.coverage import covered
from runopsy_adapter.seams.exchange import Exchange, Served
from runopsy_adapter.seams.httpx_seam import LiveBody, ServedBody
from runopsy_adapter.tools import await_cancellation

_ITS_OWN = ("host", "content-length")


def _open(request: Any) -> tuple[Exchange | None, Any]:
    if (context := covered()) is None:
        return None, request
    exchange = Exchange(context, request.method, request.url, request.headers, request.body)
    if exchange.changed:
        headers = [(name, value) for name, value in exchange.changed_headers() if name not in _ITS_OWN]
        request = dataclasses.replace(request, url=exchange.url, headers=headers, body=exchange.body)
    return exchange, request


def _head(reply: Served) -> dict[str, Any]:
    reason = http.client.responses.get(reply.status, "")
    return {"status": reply.status, "reason": reason, "headers": reply.headers, "http_version": "HTTP/1.1"}


def _tee(response: Any, exchange: Exchange) -> LiveBody:
    # Its chunks are decompressed already.
    exchange.responded(response.status, [it for it in response.headers if it[0].lower() != "content-encoding"])
    release = response._release

    def release_in_run(is_consumed: bool) -> Any:
        exchange.close(early=not is_consumed)
        return release(is_consumed)

    response._release = release_in_run
    return LiveBody(response._chunks, exchange)


async def _nothing_to_release(is_consumed: bool) -> None:
    pass


def patch(transports: Any) -> None:
    stream, astream = transports.StdlibTransport.stream, transports.StdlibAsyncTransport._do_stream

    @functools.wraps(stream)
    def stream_in_run(transport: Any, request: Any) -> Any:
        exchange, request = _open(request)
        if exchange is None:
            return stream(transport, request)
        if exchange.answer is not None:
            reply = exchange.replay()
            return transports.TransportResponse(**_head(reply), chunks=iter(ServedBody(reply)), release=lambda _: None)
        with exchange:
            response = stream(transport, request)
        response._chunks = iter(_tee(response, exchange))
        return response

    @functools.wraps(astream)
    async def astream_in_run(transport: Any, request: Any) -> Any:
        exchange, request = _open(request)
        if exchange is None:
            return await astream(transport, request)
        if exchange.answer is not None:
            if exchange.pending:
                await await_cancellation(exchange.pending)
            reply = exchange.replay()
            chunks: AsyncIterator[bytes] = aiter(ServedBody(reply))
            return transports.AsyncTransportResponse(**_head(reply), chunks=chunks, release=_nothing_to_release)
        with exchange:
            response = await astream(transport, request)
        response._chunks = aiter(_tee(response, exchange))
        return response

    transports.StdlibTransport.stream = stream_in_run
    transports.StdlibAsyncTransport._do_stream = astream_in_run
