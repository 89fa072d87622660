"""A Python fork's connections. The router admits each one, and we make it. In the sandbox we carry its bytes too.

The fork says which call a connection is for, and it could say that wrongly. So on a connection that was made for a
read, a plain HTTP request must be one that the router let through, and anything encrypted passes only while such a
call is under way.
"""

import contextlib
import functools
import os
import socket
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.request import getproxies

import h11

from runopsy_adapter.calls import AuditEvent, Grant, Halt, PendingCall, grant_of
from runopsy_adapter.seams.audit import describe_address
from runopsy_adapter.seams.in_flight import request_line
from runopsy_adapter.sockets import in_background, is_tls_goodbye
from runopsy_adapter.wire.http import destination
from runopsy_replay.isolation.inner_network import InnerNetwork, host_and_port
from runopsy_replay.replaying.replayer import Replayer
from runopsy_replay.routing.routes import Connection

_NOT_PLAIN_HTTP = (b"\x16", b"\x04", b"\x05", b"*", b"PRI *")
"""How TLS, SOCKS, Redis and HTTP/2 begin."""
_MOST_HEAD_BYTES = 1 << 20


def offline_error() -> OSError:
    return ConnectionRefusedError(111, "this replay is offline")


def who_is(pending: PendingCall | None, replayer: Replayer) -> str:
    return pending.call.name if pending else "code at import time" if replayer.importing else "code between tools"


class Connections:
    def __init__(self, replayer: Replayer, network: InnerNetwork | None, temporary: Path) -> None:
        self.replayer, self._network, self._temporary = replayer, network, temporary
        self.requests: set[tuple[str, str]] = set()
        """The method and path of each request that may be sent on a read's connection."""
        self._addresses: dict[str, set[str]] = {}
        """What each name was looked up as. A second look-up may give other addresses."""

    def let_through(self, pending: PendingCall) -> None:
        call = pending.call
        if call.kind in ("http", "model") and grant_of(pending).level == "read":
            url = call.args["url"]
            method = call.args["method"] if call.kind == "http" else "POST"
            self.requests |= {request_line(method, url), ("CONNECT", destination(url))}

    def resolve(self, query: list[Any]) -> object:
        if not (self.replayer.spec.rules.network or self.replayer.spec.rules.allow_hosts):
            raise offline_error()
        found = socket.getaddrinfo(*query)
        self._addresses.setdefault(str(query[0]).lower(), set()).update(str(entry[4][0]) for entry in found)
        return found

    def admit(self, event: AuditEvent, pending: PendingCall | None, server: str | None, names: list[str]) -> Grant:
        """`server` is the MCP server that the call goes to. `names` are what the fork looked the address up by."""
        grant, port = grant_of(pending), event.target.rpartition(":")[2]
        spellings = [f"{name}:{port}" for name in names]
        known = functools.partial(self._among, event.target, [] if self._network else spellings)
        if server in self._mcp_servers and pending and pending.grant:
            grant, own = grant._replace(network=True), [destination(server or "")]
        else:
            own = _destinations(pending)
        is_for_its_call = bool(own) and event.by_client is not False and bool(known(own) or known(self._proxies))
        target = known(self.replayer.spec.rules.allow_hosts) or next(iter(spellings), event.target)
        if self._network and target in spellings and not known([target]):
            target = event.target
        asked = Connection(target, who_is(pending, self.replayer), grant, is_for_its_call)
        return self.replayer.admit_connection(asked, pending)

    def _among(self, address: str, spellings: list[str], targets: Iterable[str]) -> str | None:
        """The one of `targets` that an address is of."""
        host, _, port = address.rpartition(":")
        for target in targets:
            name, _, its_port = target.rpartition(":")
            if target == address or target in spellings:
                return target
            if name and port == its_port:
                with contextlib.suppress(OSError, UnicodeError):
                    if host not in self._addresses.get(name.lower(), ()):
                        self.resolve([name, None])
                if host in self._addresses.get(name.lower(), ()):
                    return target
        return None

    @functools.cached_property
    def _proxies(self) -> set[str]:
        """Those that the environment names, and those that a recorded request went through."""
        named = {destination(url if "//" in url else f"//{url}") for key, url in getproxies().items() if key != "no"}
        steps = (step for run in self.replayer.source.lineage for step in run.steps)
        return named | {step.seen["via"] for step in steps if step.seen and "via" in step.seen}

    @functools.cached_property
    def _mcp_servers(self) -> set[str]:
        steps = (step for run in self.replayer.source.lineage for step in run.steps)
        calls = (step for step in steps if step.name.startswith("mcp:") and step.facts.get("remote") == "http")
        return {step.args_tree.get("server") for step in calls} - {None}

    def open(
        self,
        address: Any,
        family: int,
        kind: int,
        timeout: float | None,
        pending: PendingCall | None,
        server: str | None,
    ) -> int | str:
        """Connect for the fork. Returns a port in its sandbox that leads there, or a unix socket to fetch it at."""
        address = address if isinstance(address, str) else tuple(address)
        grant = self.admit(AuditEvent("connect", describe_address(address)), pending, server, [])
        far = socket.socket(family, kind)
        try:
            far.settimeout(timeout or 60)
            far.connect(address)
            if self._network is None:
                return _hand_over(far, self._temporary / f".runopsy-{os.urandom(4).hex()}")
            is_free = grant.level == "allowed" or server in self._mcp_servers
            if not is_free and kind != socket.SOCK_STREAM:
                raise ConnectionRefusedError(111, "a read is sent on a stream")
            return self._network.port_to(far, None if is_free else _Vetting(self, describe_address(address)))
        except OSError:
            far.close()
            raise


def _hand_over(connection: socket.socket, path: Path) -> str:
    door = socket.create_server(str(path), family=socket.AF_UNIX)
    door.settimeout(60)

    def give() -> None:
        with connection, door, contextlib.suppress(OSError), door.accept()[0] as taker:
            path.unlink()
            socket.send_fds(taker, [b"."], [connection.fileno()])

    in_background(give)
    return str(path)


def _destinations(pending: PendingCall | None) -> list[str]:
    """The host and port of an HTTP, model or Redis call."""
    if pending and pending.call.kind == "redis":
        return [(pending.call.about or {}).get("address", "")]
    return [destination(pending.call.args["url"])] if pending and pending.call.kind in ("http", "model") else []


class _Vetting:
    """Reads what the fork sends on one connection that was made for a read."""

    def __init__(self, connections: Connections, target: str) -> None:
        self._connections, self._replayer, self._target = connections, connections.replayer, target
        self._is_plain, self._unjudged = True, b""
        self._http: h11.Connection | None = None
        """None between two requests."""

    def __call__(self, data: bytes) -> bytes:
        self._is_plain &= not (self._http is None and data.startswith(_NOT_PLAIN_HTTP))
        if self._is_plain:
            return self._as_http(data)
        if is_tls_goodbye(data) or any(grant_of(it).network for it in list(self._replayer.open_calls.values())):
            return data
        raise ConnectionAbortedError

    def _as_http(self, data: bytes) -> bytes:
        """A request's head is held back until it is whole."""
        self._unjudged += data
        try:
            while data:
                self._http = self._http or h11.Connection(h11.SERVER, max_incomplete_event_size=_MOST_HEAD_BYTES)
                data = self._read(self._http, data)
        except h11.RemoteProtocolError:
            self._refuse("what is not HTTP")
        head = self._http.trailing_data[0] if self._http and self._http.their_state is h11.IDLE else b""
        passing, self._unjudged = self._unjudged.removesuffix(head), head
        return passing

    def _read(self, http: h11.Connection, data: bytes) -> bytes:
        """Returns what follows the end of the request."""
        http.receive_data(data)
        while (event := http.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Request):
                method, target = event.method.decode(), event.target.decode()
                line = (method, target.lower()) if method == "CONNECT" else request_line(method, target)
                if line not in self._connections.requests and not self._replayer.is_acting():
                    self._refuse(f"{method} /{line[1]}")
            elif isinstance(event, h11.EndOfMessage):
                self._http = None
                return http.trailing_data[0]
        return b""

    def _refuse(self, what: str) -> None:
        reason = self._replayer.redactor.text(f"the program tried to send {what} to {self._target} past the gate")
        with contextlib.suppress(Halt):
            self._replayer.hold(None, reason, "escape", "the program")
        raise ConnectionAbortedError


def connect_allowed(replayer: Replayer, target: str) -> socket.socket:
    """For a child process or a C library, which has come to the address that stands for an allowed host."""
    with contextlib.suppress(Halt):
        replayer.admit_connection(Connection(target, "a child process"))
        return socket.create_connection(host_and_port(target), 60)
    raise ConnectionRefusedError
