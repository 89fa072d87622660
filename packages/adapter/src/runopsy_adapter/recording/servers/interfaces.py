"""Passes a request to an ASGI or a WSGI application, and tells a `Visit` of all that goes in and comes out."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

from runopsy_adapter.recording.servers.visits import RequestHead, Visit

_UNREAD_BYTES = 64 << 10
_READ_AHEAD_BYTES = 1 << 20


def asgi_head(scope: dict[str, Any]) -> RequestHead:
    line = {"method": scope["method"], "path": scope["path"], "query": scope.get("query_string", b"").decode("latin-1")}
    line |= {"scheme": scope.get("scheme", "http"), "root_path": scope.get("root_path", "")}
    headers = [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in scope.get("headers", ())]
    return RequestHead(line, headers)


def _is_short(length: str | bytes, expects: object) -> bool:
    """A client that sends `Expect` waits to be told that its body is wanted."""
    return length.isdigit() and 0 < int(length) <= _READ_AHEAD_BYTES and not expects


async def pass_asgi(app: Any, visit: Visit, scope: Any, receive: Any, send: Any) -> None:
    ahead: list[Any] = []
    if visit.reads_ahead and scope["method"] != "GET":
        headers = dict(scope["headers"])
        has_more = _is_short(headers.get(b"content-length", b""), headers.get(b"expect"))
        while has_more:
            ahead.append(await receive())
            visit.read(ahead[-1].get("body", b""))
            has_more = ahead[-1].get("more_body")

    async def receiving() -> Any:
        if ahead:
            return ahead.pop(0)
        message = await receive()
        visit.read(message.get("body", b""))
        return message

    def sending(message: Any) -> Any:
        if message["type"] == "http.response.start":
            visit.responded(message["status"], message.get("headers", ()))
        else:
            visit.wrote(message.get("body", b""), is_last=not message.get("more_body"))
        return send(message)

    visit.began()
    try:
        with visit.scope:
            await app(scope, receiving, sending)
    except BaseException as error:
        visit.error = error
        raise
    finally:
        visit.finish()


def wsgi_head(environ: dict[str, Any]) -> RequestHead:
    root, path = (
        environ.get(key, "").encode("latin-1").decode(errors="replace") for key in ("SCRIPT_NAME", "PATH_INFO")
    )
    line = {"method": environ["REQUEST_METHOD"], "path": root + path, "query": environ.get("QUERY_STRING", "")}
    line |= {"scheme": environ.get("wsgi.url_scheme", "http"), "root_path": root}
    headers = {
        key.removeprefix("HTTP_").replace("_", "-").lower(): str(value)
        for key, value in environ.items()
        if value and (key.startswith("HTTP_") or key in ("CONTENT_TYPE", "CONTENT_LENGTH"))
    }
    return RequestHead(line, list(headers.items()))


class _Input:
    def __init__(self, stream: Any, visit: Visit) -> None:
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
    """A body that is made as it is sent may still make calls, and fail. So may what runs when it is closed."""

    def __init__(self, body: Any, visit: Visit) -> None:
        self._body, self._visit = body, visit

    def __iter__(self) -> Iterator[bytes]:
        visit, chunks = self._visit, iter(self._body)
        while True:
            try:
                with visit.scope:
                    chunk = next(chunks, None)
            except BaseException as error:
                visit.error = error
                visit.finish()
                raise
            if chunk is None:
                break
            visit.wrote(chunk)
            yield chunk
        return visit.wrote(b"", is_last=True) if hasattr(self._body, "close") else visit.finish()

    def close(self) -> None:
        try:
            if hasattr(self._body, "close"):
                with self._visit.scope:
                    self._body.close()
        finally:
            self._visit.finish()


def _read_the_rest(visit: Visit) -> None:
    """Once fixed, the application may get as far as a body that it has not read now."""
    with contextlib.suppress(Exception):
        unread = int(visit.given.get("CONTENT_LENGTH") or 0) - visit.received
        if 0 < unread <= _UNREAD_BYTES and "HTTP_EXPECT" not in visit.given:
            visit.read(visit.given["wsgi.input"].read(unread))


def pass_wsgi(app: Any, visit: Visit, environ: dict[str, Any], start_response: Any) -> Any:
    if visit.reads_ahead and _is_short(length := str(environ.get("CONTENT_LENGTH")), environ.get("HTTP_EXPECT")):
        environ["wsgi.input"] = io.BytesIO(visit.read(environ["wsgi.input"].read(int(length))))
    elif "wsgi.input" in environ:
        environ["wsgi.input"] = _Input(environ["wsgi.input"], visit)

    def starting(status: str, *rest: Any, **named: Any) -> Any:
        with contextlib.suppress(Exception):
            visit.responded(int(status[:3]), rest[0] if rest else ())
        write = start_response(status, *rest, **named)

        def writing(chunk: bytes) -> Any:
            visit.wrote(chunk)
            return write(chunk)

        return writing

    visit.began()
    try:
        with visit.scope:
            body = app(environ, starting)
    except BaseException as error:
        visit.error = error
        _read_the_rest(visit)
        visit.finish()
        raise
    if visit.ends_with_its_head():
        _read_the_rest(visit)
    elif isinstance(body, list | tuple):
        for chunk in body:
            visit.wrote(chunk)
    elif type(body) is not environ.get("wsgi.file_wrapper"):
        return _Body(body, visit)
    visit.finish()
    return body
