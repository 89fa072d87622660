"""In a replay: sends a captured request to the application, with no server, and raises if it fails."""

import asyncio
import contextlib
import inspect
import io
import re
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, TypedDict, cast
from urllib.parse import quote, unquote

from runopsy_adapter import calls
from runopsy_adapter.recording.servers import sign_in
from runopsy_adapter.recording.servers.visits import SentRequest, StoredRequest
from runopsy_adapter.recording.wrapping import wrap_on_import
from runopsy_adapter.wire import bodies
from runopsy_core.run.records import FunctionEntry
from runopsy_core.secrets.redaction import PLACEHOLDERS
from runopsy_core.values.trees import Tree
from runopsy_replay.bundles.bundle import NEW_CODE
from runopsy_replay.capture import caught, failures
from runopsy_replay.capture.failures import ERROR_KEY, FailedResponse, NotReached, StatusCode
from runopsy_replay.capture.reach import Reach

_CHUNKED_CURSOR = "django.db.backends.postgresql.base:DatabaseWrapper.chunked_cursor"
_SIGN_IN = re.compile(r"(?i)log[-_]?[io]n|sign[-_]?in|\b(o?auth|authorize|sso)\b")


class Request(SentRequest):
    def __init__(self, given: StoredRequest, entry: FunctionEntry) -> None:
        self.codes, self.protocol, self.is_judged = entry.get("codes", []), entry["protocol"], "served" not in entry
        self.reach = Reach(entry["failed_in"]) if "failed_in" in entry else None
        """None for a capture of the first release, which is judged as it was then."""
        super().__init__(given)

    def following(self) -> contextlib.AbstractContextManager[None]:
        return self.reach.following() if self.reach else contextlib.nullcontext()

    def outcome(
        self, endpoint: str | None, status: int, location: str, body: bytes, error: BaseException | None
    ) -> Tree:
        if not self.is_judged:
            return None
        if failure := failures.failure_of_response(endpoint, status, body, self.codes):
            context = calls.current()
            raise error or (context and context.handler and caught.take(context.handler)) or failure
        refused = status in (401, 403) or bool(300 <= status < 400 and _SIGN_IN.search(location))
        if self.reach:
            if why := self.reach.shortfall(status, refused=refused or status in (407, 429)):
                raise NotReached(f"{why} (it was answered with {status})")
        elif refused and PLACEHOLDERS.search(unquote(str([self.headers, self.query, self.body]))):
            raise FailedResponse(f"the request was turned away ({status}): its credentials were redacted")
        value = bodies.parse_json(body)
        content = {"text": body.decode(errors="replace")} if value is None else {"json": value}
        return {"status": status, **content, **({NEW_CODE: True} if self.reach and self.reach.ran_new_code else {})}


def sender(found: Any, entry: FunctionEntry) -> Callable[..., Any]:
    """A function that takes the entry's arguments."""
    codes = entry.get("codes", [])
    if entry["protocol"] == "function":
        return lambda *args, **kwargs: _call(found, codes, args, kwargs)
    if "failed_in" in entry:
        caught.install()
        sign_in.install()
        # A replay has no server-side cursors, and Django's forms ask for one whenever they list a model's rows.
        wrap_on_import(_CHUNKED_CURSOR, lambda function, database, args, kwargs: database.cursor())
    app = found() if entry.get("factory") else found
    return lambda **given: send(app, Request(cast(StoredRequest, given), entry))


def send(app: Any, *requests: Request) -> Tree:
    """One after another, within one life of the application. Returns the last one's outcome."""
    if requests[0].protocol == "asgi":
        return asyncio.run(_send_all_asgi(app, requests))
    return [_send_wsgi(app, request) for request in requests][-1]


def _call(function: Callable[..., Any], codes: list[StatusCode], args: Any, kwargs: Any) -> Any:
    result = function(*args, **kwargs)
    result = asyncio.run(result) if inspect.iscoroutine(result) else result
    if failure := failures.failure_of_result(function.__name__, result, codes):
        raise failure
    return result


class _AsgiMessage(TypedDict, total=False):
    type: str
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes
    more_body: bool


def _send_wsgi(app: Any, request: Request) -> Tree:
    environ: dict[str, Any] = {}
    for name, value in request.headers.items():
        key = name.upper().replace("-", "_")
        environ[key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"] = value
    environ |= {
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": request.root.encode().decode("latin-1"),
        "PATH_INFO": request.path.removeprefix(request.root).encode().decode("latin-1"),
        "QUERY_STRING": request.query,
        "SERVER_NAME": "localhost",
        "SERVER_PORT": "80",
        "SERVER_PROTOCOL": "HTTP/1.1",
        "REMOTE_ADDR": "127.0.0.1",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": request.scheme,
        "wsgi.input": io.BytesIO(request.body),
        "wsgi.errors": sys.stderr,
        **dict.fromkeys(("wsgi.multithread", "wsgi.multiprocess", "wsgi.run_once"), False),
    }
    head: list[Any] = [None, 500, ""]
    chunks: list[bytes] = []

    def start_response(status: str, headers: list[tuple[str, str]], *_: Any, **__: Any) -> Callable[[bytes], None]:
        location = next((value for name, value in headers if name.lower() == "location"), "")
        head[:] = failures.flask_endpoint(), int(status[:3]), location
        return chunks.append

    failures.listen_to_flask()
    with request.following():
        body = app(environ, start_response)
        try:
            chunks += body
        finally:
            if hasattr(body, "close"):
                body.close()
    return request.outcome(head[0], head[1], head[2], b"".join(chunks), environ.get(ERROR_KEY))


@contextlib.asynccontextmanager
async def _started(app: Any, state: dict[str, Any]) -> AsyncIterator[None]:
    """The application's start-up, where it opens its pools. Like its import, that is no part of the request."""
    context = calls.current()
    replayer: Any = context and context.handler
    orders, replies = asyncio.Queue[Any](), asyncio.Queue[Any]()

    async def live() -> None:
        try:
            await app({"type": "lifespan", "asgi": {"version": "3.0"}, "state": state}, orders.get, replies.put)
        except (Exception, calls.Halt) as error:
            replies.put_nowait(error)
        replies.put_nowait(None)

    replayer.set_importing(True)
    orders.put_nowait({"type": "lifespan.startup"})
    task = asyncio.create_task(live())
    reply = await replies.get()
    replayer.set_importing(False)
    if isinstance(reply, calls.Halt):
        raise reply
    if isinstance(reply, dict) and reply["type"] == "lifespan.startup.failed":
        raise RuntimeError(f"the application did not start: {reply.get('message', '').strip().splitlines()[-1:]}")
    try:
        yield
    finally:
        replayer.set_importing(True)
        orders.put_nowait({"type": "lifespan.shutdown"})
        await asyncio.wait([task], timeout=5)


async def _send_all_asgi(app: Any, requests: Sequence[Request]) -> Tree:
    state: dict[str, Any] = {}
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(requests[0].following())  # First, for the threads that the start-up makes.
        await stack.enter_async_context(_started(app, state))
        outcomes = [await _send_asgi(app, request, state) for request in requests]
    return outcomes[-1]()


async def _send_asgi(app: Any, request: Request, state: dict[str, Any]) -> Callable[[], Tree]:
    """The outcome is judged once the application has shut down."""
    errors: list[BaseException] = []
    incoming = [_AsgiMessage(type="http.request", body=request.body)]
    sent: list[_AsgiMessage] = []
    done = asyncio.Event()

    async def receive() -> _AsgiMessage:
        if incoming:
            return incoming.pop()
        await done.wait()
        return {"type": "http.disconnect"}

    async def send(message: _AsgiMessage) -> None:
        sent.append(message)
        if message["type"] == "http.response.body" and not message.get("more_body"):
            done.set()

    scope = {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "method": request.method,
        "scheme": request.scheme,
        "path": request.path,
        "raw_path": quote(request.path).encode(),
        "root_path": request.root,
        "query_string": request.query.encode("latin-1", "replace"),
        "headers": [(name.encode(), value.encode("latin-1", "replace")) for name, value in request.headers.items()],
        "client": ("127.0.0.1", 1),
        "server": ("localhost", 80),
        "state": dict(state),
        ERROR_KEY: errors,
    }
    await app(scope, receive, send)
    endpoint = getattr(scope.get("endpoint"), "__name__", None)
    body = b"".join(message.get("body", b"") for message in sent)
    start = sent[0] if sent else _AsgiMessage(status=500)
    location = dict(start.get("headers", ())).get(b"location", b"").decode("latin-1")
    return lambda: request.outcome(endpoint, start["status"], location, body, errors[0] if errors else None)
