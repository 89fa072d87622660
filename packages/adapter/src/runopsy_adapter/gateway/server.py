"""The gateway: it takes requests as a proxy, through CONNECT, or at a base URL that names where they are going."""

import base64
import contextlib
import hmac
import re
import secrets
import socket
import ssl
from urllib.parse import urlsplit

import h11

from runopsy_adapter import calls
from runopsy_adapter.gateway import tunnels
from runopsy_adapter.gateway.authority import Authority
from runopsy_adapter.gateway.client import Client, HttpRequest, end_to_end
from runopsy_adapter.gateway.forwarding import Forwarder, Keeper
from runopsy_adapter.gateway.upstream import FAILURES, Upstream
from runopsy_adapter.sockets import accept_each, in_background, shut_down

_TLS_HANDSHAKE = b"\x16"
_METHOD = re.compile(rb"[A-Z]{3,9}( |$)")
_FIRST_WORD_SECONDS = 5
_FALLS_BACK_TO_HTTP = "/responses"


class Gateway:
    def __init__(self) -> None:
        self.token = secrets.token_hex(12)
        """Only the run's own processes are told it."""
        self.authority = Authority()
        self._upstream = Upstream()
        self._login = b"Basic " + base64.b64encode(f"runopsy:{self.token}".encode())
        self._sockets: set[socket.socket] = set()

    def serve(self, listener: socket.socket, keeper: Keeper) -> None:
        """In the background, until `close`."""
        self._keeper, self._forwarder = keeper, Forwarder(keeper, self._upstream)
        self._port = listener.getsockname()[1]
        self._sockets.add(listener)

        def accept() -> None:
            with listener:
                accept_each(listener, self._attend)

        with calls.unrecorded():
            in_background(accept)

    def close(self) -> None:
        for connection in list(self._sockets):
            shut_down(connection)
        self._upstream.close()

    def _attend(self, connection: socket.socket, origin: str | None = None) -> None:
        """`origin` is the scheme and host of the tunnel that this connection is inside."""
        self._sockets.add(connection)
        client = Client(connection)
        with connection, calls.unrecorded(), contextlib.suppress(OSError, h11.LocalProtocolError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                while (head := client.read_head()) and self._answer(client, head, origin):
                    pass
            except calls.Halt as halt:
                client.refuse(403, str(halt))
            except h11.RemoteProtocolError as error:
                client.refuse(error.error_status_hint, str(error))
            except ValueError as error:
                client.refuse(400, f"the address is not valid ({error})")
            except FAILURES as error:
                client.refuse(502, str(error))
        self._sockets.discard(connection)

    def _answer(self, client: Client, head: h11.Request, origin: str | None) -> bool:
        """False if the connection can carry no other request."""
        method, target = head.method.decode(), head.target.decode("latin-1")
        login = dict(head.headers).get(b"proxy-authorization", b"")
        is_admitted = origin is not None or hmac.compare_digest(login, self._login)
        url = (
            None
            if method == "CONNECT"
            else self._url(origin + target if origin and target[0] == "/" else target, is_admitted)
        )
        if url is None and not (is_admitted and method == "CONNECT"):
            client.refuse(407, "this gateway serves only its own run", ("Proxy-Authenticate", 'Basic realm="runopsy"'))
            return False
        body = client.read_body()
        if url is None:
            self._tunnel(client, target)
            return False
        request = HttpRequest(method, url, end_to_end(head.headers.raw_items()), body)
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
        if request.url.startswith("http:") and (server := self._keeper.own_server(*request.address)):
            tunnels.hand_to(server, client, request)
        elif request.header("upgrade").lower() != "websocket":
            self._forwarder.handle(client, request._replace(headers=request.without("upgrade", "http2-settings")))
            return True
        elif urlsplit(request.url).path.endswith(_FALLS_BACK_TO_HTTP):
            client.refuse(426, "use server-sent events")
        else:
            self._keeper.pass_unseen(*request.address, "a WebSocket")
            upgrading = request._replace(headers=[*request.headers, ("Connection", "Upgrade")])
            tunnels.join_upgraded(client, self._upstream.send(upgrading))
        return False

    def _tunnel(self, client: Client, target: str) -> None:
        parts, connection = urlsplit(f"//{target}"), client.socket
        host, port = parts.hostname or "", parts.port or 443
        client.begin(200, [])
        if port != self._port and (server := self._keeper.own_server(host, port)):
            return tunnels.join(connection, server)
        first = _first_bytes(connection, None if port in (80, 443) else _FIRST_WORD_SECONDS)
        if first == b"":
            return None
        if first and first.startswith(_TLS_HANDSHAKE):
            try:
                secured = self.authority.context_for(host).wrap_socket(connection, server_side=True)
            except ssl.SSLError as error:
                return self._was_distrusted(target, error)
            return self._attend(secured, f"https://{target.removesuffix(':443')}")
        if first and _METHOD.match(first):
            return self._attend(connection, f"http://{target.removesuffix(':80')}")
        self._keeper.pass_unseen(host, port, "traffic that is not HTTP")
        return tunnels.join(connection, socket.create_connection((host, port)))

    def _was_distrusted(self, target: str, error: ssl.SSLError) -> None:
        handler = self._keeper.context().handler
        if handler and "ALERT" in (error.reason or ""):
            handler.gap(f"a program did not accept the gateway's certificate, and so could not reach {target}")


def _first_bytes(connection: socket.socket, patience: float | None) -> bytes | None:
    """None if the program waits for the server to speak first."""
    connection.settimeout(patience)
    try:
        return connection.recv(10, socket.MSG_PEEK)
    except TimeoutError:
        return None
    finally:
        connection.settimeout(None)
