"""One request through the gateway: handed to the recorder or the replayer, and then answered or sent on."""

import contextlib
import re
import socket
import ssl
import threading
from collections.abc import Callable
from typing import Protocol
from urllib.parse import urlsplit

import httpcore
import orjson

from runopsy_adapter import calls
from runopsy_adapter.calls import CallContext, PendingCall
from runopsy_adapter.gateway.client import HttpRequest, end_to_end
from runopsy_adapter.gateway.coding_agents import VENDOR_HOSTS
from runopsy_adapter.gateway.upstream import FAILURES
from runopsy_adapter.seams.exchange import Exchange
from runopsy_adapter.wire.http import Headers

_ASKS_FOR_TOOL = re.compile(rb'"(tool_use|tool_calls|function_call|custom_tool_call|functionCall|toolUse)"')
_HAS_ENDED = re.compile(rb'\[DONE\]|"message_stop"|"response\.completed"|"finishReason"|"finish_reason": ?"')
_LAST_EVENT = re.compile(
    rb'(?m)^(data: ?\[DONE\]|(event: ?|data: ?\{"type": ?")(message_stop|response\.(completed|failed|incomplete)))'
)
_READABLE_ENCODINGS = ("gzip", "deflate", "br", "zstd", "identity")
_SETTLING_SECONDS = 1.0
Send = Callable[[HttpRequest, Callable[[], None]], httpcore.Response]


class Keeper(Protocol):
    """What differs between a recording's gateway and a fork's."""

    def context(self) -> CallContext:
        """Where the next call stands in the run."""

    def own_server(self, host: str, port: int) -> socket.socket | None:
        """A connection to a server that the program itself has started, if this address is one."""

    def pass_unseen(self, host: str, port: int, what: str) -> None:
        """Traffic that cannot be made into calls is about to pass. A fork raises `Halt` unless the plan allows it."""

    def obstacle(self, host: str, port: int, probe: Callable[[], str | None]) -> str | None:
        """Why a TLS connection must pass unread. `probe` asks the server itself, which a fork may not."""

    def went_around(self, host: str, port: int) -> None:
        """The program has made a connection without the gateway."""

    def outgoing(self, request: HttpRequest, pending: PendingCall | None) -> HttpRequest:
        """The request as it is to be sent."""

    def incoming(self, chunk: bytes) -> bytes:
        """A piece of a model's streamed reply, as the program is to get it."""

    def while_waiting(self, pending: PendingCall) -> None:
        """The request has gone, and the program waits for its answer."""


class Asker(Protocol):
    """Whoever a response is for: an HTTP connection, or one turn on a WebSocket."""

    @property
    def has_left(self) -> bool: ...
    def begin(self, status: int, headers: Headers, reason: bytes = b"") -> None: ...
    def write(self, chunk: bytes) -> None: ...
    def end(self) -> None: ...


class _Stream:
    """A model's reply that the program may act on before we have seen its end."""

    def __init__(self) -> None:
        self.asks = self.has_ended = self.is_whole = False
        self.closed = threading.Event()
        self._unfinished_event = b""

    def notice(self, chunk: bytes) -> None:
        text = self._unfinished_event + chunk.replace(b"\r", b"")
        events, _, self._unfinished_event = text.rpartition(b"\n\n") if b"data:" in text else (b"", b"", text[-8:])
        self.asks = self.asks or bool(_ASKS_FOR_TOOL.search(text))
        self.has_ended = self.has_ended or bool(_HAS_ENDED.search(text))
        self.is_whole = not self._unfinished_event and bool(_LAST_EVENT.search(events))


class Forwarder:
    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._streams: set[_Stream] = set()

    def handle(self, client: Asker, request: HttpRequest, send: Send) -> Exchange:
        """Raises `ConnectionError` where the program's connection is to fail, as the server's did."""
        self._settle(request)
        headers = request.without("transfer-encoding")
        exchange = Exchange(self._keeper.context(), request.method, request.url, headers, request.body)
        with calls.unrecorded():
            if exchange.answer is not None:
                self._serve(client, exchange, request.method)
            else:
                outgoing = self._keeper.outgoing(_as_changed(request, exchange), exchange.pending)
                self._perform(client, exchange, outgoing, send)
        return exchange

    def _settle(self, request: HttpRequest) -> None:
        """A tool's call, or its result, is understood only once the reply that asked for it has been written down."""
        for stream in list(self._streams):
            if stream.has_ended or (stream.asks and b'"model"' not in request.body):
                stream.closed.wait(_SETTLING_SECONDS)

    def _perform(self, client: Asker, exchange: Exchange, request: HttpRequest, send: Send) -> None:
        pending = exchange.pending
        try:
            response = send(request, lambda: self._keeper.while_waiting(pending) if pending else None)
        except FAILURES as error:
            raise self._unanswered(exchange, request, error) from None
        if client.has_left:
            note_difference(pending, "was given up by the program, but a replay answers it at once")
        stream = _Stream()
        if pending and pending.call.kind == "model":
            self._streams.add(stream)
        try:
            with contextlib.closing(response):
                last = self._relay(client, exchange, response, stream)
            exchange.close()
        except FAILURES as error:
            exchange.broke(failure := _like(error, f"the response broke off ({error})"))
            raise failure from None
        finally:
            exchange.close(early=True)
            self._streams.discard(stream)
            stream.closed.set()
        if b"content-encoding" in (name.lower() for name, _ in response.headers) and not _accepts_encodings(request):
            note_difference(pending, "was answered in an encoding that it did not ask for, which a replay undoes")
        client.write(last)
        client.end()

    def _unanswered(self, exchange: Exchange, request: HttpRequest, error: Exception) -> ConnectionError:
        cause = str(error) or type(error).__name__
        if error.args and isinstance(error.args[0], ssl.SSLError):  # The program's own TLS might have succeeded.
            self._keeper.pass_unseen(*request.address, "a request whose TLS handshake we could not make")
        failure = _like(error, f"{request.address[0]} could not be reached ({cause})")
        if not isinstance(error, httpcore.ReadError) and "disconnected" not in cause:
            note_difference(exchange.pending, f"failed ({cause}), which the program saw as a connection that was reset")
        exchange.broke(failure)
        return failure

    def _relay(self, client: Asker, exchange: Exchange, response: httpcore.Response, stream: _Stream) -> bytes:
        """Returns the chunk that completes the body. The program gets it once the step is written down."""
        headers, is_reply = end_to_end(response.headers), stream in self._streams
        exchange.responded(response.status, headers)
        client.begin(response.status, headers, response.extensions.get("reason_phrase", b""))
        length = next((value for name, value in headers if name.lower() == "content-length"), None)
        size, last = 0, b""
        for chunk in response.iter_stream():
            exchange.received(chunk)
            size += len(chunk)
            if stream.closed.is_set():
                if chunk.strip():
                    note_difference(exchange.pending, "went on after its last event, and that part was not kept")
            elif is_reply:
                stream.notice(chunk)
                if stream.is_whole:  # The program may go on from here, long before the provider ends the stream.
                    exchange.close()
                    stream.closed.set()
            if str(size) == length:
                last = chunk
            else:
                client.write(self._keeper.incoming(chunk) if is_reply and length is None else chunk)
        return last

    def _serve(self, client: Asker, exchange: Exchange, method: str) -> None:
        try:
            served = exchange.replay()
        except Exception as error:
            handler = self._keeper.context().handler
            if isinstance(error, ConnectionError) and handler and handler.sight.gateway_connections:
                raise
            return refuse(client, 502, str(error))
        headers, chunks = served.headers, served.chunks if method != "HEAD" else []
        if exchange.pending and exchange.pending.call.kind == "model" and "event-stream" in str(headers):
            headers = [header for header in headers if header[0] != "content-length"]
            chunks = [self._keeper.incoming(b"".join(chunks))]
        if served.error and exchange.answer and (promised := exchange.answer.tree.get("length")):
            headers = [*headers, ("content-length", str(max(int(promised), sum(map(len, chunks)) + 1)))]
        client.begin(served.status, headers)
        for chunk in chunks:
            client.write(chunk)
        if served.error:
            raise served.error if isinstance(served.error, ConnectionError) else ConnectionError
        return client.end()


def refuse(client: Asker, status: int, why: str, *headers: tuple[str, str]) -> None:
    """In the form that providers give their errors, so that an agent shows the reason."""
    body = orjson.dumps({"type": "error", "error": {"type": "gateway_error", "message": f"runopsy: {why}"}})
    sized = [("content-type", "application/json"), ("content-length", str(len(body))), ("connection", "close")]
    client.begin(status, [*sized, *headers])
    client.write(body)
    client.end()


def note_difference(pending: PendingCall | None, what: str) -> None:
    """A gap, unless the request is a coding agent's own housekeeping."""
    if pending is None:
        return
    host = urlsplit(str(pending.call.args.get("url"))).hostname or ""
    if pending.call.kind == "model" or not VENDOR_HOSTS.fullmatch(host):
        pending.handler.gap(f"the request {pending.call.name} {what}", pending.index)


def _like(error: Exception, message: str) -> ConnectionError:
    """A server that closed in order is told apart from one that reset, since clients report the two differently."""
    return (ConnectionError if isinstance(error, httpcore.RemoteProtocolError) else ConnectionResetError)(message)


def _accepts_encodings(request: HttpRequest) -> bool:
    return request.header("accept-encoding") not in ("", "identity")


def _as_changed(request: HttpRequest, exchange: Exchange) -> HttpRequest:
    headers = request.without("content-length", "transfer-encoding")
    if exchange.changed:
        headers = request.without("content-length", "transfer-encoding", "content-encoding", "host")
        headers = [*(it for it in headers if it[0].lower() not in exchange.signature), *exchange.signature.items()]
        headers.insert(0, ("Host", exchange.url.split("/")[2].rpartition("@")[2]))
    if request.header("transfer-encoding") and not exchange.changed:
        headers.append(("Transfer-Encoding", "chunked"))
    elif exchange.body or request.header("content-length"):
        headers.append(("Content-Length", str(len(exchange.body))))
    is_model = exchange.pending is not None and exchange.pending.call.kind == "model"
    headers = [
        (name, _readable(value, is_model) if name.lower() == "accept-encoding" else value) for name, value in headers
    ]
    return HttpRequest(request.method, exchange.url, headers, exchange.body)


def _readable(accepted: str, is_model: bool) -> str:
    """Only the encodings that we can undo, or the body could not be kept. A model's reply is read as it passes."""
    kept = [it for it in accepted.split(",") if not is_model and it.strip().startswith(_READABLE_ENCODINGS)]
    return ",".join(kept).strip() or "identity"
