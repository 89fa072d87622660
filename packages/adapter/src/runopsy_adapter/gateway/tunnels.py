"""Traffic that the gateway carries without reading it."""

import contextlib
import socket
import ssl

import h11
import httpcore

from runopsy_adapter.gateway.client import Client, HttpRequest, encoded, end_to_end
from runopsy_adapter.sockets import in_background, join, pump, shut_down


def pass_on(client: Client, response: httpcore.Response) -> None:
    """Pass on a response, and after an upgrade whatever is said."""
    with contextlib.closing(response):
        if response.status == 101:
            client.switch(response.headers)
            return _both_ways(client, response.extensions["network_stream"])
        client.begin(response.status, end_to_end(response.headers), response.extensions["reason_phrase"])
        for chunk in response.iter_stream():
            client.write(chunk)
        return client.end()


def hand_to(server: socket.socket, client: Client, request: HttpRequest) -> None:
    """Give a request that has been read to a server of the program's own, and join the two."""
    headers = [*request.headers, ("Connection", "upgrade" if request.header("upgrade") else "close")]
    http = h11.Connection(h11.CLIENT)
    head = h11.Request(method=request.method, target=request.target.encode("latin-1"), headers=encoded(headers))
    # A server may answer and close once it has the head. Its answer must outlast our failure to send the rest.
    with contextlib.suppress(BrokenPipeError, ConnectionResetError):
        server.sendall((http.send(head) or b"") + (http.send(h11.Data(data=request.body)) or b""))
        for chunk in request.rest or ():
            server.sendall(http.send(h11.Data(data=chunk)) or b"")
        server.sendall(http.send(h11.EndOfMessage()) or b"")
    join(client.socket, server)


def _both_ways(client: Client, far: httpcore.NetworkStream) -> None:
    def outwards() -> None:
        with contextlib.suppress(OSError, httpcore.NetworkError):
            pump(client.socket.recv, far.write)
            shut_down(far.get_extra_info("socket"), socket.SHUT_RDWR if is_secured else socket.SHUT_WR)

    is_secured = isinstance(client.socket, ssl.SSLSocket) or far.get_extra_info("ssl_object") is not None
    in_background(outwards)
    with contextlib.suppress(OSError, httpcore.NetworkError):
        pump(far.read, client.socket.sendall)
    shut_down(client.socket)
