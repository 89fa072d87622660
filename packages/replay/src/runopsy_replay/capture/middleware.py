"""What the ASGI and WSGI middleware share: a request's bytes, its outcome, and its entry."""

import base64
import contextlib
import os
from collections.abc import Iterable
from typing import Any, Literal

from runopsy_adapter.wire import bodies
from runopsy_adapter.wire.http import is_secret_header
from runopsy_core.run.records import FunctionEntry
from runopsy_core.secrets.names import is_random
from runopsy_core.secrets.redaction import PLACEHOLDER
from runopsy_core.values.encoding import encode
from runopsy_replay.capture import caught, reach
from runopsy_replay.capture.failures import UNREAD_BODY, failure_of_response
from runopsy_replay.capture.policy import Capture, Watch
from runopsy_replay.capture.targets import calling_place, check_target, find_target, request_entry

CODE_BODY_BYTES = 64 << 10
"""How much of a response is searched for a listed code."""
_OF_THE_CONNECTION = ("content-length", "transfer-encoding", "connection", "keep-alive", "expect")


class Middleware:
    protocol: Literal["asgi", "wsgi"]

    def __init__(self, app: Any, capture: Capture | str | os.PathLike[str], *, target: str | None = None) -> None:
        check_target(target)
        self.app, self.target = app, target
        self.capture = capture if isinstance(capture, Capture) else Capture(capture)
        self.made_in = calling_place()


class CapturedVisit:
    """One request through the middleware. Whatever can wait for a failure does."""

    def __init__(self, middleware: Middleware, watch: Watch, given: dict[str, Any]) -> None:
        self.middleware, self.watch = middleware, watch
        self.given = given.copy()  # Routers edit the scope as they go.
        self.status = 0
        self.endpoint: str | None = None
        self.error: BaseException | None = None
        self.received = 0
        self._body: list[bytes] = []
        self._reply = b""

    def request(self) -> tuple[dict[str, str], Iterable[tuple[str, str]], list[object]]:
        """The request's line, its headers, and the objects that may be the application."""
        raise NotImplementedError

    def read(self, chunk: bytes) -> bytes:
        self.received += len(chunk)
        if chunk and self.watch.buffer.admit(len(chunk) + 50):
            self._body.append(chunk)
        return chunk

    def wrote(self, chunk: bytes) -> None:
        room = CODE_BODY_BYTES - len(self._reply)
        if self.watch.capture.codes and isinstance(chunk, bytes) and len(chunk) <= room:
            self._reply += chunk

    def finish(self) -> None:
        self.watch.finish(self._failure, "request", self._entry)

    def _failure(self) -> BaseException | None:
        if self.error is None:
            answered = failure_of_response(self.endpoint, self.status, self._reply, self.watch.capture.codes)
            self.error = answered and (caught.take(self.watch.buffer) or answered)
        return self.error

    def _entry(self) -> FunctionEntry:
        middleware = self.middleware
        line, given, apps = self.request()
        sent = [(name.lower(), value) for name, value in given]
        self.watch.buffer.request_headers = sent
        headers: dict[str, str] = {}
        for name, value in sent:
            if name not in _OF_THE_CONNECTION:
                value = _without_secret(name, value)
                headers[name] = (
                    f"{headers[name]}{'; ' if name == 'cookie' else ', '}{value}" if name in headers else value
                )
        length = dict(sent).get("content-length", "")
        if length.isdecimal() and int(length) > self.received:
            self.watch.buffer.gap(UNREAD_BODY)
            self.watch.buffer.truncated = True
        body = b"".join(self._body)
        if plain := bodies.decompress([body], headers.get("content-encoding", "")):
            body = b"".join(plain)
            headers.pop("content-encoding", None)
        content_type = headers.get("content-type", "")
        content = bodies.request_tree(body, "" if "boundary=" in content_type else content_type)
        target = middleware.target or find_target(apps, [middleware.made_in, middleware.capture.made_in])
        return {
            **request_entry(target, middleware.protocol),
            "kwargs": {**encode(line), "headers": encode(headers), **content, **_basic_user(sent)},
            "failed_in": reach.failed_in(self.error) if self.error else [],
            "codes": sorted(middleware.capture.codes, key=str),
        }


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
