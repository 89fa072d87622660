"""urllib, where its handlers open a connection."""

import functools
import http.client
import types
from typing import Any

from runopsy_adapter.seams.chunk_file import CHUNK_BYTES, live_file, served_file, whole_body
from runopsy_adapter.seams.exchange import Exchange, wanted


def _response(request: Any, body: Any, status: int, message: Any, reason: str) -> http.client.HTTPResponse:
    """A response whose head has been read, and whose body runs to the end of `body`."""
    socket: Any = types.SimpleNamespace(makefile=lambda mode: body)
    response = http.client.HTTPResponse(socket, method=request.get_method())
    vars(response).update(status=status, code=status, version=11, reason=reason, msg=reason, headers=message)
    vars(response).update(url=request.full_url, chunked=False, length=None, will_close=True)
    return response


def patch(module: Any) -> None:
    do_open = module.AbstractHTTPHandler.do_open

    @functools.wraps(do_open)
    def open_in_run(handler: Any, connection_class: Any, request: Any, **options: Any) -> Any:
        if (context := wanted()) is None:
            return do_open(handler, connection_class, request, **options)
        body = whole_body(request.data)
        exchange = Exchange(context, request.get_method(), request.full_url, request.header_items(), body)
        if exchange.answer is not None:
            reply = exchange.replay()
            file, message = served_file(reply)
            return _response(request, file, reply.status, message, http.client.responses.get(reply.status, ""))
        if exchange.url != request.full_url:
            request.full_url = exchange.url
            request.remove_header("Host")
        if exchange.changed or not isinstance(request.data, bytes | None):
            request.data = exchange.body
            request.remove_header("Transfer-encoding")
        with exchange:
            raw = do_open(handler, connection_class, request, **options)
        exchange.responded(raw.status, raw.headers.items())
        file = live_file(exchange, lambda: raw.read1(CHUNK_BYTES), raw.close)
        if raw.length is not None and raw.length <= CHUNK_BYTES:
            file.peek()  # Callers often leave a short reply unread, and its step would stay open.
        return _response(request, file, raw.status, raw.headers, raw.reason)

    module.AbstractHTTPHandler.do_open = open_in_run
