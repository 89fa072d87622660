"""Tail capture for WSGI applications."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from runopsy_replay.capture.failures import ERROR_KEY, flask_endpoint, is_failing, listen_to_flask
from runopsy_replay.capture.middleware import CapturedVisit, Middleware

_UNREAD_BYTES = 64 << 10


def _owners(app: Any, depth: int = 8) -> Iterator[object]:
    """The Flask application whose `wsgi_app` this is, under whatever other middleware."""
    if hasattr(app, "__self__"):
        yield app.__self__
    for name in ("app", "wsgi_app", "application") if depth else ():
        if (inner := getattr(app, name, None)) is not None:
            yield from _owners(inner, depth - 1)


class _Visit(CapturedVisit):
    def request(self) -> tuple[dict[str, str], Iterable[tuple[str, str]], list[object]]:
        environ, inner = self.given, self.middleware.app
        root, path = (
            environ.get(key, "").encode("latin-1").decode(errors="replace") for key in ("SCRIPT_NAME", "PATH_INFO")
        )
        line = {"method": environ["REQUEST_METHOD"], "path": root + path, "query": environ.get("QUERY_STRING", "")}
        line |= {"scheme": environ.get("wsgi.url_scheme", "http"), "root_path": root}
        headers = {
            key.removeprefix("HTTP_").replace("_", "-"): str(value)
            for key, value in environ.items()
            if value and (key.startswith("HTTP_") or key in ("CONTENT_TYPE", "CONTENT_LENGTH"))
        }
        return line, headers.items(), [self.middleware, *_owners(inner), inner]

    def read_the_rest(self) -> None:
        """Once fixed, the application may get as far as a body that it has not read now."""
        with contextlib.suppress(Exception):
            unread = int(self.given.get("CONTENT_LENGTH") or 0) - self.received
            if 0 < unread <= _UNREAD_BYTES and "HTTP_EXPECT" not in self.given:
                self.read(self.given["wsgi.input"].read(unread))


class _Input:
    def __init__(self, stream: Any, visit: CapturedVisit) -> None:
        self._stream, self._visit = stream, visit

    def read(self, *size: Any) -> bytes:
        return self._visit.read(self._stream.read(*size))

    def readline(self, *size: Any) -> bytes:
        return self._visit.read(self._stream.readline(*size))

    def readlines(self, *hint: Any) -> list[bytes]:
        return [self._visit.read(line) for line in self._stream.readlines(*hint)]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.readline, b"")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("read"):  # `readinto` and its like would pass us by, and WSGI does not promise them.
            raise AttributeError(name)
        return getattr(self._stream, name)


class _Body:
    """A body that is made as it is sent may still make calls, and fail."""

    def __init__(self, body: Any, visit: CapturedVisit) -> None:
        self._body, self._visit = body, visit

    def __iter__(self) -> Iterator[bytes]:
        visit, chunks = self._visit, iter(self._body)
        while True:
            try:
                with visit.watch:
                    chunk = next(chunks, None)
            except BaseException as error:
                visit.error = error
                visit.finish()
                raise
            if chunk is None:
                return visit.finish()
            visit.wrote(chunk)
            yield chunk

    def close(self) -> None:
        try:
            if hasattr(self._body, "close"):
                self._body.close()
        finally:
            self._visit.finish()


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
        visit, codes = _Visit(self, watch, environ), self.capture.codes
        if "wsgi.input" in environ:
            environ["wsgi.input"] = _Input(environ["wsgi.input"], visit)

        def starting(status: str, *rest: Any, **named: Any) -> Any:
            with contextlib.suppress(Exception):
                visit.status = int(status[:3])
                if codes or visit.status >= 500:
                    visit.endpoint = flask_endpoint()
            return start_response(status, *rest, **named)

        try:
            with watch:
                body = self.app(environ, starting)
        except BaseException as error:
            visit.error = error
            visit.read_the_rest()
            visit.finish()
            raise
        if is_failing(visit.status, codes):
            visit.error = environ.pop(ERROR_KEY, None)
            visit.read_the_rest()
        elif isinstance(body, list | tuple):
            for chunk in body:
                visit.wrote(chunk)
        elif type(body) is not environ.get("wsgi.file_wrapper"):
            return _Body(body, visit)
        visit.finish()
        return body
