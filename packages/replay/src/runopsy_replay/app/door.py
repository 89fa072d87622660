"""Who gets in: a browser that brought the one-time token, and only from the app's own pages."""

import secrets
from collections.abc import Callable

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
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


def _is(given: str | None, secret: str) -> bool:
    return secrets.compare_digest((given or "").encode(errors="replace"), secret.encode())


class Door:
    def __init__(self, app: ASGIApp, port: int, renewed: Callable[[str], None]) -> None:
        self._app, self._port, self._renewed = app, port, renewed
        self._token, self._session = secrets.token_urlsafe(24), secrets.token_urlsafe(32)
        self._cookie = f"runopsy-{port}"  # A browser shares cookies between ports.
        self._hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self._port}/?token={self._token}"

    def _is_foreign(self, request: HTTPConnection) -> bool:
        host = request.headers.get("host", "").lower()
        return host not in self._hosts or request.headers.get("origin", f"http://{host}") != f"http://{host}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, added, answer = HTTPConnection(scope), dict(_HEADERS), self._app
        if self._is_foreign(request):
            answer = PlainTextResponse("This app answers only its own pages, on 127.0.0.1 or localhost.", 403)
        elif scope.get("method") == "GET" and _is(request.query_params.get("token"), self._token):
            added["Set-Cookie"] = f"{self._cookie}={self._session}; HttpOnly; SameSite=Strict; Path=/"
            self._token = secrets.token_urlsafe(24)
            self._renewed(self.address)
        elif not _is(request.cookies.get(self._cookie), self._session):
            answer = PlainTextResponse(_NO_TOKEN, 401)
        elif request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            # A page on another port of this machine counts as the same site, so its requests carry the cookie.
            answer = PlainTextResponse("Another page asked for this. To open it, paste its address.", 403)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(added)
            await send(message)

        await answer(scope, receive, send_with_headers)
