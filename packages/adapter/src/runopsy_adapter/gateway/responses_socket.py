"""OpenAI's Responses API over a WebSocket. Each `response.create` is the model call that a streamed POST would be."""

import contextlib
import queue
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

import httpcore
import orjson
from websockets.exceptions import InvalidState
from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side
from websockets.utils import accept_key

from runopsy_adapter import calls
from runopsy_adapter.gateway import tunnels
from runopsy_adapter.gateway.client import Client, HttpRequest
from runopsy_adapter.gateway.forwarding import Forwarder, Keeper
from runopsy_adapter.gateway.upstream import Upstream
from runopsy_adapter.sockets import in_background, shut_down
from runopsy_adapter.wire.bodies import MAX_BODY_BYTES, parse_json
from runopsy_adapter.wire.http import Headers
from runopsy_adapter.wire.openai_responses import OpenAIResponses

_LAST_EVENTS = ("response.completed", "response.failed", "response.incomplete", "error")
_OF_THE_HANDSHAKE = ("upgrade", "sec-websocket-key", "sec-websocket-version", "sec-websocket-extensions")
_DATA = re.compile(rb"(?m)^data: ?(\{.*?)\r?$")


def _document(message: bytes) -> dict[str, Any]:
    return document if isinstance(document := parse_json(message), dict) else {}


class _Peer:
    """One end of an open WebSocket. It answers pings and closes by itself."""

    def __init__(self, side: Side, read: Callable[[int], bytes], write: Callable[[bytes], object]) -> None:
        self._protocol, self._read, self._write = Protocol(side, max_size=MAX_BODY_BYTES), read, write
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def _speaking(self) -> Iterator[Protocol]:
        with self._lock:
            with contextlib.suppress(InvalidState):  # It has been closed.
                yield self._protocol
            for data in filter(None, self._protocol.data_to_send()):
                self._write(data)

    def messages(self) -> Iterator[bytes]:
        message = bytearray()
        with contextlib.suppress(OSError, httpcore.NetworkError):
            while not (self._protocol.close_rcvd or self._protocol.parser_exc) and (data := self._read(1 << 16)):
                with self._speaking() as protocol:
                    protocol.receive_data(data)
                for frame in self._protocol.events_received():
                    if isinstance(frame, Frame) and frame.opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
                        message += frame.data
                        if frame.fin:
                            yield bytes(message)
                            message.clear()

    def send(self, message: bytes) -> None:
        with self._speaking() as protocol:
            protocol.send_text(message)

    def close_as(self, other: "_Peer") -> None:
        """With the code that `other` was closed with, if it was closed in order."""
        if said := other._protocol.close_rcvd:
            with contextlib.suppress(OSError, httpcore.NetworkError), self._speaking() as protocol:
                protocol.send_close(*(() if said.code == 1005 else (said.code, said.reason)))


class _Turn:
    """Takes one reply as an HTTP client would, and gives the program its events as messages."""

    has_left = False

    def __init__(self, program: _Peer) -> None:
        self._program, self._status, self._unsent = program, 200, b""
        self.events: list[dict[str, Any]] = []

    def begin(self, status: int, headers: Headers, reason: bytes = b"") -> None:
        self._status = status

    def write(self, chunk: bytes) -> None:
        self._unsent += chunk
        if self._status == 200:
            whole, _, self._unsent = self._unsent.rpartition(b"\n")
            for message in _DATA.findall(whole):
                self.events.append(_document(message))
                self._program.send(message)

    def end(self) -> None:
        if self._status != 200:
            error = _document(self._unsent).get("error") or {"message": self._unsent.decode(errors="replace")}
            self._program.send(orjson.dumps({"type": "error", "status": self._status, "error": error}))


class ResponsesSocket:
    def __init__(
        self, client: Client, handshake: HttpRequest, keeper: Keeper, forwarder: Forwarder, upstream: Upstream
    ):
        self._client, self._handshake = client, handshake
        self._keeper, self._forwarder, self._upstream = keeper, forwarder, upstream
        self._program = _Peer(Side.SERVER, client.socket.recv, client.socket.sendall)
        self._provider: _Peer | None = None
        self._events: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._is_in_turn = self._was_sent = False
        self._unsent_turns: dict[str, tuple[dict[str, Any], list[Any]]] = {}
        """By their responses' ids. A provider keeps an unstored response only for the connection that asked for it."""
        self._opened, self._turning = contextlib.ExitStack(), threading.Lock()

    def serve(self) -> None:
        """A replay connects to the provider only when a request is live."""
        handler = self._keeper.context().handler
        assert handler is not None
        with self._opened:
            if handler.replaying:
                accept = accept_key(self._handshake.header("sec-websocket-key")).encode()
                upgraded = [(b"Upgrade", b"websocket"), (b"Connection", b"Upgrade"), (b"Sec-WebSocket-Accept", accept)]
                self._client.switch(upgraded)
            elif (response := self._connect(self._handshake)).status == 101:
                self._client.switch(response.headers)
            else:
                self._keeper.pass_unseen(*self._handshake.address, "a WebSocket that was turned down")
                return tunnels.pass_on(self._client, response)
            if self._provider:
                in_background(self._listen, self._provider)
            if not self._take_messages():
                handler.gap("a WebSocket to {}:{} carried no model request".format(*self._handshake.address))
            return self._provider.close_as(self._program) if self._provider else None

    def _connect(self, request: HttpRequest) -> httpcore.Response:
        headers = request.without(*_OF_THE_HANDSHAKE, "content-length", "content-type")
        headers += [(name, value) for name, value in self._handshake.headers if name.lower() in _OF_THE_HANDSHAKE[:-1]]
        response = self._upstream.send(HttpRequest("GET", request.url, [*headers, ("Connection", "Upgrade")], b""))
        self._opened.callback(response.close)
        if response.status == 101:
            stream = response.extensions["network_stream"]
            self._opened.callback(shut_down, stream.get_extra_info("socket"))
            self._provider = _Peer(Side.CLIENT, stream.read, stream.write)
        return response

    def _take_messages(self) -> bool:
        """Until the program closes. False if it asked for no response."""
        asked: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        worker, has_asked = in_background(self._take_turns, asked), False
        try:
            for message in self._program.messages():
                if (document := _document(message)).pop("type", None) == "response.create":
                    has_asked = True
                    asked.put(document)
                else:
                    self._keeper.pass_unseen(*self._handshake.address, "a WebSocket message that is no model request")
                    if self._provider:
                        self._provider.send(message)
        finally:
            asked.put(None)
            self._events.put(None)
            worker.join()
        return has_asked

    def _take_turns(self, asked: "queue.SimpleQueue[dict[str, Any] | None]") -> None:
        try:
            with calls.unrecorded():
                for document in iter(asked.get, None):
                    self._take_turn({**document, "stream": True})
        except (OSError, calls.Halt):
            if self._provider:
                self._program.close_as(self._provider)
            shut_down(self._client.socket)

    def _take_turn(self, args: dict[str, Any]) -> None:
        headers = [*self._handshake.without(*_OF_THE_HANDSHAKE), ("Content-Type", "application/json")]
        turn, self._was_sent = _Turn(self._program), False
        request = HttpRequest("POST", self._handshake.url, headers, orjson.dumps(args))
        with self._turning:
            asked = _document(self._forwarder.handle(turn, request, self._send).body)
        if not self._was_sent and turn.events and (name := turn.events[-1].get("response", {}).get("id")):
            self._unsent_turns[name] = (asked, turn.events)

    def _send(self, request: HttpRequest, once_sent: Callable[[], None]) -> httpcore.Response:
        args, self._was_sent = _document(request.body), True
        while args.get("store") is False and (earlier := self._unsent_turns.get(args.get("previous_response_id", ""))):
            args = OpenAIResponses().inlined(args, *earlier)
        if self._provider is None:
            response = self._connect(request)
            if self._provider is None:
                return response
            in_background(self._listen, self._provider)
        self._is_in_turn = True
        args.pop("stream", None)
        self._provider.send(orjson.dumps({"type": "response.create", **args}))
        once_sent()
        return httpcore.Response(200, headers=[("content-type", "text/event-stream")], content=self._reply())

    def _reply(self) -> Iterator[bytes]:
        for message in iter(self._events.get, None):
            kind = _document(message).get("type")
            yield b"event: %s\ndata: %s\n\n" % (str(kind).encode(), b" ".join(message.splitlines()))
            if kind in _LAST_EVENTS:
                return
        raise httpcore.RemoteProtocolError("the WebSocket was closed")

    def _listen(self, provider: _Peer) -> None:
        with contextlib.suppress(OSError, calls.Halt):
            for message in provider.messages():
                if self._is_in_turn:
                    self._is_in_turn = _document(message).get("type") not in _LAST_EVENTS
                    self._events.put(message)
                else:
                    if handler := self._keeper.context().handler:
                        handler.gap("a WebSocket message that answered no model request was not recorded")
                    self._program.send(message)
        self._events.put(None)
        with self._turning:
            self._program.close_as(provider)
            shut_down(self._client.socket)
