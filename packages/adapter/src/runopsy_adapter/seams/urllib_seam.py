"""urllib, where its handlers open a connection."""

import functools
import http.client
import types
from typing import Any

from runopsy_adapter.seams.chunk_file import CHUNK_BYTES, live_file, served_file, twin_of
from runopsy_adapter.seams.exchange import Exchange, Served, wanted
from runopsy_adapter.seams.in_flight import handing_down
from runopsy_adapter.seams.uploads import read_body, sending


def served_response(method: str, url: str, reply: Served) -> Any:
    """A response whose head has been read."""
    body, message = served_file(reply)
    socket: Any = types.SimpleNamespace(makefile=lambda mode: body)
    response = http.client.HTTPResponse(socket, method=method)
    status, reason = reply.status, http.client.responses.get(reply.status, "")
    length = sum(map(len, reply.chunks)) if "content-length" in message else None
    vars(response).update(status=status, code=status, version=11, reason=reason, msg=reason, headers=message)
    vars(response).update(url=url, chunked=False, length=length, will_close=True)
    return response


def tee(response: Any, exchange: Exchange) -> None:
    """The program keeps the real response, with every attribute. Only its file is ours."""
    source = twin_of(response)

    def read() -> bytes:
        chunk: bytes = source.read1(CHUNK_BYTES)
        if not chunk and source.length:
            # Whether a body that was cut short raises is for the program's own way of reading to say.
            exchange.close(error=http.client.IncompleteRead(b"", source.length))
        return chunk

    exchange.responded(response.status, response.headers.items())
    response.fp = live_file(exchange, read, source, response.length, framed=response.chunked)
    if response.length is not None and response.length <= CHUNK_BYTES:
        response.fp.peek()  # Callers often leave a short reply unread, and its step would stay open.


def patch(module: Any) -> None:
    do_open = module.AbstractHTTPHandler.do_open

    @functools.wraps(do_open)
    def open_in_run(handler: Any, connection_class: Any, request: Any, **options: Any) -> Any:
        if (context := wanted()) is None:
            return do_open(handler, connection_class, request, **options)
        body, upload = read_body(context, request.data, request.get_header("Content-type"))
        exchange = Exchange(context, request.get_method(), request.full_url, request.header_items(), body)
        if exchange.answer is not None:
            return served_response(request.get_method(), request.full_url, exchange.replay())
        if exchange.url != request.full_url:
            request.full_url = exchange.url
            request.remove_header("Host")
        if upload.is_replaced(exchange) if upload else exchange.changed:
            request.data, upload = exchange.body, None
            request.remove_header("Transfer-encoding")
        for name, value in exchange.signature.items():
            request.add_unredirected_header(name, value)
        # Not `data`, whose setter drops the Content-Length.
        with exchange, sending(request, "_data", upload), handing_down(request.get_method(), request.full_url):
            response = do_open(handler, connection_class, request, **options)
        tee(response, exchange)
        return response

    module.AbstractHTTPHandler.do_open = open_in_run
