"""One HTTP request and its response as a call, whichever client made it.

A client's seam asks `wanted()`, opens an `Exchange`, and then either gives the client `replay()`
or sends the request inside `with exchange:` and reports the response as it passes.
"""

import functools
from collections.abc import Iterable
from itertools import chain
from operator import length_hint
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import orjson

from runopsy_adapter import calls, wire
from runopsy_adapter.calls import Answer, Call, CallContext, PendingCall
from runopsy_adapter.seams.aws_signing import signature_for
from runopsy_adapter.seams.http_calls import describe_request, header_text
from runopsy_adapter.wire import bodies, mcp_requests
from runopsy_adapter.wire.http import Headers, destination, learn_secrets, stored_headers
from runopsy_core.errors import RunopsyError
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import Tree, tag_of, tagged

_OF_THE_OLD_REQUEST = ("host", "content-length", "content-encoding", "transfer-encoding", "expect")

CARRIER = "an MCP transport"
"""The name of a call that is no step. The requests inside it carry a call that is one."""


class Served(NamedTuple):
    status: int
    headers: Headers
    chunks: list[bytes]
    error: BaseException | None = None
    """Raised after the last chunk, as the connection broke there in the original."""


def wanted() -> CallContext | None:
    """The context to record a request at; None outside a run.

    A request that is made while another is in flight, by a log handler or a hook, is a call of its own.
    """
    context = calls.current()
    return None if context and context.inside and context.inside.call.name == CARRIER else context


def _held_bytes(headers: Headers) -> int:
    return 180 * len(headers) + sum(map(length_hint, chain.from_iterable(headers)))


class Exchange(calls.at):
    def __init__(self, context: CallContext, method: str, url: str, headers: Iterable[tuple[str, str]], body: bytes):
        assert context.handler is not None
        self._handler = handler = context.handler
        self._head: tuple[int, Headers] | None = None
        self._chunks: list[bytes] = []
        self._in_chunks = True
        self._size = 0
        self.url, self.body = url, body
        self.changed = False
        """Whether a fork's change replaced `url` or `body`."""
        self.signature: dict[str, str] = {}
        """The headers that a changed request gets anew, such as its signature, by their names in lower case."""
        self.pending: PendingCall | None = None
        self.answer: Answer | None = None
        self.context = calls.UNRECORDED
        self._first_url = url
        self._rpc_message: dict[str, Tree] | None = None
        self._sent = sent = list(headers)
        try:
            size = len(url) + _held_bytes(sent) + len(body)
            call = handler.describe(functools.partial(describe_request, handler, method, url, sent, body), size)
        except Exception as error:
            handler.fault(error)
            return
        if call is None:
            self.answer = Answer({"status": 200, "json": {}}) if handler.replaying else None
            return
        if handler.replaying and call.kind == "http" and b'"jsonrpc"' in body:
            message = bodies.parse_json(body)
            self._rpc_message = message if isinstance(message, dict) and "jsonrpc" in message else None
        self.pending = pending = calls.begin(context, call)
        self.answer, self.context = pending.answer, CallContext(handler, pending, pending.index)
        if self.answer is None:
            pending.abandon = functools.partial(self.close, early=True)
        if pending.new_args is not None:
            self._change(method, pending.call)
        if handler.replaying and call.name.startswith("mcp") and self.answer is None:
            self._join_live_session(call.name)
        elif handler.replaying and call.name == "mcp:initialize":
            handler.mcp_sessions.served_handshake(url, body)

    def _join_live_session(self, name: str) -> None:
        sessions = self._handler.mcp_sessions
        if name == "mcp:initialize":
            sessions.made_handshake(self.url)
        carrier = PendingCall(self._handler, Call("http", CARRIER, {"url": self.url}), self.pending)
        carrier.grant = self.pending.grant if self.pending else None
        try:
            with calls.at(CallContext(self._handler, carrier)):
                session = sessions.live_id(self.url, dict(self._sent_headers()), begins=name != "mcp:close")
        except OSError as error:  # The recorded session is over, and the fork must not go on from that refusal.
            self._handler.fault(RunopsyError(f"no new session could be begun with the MCP server ({error})"))
            return
        if session:
            self.changed, self.signature = True, {mcp_requests.SESSION: session}

    def _change(self, method: str, call: Call) -> None:
        self.changed, self.url = True, call.args["url"]
        rest = {key: value for key, value in call.args.items() if key != "url"}
        if self._rpc_message and call.name.startswith("mcp"):
            rest["json"] = mcp_requests.message_for(rest["json"], self._rpc_message)
        self.body = orjson.dumps(rest) if call.kind == "model" else bodies.request_bytes(rest)
        if self.answer is None:
            try:
                self.signature = signature_for(method, self.url, dict(self._sent_headers()), self.body)
            except RunopsyError as error:
                self._handler.fault(error)

    def _sent_headers(self) -> Headers:
        return [(header_text(name).lower(), header_text(value)) for name, value in self._sent]

    def changed_headers(self) -> Headers:
        """Every header of a changed request."""
        host = urlsplit(self.url).netloc.rpartition("@")[2]
        new = {"host": host, "content-length": str(len(self.body)), **self.signature}
        kept = [it for it in self._sent_headers() if it[0] not in _OF_THE_OLD_REQUEST and it[0] not in new]
        return [*new.items(), *kept]

    def target_on_same_server(self, target: str) -> str:
        """What to put in the request line, for a client that has chosen its connection already."""
        if self.url == self._first_url:
            return target
        if destination(self.url) != destination(self._first_url):
            reason = f"this client's request cannot be moved to {destination(self.url)}; change only its path"
            self._handler.fault(RunopsyError(reason))
        parts = urlsplit(self.url)
        return parts._replace(scheme="", netloc="").geturl() if target.startswith("/") else self.url

    def __exit__(self, *exception: Any) -> None:
        super().__exit__()
        if exception[1] is not None and not isinstance(exception[1], StopIteration | StopAsyncIteration):
            self.broke(exception[1])

    def replay(self) -> Served:
        """The recorded response. Raises what the original request raised."""
        assert self.answer is not None
        tree = self.answer.tree
        if self.pending and (tag_of(tree) or tag_of(tree.get("text")) or tag_of(tree.get("json")) == "missing"):
            raise self.pending.revive(tree if tag_of(tree) else tree.get("text") or tree["json"])
        if self._rpc_message:
            tree = mcp_requests.addressed_to(tree, self._rpc_message)
        return _served(tree, self.pending.revive(tree["error"]) if self.pending and "error" in tree else None)

    def responded(self, status: int, headers: Iterable[tuple[str, str]], *, in_chunks: bool = True) -> None:
        """Without `in_chunks`, the client's caller cannot tell where one chunk ended, so that is not kept."""
        self._head, self._in_chunks = (status, list(headers)), in_chunks

    def received(self, chunk: bytes) -> None:
        """One chunk of the body, as it came off the wire: still compressed."""
        self._size += len(chunk)
        if self.pending and self._size <= self._handler.max_body_bytes and self._handler.admit(len(chunk) + 50):
            self._chunks.append(chunk)

    def broke(self, error: BaseException) -> None:
        if self.pending and (self._head is None or not isinstance(error, Exception)):
            self.pending.fail(error)
        self.close(error=error)

    def close(self, *, early: bool = False, error: BaseException | None = None) -> None:
        """The body has ended, or the client has stopped reading it. Only the first call counts."""
        pending, head, self._head = self.pending, self._head, None
        if pending is None or head is None:
            return
        pending.abandon = None  # Or the two of us, and the request's body, would wait for the cycle collector.
        try:
            failure = None if error is None else encode(error)
            received = _Received(*head, self._chunks, self._in_chunks, self._size, early, failure)
            status = "error" if error or received.status >= 400 else "ok"
            response = functools.partial(_response, pending, received)
            self._handler.finish_lazily(pending, status, response, lambda: _held_bytes(received.headers))
        except Exception as fault:
            self._handler.fault(fault)


def _served(tree: Tree, error: BaseException | None) -> Served:
    body = bodies.body_bytes(tree)
    headers = [(name, line) for name, lines in tree.get("headers", {}).items() for line in lines.split("\n")]
    chunks, start = [], 0
    for size in tree.get("chunks", [0])[:-1]:
        chunks.append(body[start : start + size])
        start += size
    if error is None and "chunks" not in tree:
        headers.append(("content-length", str(tree.get("length", len(body)))))
    return Served(tree["status"], headers, [chunk for chunk in (*chunks, body[start:]) if chunk], error)


class _Received(NamedTuple):
    status: int
    headers: Headers
    chunks: list[bytes]
    in_chunks: bool
    size: int
    closed_early: bool
    error: Tree


def _response(pending: PendingCall, received: _Received) -> dict[str, Tree]:
    handler, headers = pending.handler, [(name.lower(), value) for name, value in received.headers]
    learn_secrets(headers, handler.redactor)
    named = dict(headers)
    chunks = bodies.decompress(received.chunks, named.get("content-encoding", ""))
    response: dict[str, Tree] = {"status": received.status, "headers": stored_headers(headers)}
    if chunks is None or max(received.size, sum(map(len, chunks))) > handler.max_body_bytes:
        # Redaction cannot see into it, so it is not kept.
        response["text"] = tagged("opaque", "response body, undecodable or too large")
    else:
        response |= bodies.response_tree(b"".join(chunks), handler.redactor)
        if received.in_chunks and "content-length" not in named and len(chunks) > 1:
            response["chunks"] = [len(chunk) for chunk in chunks]
        elif pending.call.name.startswith("HEAD ") and "content-length" in named:
            response["length"] = named["content-length"]
    if received.closed_early and str(received.size) != named.get("content-length"):
        response["closed_early"] = True
    if received.error is not None:
        response["error"] = received.error
        if "content-length" in named and "content-encoding" not in named:
            response["length"] = named["content-length"]
    if pending.call.kind == "model":
        pending.learn(**wire.facts(pending.call.about, response))
    return response
