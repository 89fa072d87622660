"""Sockets in a fork.

In the sandbox there is no network: for a call that the gate let through, the parent opens the
connection and passes it in. At both levels such a connection stays tied to the gate, so that code
cannot send on one that an earlier, permitted call left open.
"""

import contextlib
import functools
import os
import socket
import ssl
import sys
from collections.abc import Callable
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.seams.audit import describe_address
from runopsy_replay.forks.inside.broker_client import BrokerClient
from runopsy_replay.forks.inside.guard import Guard, destination_of
from runopsy_replay.forks.protocol import Connect, Resolve
from runopsy_replay.isolation.relay import host_and_port, relay
from runopsy_replay.replaying.serving import grant_of

_outside: dict[int, Any] = {}
"""The inode of each socket that leads out -> its address."""


def install(guard: Guard, broker: BrokerClient) -> None:
    _patch_connecting(guard, broker)
    _patch_lookup(guard, broker)
    _patch_sending()


def _patch_connecting(guard: Guard, broker: BrokerClient) -> None:
    real_connect = socket.socket.connect

    def connect(sock: socket.socket, address: Any) -> None:
        if (context := calls.current()) is None or guard.is_inside(describe_address(address)):
            return real_connect(sock, address)
        if not guard.sandboxed:
            _outside[os.fstat(sock.fileno()).st_ino] = address
            return real_connect(sock, address)
        sys.audit("socket.connect", sock, address)
        target = address if isinstance(address, tuple) else os.fsdecode(address)
        timeout = sock.gettimeout()
        grant = grant_of(context.inside)
        permit: Any = "allowed" if grant.level == "allowed" else "request" if grant.network else None
        message = Connect(
            op="connect",
            socket=(sock.family, sock.type),
            address=target,
            timeout=timeout,
            permit=permit,
            destination=destination_of(context.inside),
        )
        _, (descriptor,) = broker.request(message)
        os.dup2(descriptor, sock.fileno(), inheritable=False)
        os.close(descriptor)
        sock.settimeout(timeout)
        _outside[os.fstat(sock.fileno()).st_ino] = address
        return None

    def connect_ex(sock: socket.socket, address: Any) -> int:
        try:
            connect(sock, address)
        except OSError as error:
            return error.errno or 11
        return 0

    for name, function in (("connect", connect), ("connect_ex", connect_ex)):
        setattr(socket.socket, name, function)


def _patch_lookup(guard: Guard, broker: BrokerClient) -> None:
    real_lookup = socket.getaddrinfo

    def getaddrinfo(host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0) -> Any:
        name = host.decode() if isinstance(host, bytes) else host
        context = calls.current()
        try:
            found: Any = real_lookup(host, port, family, type, proto, flags)
        except socket.gaierror:
            if context is None:
                raise
            if not grant_of(context.inside).network:
                sys.audit("socket.connect", None, (name, port))
            if not guard.sandboxed:
                raise
            query = [name, port.decode() if isinstance(port, bytes) else port, family, type, proto, flags]
            listed = broker.request(Resolve(op="resolve", query=query))[0]
            found = [(socket.AddressFamily(f), socket.SocketKind(t), p, c, tuple(a)) for f, t, p, c, a in listed]
        for entry in found if name else ():
            if name not in (known := guard.names.setdefault(entry[4][0], [])):
                known.append(name)
        return found

    socket.getaddrinfo = getaddrinfo


def _patch_sending() -> None:
    for owner, names in (
        (socket.socket, "send sendall sendmsg sendfile"),
        (ssl.SSLSocket, "send write"),
        (os, "write writev"),
    ):
        for name in names.split():
            setattr(owner, name, _gated(getattr(owner, name)))


def _gated(send: Callable[..., Any]) -> Callable[..., Any]:
    def gated(channel: Any, data: Any = b"", *args: Any, **kwargs: Any) -> Any:
        if _outside and (context := calls.current()) and grant_of(context.inside).level != "allowed":
            address = None
            with contextlib.suppress(OSError):
                address = _outside.get(os.fstat(channel if isinstance(channel, int) else channel.fileno()).st_ino)
            if address is not None and not _is_tls_goodbye(data):
                sys.audit("socket.sendto", channel, address)
        return send(channel, data, *args, **kwargs)

    return gated


def _is_tls_goodbye(data: Any) -> bool:
    """An async client that closes its pool sends a TLS alert, outside any call."""
    return (
        isinstance(data, bytes | bytearray | memoryview)
        and len(data) <= 31
        and bytes(data[:2]) in (b"\x15\x03", b"\x17\x03")
    )


def start_relays(relays: dict[str, str], broker: BrokerClient, check: Callable[[str], None]) -> None:
    """Listen inside the sandbox for each allowed host, so that child processes and C libraries reach it."""

    def through_parent(target: str) -> socket.socket:
        check(target)
        _, (descriptor,) = broker.request(
            Connect(
                op="connect", socket=None, address=host_and_port(target), timeout=None, permit=None, destination=None
            )
        )
        return socket.socket(fileno=descriptor)

    with calls.unrecorded():
        for address, target in relays.items():
            relay(socket.create_server(host_and_port(address)), functools.partial(through_parent, target))
