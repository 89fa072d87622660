"""The owner's end of the line to a Python fork. Each message calls one method of `Desk`, and that calls the replayer.

The fork's process holds nothing that we rely on. It may describe a call wrongly, but it cannot write its journal, and
in the sandbox it has no network but what `Connections` carries for it.
"""

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import orjson

from runopsy_adapter import calls, wire
from runopsy_adapter.calls import AuditEvent, Call, CallContext, Halt, PendingCall, grant_of
from runopsy_adapter.recording.attribution import CodeView
from runopsy_adapter.seams import terminal
from runopsy_adapter.seams.http_calls import reading_post
from runopsy_adapter.sockets import accept_each, in_background, shut_down
from runopsy_adapter.wire.http import endpoint
from runopsy_core.run.records import About, Seen, Stop, stop
from runopsy_core.store.runs import Run
from runopsy_replay.forks.owner.connections import Connections, who_is
from runopsy_replay.forks.owner.guard import Guard
from runopsy_replay.forks.owner.launch import Launch
from runopsy_replay.forks.owner.outcome import PROGRAM
from runopsy_replay.forks.protocol import LINE, Begun, Briefing, Glimpse, Packer, Reply, TapedRead, Unpacker
from runopsy_replay.replaying.replayer import Replayer
from runopsy_replay.routing.spec import ReplaySpec

Service = Callable[[Any], object]
Services = Mapping[str, Callable[[Run, ReplaySpec], contextlib.AbstractContextManager[Service]]]
"""What the owner does on a fork's behalf. Each is entered at its first request, and left when the fork has ended."""
_WITH_A_TREE = ("attach", "begin", "finish", "value", "note")
"""These are given the message's tree, and return the reply's beside their value."""
_OPERATIONS = frozenset(
    {
        *_WITH_A_TREE,
        *("pause", "answered", "cannot_revive", "disown", "hand_over", "importing", "halt", "other_process", "close"),
        *("observe", "may_write", "owns", "connecting", "connect", "resolve", "service", "swap_code", "watch"),
        *("gap", "tag", "learn", "variables"),
    }
)
_LAST_WORDS_SECONDS = 2


class _GlimpsedCode(CodeView):
    def __init__(self, glimpse: Glimpse | None) -> None:
        self._glimpse = glimpse or Glimpse(running={}, functions={}, claimable=[])

    def running_functions(self) -> dict[str, str]:
        return self._glimpse["running"]

    def function_named(self, name: str) -> str | None:
        return self._glimpse["functions"].get(name)

    def may_become_a_step(self, name: str) -> bool:
        return name in self._glimpse["claimable"]


class Desk:
    def __init__(self, launch: Launch, replayer: Replayer, services: Services) -> None:
        self.has_attached = False
        self._launch, self._replayer, self._recorder = launch, replayer, replayer.recorder
        self._guard, self._connections = (
            Guard(launch, replayer),
            Connections(replayer, launch.network, launch.access.temporary),
        )
        self._services, self._running, self._opened = services, dict[str, Service](), contextlib.ExitStack()
        self._opening, self._done = threading.Lock(), threading.Event()
        self._attending: dict[socket.socket, threading.Thread] = {}
        self._live: dict[int, PendingCall] = {}
        """The calls that got no answer. A thread that one of them started may outlast it."""
        self._pauses: dict[int, Iterator[float]] = {}
        self._learned: list[tuple[str, str]] = []
        replayer.redactor.on_learn = lambda secret, placeholder: self._learned.append((secret, placeholder))

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        path = str(self._launch.scratch / LINE)
        with socket.create_server(path, family=socket.AF_UNIX, backlog=1024) as listener, self._opened:
            in_background(accept_each, listener, self._attend)
            try:
                yield
            finally:
                self._done.set()
                shut_down(listener)
                for connection, thread in list(self._attending.items()):
                    shut_down(connection, socket.SHUT_RD)  # What a killed fork had sent is still read.
                    thread.join(_LAST_WORDS_SECONDS)

    def _attend(self, connection: socket.socket) -> None:
        self._attending[connection], messages = threading.current_thread(), Unpacker(connection.recv)
        replies = Packer()
        with connection, calls.unrecorded(), contextlib.suppress(OSError, EOFError, ValueError, TypeError):
            while True:
                (operation, waits, fields), tree = messages.next()
                reply, tree = self._answer(operation, fields, tree)
                if waits:
                    connection.sendall(replies.pack(reply | self._news(operation), tree))
        del self._attending[connection]

    def _answer(self, operation: str, fields: Any, tree: bytes) -> tuple[Reply, bytes]:
        try:
            try:
                if operation not in _OPERATIONS:
                    raise ValueError(f"the fork asked for {operation!r}")
                if operation not in _WITH_A_TREE:
                    return Reply(value=getattr(self, operation)(**fields)), b""
                value, tree = getattr(self, operation)(tree, **fields) or (None, b"")
                return Reply(value=value), tree
            except Exception as error:
                if isinstance(error, OSError) and operation in ("connect", "resolve", "service"):
                    return Reply(error=(type(error).__name__, error.errno, error.strerror or str(error))), b""
                self._replayer.fault(error)
        except Halt as halt:
            return Reply(halt=str(halt)), b""

    def _news(self, operation: str) -> Reply:
        replayer = self._replayer
        news = Reply(stopped=replayer.stop is not None, forked=replayer.playhead.forked)
        if operation in ("begin", "finish", "hand_over"):
            with replayer.lock:
                news["waiting"] = list({asked.call.name for asked in self._recorder.wire_tools.waiting})
                news["unread"], replayer.serving.unread_steps = replayer.serving.unread_steps, []
                news["learned"], self._learned = self._learned, []
        return news

    def attach(self, tree: bytes, is_wrapped: bool) -> tuple[Briefing, bytes]:
        replayer, source = self._replayer, self._replayer.source
        with replayer.lock:
            if self.has_attached:
                self.other_process()
            self.has_attached = True
            if is_wrapped and replayer.files:
                replayer.files.tracker.checkpoint("between", 1)  # What the wrapper wrote is no step's work.
            replayer.roll_files_forward()
        staged = self._launch.scratch / "code"
        briefing = Briefing(
            sight=list(replayer.sight),
            tool_sources=(replayer.tool_sources.adapters, list(replayer.tool_sources.functions)),
            digest_key=replayer.digest_key,
            output_key=source.notes.get("output_content", {}).get("key", replayer.digest_key),
            terminal=source.lineage[-1].notes.get(terminal.NOTE),
            recorded_at=source.lineage[-1].header.recorded_at,
            fresh_random=replayer.spec.fresh_random,
            staged_code=[f"{self._launch.workspace}/{file.relative_to(staged)}" for file in staged.rglob("*.py")],
        )
        return briefing, orjson.dumps(list(map(tuple, _taped_reads(source))))

    def begin(
        self,
        tree: bytes,
        call: tuple[str, str, str | None, About | None],
        inside: int,
        after: int,
        glimpse: Glimpse | None = None,
        writing: list[str] | None = None,
    ) -> tuple[Begun, bytes]:
        replayer, (kind, name, effect, about) = self._replayer, call
        with replayer.lock:
            args = replayer.request_cache.parse(tree) if kind == "model" else None
            described = self._as_its_request_says(Call(kind, name, args or orjson.loads(tree), effect, about))
            self._recorder.wire_tools.code = _GlimpsedCode(glimpse)
            if writing is not None and replayer.files:
                replayer.files.tracker.own_files.open_for_writing = lambda: list(map(self._outside, writing))
            pending = replayer.decide(described, CallContext(replayer, self._live.get(inside), after))
        counterpart = replayer.serving.counterparts.get(pending.index)
        begun = Begun(index=pending.index, counterpart=counterpart, grant=pending.grant)
        if pending.answer is not None:
            if pauses := replayer.pauses(pending):
                self._pauses[pending.index], begun["raced"] = iter(pauses), True
            begun["answer"] = pending.answer[1:]
            return begun, orjson.dumps(pending.answer.tree)
        self._live[pending.index] = pending
        self._connections.let_through(pending)
        if pending.new_args is None:
            return begun, b""
        begun["changed"] = pending.call.name, pending.call.about
        return begun, orjson.dumps(replayer.serving.relocation.to_actual([pending.call.args, pending.new_args]))

    def _as_its_request_says(self, call: Call) -> Call:
        """A request's name and effect follow from the request, whatever the fork says of them."""
        if call.kind not in ("http", "model"):
            return call
        url, body = call.args["url"], {key: value for key, value in call.args.items() if key != "url"}
        method, path = "POST" if call.kind == "model" else call.args["method"], urlsplit(url).path
        if call.kind == "model" and (shape := wire.recognise(path, body)):
            call.effect = wire.judge(shape, call.args)[0]
            return call
        reads = method in ("GET", "HEAD") or (method == "POST" and reading_post(path))
        name = self._replayer.redactor.text(endpoint(method, url))
        return Call("http", name, {**call.args, "method": method}, call.effect if reads else "external", call.about)

    def finish(self, tree: bytes, index: int, status: str | None, seen: Seen | None) -> None:
        """With no `status`, the call raised."""
        pending = self._live[index]
        if seen:
            pending.learn(**seen)
        if status is None:
            self._replayer.failed(pending, orjson.loads(tree))
        else:
            self._replayer.finish(pending, "ok" if status == "ok" else "error", orjson.loads(tree))

    def value(self, tree: bytes, caller: str, inside: int, after: int, branch: str) -> None:
        self._recorder.keep_value(caller, CallContext(None, self._live.get(inside), after, branch), orjson.loads(tree))

    def note(self, tree: bytes, key: str) -> None:
        writer, value = self._replayer.writer, orjson.loads(tree)
        if key == "error":
            writer.note_payload(key, value)
        elif key == "returned":
            ending = {"status": value["status"], "output": writer.payload(value["output"])}
            writer.write({"t": "note", "key": key, "v": ending})
        elif key in ("code", "output_content"):
            writer.note(key, {**self._replayer.source.notes.get(key, {}), **value} if key == "code" else value)

    def pause(self, index: int) -> float | None:
        return next(self._pauses[index], None)

    def answered(self, index: int) -> None:
        self._pauses.pop(index)
        self._replayer.finish_order.answered(self._replayer.serving.counterparts[index])

    def _named(self, index: int, name: str) -> PendingCall:
        pending = PendingCall(self._replayer, Call("tool", name, None), None)
        pending.index = index
        return pending

    def cannot_revive(self, index: int, name: str, reason: str) -> None:
        self._replayer.cannot_revive(self._named(index, name), reason)

    def disown(self, index: int, name: str, field: str, reason: str) -> None:
        self._replayer.disown(self._named(index, name), field, reason)

    def hand_over(self, last: int) -> None:
        self._replayer.hand_over(last)

    def importing(self, importing: bool) -> None:
        self._replayer.importing = importing

    def halt(self, why: Stop) -> None:
        self._replayer.halt(stop(**why))

    def other_process(self) -> None:
        reason = "a second process made calls, and a fork gates only one"
        self._replayer.halt(stop("held", "escape", PROGRAM, reason, field="process"))

    def close(self) -> None:
        self._replayer.close()

    def observe(self, event: list[Any], inside: int) -> None:
        replayer, seen, pending = self._replayer, AuditEvent(*event), self._live.get(inside)
        with replayer.lock:
            if objection := self._guard.objection(seen, grant_of(pending)):
                who = who_is(pending, replayer)
                reason = replayer.redactor.text(f"{who} {objection.reason}")
                if replayer.stop or not (objection.askable and replayer.ask(reason)):
                    replayer.hold(pending, reason, "escape", who)
            if seen.kind in ("write", "database"):
                self._recorder.observe(seen._replace(target=self._outside(seen.target)), CallContext(None, pending))
            elif not replayer.importing:
                self._recorder.observe(seen, CallContext(None, pending))

    def _outside(self, path: str) -> str:
        """Where we see a path of the fork's workspace."""
        workspace, files = self._launch.workspace, self._replayer.files
        is_inside = files and workspace and path.startswith(f"{workspace}/")
        return files.tracker.root + path.removeprefix(workspace or "") if files and is_inside else path

    def may_write(self, path: str) -> bool:
        return self._guard.may_write(path)

    def owns(self, path: str) -> bool:
        return self._guard.owns(path)

    def connecting(self, event: list[Any], is_own: bool, names: list[str], inside: int, server: str | None) -> None:
        seen, pending = AuditEvent(*event), self._live.get(inside)
        if not is_own:
            self._connections.admit(seen, pending, server, names)
        if not (self._replayer.importing or server):
            self._recorder.observe(seen, CallContext(None, pending))

    def connect(self, inside: int, **asked: Any) -> int | str:
        return self._connections.open(pending=self._live.get(inside), **asked)

    def resolve(self, query: list[Any]) -> object:
        return self._connections.resolve(query)

    def service(self, name: str, request: object) -> object:
        with self._opening:
            if name not in self._running:
                entered = self._services[name](self._replayer.source, self._launch.spec)
                self._running[name] = self._opened.enter_context(entered)
        return self._running[name](request)

    def swap_code(self, path: str) -> None:
        staged, relative = self._launch.scratch / "code", os.path.relpath(path, self._launch.workspace)
        if self._replayer.files and (file := Path(staged, relative)) in staged.rglob("*.py"):
            with self._replayer.lock:
                self._replayer.files.take_in(relative, file.read_bytes(), file.stat().st_mode & 0o777)

    def watch(self) -> None:
        self._done.wait()

    def gap(self, why: str, step: int | None, cause: str | None) -> None:
        self._recorder.gap(why, step, cause)

    def tag(self, tags: dict[str, str], inferred: bool) -> None:
        self._recorder.tag(tags, inferred=inferred)

    def learn(self, secret: tuple[str, str]) -> None:
        self._replayer.redactor.learn(*secret)

    def variables(self, secret: dict[str, str]) -> None:
        self._replayer.environment.update(secret)


def _taped_reads(source: Run) -> Iterator[TapedRead]:
    """An older ancestor adds the reads that came after its descendants stopped."""
    taped: dict[tuple[str, str], int] = {}
    for run in source.lineage:
        counts: dict[tuple[str, str], int] = {}
        for read in run.values:
            key = (read.caller, run.by_index[read.step].name if read.step in run.by_index else "")
            counts[key] = counts.get(key, 0) + 1
            if counts[key] > taped.get(key, 0):
                taped[key] = counts[key]
                step, place = (read.step, read.place) if run is source else (None, None)
                yield TapedRead(*key, read.value, step, place)
