"""Carries connections across a sandbox's wall."""

import contextlib
import os
import re
import socket
from collections.abc import Callable
from pathlib import Path

from runopsy_adapter.sockets import accept_each, in_background, pump, shut_down
from runopsy_core.errors import RunopsyError


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host, int(port)


def relay(listener: socket.socket, connect: Callable[[], socket.socket]) -> None:
    """In the background, join each client of `listener` to a new connection, until it is shut down."""

    def carry(client: socket.socket) -> None:
        with client, contextlib.suppress(OSError), connect() as server:
            server.setblocking(True)
            back = in_background(_pass_on, server, client)
            _pass_on(client, server)
            back.join()

    in_background(accept_each, listener, carry)


def _pass_on(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        pump(source.recv, sink.sendall)
    shut_down(sink, socket.SHUT_WR)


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
