"""One request on its way through an application, whatever the interface and whoever watches it."""

import base64
import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict
from urllib.parse import quote, urlencode

import orjson

from runopsy_adapter import calls
from runopsy_adapter.recording.servers.buffer import Buffer
from runopsy_adapter.wire import bodies
from runopsy_adapter.wire.http import is_secret_header
from runopsy_core.secrets.names import is_random
from runopsy_core.secrets.redaction import PLACEHOLDER
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import Tree

if TYPE_CHECKING:
    from http.client import HTTPConnection, HTTPResponse

Interface = Literal["asgi", "wsgi"]
UNREAD_BODY = "the application did not read all of the request's body"
_OF_THE_CONNECTION = ("content-length", "transfer-encoding", "connection", "keep-alive", "expect")


class RequestHead(NamedTuple):
    line: dict[str, str]
    """Its method, path, query, scheme and root path."""
    headers: list[tuple[str, str]]
    """With their names in lower case."""


class Visit:
    """Calls made inside `with visit.scope:` are the request's. Whatever can wait until it is wanted does."""

    status = received = 0
    reads_ahead = False
    """Whether a short body is read before the application asks for it, since a run may begin before then."""
    error: BaseException | None = None
    response_headers: Iterable[tuple[Any, Any]] = ()

    def __init__(self, scope: calls.Scope, buffer: Buffer | None, given: dict[str, Any]) -> None:
        """`given` is the ASGI scope or the WSGI environ. Without a `buffer`, the request's body is not kept."""
        self.scope, self.buffer = scope, buffer
        self.given = given.copy()  # Routers edit it as they go.
        self._body: list[bytes] = []

    def read(self, chunk: bytes) -> bytes:
        self.received += len(chunk)
        if chunk and self.buffer and self.buffer.admit(len(chunk) + 50):
            self._body.append(chunk)
        return chunk

    def began(self) -> None:
        """Called just before the application is."""

    def responded(self, status: int, headers: Iterable[tuple[Any, Any]]) -> None:
        self.status, self.response_headers = status, headers

    def wrote(self, chunk: bytes, *, is_last: bool = False) -> None:
        """Called before the server is given the chunk."""

    def ends_with_its_head(self) -> bool:
        """Whether the response's body can add nothing to what is wanted of this request."""
        return False

    def finish(self) -> None:
        """Only the first call counts."""
        raise NotImplementedError

    def has_unread_body(self, head: RequestHead) -> bool:
        length = dict(head.headers).get("content-length", "")
        return length.isdecimal() and int(length) > self.received

    def arguments(self, head: RequestHead) -> dict[str, Tree]:
        return request_arguments(head, b"".join(self._body))


def request_arguments(head: RequestHead, body: bytes) -> dict[str, Tree]:
    """A request as a run's entry holds it, without the secrets of its headers."""
    headers: dict[str, str] = {}
    for name, value in head.headers:
        if name not in _OF_THE_CONNECTION:
            value = _without_secret(name, value)
            headers[name] = f"{headers[name]}{'; ' if name == 'cookie' else ', '}{value}" if name in headers else value
    if plain := bodies.decompress([body], headers.get("content-encoding", "")):
        body = b"".join(plain)
        headers.pop("content-encoding", None)
    content_type = headers.get("content-type", "")
    content = bodies.request_tree(body, "" if "boundary=" in content_type else content_type)
    return {**encode(head.line), "headers": encode(headers), **content, **_basic_user(head.headers)}


def _basic_user(headers: list[tuple[str, str]]) -> dict[str, str]:
    """The name in `Authorization: Basic`, unless it is itself the key."""
    scheme, _, encoded = dict(headers).get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            user, _, password = base64.b64decode(encoded).decode().partition(":")
            return {"basic_user": user if password and not is_random(user) else PLACEHOLDER}
    return {}


def _without_secret(name: str, value: str) -> str:
    """The scheme and the cookies' names stay, so that the application still finds what it looks for."""
    if name == "cookie":
        return "; ".join(f"{pair.partition('=')[0].strip()}={PLACEHOLDER}" for pair in value.split(";") if "=" in pair)
    if is_secret_header(name):
        scheme, space, _ = value.partition(" ")
        return f"{scheme} {PLACEHOLDER}" if space and scheme.isalpha() and "authorization" in name else PLACEHOLDER
    return value


class StoredRequest(TypedDict, total=False):
    """It has at most one of the four kinds of body."""

    method: str
    path: str
    query: str
    scheme: str
    root_path: str
    headers: dict[str, str]
    basic_user: str
    json: Any
    form: Any
    text: str
    bytes: Any


class SentRequest:
    """A stored request, as a replay sends it."""

    def __init__(self, given: StoredRequest) -> None:
        self.method, self.path = given.get("method", "GET"), given.get("path", "/")
        self.query, self.scheme = given.get("query", ""), given.get("scheme", "http")
        self.root = given.get("root_path", "")
        self.body: bytes = given.get("bytes") or given.get("text", "").encode()
        if "json" in given or "form" in given:
            self.body = orjson.dumps(given["json"]) if "json" in given else urlencode(given["form"]).encode()
        self.headers = {"host": "localhost", **given.get("headers", {})}
        if "basic_user" in given:
            login = base64.b64encode(f"{given['basic_user']}:{PLACEHOLDER}".encode())
            self.headers["authorization"] = f"Basic {login.decode()}"
        if self.body or self.method not in ("GET", "HEAD"):
            self.headers["content-length"] = str(len(self.body))

    def send(self, connection: "HTTPConnection") -> "HTTPResponse":
        target = quote(self.path.removeprefix(self.root), safe="/:@!$&'()*+,;=") + (
            f"?{self.query}" if self.query else ""
        )
        connection.request(self.method, target, self.body or None, self.headers)
        return connection.getresponse()


def response_text(chunks: list[bytes], encoding: str) -> str:
    return b"".join(bodies.decompress(chunks, encoding) or chunks).decode(errors="replace")


class ServerError(Exception):
    """What fails a request's run when the application answers with a 5xx, and raises nothing."""


class AnsweredVisit(Visit):
    """A visit whose response is a run's output. A recording and its replays take that in the same way."""

    def __init__(self, scope: calls.Scope, buffer: Buffer | None, given: dict[str, Any]) -> None:
        super().__init__(scope, buffer, given)
        self.reply: list[bytes] = []

    def wrote(self, chunk: bytes, *, is_last: bool = False) -> None:
        self.reply.append(chunk)

    def response_header(self, wanted: str) -> str:
        texts = (
            [it.decode("latin-1") if isinstance(it, bytes) else it for it in pair] for pair in self.response_headers
        )
        return next((str(value) for name, value in texts if name.lower() == wanted), "")

    def output(self) -> str:
        return response_text(self.reply, self.response_header("content-encoding"))

    def failure(self) -> BaseException | None:
        return self.error or (ServerError(f"the response's status was {self.status}") if self.status >= 500 else None)
