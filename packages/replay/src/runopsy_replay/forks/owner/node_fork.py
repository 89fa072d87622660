"""A Node program's fork: its Postgres statements meet the gate, and its server is sent the recorded request."""

import contextlib
import http.client
import queue
import socket
import threading
from typing import Any, cast

import wrapt

from runopsy_adapter.calls import CallContext, Handler
from runopsy_adapter.gateway.client import HttpRequest
from runopsy_adapter.gateway.node.line import messages
from runopsy_adapter.recording.servers.visits import SentRequest, response_text
from runopsy_adapter.sockets import in_background
from runopsy_core.run.records import CommandEntry
from runopsy_core.secrets.redaction import from_environment
from runopsy_core.values.decoding import decode
from runopsy_replay.isolation.inner_network import InnerNetwork
from runopsy_replay.replaying.replayer import Replayer

_OTHER_PORT_SECONDS = 1


class _WithDatabases(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """The replayer, with the service that a Python fork would ask its owner for."""

    def __init__(self, replayer: Replayer, opened: contextlib.ExitStack) -> None:
        from runopsy_replay.forks.owner import sql_service

        super().__init__(replayer)
        self._self_run = opened.enter_context(sql_service.serve(replayer, replayer.spec))

    def ask_owner(self, service: str, request: Any) -> Any:
        replayer: Replayer = self.__wrapped__
        result: Any = self._self_run(request)
        if result and result.get("error", {}).get("sqlstate") == "25006" and not request.get("may_write"):
            replayer.hold(None, "a statement that looked like a read tried to write", "escape", "a statement")
        return result


class NodeFork:
    """It is the gateway's `Insider`."""

    def __init__(self, replayer: Replayer, network: InnerNetwork, entry: CommandEntry) -> None:
        self._replayer, self._network, self._entry = replayer, network, entry
        self._ports, self._opened, self._lock = queue.Queue[int](), contextlib.ExitStack(), threading.Lock()
        self._databases: Handler | None = None
        self.has_its_response = False
        if "request" in entry:
            replayer.importing = True  # Calls at start-up belong to no request.
            in_background(self._be_the_client)

    def attend(self, door: str, name: str, connection: socket.socket) -> None:
        if door == "messages":
            for message in messages(connection):
                self._ports.put(int(message.get("port") or 0))
            return
        from runopsy_adapter.gateway.node.postgres import stand_in_for

        with self._lock:
            handler = self._databases = self._databases or cast(Handler, _WithDatabases(self._replayer, self._opened))
        stand_in_for(connection, lambda: CallContext(handler, None, self._replayer.recorder.count), handler)

    def sort(self, request: HttpRequest) -> tuple[HttpRequest, None]:
        return request, None

    def _await_port(self) -> int:
        """The recorded one, or else the first: today's environment may name another."""
        first = port = self._ports.get()
        with contextlib.suppress(queue.Empty):
            while port and port != self._entry["port"]:
                port = self._ports.get(timeout=_OTHER_PORT_SECONDS)
            return port
        return first

    def _be_the_client(self) -> None:
        if not (port := self._await_port()) or (server := self._network.own_server("localhost", port)) is None:
            return
        request, writer = SentRequest(decode(from_environment(self._entry["request"]))), self._replayer.writer
        self._replayer.importing, status, output = False, "failed", None
        with contextlib.closing(client := http.client.HTTPConnection("localhost")), server:
            client.sock = server
            with contextlib.suppress(http.client.HTTPException, OSError):
                response = request.send(client)
                output = response_text([response.read()], response.getheader("content-encoding", ""))
                status = "failed" if response.status >= 500 else "ok"
        if output is not None and self._replayer.stop is None:
            output = writer.payload(self._replayer.serving.relocation.to_recorded(output))
            writer.write({"t": "note", "key": "returned", "v": {"status": status, "output": output}})
            self.has_its_response = True

    def close(self) -> None:
        self._ports.put(0)
        self._opened.close()
