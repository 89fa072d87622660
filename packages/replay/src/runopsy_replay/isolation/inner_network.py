"""The network inside a gateway fork's sandbox, as our process uses it from outside. `porter` is the other end."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable
from pathlib import Path

from runopsy_adapter.gateway.own_servers import LOOPBACK
from runopsy_replay.isolation.covers import peer_of
from runopsy_replay.isolation.relay import host_and_port, relay

GATEWAY_PORT = 28417
"""Any port is free in there."""
_PATIENCE_SECONDS = 5


class InnerNetwork:
    def __init__(self, line_path: Path) -> None:
        self.process = 0
        self._door = socket.socket(socket.AF_UNIX)
        self._door.bind(str(line_path))
        self._door.listen()
        self._opened: list[socket.socket] = [self._door]
        self._counters: int | None = None
        self._relayed_ports = {GATEWAY_PORT}
        self._own_failures = 0
        self._lock = threading.Lock()

    def listener(self) -> socket.socket:
        """Waits for the sandbox to start."""
        self._line = self._door.accept()[0]
        self._opened.append(self._line)
        self.process = peer_of(self._line)
        self._line.settimeout(_PATIENCE_SECONDS)
        listener, self._counters = socket.recv_fds(self._line, 1, 2)[1]
        return socket.socket(fileno=listener)

    def _socket(self, family: int = socket.AF_INET) -> socket.socket:
        with self._lock:
            self._line.sendall(bytes([family]))
            descriptors = socket.recv_fds(self._line, 1, 1)[1]
        if not descriptors:
            raise ConnectionResetError
        return socket.socket(fileno=descriptors[0])

    def own_server(self, host: str, port: int) -> socket.socket | None:
        if host not in LOOPBACK or port in self._relayed_ports:
            return None
        addresses = []
        if host != "::1":
            addresses.append((socket.AF_INET, "127.0.0.1"))
        if host in ("localhost", "::1"):
            addresses.append((socket.AF_INET6, "::1"))
        for family, address in addresses:
            with contextlib.suppress(OSError):
                made = self._socket(family)
                if made.connect_ex((address, port)) == 0:
                    return made
                made.close()
                self._own_failures += 1
        return None

    def relay(self, address: str, connect: Callable[[], socket.socket]) -> None:
        listener = self._socket()
        self._opened.append(listener)
        listener.bind(host_and_port(address))
        listener.listen()
        self._relayed_ports.add(host_and_port(address)[1])
        relay(listener, connect)

    def refused(self) -> int:
        """The connections and datagrams that led nowhere, as the kernel counted them."""
        if self._counters is None:
            return 0
        rows = [line.split() for line in os.pread(self._counters, 1 << 16, 0).decode().splitlines()]
        counts = {
            names[0] + name: value
            for names, values in zip(rows[::2], rows[1::2], strict=False)
            for name, value in zip(names, values, strict=False)
        }
        total = sum(int(counts.get(name, 0)) for name in ("Ip:OutNoRoutes", "Tcp:AttemptFails", "Udp:NoPorts"))
        return max(total - self._own_failures, 0)

    def close(self) -> None:
        for opened in self._opened:
            with contextlib.suppress(OSError), opened:
                opened.shutdown(socket.SHUT_RDWR)
        if self._counters is not None:
            os.close(self._counters)
