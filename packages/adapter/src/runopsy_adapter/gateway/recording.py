"""`runopsy record` for a program that is not Python: the recorder runs in our process, behind the gateway."""

import contextlib
import os
import re
import socket
import stat
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO

from runopsy_adapter.calls import CallContext, PendingCall
from runopsy_adapter.gateway import codex, own_servers, state
from runopsy_adapter.gateway.choosing import find_agent
from runopsy_adapter.gateway.client import HttpRequest, credentials_of
from runopsy_adapter.gateway.coding_agents import VERSION_NOTE, CodingAgent, has_any
from runopsy_adapter.gateway.forwarding import note_difference
from runopsy_adapter.gateway.leftovers import Leftovers, note_of
from runopsy_adapter.gateway.node.line import with_preload
from runopsy_adapter.gateway.node.recording import NodeRecording
from runopsy_adapter.gateway.processes import watching_connections
from runopsy_adapter.gateway.server import Gateway
from runopsy_adapter.gateway.variables import leading_names, leading_to
from runopsy_adapter.recording.commands import RecordOrder, attachment, begin_command, command_entry, end_command
from runopsy_adapter.recording.launches import SERVER, count_offshoots
from runopsy_adapter.recording.recorder import Recorder
from runopsy_adapter.recording.workspace import WorkspaceTracker
from runopsy_adapter.usercode import SOURCE_SUFFIXES, source_digest
from runopsy_core.errors import RunopsyError
from runopsy_core.store.layout import STORE_VARIABLE
from runopsy_core.store.writer import RunWriter
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import Tree

_NOTHING_CAME = "no request came to the gateway; the program must heed HTTPS_PROXY or its provider's base-URL variable"
MAX_BYTES = 32 << 20
UNREAD_NOTE = "unread"
"""Each host and port whose TLS was passed on unread, with the reason."""


class PipedInput:
    def __init__(self) -> None:
        self.kept = bytearray()
        self.for_child: IO[bytes] | None = None
        """None where the child can have our own input: a file is read without moving in it."""
        try:
            mode = os.fstat(0).st_mode
        except OSError:
            return
        if stat.S_ISREG(mode):
            self.kept += os.pread(0, MAX_BYTES + 1, os.lseek(0, 0, os.SEEK_CUR))
        elif stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            reading, writing = os.pipe()
            self.for_child = open(reading, "rb")  # noqa: SIM115
            threading.Thread(target=self._copy, args=(os.dup(0), writing), daemon=True).start()

    def _copy(self, source: int, sink: int) -> None:
        with contextlib.suppress(OSError), open(source, "rb", 0) as ours, open(sink, "wb") as childs:
            while chunk := ours.read(1 << 16):
                if len(self.kept) <= MAX_BYTES:
                    self.kept += chunk
                childs.write(chunk)
                childs.flush()

    def close(self) -> None:
        if self.for_child:
            self.for_child.close()


class GatewayRecorder(Recorder):
    def __init__(self, writer: RunWriter, files: WorkspaceTracker | None, token: str) -> None:
        super().__init__(writer)
        self.wire_tools.code = None
        self._files, self._own_servers = files, own_servers.OwnServers(token)
        self.own_ports: set[int] = set()
        self.may_be_a_server = False
        """Until its first model call has shown whether it makes that for a client."""
        self.database_ports: set[int] = set()
        self.code: Tree = None
        self.leftovers: Leftovers | None = None
        """Only for a coding agent's session."""
        self._obstacles: dict[str, str] = {}
        self._credentials: set[str] = set()

    def context(self) -> CallContext:
        return CallContext(self, None, self.count)

    def own_server(self, host: str, port: int) -> socket.socket | None:
        if not self._own_servers.has(host, port):
            return None
        if port not in self.own_ports:
            self.own_ports.add(port)
            self.writer.note(own_servers.NOTE, sorted(self.own_ports))
        return socket.create_connection((host, port))

    def pass_unseen(self, host: str, port: int, what: str) -> None:
        self.gap(f"{what} to {host}:{port} was not recorded, and a fork refuses it")

    def obstacle(self, host: str, port: int, probe: Callable[[], str | None]) -> str | None:
        if (found := probe()) and f"{host}:{port}" not in self._obstacles:
            self._obstacles[f"{host}:{port}"] = found
            self.writer.note(UNREAD_NOTE, dict(self._obstacles))
        return found

    def went_around(self, host: str, port: int) -> None:
        if port not in self.database_ports and not self._own_servers.has(host, port):
            self.pass_unseen(host, port, "a connection that avoided the gateway")

    def unseen(self) -> list[str]:
        return sorted(self._gaps)

    @property
    def saw_nothing(self) -> bool:
        return not (self.count or self._gaps or self.own_ports or count_offshoots(self.writer.folder))

    def outgoing(self, request: HttpRequest, pending: PendingCall | None) -> HttpRequest:
        if pending and pending.call.kind == "model" and (new := credentials_of(request) - self._credentials):
            self._credentials |= new
            if self.leftovers and (version := re.search(r"/(\d[\w.-]*)", request.header("user-agent"))):
                self.writer.note(VERSION_NOTE, version[1])
            self.writer.note(
                "key_variables", [name for name, value in os.environ.items() if value in self._credentials]
            )
        return request

    def incoming(self, chunk: bytes) -> bytes:
        return chunk

    def while_waiting(self, pending: PendingCall) -> None:
        """The checkpoint is taken while the model thinks, and so costs the program no time."""
        if self.may_be_a_server and pending.call.kind == "model":
            self.may_be_a_server = False
            if port := own_servers.port_with_a_client():
                self.writer.note(SERVER, f"port {port}")
        follows_prompt = self.leftovers and pending.call.kind == "model" and not self.wire_tools.waiting
        if self._files and (pending.heard or follows_prompt):
            try:
                with self.lock:  # Between two prompts, the user may have changed files.
                    before = self._files.scanner.manifest
                    when = "after" if pending.heard else "between"
                    delta = self._files.checkpoint(when, pending.heard or pending.index)
                    if self.leftovers and pending.heard:
                        left = self.leftovers.after(pending.heard, self._files.scanner, delta, before)
                        self.writer.note(note_of(pending.heard), dict(left))
                    elif self.leftovers:
                        self.leftovers.start_afresh()
            except (OSError, RunopsyError) as error:
                self.fault(error)

    def close(self) -> None:
        with self.lock:
            for pending in list(self.open_calls.values()):
                if pending.call.kind == "http":
                    note_difference(pending, "had no whole answer when the program ended")
            super().close()
            self.open_calls.clear()  # A request that we now cut off stays in doubt.
            try:
                if self._files:
                    self._files.checkpoint("between", self.count + 1)
            except (OSError, RunopsyError) as error:
                self.fault(error)


def record_through_gateway(order: RecordOrder) -> tuple[str, int]:
    """Returns the run's id and the command's exit code."""
    agent, gateway = find_agent(order.argv), Gateway()
    writer, scanner, _ = begin_command(order, gateway=True)
    files = WorkspaceTracker(scanner, writer, every_step=order.checkpoints == "steps") if scanner else None
    recorder = GatewayRecorder(writer, files, gateway.token)
    if agent:
        own = [*agent.state_paths().values(), str(order.store.path), *([scanner.root] if scanner else [])]
        recorder.leftovers = Leftovers(gateway.token, own)
        _note_agent(agent, order, recorder, scanner.root if scanner else None)
    elif scanner:  # For a coding agent, source files are what it works on, and not what it is.
        sources = (f"{scanner.root}/{path}" for path, entry in scanner.manifest.items() if entry[0] in "fr")
        recorder.code = {path: source_digest(path) for path in sources if path.endswith(SOURCE_SUFFIXES)}
        writer.note("code", recorder.code)
    with (
        tempfile.TemporaryDirectory(prefix="runopsy-") as folder,
        contextlib.closing(PipedInput()) as piped,
        contextlib.closing(gateway),
        contextlib.closing(recorder),
    ):
        gateway.authority.write_bundle(bundle := Path(folder, "certificates.pem"))
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        environment = {**os.environ, STORE_VARIABLE: str(order.store.path)}
        environment = leading_to(
            environment,
            listener.getsockname()[1],
            gateway.token,
            str(bundle),
            order.argv,
            is_known=bool(agent),
            can_read=gateway.can_read,
        )
        if not agent:
            environment = with_preload(environment, order.argv)
            recorder.may_be_a_server = True
            given = attachment(order, writer, scanner, None, folder)
            gateway.insider = NodeRecording(given, command_entry(order, gateway=True), recorder)
        elif agent.name == "codex":
            argv = codex.without_shared_server(order.argv) if _is_interactive(agent, order) else order.argv
            order = order._replace(argv=codex.leading_mcp_servers(argv, os.getcwd(), leading_names(environment)))
        gateway.serve(listener, recorder)
        with watching_connections(recorder.went_around):
            ended = order.run(environment, stdin=piped.for_child)
        gateway.let_finish()
        _keep_input(bytes(piped.kept), recorder)
    return end_command(writer, ended, _NOTHING_CAME if recorder.saw_nothing else None)


def _note_agent(agent: CodingAgent, order: RecordOrder, recorder: Recorder, workspace: str | None) -> None:
    writer = recorder.writer
    writer.note("coding_agent", agent.name)
    if _is_interactive(agent, order):
        writer.note("interactive", True)
    state.learn_logins(agent, writer)
    try:
        if not order.hashes_only:
            state.keep_state(agent, order.argv, order.store, writer)
        if workspace:
            state.keep_repository(workspace, order.store, writer)
    except (OSError, RunopsyError) as error:
        recorder.fault(error)


def _is_interactive(agent: CodingAgent, order: RecordOrder) -> bool:
    """A script's own words are not ours to read, so only a command line that names the agent can show this."""
    return os.isatty(0) and any(agent.name in word for word in order.argv) and not has_any(order.argv, agent.headless)


def _keep_input(data: bytes, recorder: Recorder) -> None:
    if len(data) > MAX_BYTES:
        recorder.gap(f"the standard input was over {MAX_BYTES >> 20} MB, and was not kept")
    elif data:
        text = encode(data.decode(errors="surrogateescape"))
        recorder.writer.note_payload("input", text)
