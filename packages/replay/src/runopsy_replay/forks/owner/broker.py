"""The parent's end of the line to a fork: it opens connections, resolves names, and asks the user.

Each request is one connection to a unix socket, with one line of JSON each way.
"""

import contextlib
import json
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.request import getproxies

from runopsy_adapter.seams.audit import describe_address
from runopsy_adapter.wire.http import destination
from runopsy_core.store.runs import Run
from runopsy_replay.forks.protocol import Connect, Message, Service, Services, offline_error
from runopsy_replay.isolation.covers import peer_of, uncover
from runopsy_replay.isolation.relay import host_and_port
from runopsy_replay.routing.spec import ReplaySpec

Asking = Callable[[str], bool]
"""Puts a question about one call to a person."""
_LOOKED_UP: dict[str, set[str]] = {}
"""The addresses that forks were given for each name. A second look-up may give others."""


class Broker(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    block_on_close = False
    request_queue_size = 128

    def __init__(self, path: Path, source: Run, spec: ReplaySpec, *, ask: Asking | None, services: Services) -> None:
        super().__init__(str(path), _Request)
        self.network, self.ask = spec.rules.network or bool(spec.rules.allow_hosts), ask
        self._source, self._spec, self._services = source, spec, services
        self._running: dict[str, Service] = {}
        self._opened, self._opening = contextlib.ExitStack(), threading.Lock()
        self.opened = False
        self.may_act = spec.rules.allows_calls
        """Whether the plan, or a person since, has allowed any call."""
        self.prompting = threading.Lock()
        self.kill_at: float | None = None
        self.done = threading.Event()

    def service(self, name: str) -> Service:
        with self._opening:
            if name not in self._running:
                self._running[name] = self._opened.enter_context(self._services[name](self._source, self._spec))
        return self._running[name]

    def admits(self, request: Connect) -> bool:
        """Whether the router allowed this address, for the call in progress."""
        address, rules = request["address"], self._spec.rules
        if request["permit"] == "allowed":
            return self.may_act
        if self.opened and _is_among(address, rules.allow_hosts):
            return True
        if request["permit"] != "request" or not rules.network:
            return False
        # The first release did not note a client's own proxy.
        if self._source.header.coverage < 2 or _is_among(address, filter(None, [request["destination"]])):
            return True
        return self._is_a_proxy(address)

    def _is_a_proxy(self, address: Any) -> bool:
        """One that the environment names, or that a recorded request went through."""
        proxies = [destination(url if "//" in url else f"//{url}") for key, url in getproxies().items() if key != "no"]
        recorded = {step.facts.get("via", "") for run in self._source.lineage for step in run.steps}
        described = describe_address(address if isinstance(address, str) else tuple(address))
        return described in recorded or _is_among(address, proxies)

    def open_channels(self, process: int) -> None:
        if not self.opened and self._spec.isolation == "sandbox" and self._spec.rules.allow_paths:
            uncover(process, self._spec.rules.allow_paths)
        self.opened = True

    def overdue(self) -> bool:
        """Whether a fork that was told to stop has swallowed that for too long."""
        return self.kill_at is not None and time.monotonic() > self.kill_at

    @contextlib.contextmanager
    def serving(self) -> Iterator["Broker"]:
        def serve() -> None:
            while not self.done.is_set():
                self.handle_request()

        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            self.done.set()
            # A last connection wakes the loop at once, where `shutdown` would wait out a poll.
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as waker:
                waker.connect(self.server_address)
                thread.join(1)
            self.server_close()
            self._opened.close()


def _is_among(address: Any, targets: Iterable[str]) -> bool:
    if isinstance(address, str):
        return False
    for name, port in map(host_and_port, targets):
        if port == address[1] and address[0] in (name, *_LOOKED_UP.get(name, ())):
            return True
        with contextlib.suppress(OSError):
            if port == address[1] and any(found[4][0] == address[0] for found in socket.getaddrinfo(name, port)):
                return True
    return False


class _Request(socketserver.StreamRequestHandler):
    server: Broker

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError, ValueError), contextlib.ExitStack() as opened:
            request: Message = json.loads(self.rfile.readline())
            descriptors: list[int] = []
            try:
                if request["op"] == "connect":
                    descriptors.append(opened.enter_context(self._connect(request)).fileno())
                reply = {"result": self._answer(request)}
            except OSError as error:
                reply = {"errno": error.errno, "error": error.strerror or str(error), "type": type(error).__name__}
            data = json.dumps(reply).encode() + b"\n"
            self.wfile.write(data[socket.send_fds(self.connection, [data[:1]], descriptors) :])

    def _require_network(self) -> None:
        if not self.server.network:
            raise offline_error()

    def _connect(self, request: Connect) -> socket.socket:
        self._require_network()
        address, timeout = request["address"], request["timeout"] or 60
        if not self.server.admits(request):
            raise ConnectionRefusedError(111, "the plan allows no such connection")
        if request["socket"] is None:
            return socket.create_connection(tuple(address), timeout)
        connection = socket.socket(*request["socket"])
        try:
            connection.settimeout(timeout)
            connection.connect(address if isinstance(address, str) else tuple(address))
            if not isinstance(address, str) and connection.type == socket.SOCK_STREAM:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError:
            connection.close()
            raise
        return connection

    def _answer(self, request: Message) -> object:
        server = self.server
        if request["op"] == "resolve":
            self._require_network()
            found = socket.getaddrinfo(*request["query"])
            _LOOKED_UP.setdefault(str(request["query"][0]).lower(), set()).update(str(entry[4][0]) for entry in found)
            return found
        if request["op"] == "ask":
            with server.prompting:
                answer = bool(server.ask and server.ask(request["question"]))
            server.may_act |= answer
            return answer
        if request["op"] == "service":
            return server.service(request["name"])(request["request"])
        if request["op"] == "open":
            server.open_channels(peer_of(self.connection))
        elif request["op"] == "stopping":
            server.kill_at = time.monotonic() + request["grace"]
        elif request["op"] == "watch":
            server.done.wait()
        return None
