"""Records a Node program's statements, and makes a run of each request to its server that calls a model."""

import base64
import contextlib
import functools
import os
import socket
import threading
from typing import Protocol, cast
from urllib.parse import unquote

import wrapt

from runopsy_adapter.calls import CallContext, PendingCall
from runopsy_adapter.gateway.client import HttpRequest, credentials_of
from runopsy_adapter.gateway.forwarding import Forwarder, Keeper
from runopsy_adapter.gateway.node import postgres
from runopsy_adapter.gateway.node.line import MARK, Message, messages
from runopsy_adapter.recording.beginning import begin_run
from runopsy_adapter.recording.launches import Attachment
from runopsy_adapter.recording.offshoots import Offshoots
from runopsy_adapter.recording.recorder import Recorder
from runopsy_adapter.recording.servers.runs import RecordedVisit, RequestRuns
from runopsy_adapter.recording.servers.visits import RequestHead
from runopsy_adapter.recording.session import Session
from runopsy_adapter.seams.sql.postgres_statement import Execution
from runopsy_core.run.records import CommandEntry, Entry
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.settings import load_settings
from runopsy_core.values.trees import Tree

_CATCHING_UP_SECONDS = 10
_MOST_SECRETS = 1000


class CommandKeeper(Keeper, Protocol):
    """The recorder of the command's own run."""

    redactor: Redactor
    own_ports: set[int]
    database_ports: set[int]
    code: Tree

    def unseen(self) -> list[str]:
        """Its gaps so far."""

    def fault(self, error: Exception) -> None: ...


class _RequestSession(Session):
    """The gateway cannot tell whose change of a file it sees, so a request's run has only its first checkpoint."""

    def __init__(self, offshoots: "_Offshoots", title: str, entry: Entry, redactor: Redactor) -> None:
        order = offshoots.order
        self.writer = begin_run(
            offshoots.store,
            "command",
            offshoots.settings,
            title=title,
            entry=entry,
            workspace=order["workspace"],
            checkpoints="start",
            hashes_only=order["hashes_only"],
            gateway=True,
            redactor=redactor,
        )[0]
        self.recorder, self._sources, self._withdraw = Recorder(self.writer), None, None
        self.recorder.wire_tools.code = None
        self.writer.tag(order["tags"])
        if offshoots.command.code:
            self.writer.note("code", offshoots.command.code)


class _Offshoots(Offshoots):
    def __init__(self, order: Attachment, command: CommandKeeper) -> None:
        super().__init__(order, load_settings(order["cwd"]))
        self.command, self.report_learned = command, self._teach_the_command

    def _teach_the_command(self, secret: str, placeholder: str) -> None:
        if self.command.redactor.known_count < _MOST_SECRETS:
            self.command.redactor.learn(secret, placeholder)

    def begin(self, title: str, entry: Entry, redactor: Redactor) -> Session:
        return _RequestSession(self, title, entry, redactor)


class _Visit(RecordedVisit):
    def __init__(self, runs: RequestRuns, command: CommandKeeper, entry: CommandEntry, told: Message) -> None:
        super().__init__(runs, told)
        self._command, self._entry = command, entry
        self.forwarder = Forwarder(cast(Keeper, _RequestKeeper(command, self)))

    def read_head(self) -> RequestHead:
        told, (path, _, query) = self.given, self.given["url"].partition("?")
        line = {"method": told["method"], "path": unquote(path), "query": query, "scheme": told["scheme"]}
        headers = zip(map(str.lower, told["headers"][::2]), told["headers"][1::2], strict=True)
        return RequestHead(line, list(headers))

    def entry(self, request: dict[str, Tree]) -> Entry:
        return {**self._entry, "request": request, "port": self.given["port"]}

    def context(self) -> CallContext:
        return CallContext(self.run, None, self.run.latest)

    def respond(self, told: Message) -> None:
        self.responded(told["status"], [("content-encoding", told["encoding"])])
        self.wrote(base64.b64decode(told["data"]))
        for why in [*self._command.unseen(), *(["the response was too large to keep whole"] * told["is_cut"])]:
            self.run.gap(why)
        self.finish()


class _RequestKeeper(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __init__(self, command: CommandKeeper, visit: _Visit) -> None:
        super().__init__(command)
        self._self_visit, self._self_keys = visit, set[str]()

    def context(self) -> CallContext:
        return self._self_visit.context()

    def outgoing(self, request: HttpRequest, pending: PendingCall | None) -> HttpRequest:
        session, keys = self._self_visit.run.session, self._self_keys
        if session and pending and pending.call.kind == "model" and (new := credentials_of(request) - keys):
            keys |= new
            session.writer.note("key_variables", [name for name, value in os.environ.items() if value in keys])
        return request

    def while_waiting(self, pending: PendingCall) -> None:
        return None


class _Process:
    """What one Node process has told us."""

    def __init__(self) -> None:
        self.heard, self.has_heard = 0, threading.Condition()
        self.visits: dict[int, _Visit] = {}
        self.links: dict[int, postgres.NodeLink] = {}
        self.statements: dict[int, Execution] = {}


class NodeRecording:
    """It is the gateway's `Insider`."""

    def __init__(self, order: Attachment, entry: CommandEntry, command: CommandKeeper) -> None:
        self._order, self._entry, self._command = order, entry, command
        self._processes: dict[str, _Process] = {}

    @functools.cached_property
    def _runs(self) -> RequestRuns:
        return RequestRuns(_Offshoots(self._order, self._command))

    def attend(self, door: str, name: str, connection: socket.socket) -> None:
        process = self._processes.setdefault(name, _Process())
        try:
            for message in messages(connection):
                try:
                    self._hear(process, message)
                except Exception as error:
                    self._command.fault(error)
                with process.has_heard:
                    process.heard += 1
                    process.has_heard.notify_all()
        finally:
            del self._processes[name]
            for visit in process.visits.values():
                visit.error = KeyboardInterrupt("the server ended before it had answered")
                visit.finish()

    def _hear(self, process: _Process, told: Message) -> None:
        visit = process.visits.get(told.get("request", 0))
        match told["kind"]:
            case "request" if told["port"] not in self._command.own_ports:  # Or the program is its own client.
                process.visits[told["request"]] = _Visit(self._runs, self._command, self._entry, told)
            case "body" if visit:
                visit.read(base64.b64decode(told["data"]))
            case "response" if visit:
                process.visits.pop(told["request"]).respond(told)
            case "session":
                process.links[told["session"]] = postgres.NodeLink(told["login"])
                with contextlib.suppress(ValueError):
                    self._command.database_ports.add(int(told["login"]["port"]))
            case "statement":
                context, link = (visit or self._command).context(), process.links[told["session"]]
                process.statements[told["statement"]] = postgres.begin_statement(
                    context, link, told["sql"], told["params"]
                )
            case "result":
                postgres.finish_statement(process.statements.pop(told["statement"]), postgres.result_of(told))

    def sort(self, request: HttpRequest) -> tuple[HttpRequest, Forwarder | None]:
        if not (mark := request.header(MARK)):
            return request, None
        name, sent, number = mark.split()
        process = self._processes.setdefault(name, _Process())
        with process.has_heard:  # Its messages come on another connection.
            process.has_heard.wait_for(lambda: process.heard >= int(sent), _CATCHING_UP_SECONDS)
        visit = process.visits.get(int(number))
        return request._replace(headers=request.without(MARK)), visit.forwarder if visit else None
