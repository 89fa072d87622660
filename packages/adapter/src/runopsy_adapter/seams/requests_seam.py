"""requests, at its transport adapter."""

import functools
import http.client
import types
from typing import Any

import urllib3

from runopsy_adapter.seams.chunk_file import CHUNK_BYTES, live_file, served_file, whole_body
from runopsy_adapter.seams.exchange import Exchange, wanted


class _Response(urllib3.HTTPResponse):
    def __init__(self, body: Any, status: int, message: Any, reason: str | None) -> None:
        # requests takes cookies from the original response.
        original: Any = types.SimpleNamespace(msg=message, isclosed=lambda: False, close=body.close)
        super().__init__(
            body,
            headers=urllib3.HTTPHeaderDict(message.items()),
            status=status,
            version=11,
            reason=reason,
            preload_content=False,
            decode_content=False,
            enforce_content_length=False,
            original_response=original,
        )

    def stream(self, amt: int | None = CHUNK_BYTES, decode_content: bool | None = None) -> Any:
        # The inherited method waits until it has `amt` bytes, which would hold events back.
        while chunk := self.read1(amt or CHUNK_BYTES, decode_content=decode_content):
            yield chunk


def _tee(raw: Any, exchange: Exchange) -> _Response:
    def release() -> None:
        raw.close()
        raw.release_conn()

    exchange.responded(raw.status, raw.headers.items())
    body = live_file(exchange, lambda: raw.read1(CHUNK_BYTES, decode_content=False), release)
    return _Response(body, raw.status, getattr(raw._original_response, "msg", raw.headers), raw.reason)


def _set_body(request: Any, body: bytes) -> None:
    request.body, request._body_position = body, None
    request.headers.pop("Transfer-Encoding", None)
    request.headers["Content-Length"] = str(len(body))


def patch(requests: Any) -> None:
    send = requests.adapters.HTTPAdapter.send

    @functools.wraps(send)
    def send_in_run(adapter: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if (context := wanted()) is None:
            return send(adapter, request, *args, **kwargs)
        body = whole_body(request.body)
        if not isinstance(request.body, bytes | str | None):
            _set_body(request, body)
        exchange = Exchange(context, request.method, request.url, request.headers.items(), body)
        if exchange.answer is not None:
            reply = exchange.replay()
            file, message = served_file(reply)
            reason = http.client.responses.get(reply.status)
            return adapter.build_response(request, _Response(file, reply.status, message, reason))
        if exchange.changed:
            request = request.copy()
            request.url = exchange.url
            _set_body(request, exchange.body)
        with exchange:
            response = send(adapter, request, *args, **kwargs)
            response.raw = _tee(response.raw, exchange)
        return response

    requests.adapters.HTTPAdapter.send = send_in_run
