"""Tail capture for ASGI applications."""

from collections.abc import Iterable
from typing import Any

from runopsy_replay.capture.failures import ERROR_KEY
from runopsy_replay.capture.middleware import CapturedVisit, Middleware


class _Visit(CapturedVisit):
    def request(self) -> tuple[dict[str, str], Iterable[tuple[str, str]], list[object]]:
        scope = self.given
        line = {
            "method": scope["method"],
            "path": scope["path"],
            "query": scope.get("query_string", b"").decode("latin-1"),
        }
        line |= {"scheme": scope.get("scheme", "http"), "root_path": scope.get("root_path", "")}
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope.get("headers", ())]
        return line, headers, [self.middleware, scope.get("app"), self.middleware.app]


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
        visit = _Visit(self, watch, scope)

        async def receiving() -> Any:
            message = await receive()
            visit.read(message.get("body", b""))
            return message

        def sending(message: Any) -> Any:
            if message["type"] == "http.response.start":
                visit.status = message["status"]
            else:
                visit.wrote(message.get("body", b""))
            return send(message)

        try:
            with watch:
                await self.app(scope, receiving, sending)
        except BaseException as error:
            visit.error = error
            raise
        finally:
            visit.endpoint = getattr(scope.get("endpoint"), "__name__", None)
            visit.finish()
