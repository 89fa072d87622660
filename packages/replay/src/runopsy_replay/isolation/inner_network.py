"""The one way through a sandbox's wall. Our process listens on the sandbox's own loopback, and carries what comes.

The sockets come from `porter`. No socket of the machine's network ever goes in, so nothing in there can aim one
elsewhere.
"""

import contextlib
import os
import re
import select
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from runopsy_adapter.gateway.own_servers import LOOPBACK
from runopsy_adapter.sockets import Vet, accept_each, in_background, join, shut_down
from runopsy_core.errors import RunopsyError
from runopsy_replay.isolation import porter
from runopsy_replay.isolation.access import Access

_LINE = ".runopsy-line"
_PATIENCE_SECONDS = 30


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host, int(port)


def relay_addresses(hosts: list[str]) -> dict[str, str]:
    """Where each allowed host is found inside the sandbox: a loopback address that leads to it."""
    relays, names = {}, [target.rpartition(":")[0] for target in hosts]
    for target in hosts:
        match = re.fullmatch(r"([\w.-]+):(\d{1,5})", target)
        if match is None or not 0 < int(match[2]) < 65536:
            raise RunopsyError(f"--allow-host takes HOST:PORT, not {target!r}.")
        host = "127.0.0.1" if match[1] == "localhost" else match[1]
        if not host.replace(".", "").isdigit():
            host = "127.77.{}.{}".format(*divmod(names.index(host) + 1, 256))
        elif not host.startswith("127."):
            raise RunopsyError(f"The sandbox cannot stand in for the address {host}; give --allow-host its host name.")
        relays[f"{host}:{match[2]}"] = target
    return relays


def hosts_file(relays: dict[str, str], scratch: Path) -> list[tuple[str, str]]:
    """The mount, if one is needed, that gives allowed hosts their addresses inside the sandbox."""
    pairs = [(host_and_port(inside)[0], host_and_port(target)[0]) for inside, target in relays.items()]
    lines = [f"{address} {name}\n" for address, name in pairs if name not in (address, "localhost")]
    if not lines:
        return []
    (scratch / "hosts").write_text("127.0.0.1 localhost\n" + "".join(lines))
    return [(str(scratch / "hosts"), os.path.realpath("/etc/hosts"))]


class InnerNetwork:
    """Of one sandbox, which must be started with `entered(argv)`."""

    def __init__(self, access: Access) -> None:
        self.process = 0
        """The sandbox's first process, once it has started."""
        self.ports: set[int] = set()
        """Those in there on which we wait, or did."""
        access.visible += [sys.executable, sys.prefix, porter.__file__]
        access.sockets.append(str(access.temporary / _LINE))
        self._command_file = access.temporary / ".runopsy-command"
        self._door = socket.create_server(str(access.temporary / _LINE), family=socket.AF_UNIX)
        self._opened: list[socket.socket] = [self._door]
        self._counters: int | None = None
        self._our_ports: set[int] = set()
        self._own_failures = 0
        self._lock = threading.Lock()

    def entered(self, argv: Sequence[str]) -> list[str]:
        """`argv` goes in a file, or the sandbox's first process would look like a second copy of the program."""
        self._command_file.write_bytes(b"\0".join(map(os.fsencode, argv)))
        return [sys.executable, "-IS", porter.__file__, f"/tmp/{_LINE}", f"/tmp/{self._command_file.name}"]

    def once_started(self, set_up: Callable[[], None]) -> None:
        """Call `set_up` in the background when the sandbox has started. Its program waits for that."""

        def greet() -> None:
            try:
                self._line = self._door.accept()[0]
                self._opened.append(self._line)
                self._line.settimeout(_PATIENCE_SECONDS)
                credentials = self._line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                self._counters = self._descriptor()
                self.process = int.from_bytes(credentials[:4], sys.byteorder)
                set_up()
                self._line.sendall(b"\0")
            except OSError:  # The porter ends without starting the program, which its exit tells.
                for opened in self._opened:
                    shut_down(opened)

        in_background(greet)

    def _descriptor(self) -> int:
        if not (descriptors := socket.recv_fds(self._line, 1, 1)[1]):
            raise ConnectionResetError(104, "the sandbox gave no socket")
        os.set_inheritable(descriptors[0], False)
        return descriptors[0]

    def _socket(self, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM) -> socket.socket:
        with self._lock:
            self._line.sendall(bytes([4 * family + kind]))
            return socket.socket(fileno=self._descriptor())

    def listen(self, address: tuple[str, int]) -> socket.socket:
        self._opened.append(listener := self._socket())
        listener.bind(address)
        listener.listen(1024)
        self._our_ports.add(port := listener.getsockname()[1])
        self.ports.add(port)
        return listener

    def relay(self, address: str, connect: Callable[[], socket.socket]) -> None:
        """Join each connection to `address` in there to a new one that `connect` makes."""

        def carry(client: socket.socket) -> None:
            with client, contextlib.suppress(OSError):
                join(client, connect())

        in_background(accept_each, self.listen(host_and_port(address)), carry)

    def port_to(self, far: socket.socket, vet: Vet | None) -> int:
        """A loopback port in there, whose first client is joined to `far`."""
        near = self._socket(kind=far.type)
        near.bind(("127.0.0.1", 0))
        self.ports.add(near.getsockname()[1])

        def carry() -> None:
            with far, contextlib.suppress(OSError):
                with near:
                    near.settimeout(_PATIENCE_SECONDS)
                    client = near.accept()[0]
                join(client, far, vet)

        if far.type == socket.SOCK_DGRAM:
            self._opened += [near, far]
            in_background(_carry_datagrams, near, far)
            return int(near.getsockname()[1])
        near.listen()
        in_background(carry)
        return int(near.getsockname()[1])

    def own_server(self, host: str, port: int) -> socket.socket | None:
        """A connection to a server that a program in there has started, if this address is one."""
        if not self.process or host not in LOOPBACK or port in self._our_ports:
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
            self._counters = None


def _carry_datagrams(near: socket.socket, far: socket.socket) -> None:
    with contextlib.suppress(OSError, ValueError):  # Both end when the two are closed.
        data, client = near.recvfrom(1 << 16)
        near.connect(client)
        far.send(data)
        while True:
            for source in select.select([near, far], [], [], 1)[0]:
                (far if source is near else near).send(source.recv(1 << 16))
