"""Tail capture for WSGI applications."""

from collections.abc import Iterable, Iterator
from typing import Any

from runopsy_adapter.recording.servers.interfaces import pass_wsgi, wsgi_head
from runopsy_adapter.recording.servers.visits import RequestHead
from runopsy_replay.capture.failures import ERROR_KEY, flask_endpoint, is_failing, listen_to_flask
from runopsy_replay.capture.middleware import CapturedVisit, Middleware


def _owners(app: Any, depth: int = 8) -> Iterator[object]:
    """The Flask application whose `wsgi_app` this is, under whatever other middleware."""
    if hasattr(app, "__self__"):
        yield app.__self__
    for name in ("app", "wsgi_app", "application") if depth else ():
        if (inner := getattr(app, name, None)) is not None:
            yield from _owners(inner, depth - 1)


class _Visit(CapturedVisit):
    def request(self) -> tuple[RequestHead, list[object]]:
        inner = self.middleware.app
        return wsgi_head(self.given), [self.middleware, *_owners(inner), inner]

    def responded(self, status: int, headers: Iterable[tuple[Any, Any]]) -> None:
        super().responded(status, headers)
        if self.watch.capture.codes or status >= 500:
            self.endpoint = flask_endpoint()

    def ends_with_its_head(self) -> bool:
        if has_failed := is_failing(self.status, self.watch.capture.codes):
            self.error = self.routed.pop(ERROR_KEY, None)
        return has_failed


class CaptureWSGI(Middleware):
    """`app.wsgi_app = rr.CaptureWSGI(app.wsgi_app, "bundles")`; an `rr.Capture` may stand for the folder.

    `target` is `"module:app"` or `"module:create_app()"`, for when the application cannot be found by itself.
    """

    protocol = "wsgi"

    def __init__(self, app: Any, capture: Any, *, target: str | None = None) -> None:
        super().__init__(app, capture, target=target)
        listen_to_flask()

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Any:
        if (watch := self.capture.watch()) is None:
            return self.app(environ, start_response)
        return pass_wsgi(self.app, _Visit(self, watch, environ), environ, start_response)
