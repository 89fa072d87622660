"""Who gets in: a browser that brought the one-time token, and only from the app's own pages.

A browser sends a cookie to every port of a host. So the app lives under a secret path, which alone gets the cookie.
"""

import re
import secrets
from collections.abc import Callable

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; "
        "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_NO_TOKEN = "Open the newest address that `runopsy ui` printed in its terminal. Each address lets one browser in."
_FROM_ELSEWHERE = "Another page sent you here, and the app answers only you and its own pages."
_NOTICE = """<!doctype html><html lang="en" style="color-scheme: light dark"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1"><title>runopsy</title>
<main style="max-width: 560px; margin: 14vh auto; padding: 0 16px; font: 16px/1.5 sans-serif">
<h1>runopsy</h1><p>{said}</p>{way_on}</main></html>"""
_OWN_ADDRESS = {
    "text/html": re.compile(rb'(\s(?:href|src|action|formaction)=")(?=/)'),
    "application/json": re.compile(rb'^(\{"go": ?")(?=/)'),
}
"""Where a response names one of the app's addresses. Recorded text has its quotes escaped, and so never matches."""


def _is(given: str | None, secret: str) -> bool:
    return secrets.compare_digest((given or "").encode(errors="replace"), secret.encode())


def _refusal(request: HTTPConnection, said: str, status: int, way_on: str = "") -> Response:
    if request.headers.get("sec-fetch-mode") != "navigate":
        return PlainTextResponse(said, status)
    return HTMLResponse(_NOTICE.format(said=re.sub("`(.*?)`", r"<code>\1</code>", said), way_on=way_on), status)


class Door:
    def __init__(self, app: ASGIApp, port: int, renewed: Callable[[str], None]) -> None:
        self._app, self._port, self._renewed = app, port, renewed
        self._token, self._session = secrets.token_urlsafe(24), secrets.token_urlsafe(32)
        self._root = f"/{secrets.token_hex(12)}"
        self._cookie = f"runopsy-{port}"  # A browser shares cookies between ports.
        self._hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self._port}{self._root}/?token={self._token}"

    def _is_foreign(self, request: HTTPConnection) -> bool:
        host = request.headers.get("host", "").lower()
        return host not in self._hosts or request.headers.get("origin", f"http://{host}") != f"http://{host}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, added, answer = HTTPConnection(scope), dict(_HEADERS), self._app
        if self._is_foreign(request):
            answer = PlainTextResponse("This app answers only its own pages, on 127.0.0.1 or localhost.", 403)
        elif not _is(scope["path"][: len(self._root) + 1], f"{self._root}/"):
            answer = _refusal(request, _NO_TOKEN, 401)
        elif scope.get("method") == "GET" and _is(request.query_params.get("token"), self._token):
            added["Set-Cookie"] = f"{self._cookie}={self._session}; HttpOnly; SameSite=Strict; Path={self._root}"
            self._token = secrets.token_urlsafe(24)
            self._renewed(self.address)
        elif request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            # A page on another port of this machine counts as the same site, so its requests carry the cookie.
            # A click on our own link to the same address is the reader's own request, and brings the cookie.
            answer = _refusal(request, _FROM_ELSEWHERE, 403, '<p><a href="" autofocus>Open this address</a></p>')
        elif not _is(request.cookies.get(self._cookie), self._session):
            answer = _refusal(request, _NO_TOKEN, 401)

        inner = {**scope, "path": scope["path"].removeprefix(self._root)}
        await answer(inner, receive, self._under_root(send, added, is_form=scope.get("method") == "POST"))

    def _under_root(self, send: Send, added: dict[str, str], *, is_form: bool) -> Send:
        """The views write their addresses from `/`. Each of their responses is one message."""
        start: Message = {}

        async def send_under_root(message: Message) -> None:
            if message["type"] == "http.response.start":
                start.update(message)
                return
            headers, body = MutableHeaders(scope=start), message["body"]
            kind = headers.get("content-type", "").partition(";")[0]
            if kind == ("application/json" if is_form else "text/html"):
                body = _OWN_ADDRESS[kind].sub(rb"\g<1>" + self._root.encode(), body)
                headers["content-length"] = str(len(body))
            if headers.get("location", "").startswith("/"):
                headers["location"] = self._root + headers["location"]
            headers.update(added)
            await send(start)
            await send({**message, "body": body})

        return send_under_root
