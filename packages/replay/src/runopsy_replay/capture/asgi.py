"""Tail capture for ASGI applications."""

from typing import Any

from runopsy_adapter.recording.servers.interfaces import asgi_head, pass_asgi
from runopsy_adapter.recording.servers.visits import RequestHead
from runopsy_replay.capture.failures import ERROR_KEY
from runopsy_replay.capture.middleware import CapturedVisit, Middleware


class _Visit(CapturedVisit):
    def request(self) -> tuple[RequestHead, list[object]]:
        return asgi_head(self.given), [self.middleware, self.given.get("app"), self.middleware.app]

    def finish(self) -> None:
        self.endpoint = getattr(self.routed.get("endpoint"), "__name__", None)
        super().finish()


class CaptureASGI(Middleware):
    """`app.add_middleware(rr.CaptureASGI, capture=rr.Capture("bundles"))`, or `app = rr.CaptureASGI(app, "bundles")`.

    `target` is `"module:app"` or `"module:create_app()"`, for when the application cannot be found by itself.
    """

    protocol = "asgi"

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http" or (watch := self.capture.watch()) is None:
            try:
                return await self.app(scope, receive, send)  # type: ignore[no-any-return]
            except Exception as error:
                # A replay runs the whole application, where a middleware further out may hide this.
                scope.get(ERROR_KEY, []).append(error)
                raise
        return await pass_asgi(self.app, _Visit(self, watch, scope), scope, receive, send)
