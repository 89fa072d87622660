"""Traffic that the gateway carries without reading it."""

import contextlib
import socket
import ssl
from collections.abc import Callable

import h11
import httpcore

from runopsy_adapter.gateway.client import Client, HttpRequest, encoded, end_to_end
from runopsy_adapter.sockets import in_background, pump, shut_down


def join(near: socket.socket, far: socket.socket) -> None:
    """Copy both ways until the far side has no more to say."""
    with far:
        _both_ways(near, far.recv, far.sendall, lambda: far.shutdown(socket.SHUT_WR))


def join_upgraded(client: Client, response: httpcore.Response) -> None:
    """Pass on the answer to a request for an upgrade, and after it whatever is said."""
    with contextlib.closing(response):
        if response.status != 101:
            client.begin(response.status, end_to_end(response.headers))
            client.write(response.read())
            return client.end()
        lines = [b"HTTP/1.1 101 Switching Protocols", *(b"%s: %s" % header for header in response.headers)]
        client.socket.sendall(b"\r\n".join([*lines, b"", b""]))
        stream = response.extensions["network_stream"]
        return _both_ways(client.socket, stream.read, stream.write, stream.close)


def hand_to(server: socket.socket, client: Client, request: HttpRequest) -> None:
    """Give a request that has been read to a server of the program's own, and join the two."""
    connection = "upgrade" if request.header("upgrade") else "close"
    headers = [
        *request.without("content-length"),
        ("Content-Length", str(len(request.body))),
        ("Connection", connection),
    ]
    head = h11.Request(method=request.method, target=request.target.encode("latin-1"), headers=encoded(headers))
    server.sendall((h11.Connection(h11.CLIENT).send(head) or b"") + request.body)
    join(client.socket, server)


def _both_ways(
    near: socket.socket, read: Callable[[int], bytes], write: Callable[[bytes], object], finish: Callable[[], None]
) -> None:
    def outwards() -> None:
        with contextlib.suppress(OSError, httpcore.NetworkError):
            pump(near.recv, write)
            finish()

    in_background(outwards)
    with contextlib.suppress(OSError, httpcore.NetworkError):
        pump(read, near.sendall)
    if not isinstance(near, ssl.SSLSocket):
        shut_down(near)
