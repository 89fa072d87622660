"""One request through the gateway: handed to the recorder or the replayer, and then answered or sent on."""

import contextlib
import re
import socket
import threading
from typing import Protocol

import httpcore

from runopsy_adapter import calls
from runopsy_adapter.calls import CallContext, PendingCall
from runopsy_adapter.gateway.client import Client, HttpRequest, end_to_end
from runopsy_adapter.gateway.upstream import FAILURES, Upstream
from runopsy_adapter.seams.exchange import Exchange

_ASKS_FOR_TOOL = re.compile(rb'"(tool_use|tool_calls|function_call|custom_tool_call|functionCall|toolUse)"')
_HAS_ENDED = re.compile(rb'\[DONE\]|"message_stop"|"response\.completed"|"finishReason"|"finish_reason": ?"')
_SETTLING_SECONDS = 1.0


class Keeper(Protocol):
    """What differs between a recording's gateway and a fork's."""

    def context(self) -> CallContext:
        """Where the next call stands in the run."""

    def own_server(self, host: str, port: int) -> socket.socket | None:
        """A connection to a server that the program itself has started, if this address is one."""

    def pass_unseen(self, host: str, port: int, what: str) -> None:
        """Traffic that cannot be made into calls is about to pass. A fork raises `Halt` unless the plan allows it."""

    def outgoing(self, request: HttpRequest, pending: PendingCall | None) -> HttpRequest:
        """The request as it is to be sent."""

    def incoming(self, chunk: bytes) -> bytes:
        """A piece of a model's streamed reply, as the program is to get it."""

    def while_waiting(self, pending: PendingCall) -> None:
        """The request has gone, and the program waits for its answer."""


class _Stream:
    """A model's reply that the program may act on before we have seen its end."""

    def __init__(self) -> None:
        self.asks = self.has_ended = False
        self.closed = threading.Event()

    def notice(self, chunk: bytes) -> None:
        self.asks = self.asks or bool(_ASKS_FOR_TOOL.search(chunk))
        self.has_ended = self.has_ended or bool(_HAS_ENDED.search(chunk))


class Forwarder:
    def __init__(self, keeper: Keeper, upstream: Upstream) -> None:
        self._keeper, self._upstream = keeper, upstream
        self._streams: set[_Stream] = set()

    def handle(self, client: Client, request: HttpRequest) -> None:
        self._settle(request)
        exchange = Exchange(self._keeper.context(), request.method, request.url, request.headers, request.body)
        with calls.unrecorded():
            if exchange.answer is not None:
                self._serve(client, exchange, request.method)
            else:
                self._perform(client, exchange, self._keeper.outgoing(_as_changed(request, exchange), exchange.pending))

    def _settle(self, request: HttpRequest) -> None:
        """A tool's call, or its result, is understood only once the reply that asked for it has been written down."""
        for stream in list(self._streams):
            if stream.has_ended or (stream.asks and b'"model"' not in request.body):
                stream.closed.wait(_SETTLING_SECONDS)

    def _perform(self, client: Client, exchange: Exchange, request: HttpRequest) -> None:
        pending = exchange.pending
        try:
            response = self._upstream.send(request, lambda: self._keeper.while_waiting(pending) if pending else None)
        except FAILURES as error:
            failure = ConnectionError(f"{request.address[0]} could not be reached ({error or type(error).__name__})")
            exchange.broke(failure)
            return client.refuse(502, str(failure))
        stream = _Stream()
        if pending and pending.call.kind == "model":
            self._streams.add(stream)
        try:
            with contextlib.closing(response):
                last = self._relay(client, exchange, response, stream)
            exchange.close()
        except FAILURES as error:
            exchange.broke(ConnectionError(f"the response broke off ({error})"))
            raise ConnectionResetError from None
        finally:
            exchange.close(early=True)
            self._streams.discard(stream)
            stream.closed.set()
        client.write(last)
        return client.end()

    def _relay(self, client: Client, exchange: Exchange, response: httpcore.Response, stream: _Stream) -> bytes:
        """Returns the chunk that completes the body. The program gets it once the step is written down."""
        headers, is_reply = end_to_end(response.headers), stream in self._streams
        exchange.responded(response.status, headers)
        client.begin(response.status, headers)
        length = next((value for name, value in headers if name.lower() == "content-length"), None)
        size, last = 0, b""
        for chunk in response.iter_stream():
            exchange.received(chunk)
            size += len(chunk)
            if is_reply:
                stream.notice(chunk)
            if str(size) == length:
                last = chunk
            else:
                client.write(self._keeper.incoming(chunk) if is_reply and length is None else chunk)
        return last

    def _serve(self, client: Client, exchange: Exchange, method: str) -> None:
        try:
            served = exchange.replay()
        except Exception as error:
            return client.refuse(502, str(error))
        headers, chunks = served.headers, served.chunks if method != "HEAD" else []
        if exchange.pending and exchange.pending.call.kind == "model" and "event-stream" in str(headers):
            headers = [header for header in headers if header[0] != "content-length"]
            chunks = [self._keeper.incoming(b"".join(chunks))]
        client.begin(served.status, headers)
        for chunk in chunks:
            client.write(chunk)
        if served.error:
            raise ConnectionResetError
        return client.end()


def _as_changed(request: HttpRequest, exchange: Exchange) -> HttpRequest:
    headers = request.without("content-length")
    if exchange.changed:
        headers = request.without("content-length", "content-encoding", "host")
        headers.insert(0, ("Host", exchange.url.split("/")[2].rpartition("@")[2]))
    if exchange.body or request.header("content-length") or request.method in ("POST", "PUT", "PATCH"):
        headers.append(("Content-Length", str(len(exchange.body))))
    if accepted := request.header("accept-encoding"):
        # Only what we can read back, or the body could be neither redacted nor replayed.
        is_model = exchange.pending is not None and exchange.pending.call.kind == "model"
        kept = [it for it in accepted.split(",") if not is_model and it.strip().startswith(("gzip", "deflate", "zstd"))]
        headers = [(name, value) for name, value in headers if name.lower() != "accept-encoding"]
        headers.append(("Accept-Encoding", ",".join(kept).strip() or "identity"))
    return HttpRequest(request.method, exchange.url, headers, exchange.body)
