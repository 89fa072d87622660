"""What the ASGI and WSGI middleware share: a request's bytes, its outcome, and its entry."""

import os
from typing import Any, Literal

from runopsy_adapter.recording.servers.targets import calling_place, check_target, find_target, request_entry
from runopsy_adapter.recording.servers.visits import UNREAD_BODY, RequestHead, Visit
from runopsy_core.run.records import FunctionEntry
from runopsy_replay.capture import caught, reach
from runopsy_replay.capture.failures import failure_of_response
from runopsy_replay.capture.policy import Capture, Watch

CODE_BODY_BYTES = 64 << 10
"""How much of a response is searched for a listed code."""


class Middleware:
    protocol: Literal["asgi", "wsgi"]

    def __init__(self, app: Any, capture: Capture | str | os.PathLike[str], *, target: str | None = None) -> None:
        check_target(target)
        self.app, self.target = app, target
        self.capture = capture if isinstance(capture, Capture) else Capture(capture)
        self.made_in = calling_place()


class CapturedVisit(Visit):
    """One request through the middleware. Whatever can wait for a failure does."""

    def __init__(self, middleware: Middleware, watch: Watch, given: dict[str, Any]) -> None:
        super().__init__(watch, watch.buffer, given)
        self.middleware, self.watch, self.routed = middleware, watch, given
        self.endpoint: str | None = None
        self._reply = b""

    def request(self) -> tuple[RequestHead, list[object]]:
        """The request's head, and the objects that may be the application."""
        raise NotImplementedError

    def wrote(self, chunk: bytes, *, is_last: bool = False) -> None:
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
        head, apps = self.request()
        self.watch.buffer.request_headers = head.headers
        if self.has_unread_body(head):
            self.watch.buffer.gap(UNREAD_BODY)
            self.watch.buffer.truncated = True
        target = middleware.target or find_target(apps, [middleware.made_in, middleware.capture.made_in])
        return {
            **request_entry(target, middleware.protocol),
            "kwargs": self.arguments(head),
            "failed_in": reach.failed_in(self.error) if self.error else [],
            "codes": sorted(middleware.capture.codes, key=str),
        }
