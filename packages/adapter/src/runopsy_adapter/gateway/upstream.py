"""The gateway's own connections to the world. The user's proxy and trust settings apply to them."""

import contextlib
import functools
import os
import socket
import ssl
import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpcore

from runopsy_adapter.gateway.authority import trusted_files
from runopsy_adapter.gateway.client import HttpRequest, encoded

FAILURES = (
    httpcore.NetworkError,
    httpcore.TimeoutException,
    httpcore.ProtocolError,
    httpcore.ProxyError,
    httpcore.UnsupportedProtocol,
)
_CONNECT_SECONDS = 30
_IDLE_SECONDS = 2
"""Shorter than servers wait, so that a request is not sent on a connection that is just being closed."""


class Upstream:
    def __init__(self) -> None:
        self._pools: dict[tuple[str, str], httpcore.ConnectionPool] = {}
        self._lock = threading.Lock()

    @functools.cached_property
    def _trust(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        for file in trusted_files():
            with contextlib.suppress(OSError):
                context.load_verify_locations(file)
        if os.environ.get("NODE_TLS_REJECT_UNAUTHORIZED") == "0":
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    def _pool(self, scheme: str, host: str) -> httpcore.ConnectionPool:
        with self._lock:
            if (scheme, host) not in self._pools:
                self._pools[scheme, host] = httpcore.ConnectionPool(
                    ssl_context=self._trust if scheme == "https" else None,
                    proxy=_users_proxy(scheme, host),
                    max_connections=None,
                    keepalive_expiry=_IDLE_SECONDS,
                    socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
                )
            return self._pools[scheme, host]

    def send(self, request: HttpRequest, once_sent: Callable[[], None] = lambda: None) -> httpcore.Response:
        """Returns when the response's head has come. The caller closes it."""

        def trace(event: str, details: Any) -> None:
            if event == "http11.receive_response_headers.started" and details["request"].method != b"CONNECT":
                once_sent()

        scheme, (host, port) = request.url.partition(":")[0], request.address
        url = httpcore.URL(scheme=scheme, host=host, port=port, target=request.target.encode("latin-1"))
        extensions = {"timeout": {"connect": _CONNECT_SECONDS}, "trace": trace}
        sent = httpcore.Request(
            request.method, url, headers=encoded(request.headers), content=request.body, extensions=extensions
        )
        return self._pool(scheme, f"{host}:{port}").handle_request(sent)

    def close(self) -> None:
        for pool in list(self._pools.values()):
            pool.close()


def _users_proxy(scheme: str, host: str) -> httpcore.Proxy | None:
    proxies = getproxies()
    url = proxies.get(scheme) or proxies.get("all")
    if not url or proxy_bypass(host):
        return None
    parts = urlsplit(url if "://" in url else f"http://{url}")
    login = (unquote(parts.username).encode(), unquote(parts.password or "").encode()) if parts.username else None
    return httpcore.Proxy(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", auth=login)
