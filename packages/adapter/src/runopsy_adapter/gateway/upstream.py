"""The gateway's own connections to the world. The user's proxy and trust settings apply to them."""

import contextlib
import functools
import ipaddress
import itertools
import os
import socket
import ssl
import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpcore
from httpcore._backends.sync import SyncStream

from runopsy_adapter.gateway.authority import trusted_files
from runopsy_adapter.gateway.client import HttpRequest, encoded

FAILURES = (
    httpcore.NetworkError,
    httpcore.TimeoutException,
    httpcore.ProtocolError,
    httpcore.ProxyError,
    httpcore.UnsupportedProtocol,
)
_CONNECT_SECONDS = 130
"""As long as Linux itself tries, so that the program's own time limit is the one that counts."""
_PROBE_SECONDS = 10
_IDLE_SECONDS = 2
"""Shorter than servers wait, so that a request is not sent on a connection that is just being closed."""
_HANDSHAKE, _CERTIFICATE_REQUEST = 22, 13


def _connect(proxy: str | None, host: str, port: int, timeout: float) -> socket.socket:
    connection = (
        _tunnel_through(proxy, host, port, timeout) if proxy else socket.create_connection((host, port), timeout)
    )
    connection.settimeout(None)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _tunnel_through(proxy: str, host: str, port: int, timeout: float) -> socket.socket:
    from python_socks import ProxyError  # It loads asyncio, which most recordings need not wait for.
    from python_socks.sync import Proxy

    parts = urlsplit(proxy)
    scheme = {"socks5h": "socks5", "socks4a": "socks4", "socks": "socks5"}.get(parts.scheme, parts.scheme)
    usual_port = "" if parts.port else ":80" if scheme == "http" else ":1080"
    try:
        through = Proxy.from_url(f"{scheme}://{parts.netloc}{usual_port}", rdns=parts.scheme != "socks4")
        connection: socket.socket = through.connect(host, port, timeout)
        return connection
    except (ProxyError, ValueError) as error:
        raise ConnectionError(f"the proxy made no tunnel: {error}") from None


class _ThroughSocks(httpcore.SyncBackend):
    def __init__(self, proxy: str) -> None:
        self._proxy = proxy

    def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore.NetworkStream:
        try:
            return SyncStream(_connect(self._proxy, host, port, _CONNECT_SECONDS))
        except OSError as error:
            raise httpcore.ConnectError(error) from error


class Upstream:
    def __init__(self, *, by_proxy: bool) -> None:
        self._by_proxy = by_proxy
        self._pools: dict[tuple[str, str, int], httpcore.ConnectionPool] = {}
        self._obstacles: dict[tuple[str, int], str | None] = {}
        self._lock = threading.Lock()
        self._probing = threading.local()

    @functools.cached_property
    def _trust(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # curl and Node accept authorities that this refuses.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        for file in trusted_files():
            with contextlib.suppress(OSError):
                context.load_verify_locations(file)
        if os.environ.get("NODE_TLS_REJECT_UNAUTHORIZED") == "0":
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    def _proxy(self, scheme: str, host: str, port: int) -> str | None:
        return _users_proxy(scheme, host, port) if self._by_proxy else None

    def connect(self, scheme: str, host: str, port: int, timeout: float = _CONNECT_SECONDS) -> socket.socket:
        """A bare connection, by the way that a request with that scheme would take."""
        return _connect(self._proxy(scheme, host, port), host, port, timeout)

    def obstacle(self, host: str, port: int) -> str | None:
        """Why we cannot make this TLS connection in the program's place. A handshake, with no request, finds out."""
        if (host, port) not in self._obstacles:
            with contextlib.suppress(OSError):  # It is down, which the request itself will show.
                self._obstacles[host, port] = self._probe(host, port)
        return self._obstacles.get((host, port))

    def _probe(self, host: str, port: int) -> str | None:
        messages: set[tuple[int, int]] = set()
        with self.connect("https", host, port, _PROBE_SECONDS) as connection:
            connection.settimeout(_PROBE_SECONDS)
            with self._lock:  # A socket takes its context's callback, the only way to see a request for a certificate.
                self._trust._msg_callback = self._on_message  # type: ignore[attr-defined]
                secured = self._trust.wrap_socket(connection, server_hostname=host, do_handshake_on_connect=False)
            self._probing.messages, failure = messages, None
            try:
                secured.do_handshake()
            except ssl.SSLCertVerificationError:
                failure = "a certificate that we cannot verify"
            except ssl.SSLError:
                failure = "a handshake that we cannot make"
            finally:
                secured.close()
        return "a client certificate" if (_HANDSHAKE, _CERTIFICATE_REQUEST) in messages else failure

    def _on_message(self, _socket: object, _way: str, _version: int, content: int, message: int, _data: bytes) -> None:
        if hasattr(self._probing, "messages"):
            self._probing.messages.add((content, message))

    def _pool(self, scheme: str, host: str, port: int) -> httpcore.ConnectionPool:
        with self._lock:
            if (scheme, host, port) not in self._pools:
                proxy = self._proxy(scheme, host, port) or ""
                self._pools[scheme, host, port] = httpcore.ConnectionPool(
                    ssl_context=self._trust if scheme == "https" else None,
                    proxy=_http_proxy(proxy) if proxy.startswith("http") else None,
                    network_backend=_ThroughSocks(proxy) if proxy.startswith("socks") else None,
                    max_connections=None,
                    keepalive_expiry=_IDLE_SECONDS,
                    socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
                )
            return self._pools[scheme, host, port]

    def send(self, request: HttpRequest, once_sent: Callable[[], None] = lambda: None) -> httpcore.Response:
        """Returns when the response's head has come. The caller closes it."""

        def trace(event: str, details: Any) -> None:
            if event == "http11.receive_response_headers.started" and details["request"].method != b"CONNECT":
                once_sent()

        scheme, (host, port) = request.url.partition(":")[0], request.address
        url = httpcore.URL(scheme=scheme, host=host, port=port, target=request.target.encode("latin-1"))
        extensions = {"timeout": {"connect": _CONNECT_SECONDS}, "trace": trace}
        content = itertools.chain([request.body], request.rest) if request.rest else request.body
        sent = httpcore.Request(
            request.method, url, headers=encoded(request.headers), content=content, extensions=extensions
        )
        return self._pool(scheme, host, port).handle_request(sent)

    def close(self) -> None:
        for pool in list(self._pools.values()):
            pool.close()


def _users_proxy(scheme: str, host: str, port: int) -> str | None:
    proxies = getproxies()
    url = proxies.get(scheme) or proxies.get("all")
    if not url or proxy_bypass(f"{host}:{port}") or _is_exempt(host, proxies.get("no", "")):
        return None
    return url if "://" in url else f"http://{url}"


def _is_exempt(host: str, no_proxy: str) -> bool:
    """By the entries that urllib does not know: ranges of addresses, and `*.domain`."""
    for entry in no_proxy.replace(",", " ").split():
        if entry.startswith("*") and host.endswith(entry[1:].lower()):
            return True
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False):
                return True
    return False


def _http_proxy(url: str) -> httpcore.Proxy:
    parts = urlsplit(url)
    login = (unquote(parts.username).encode(), unquote(parts.password or "").encode()) if parts.username else None
    return httpcore.Proxy(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", auth=login)
