"""Sockets in a fork.

A fork cannot connect by itself. For a call that the gate let through, the owner makes the connection, and gives it to
us or, in the sandbox, gives us a loopback port that leads to it. At both levels of isolation such a connection stays
tied to the gate, so that code cannot send on one that an earlier, permitted call left open.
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
from runopsy_adapter.calls import grant_of
from runopsy_adapter.seams.audit import describe_address
from runopsy_adapter.sockets import is_tls_goodbye
from runopsy_replay.forks.inside.remote import RemoteHandler, call_in_progress

_outside: dict[int, Any] = {}
"""The inode of each socket that leads out -> its address."""


def install(remote: RemoteHandler, *, has_own_network: bool) -> None:
    remote.is_own_address = functools.partial(_is_own, remote, has_own_network)
    _patch_connecting(remote)
    _patch_lookup(remote)
    _patch_sending()


def _is_own(remote: RemoteHandler, has_own_network: bool, address: str) -> bool:
    """Whether an address is one of the fork's own, such as a server that a confined tool started."""
    if address.startswith("/"):
        # The sandbox has a /tmp of its own, so a socket that is not in it is the machine's.
        return os.path.exists(address) and bool(remote.request("owns", path=os.path.realpath(address)))
    host, _, port = address.rpartition(":")
    if has_own_network and (host in ("localhost", "::1", "0.0.0.0") or host.startswith("127.")):
        with contextlib.suppress(OSError, ValueError):
            return _listens("tcp", "sockstat", int(port)) or _listens("tcp6", "sockstat6", int(port))
    return False


def _listens(table: str, counts: str, port: int) -> bool:
    # To list one sandbox's sockets the kernel walks the whole machine's, which is slow, and mostly there are none.
    with open(f"/proc/net/{counts}") as lines:
        if any(line.lower().startswith(f"{table}: inuse 0") for line in lines):
            return False
    with open(f"/proc/net/{table}") as rows:
        return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in map(str.split, rows))


def _patch_connecting(remote: RemoteHandler) -> None:
    real_connect = socket.socket.connect

    def fetch(place: int | str, kind: int) -> socket.socket:
        if isinstance(place, int):
            real_connect(carried := socket.socket(socket.AF_INET, kind), ("127.0.0.1", place))
            return carried
        with socket.socket(socket.AF_UNIX) as door:
            real_connect(door, place)
            return socket.socket(fileno=socket.recv_fds(door, 1, 1)[1][0])

    def connect(sock: socket.socket, address: Any) -> None:
        if (context := calls.current()) is None or remote.is_own_address(describe_address(address)):
            return real_connect(sock, address)
        sys.audit("socket.connect", sock, address)
        target, timeout = address if isinstance(address, tuple) else os.fsdecode(address), sock.gettimeout()
        asked = {"address": target, "family": sock.family, "kind": sock.type, "timeout": timeout}
        place = remote.request_aside("connect", **asked, **call_in_progress(context))
        with calls.unrecorded(), fetch(place, sock.type) as carried:
            os.dup2(carried.fileno(), sock.fileno(), inheritable=False)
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


@functools.cache
def _local_names() -> set[str]:
    with contextlib.suppress(OSError), open("/etc/hosts", errors="replace") as hosts:
        return {"localhost", *(name.lower() for line in hosts for name in line.partition("#")[0].split())}
    return {"localhost"}


def _patch_lookup(remote: RemoteHandler) -> None:
    real_lookup = socket.getaddrinfo

    def getaddrinfo(host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0) -> Any:
        name = host.decode() if isinstance(host, bytes) else host
        context = calls.current()
        # The wall would take a question to a name server for one that passed the gate by.
        is_local = context is None or not name or name.lower() in _local_names() or name == socket.gethostname()
        try:
            found: Any = real_lookup(
                host, port, family, type, proto, flags | (0 if is_local else socket.AI_NUMERICHOST)
            )
        except socket.gaierror:
            if context is None:
                raise
            if not (grant_of(context.inside).network or call_in_progress(context)["server"]):
                sys.audit("socket.connect", None, (name, port))
            query = [name, port.decode() if isinstance(port, bytes) else port, family, type, proto, flags]
            listed = remote.request_aside("resolve", query=query)
            found = [(socket.AddressFamily(f), socket.SocketKind(t), p, c, tuple(a)) for f, t, p, c, a in listed]
        for entry in found if name else ():
            if name not in (known := remote.host_names.setdefault(entry[4][0], [])):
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
            if address is not None and not is_tls_goodbye(data):
                sys.audit("socket.sendto", channel, address)
        return send(channel, data, *args, **kwargs)

    return gated
