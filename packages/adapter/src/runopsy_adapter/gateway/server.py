"""The gateway: it takes requests as a proxy, through CONNECT, or at a base URL that names where they are going."""

import base64
import contextlib
import hmac
import re
import secrets
import socket
import ssl
import threading
import time
from typing import Protocol
from urllib.parse import urlsplit

import h11

from runopsy_adapter import calls
from runopsy_adapter.gateway import tunnels
from runopsy_adapter.gateway.authority import Authority
from runopsy_adapter.gateway.client import Client, HttpRequest, end_to_end
from runopsy_adapter.gateway.coding_agents import VENDOR_HOSTS
from runopsy_adapter.gateway.forwarding import Forwarder, Keeper, refuse
from runopsy_adapter.gateway.processes import names_its_own_trust
from runopsy_adapter.gateway.upstream import FAILURES, Upstream
from runopsy_adapter.sockets import accept_each, in_background, join, reset_on_close, shut_down

_TLS_HANDSHAKE = b"\x16"
_METHOD = re.compile(rb"[A-Z]{3,9}( /|$)")
_OFFERS_PROTOCOLS = re.compile(rb"\x00\x10\x00.\x00.[\x01-\x20][a-z]", re.DOTALL)
"""The ALPN extension of a TLS hello."""
_FROM_NODE = re.compile(rb"\0(\w+) (fetch|http|around|messages|postgres) (\S+)\n")
"""The line that each of Node's two preloads sends first."""
_FIRST_WORD_SECONDS = 5
_LAST_WORD_SECONDS = 0.2


class Insider(Protocol):
    """Takes what `node/preload.cjs` says from inside a program."""

    def attend(self, door: str, name: str, connection: socket.socket) -> None:
        """`name` is the process's."""

    def sort(self, request: HttpRequest) -> tuple[HttpRequest, Forwarder | None]:
        """The request as the program made it, and who takes it if it belongs to another run than the command's."""


class Gateway:
    insider: Insider | None = None

    def __init__(self) -> None:
        self.token = secrets.token_hex(12)
        """Only the run's own processes are told it."""
        self.authority = Authority()
        self._by_proxy, self._direct = Upstream(by_proxy=True), Upstream(by_proxy=False)
        self._connection = threading.local()
        """Each connection has a thread of its own."""
        self._login = b"Basic " + base64.b64encode(f"runopsy:{self.token}".encode())
        self._sockets: set[socket.socket] = set()
        self._attendants: set[threading.Thread] = set()
        self._is_trusted: dict[str, bool] = {}
        """For each host and port, whether a client has ever accepted our certificate."""

    def serve(self, listener: socket.socket, keeper: Keeper) -> None:
        """In the background, until `close`."""
        self._keeper, self._forwarder = keeper, Forwarder(keeper)
        self._port = listener.getsockname()[1]
        self._sockets.add(listener)

        def accept() -> None:
            with listener:
                accept_each(listener, self._welcome)

        with calls.unrecorded():
            in_background(accept)

    def let_finish(self) -> None:
        """Give the connections of a program that has ended a moment to write down what they saw."""
        deadline = time.monotonic() + _LAST_WORD_SECONDS
        for thread in list(self._attendants):
            thread.join(max(deadline - time.monotonic(), 0))

    def close(self) -> None:
        for connection in list(self._sockets):
            shut_down(connection)
        self._by_proxy.close()
        self._direct.close()

    def can_read(self, url: str) -> bool:
        """Whether we can reach a base URL as the program would. For a recording, which may ask the server."""
        parts = urlsplit(url)
        if parts.scheme != "https" or not parts.hostname or VENDOR_HOSTS.fullmatch(parts.hostname):
            return True
        with contextlib.suppress(ValueError):  # Its port is no number.
            return self._by_proxy.obstacle(parts.hostname, parts.port or 443) is None
        return False

    @property
    def _is_from_node(self) -> bool:
        return hasattr(self._connection, "node_client")

    @property
    def _upstream(self) -> Upstream:
        """A connection that Node meant to make directly avoids the user's proxy."""
        return self._direct if self._is_from_node else self._by_proxy

    def _welcome(self, connection: socket.socket) -> None:
        self._attendants.add(threading.current_thread())
        try:
            with connection, calls.unrecorded(), contextlib.suppress(OSError, ValueError, calls.Halt):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets.add(connection)
                if told := _FROM_NODE.match(connection.recv(512, socket.MSG_PEEK)):
                    connection.recv(told.end())
                    self._take_from_node(connection, *map(bytes.decode, told.groups()))
                else:
                    self._attend(connection)
        finally:
            self._sockets.discard(connection)
            self._attendants.discard(threading.current_thread())

    def _take_from_node(self, connection: socket.socket, token: str, client: str, target: str) -> None:
        if not hmac.compare_digest(token, self.token):
            return
        if client in ("messages", "postgres"):
            if self.insider:
                self.insider.attend(client, target, connection)
            return
        if client == "around":
            self._keeper.went_around(*_host_and_port(target))
            return
        self._connection.node_client = client
        try:
            self._tunnel(connection, target, is_a_step=client == "fetch" or self._sees_connections)
        except OSError:
            reset_on_close(connection)

    @property
    def _sees_connections(self) -> bool:
        handler = self._keeper.context().handler
        return handler is not None and handler.sight.gateway_connections

    def _attend(self, connection: socket.socket, origin: str | None = None) -> None:
        """`origin` is the scheme and host of the tunnel that this connection is inside."""
        self._sockets.add(connection)
        client = Client(connection)
        with connection, contextlib.suppress(OSError, h11.LocalProtocolError):
            try:
                while (head := client.read_head()) and self._answer(client, head, origin):
                    pass
            except calls.Halt as halt:
                refuse(client, 403, str(halt))
            except h11.RemoteProtocolError as error:
                refuse(client, error.error_status_hint, str(error))
            except ValueError as error:
                refuse(client, 400, f"the address is not valid ({error})")
            except (ConnectionResetError, ConnectionRefusedError, *FAILURES):
                reset_on_close(connection)
        self._sockets.discard(connection)

    def _answer(self, client: Client, head: h11.Request, origin: str | None) -> bool:
        """False if the connection can carry no other request."""
        method, target, fields = head.method.decode(), head.target.decode("latin-1"), dict(head.headers)
        is_admitted = origin is not None or hmac.compare_digest(fields.get(b"proxy-authorization", b""), self._login)
        url = (
            None
            if method == "CONNECT"
            else self._url(origin + target if origin and target[0] == "/" else target, is_admitted)
        )
        if url is None and not (is_admitted and method == "CONNECT"):
            refuse(client, 407, "this gateway serves only its own run", ("Proxy-Authenticate", 'Basic realm="runopsy"'))
            return False
        body, rest = client.read_body()
        if url is None:
            client.begin(200, [])
            self._tunnel(client.socket, target)
            return False
        request = HttpRequest(method, url, end_to_end(head.headers.raw_items()), body, rest)
        if b"transfer-encoding" in fields:
            request = request._replace(headers=[*request.without("content-length"), ("Transfer-Encoding", "chunked")])
        if not request.header("host") or request.header("host") == f"127.0.0.1:{self._port}":
            request = request._replace(headers=[("Host", url.split("/")[2]), *request.without("host")])
        return self._dispatch(client, request)

    def _url(self, target: str, is_admitted: bool) -> str | None:
        """Where a request is going. None if it does not belong to the run."""
        path = target.removeprefix(f"http://127.0.0.1:{self._port}")
        if not path.startswith("/"):
            return target if is_admitted and target.startswith(("http://", "https://")) else None
        based = re.fullmatch(r"/(\w+)/(https?)/(.+)", path, re.ASCII)
        return f"{based[2]}://{based[3]}" if based and hmac.compare_digest(based[1], self.token) else None

    def _dispatch(self, client: Client, request: HttpRequest) -> bool:
        request, forwarder = self.insider.sort(request) if self.insider else (request, None)
        upgrade = request.header("upgrade").lower()
        if request.url.startswith("http:") and (server := self._keeper.own_server(*request.address)):
            tunnels.hand_to(server, client, request)
        elif request.rest:
            self._pass_unread(client, request, "a request that is too large to keep")
        elif upgrade == "" or upgrade.startswith(("h2c", "tls/")):  # A server is free to ignore these offers.
            (forwarder or self._forwarder).handle(
                client, request._replace(headers=request.without("upgrade", "http2-settings")), self._upstream.send
            )
            return True
        elif upgrade == "websocket" and urlsplit(request.url).path.endswith("/responses"):
            self._take_responses(client, request)
        else:
            self._pass_unread(client, request, "a WebSocket" if upgrade == "websocket" else "an upgraded connection")
        return False

    def _take_responses(self, client: Client, request: HttpRequest) -> None:
        falls_back = (request.header("originator") or request.header("user-agent")).lower().startswith("codex")
        if falls_back or not self._sees_connections:
            refuse(client, 426, "use server-sent events")
        elif request.header("sec-websocket-protocol"):
            self._pass_unread(client, request, "a WebSocket")
        else:
            from runopsy_adapter.gateway.responses_socket import ResponsesSocket  # Few programs need it loaded.

            ResponsesSocket(client, request, self._keeper, self._forwarder, self._upstream).serve()

    def _pass_unread(self, client: Client, request: HttpRequest, what: str) -> None:
        self._keeper.pass_unseen(*request.address, what)
        if request.header("upgrade"):
            request = request._replace(headers=[*request.headers, ("Connection", "Upgrade")])
        tunnels.pass_on(client, self._upstream.send(request))

    def _tunnel(self, connection: socket.socket, target: str, *, is_a_step: bool = True) -> None:
        host, port = _host_and_port(target)
        if port != self._port and (server := self._keeper.own_server(host, port)):
            return join(connection, server)
        first = _first_bytes(connection, None if port in (80, 443) or self._is_from_node else _FIRST_WORD_SECONDS)
        if first == b"":
            return None
        what, is_secured = "traffic that is not HTTP", bool(first and first.startswith(_TLS_HANDSHAKE))
        if not is_a_step:
            what = "a request of a kind that this run's recording could not see"
        elif first and is_secured:
            obstacle = self._keeper.obstacle(host, port, lambda: self._obstacle(target, first))
            if obstacle is None:
                return self._read_secured(connection, target)
            what = f"a TLS connection with {obstacle}"
        elif first and _METHOD.match(first):
            return self._attend(connection, f"http://{target.removesuffix(':80')}")
        self._keeper.pass_unseen(host, port, what)
        return join(connection, self._upstream.connect("https" if is_secured else "all", host, port))

    def _obstacle(self, target: str, hello: bytes) -> str | None:
        host, port = _host_and_port(target)
        if _OFFERS_PROTOCOLS.search(hello) and b"\x08http/1." not in hello:
            return "another protocol than HTTP/1"
        if self._is_trusted.get(target) is False or names_its_own_trust(host):
            return "a client that trusts only its own certificates"
        return self._upstream.obstacle(host, port)

    def _read_secured(self, connection: socket.socket, target: str) -> None:
        host, port = _host_and_port(target)
        try:
            secured = self.authority.context_for(host).wrap_socket(connection, server_side=True)
        except ssl.SSLError as error:
            if "ALERT" in (error.reason or ""):
                self._is_trusted.setdefault(target, False)
                self._keeper.pass_unseen(host, port, "a connection that failed on the gateway's certificate")
            return
        self._is_trusted[target] = True
        self._attend(secured, f"https://{target.removesuffix(':443')}")


def _host_and_port(target: str) -> tuple[str, int]:
    parts = urlsplit(f"//{target}")
    return parts.hostname or "", parts.port or 443


def _first_bytes(connection: socket.socket, patience: float | None) -> bytes | None:
    """None if the program waits for the server to speak first."""
    connection.settimeout(patience)
    try:
        return connection.recv(1 << 14, socket.MSG_PEEK)
    except TimeoutError:
        return None
    finally:
        connection.settimeout(None)
