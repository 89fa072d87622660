"""Takes connections and copies between them, for the gateway and for a sandbox's relays."""

import contextlib
import socket
import threading
from collections.abc import Callable
from typing import Any

_CHUNK_BYTES = 1 << 16


def in_background(function: Callable[..., object], *args: Any) -> threading.Thread:
    thread = threading.Thread(target=function, args=args, name="runopsy-socket", daemon=True)
    thread.start()
    return thread


def accept_each(listener: socket.socket, attend: Callable[[socket.socket], None]) -> None:
    """Give each client a thread of its own, until `listener` is shut down."""
    with contextlib.suppress(OSError):
        while True:
            in_background(attend, listener.accept()[0])


def pump(read: Callable[[int], bytes], write: Callable[[bytes], object]) -> None:
    while data := read(_CHUNK_BYTES):
        write(data)


def shut_down(connection: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    """The other side may have gone already."""
    with contextlib.suppress(OSError):
        connection.shutdown(how)
