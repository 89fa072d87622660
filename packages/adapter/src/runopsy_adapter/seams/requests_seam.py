"""requests, at its transport adapter. It may stand on urllib3 1.26 or 2."""

import functools
import http.client
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from runopsy_adapter.seams.chunk_file import CHUNK_BYTES, live_file, served_file, twin_of
from runopsy_adapter.seams.exchange import Exchange, Served, wanted
from runopsy_adapter.seams.in_flight import handing_down
from runopsy_adapter.seams.uploads import read_body, sending


def _arrivals(raw: Any, amt: int | None = None, decode_content: bool | None = None) -> Iterator[bytes]:
    """Each chunk as it comes. A plain read waits until it has `amt` bytes, which would hold events back."""
    most = amt or CHUNK_BYTES
    if hasattr(raw, "read1"):
        while chunk := raw.read1(most, decode_content=decode_content):
            yield chunk
        return
    while not raw._fp.closed:
        if chunk := raw.read(min(len(raw._fp.peek()), most) or most, decode_content=decode_content):
            yield chunk


def _read_by_chunk(raw: Any) -> None:
    """urllib3 would look for the chunks' framing, which our file no longer has."""
    raw.chunked = True
    raw.supports_chunked_reads = lambda: True
    raw.read_chunked = functools.partial(_arrivals, weakref.proxy(raw))


def served_response(method: str, target: str, reply: Served) -> Any:
    # Not at the top: this module is loaded while urllib3 itself is being imported.
    import urllib3
    from urllib3._collections import HTTPHeaderDict

    body, message = served_file(reply)
    # requests takes cookies from the original response.
    original: Any = types.SimpleNamespace(msg=message, isclosed=body.isclosed, close=body.close)
    raw = urllib3.HTTPResponse(
        body,
        headers=HTTPHeaderDict(message.items()),
        status=reply.status,
        version=11,
        reason=http.client.responses.get(reply.status),
        preload_content=False,
        decode_content=False,
        enforce_content_length=False,
        original_response=original,
        request_method=method,
        request_url=target,
    )
    if "content-length" not in message:
        _read_by_chunk(raw)
    return raw


def _reader(source: Any) -> Callable[[], bytes]:
    """Gives what has arrived, still compressed, and nothing at the end."""
    if source.chunked:
        return functools.partial(next, source.stream(CHUNK_BYTES, decode_content=False), b"")
    if hasattr(source, "read1"):
        return functools.partial(source.read1, CHUNK_BYTES, decode_content=False)

    def read_arrived() -> bytes:
        with source._error_catcher():
            chunk: bytes = source._fp.read1(CHUNK_BYTES)
            if source._fp.length == 0:
                source._fp.close()
        return chunk

    return read_arrived


def tee(raw: Any, exchange: Exchange) -> None:
    """The program keeps the real response, with its connection and every attribute. Only its file is ours."""
    source = twin_of(raw)
    source._connection = None
    exchange.responded(raw.status, raw.headers.items(), in_chunks=raw.chunked)
    raw._fp = live_file(exchange, _reader(source), source, raw.length_remaining)
    if raw.chunked:
        _read_by_chunk(raw)


def _changed(request: Any, exchange: Exchange, with_body: bool) -> Any:
    request = request.copy()
    request.url = exchange.url
    request.headers.update(exchange.signature)
    if with_body:
        request.body, request._body_position = exchange.body, None
        request.headers.pop("Transfer-Encoding", None)
        request.headers["Content-Length"] = str(len(exchange.body))
    return request


def patch(requests: Any) -> None:
    send = requests.adapters.HTTPAdapter.send

    @functools.wraps(send)
    def send_in_run(adapter: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if (context := wanted()) is None:
            return send(adapter, request, *args, **kwargs)
        body, upload = read_body(context, request.body, request.headers.get("Content-Type"))
        exchange = Exchange(context, request.method, request.url, request.headers.items(), body)
        if exchange.answer is not None:
            return adapter.build_response(request, served_response(request.method, request.path_url, exchange.replay()))
        if upload and upload.is_replaced(exchange):
            upload = None
        if exchange.changed:
            request = _changed(request, exchange, with_body=upload is None)
        with exchange, sending(request, "body", upload), handing_down(request.method, request.url):
            response = send(adapter, request, *args, **kwargs)
            tee(response.raw, exchange)
        return response

    requests.adapters.HTTPAdapter.send = send_in_run
