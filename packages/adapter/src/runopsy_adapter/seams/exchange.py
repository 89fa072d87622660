"""One HTTP request and its response as a call, whichever client made it.

A client's seam asks `wanted()`, opens an `Exchange`, and then either gives the client `replay()`
or sends the request inside `with exchange:` and reports the response as it passes.
"""

import base64
import contextlib
import functools
import re
from collections.abc import Iterable
from itertools import chain
from operator import length_hint
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import orjson

from runopsy_adapter import calls, wire
from runopsy_adapter.calls import Answer, Call, Position, Ticket
from runopsy_adapter.handler import Handler
from runopsy_adapter.seams import bodies
from runopsy_core.redaction import PLACEHOLDER, Redactor, is_secret_field
from runopsy_core.trees import Tree, tag_of, tagged
from runopsy_core.values import encode

Headers = list[tuple[str, str]]

_TELEMETRY = re.compile(
    r"/v1/(traces|metrics|logs|traces/ingest)$|/api/public/(ingestion|otel/.*)$|/runs/(batch|multipart)$"
)
_TELEMETRY_HOSTS = ("smith.langchain.com", ".pydantic.dev", ".pydantic.info")
_TELEMETRY_AGENTS = ("otel-otlp", "langsmith", "langfuse", "logfire")
_TRANSPORT_HEADERS = frozenset({"content-length", "transfer-encoding", "connection", "keep-alive", "date"})


class Served(NamedTuple):
    status: int
    headers: Headers
    chunks: list[bytes]
    error: BaseException | None = None
    """Raised after the last chunk, as the connection broke there in the original."""


def wanted() -> Position | None:
    """The position to record a request at; None outside a run, or beneath another HTTP seam."""
    position = calls.current()
    inside = position and position.inside
    return None if inside and inside.call.kind in ("http", "model") else position


def is_telemetry(url: str, headers: dict[str, str]) -> bool:
    parts = urlsplit(url)
    if (parts.hostname or "").endswith(_TELEMETRY_HOSTS) or headers.get("user-agent", "").lower().startswith(
        _TELEMETRY_AGENTS
    ):
        return True
    marked = "protobuf" in headers.get("content-type", "") or "traces=" in headers.get("openai-beta", "")
    return bool(_TELEMETRY.search(parts.path)) and (marked or parts.path.endswith(("/traces", "/ingest")))


def endpoint(method: str, url: str) -> str:
    """A bare request's step name, which is also how a rule names it."""
    parts = urlsplit(url)
    return f"{method} {parts.netloc.rpartition('@')[2]}{parts.path or '/'}"


def _text(header: object) -> str:
    return header.decode("latin-1") if isinstance(header, bytes) else str(header)


def is_secret_header(name: str) -> bool:
    return is_secret_field(name) or (name.endswith(("-token", "-key", "-auth")) and "idempotency" not in name)


def learn_secrets(headers: Headers, redactor: Redactor) -> None:
    for name, value in headers:
        if name in ("cookie", "set-cookie"):
            for pair in value.split(";")[: 1 if name == "set-cookie" else None]:
                _learn_if_random(pair.partition("=")[2].strip(), redactor)
        elif is_secret_header(name):
            scheme, _, credential = value.rpartition(" ")
            _learn_if_random(credential, redactor)
            if scheme.lower() == "basic":
                with contextlib.suppress(ValueError):
                    _learn_if_random(base64.b64decode(credential).decode().partition(":")[2], redactor)


def _learn_if_random(value: str, redactor: Redactor) -> None:
    # "not-needed" and "en-GB" are sent in these headers too, and must not be cut out of prompts.
    if len(value) >= 16 or not value.replace("-", "").replace("_", "").isalpha():
        redactor.learn(value)


def _stored_headers(headers: Headers) -> dict[str, str]:
    stored: dict[str, str] = {}
    for name, value in headers:
        if name in _TRANSPORT_HEADERS or name == "content-encoding":
            continue
        if name == "set-cookie":
            value = f"{value.partition('=')[0] if '=' in value else 'cookie'}={PLACEHOLDER}; Path=/"
        elif is_secret_header(name):
            value = PLACEHOLDER
        value = value.encode(errors="replace").decode()
        stored[name] = f"{stored[name]}\n{value}" if name in stored else value
    return stored


def _describe(handler: Handler, method: str, url: str, given: Iterable[tuple[str, str]], body: bytes) -> Call | None:
    """None for telemetry."""
    sent = [(_text(name).lower(), _text(value)) for name, value in given]
    method, headers, redactor = method.upper(), dict(sent), handler.redactor
    if is_telemetry(url, headers):
        return None
    learn_secrets(sent, redactor)
    plain_body = bodies.decompress([body], headers.get("content-encoding", "")) or [body]
    content = bodies.request_tree(b"".join(plain_body), headers.get("content-type", ""), handler.conversations.parse)
    if method == "POST" and (shape := wire.recognise(urlsplit(url).path, content.get("json"))):
        args = {"url": url, **content["json"]}
        effect, reason = shape.effect(args)
        about = {"shape": shape.name, **({"why": reason} if reason else {})}
        return Call("model", redactor.text(shape.model(args)), args, effect, about)
    name = redactor.text(endpoint(method, url))
    return Call(
        "http", name, {"method": method, "url": url, **content}, "read" if method in ("GET", "HEAD") else "external"
    )


def _held_bytes(headers: Headers) -> int:
    return 180 * len(headers) + sum(map(length_hint, chain.from_iterable(headers)))


class Exchange(calls.at):
    def __init__(self, position: Position, method: str, url: str, headers: Iterable[tuple[str, str]], body: bytes):
        assert position.handler is not None
        self._handler = handler = position.handler
        self._head: tuple[int, Headers] | None = None
        self._chunks: list[bytes] = []
        self._size = 0
        self.url, self.body = url, body
        self.changed = False
        """Whether a fork's change replaced `url` or `body`."""
        self.ticket: Ticket | None = None
        self.answer: Answer | None = None
        self.position = calls.UNRECORDED
        sent = list(headers)
        try:
            size = len(url) + _held_bytes(sent) + len(body)
            call = handler.describe(functools.partial(_describe, handler, method, url, sent, body), size)
        except Exception as error:
            handler.fault(error)
            return
        if call is None:
            self.answer = Answer({"status": 200, "json": {}}) if handler.replaying else None
            return
        self.ticket = ticket = calls.begin(position, call)
        self.answer, self.position = ticket.answer, Position(handler, ticket, ticket.index)
        if self.answer is None:
            ticket.abandon = functools.partial(self.close, early=True)
        if ticket.new_args is not None:
            self._change(ticket.call)

    def _change(self, call: Call) -> None:
        self.changed, self.url = True, call.args["url"]
        rest = {key: value for key, value in call.args.items() if key != "url"}
        self.body = orjson.dumps(rest) if call.kind == "model" else bodies.request_bytes(rest)

    def __exit__(self, *exception: Any) -> None:
        super().__exit__()
        if exception[1] is not None and not isinstance(exception[1], StopIteration | StopAsyncIteration):
            self.broke(exception[1])

    def replay(self) -> Served:
        """The recorded response. Raises what the original request raised."""
        assert self.answer is not None
        tree = self.answer.tree
        if self.ticket and (tag_of(tree) or tag_of(tree.get("text")) or tag_of(tree.get("json")) == "missing"):
            raise self.ticket.revive(tree if tag_of(tree) else tree.get("text") or tree["json"])
        body = bodies.body_bytes(tree)
        headers = [(name, line) for name, lines in tree.get("headers", {}).items() for line in lines.split("\n")]
        chunks, start = [], 0
        for size in tree.get("chunks", [0])[:-1]:
            chunks.append(body[start : start + size])
            start += size
        error = self.ticket.revive(tree["error"]) if self.ticket and "error" in tree else None
        if error is None and "chunks" not in tree:
            headers.append(("content-length", str(tree.get("length", len(body)))))
        return Served(tree["status"], headers, [chunk for chunk in (*chunks, body[start:]) if chunk], error)

    def responded(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        self._head = status, list(headers)

    def received(self, chunk: bytes) -> None:
        """One chunk of the body, as it came off the wire: still compressed."""
        self._size += len(chunk)
        if self.ticket and self._size <= self._handler.max_body_bytes and self._handler.admit(len(chunk) + 50):
            self._chunks.append(chunk)

    def broke(self, error: BaseException) -> None:
        if self.ticket and (self._head is None or not isinstance(error, Exception)):
            self.ticket.fail(error)
        self.close(error=error)

    def close(self, *, early: bool = False, error: BaseException | None = None) -> None:
        """The body has ended, or the client has stopped reading it. Only the first call counts."""
        ticket, head, self._head = self.ticket, self._head, None
        if ticket is None or head is None:
            return
        ticket.abandon = None  # Or the two of us, and the request's body, would wait for the cycle collector.
        try:
            received = _Received(*head, self._chunks, self._size, early, None if error is None else encode(error))
            status = "error" if error or received.status >= 400 else "ok"
            response = functools.partial(_response, ticket, received)
            self._handler.finish_lazily(ticket, status, response, lambda: _held_bytes(received.headers))
        except Exception as fault:
            self._handler.fault(fault)


class _Received(NamedTuple):
    status: int
    headers: Headers
    chunks: list[bytes]
    size: int
    closed_early: bool
    error: Tree


def _response(ticket: Ticket, received: _Received) -> dict[str, Tree]:
    handler, headers = ticket.handler, [(name.lower(), value) for name, value in received.headers]
    learn_secrets(headers, handler.redactor)
    named = dict(headers)
    chunks = bodies.decompress(received.chunks, named.get("content-encoding", ""))
    response: dict[str, Tree] = {"status": received.status, "headers": _stored_headers(headers)}
    if chunks is None or max(received.size, sum(map(len, chunks))) > handler.max_body_bytes:
        # Redaction cannot see into it, so it is not kept.
        response["text"] = tagged("opaque", "response body, undecodable or too large")
    else:
        response |= bodies.response_tree(b"".join(chunks), handler.redactor)
        if "content-length" not in named and len(chunks) > 1:
            response["chunks"] = [len(chunk) for chunk in chunks]
        elif ticket.call.name.startswith("HEAD ") and "content-length" in named:
            response["length"] = named["content-length"]
    if received.closed_early and str(received.size) != named.get("content-length"):
        response["closed_early"] = True
    if received.error is not None:
        response["error"] = received.error
    if ticket.call.kind == "model":
        for key, value in wire.facts(ticket.call.about, response).items():
            ticket.learn(key, value)
    return response
