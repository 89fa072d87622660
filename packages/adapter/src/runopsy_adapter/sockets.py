"""Takes connections and copies between them, for the gateway and for a sandbox's relays."""

import contextlib
import socket
import struct
import threading
from collections.abc import Callable
from typing import Any

_CHUNK_BYTES = 1 << 16
Vet = Callable[[bytes], bytes]
"""Is given what a client sends, and returns as much of it as may go on. It raises `OSError` to end the connection."""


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


def join(client: socket.socket, server: socket.socket, vet: Vet | None = None) -> None:
    """Copy both ways until both sides have ended, and close both."""
    with client, server:
        for side in (client, server):
            side.setblocking(True)
            if side.family != socket.AF_UNIX:
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        back = in_background(_pass_on, server, client, None)
        _pass_on(client, server, vet)
        back.join()


def _pass_on(source: socket.socket, sink: socket.socket, vet: Vet | None) -> None:
    try:
        pump(source.recv, (lambda data: sink.sendall(vet(data))) if vet else sink.sendall)
    except OSError:
        # A reset must stay one: after an orderly end, a client would take half a response for the whole.
        reset_on_close(sink)
        shut_down(sink, socket.SHUT_RD)
    else:
        shut_down(sink, socket.SHUT_WR)


def reset_on_close(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def shut_down(connection: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    """The other side may have gone already."""
    with contextlib.suppress(OSError):
        connection.shutdown(how)


def is_tls_goodbye(data: Any) -> bool:
    """An async client that closes its pool sends a TLS alert, outside any call."""
    return (
        isinstance(data, bytes | bytearray | memoryview)
        and len(data) <= 31
        and bytes(data[:2]) in (b"\x15\x03", b"\x17\x03")
    )
