"""Carries connections across a sandbox's wall."""

import contextlib
import socket
import threading
from collections.abc import Callable
from typing import Any


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host, int(port)


def relay(listener: socket.socket, connect: Callable[[], socket.socket]) -> None:
    """In the background, join each client of `listener` to a new connection, until it is shut down."""

    def carry(client: socket.socket) -> None:
        with client, contextlib.suppress(OSError), connect() as server:
            server.setblocking(True)
            back = _thread(_pump, server, client)
            _pump(client, server)
            back.join()

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                _thread(carry, listener.accept()[0])

    _thread(accept)


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _thread(function: Callable[..., None], *args: Any) -> threading.Thread:
    thread = threading.Thread(target=function, args=args, name="runopsy-relay", daemon=True)
    thread.start()
    return thread
