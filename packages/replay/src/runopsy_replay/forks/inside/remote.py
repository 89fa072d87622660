"""The handler of a Python fork. It sends each call to the owner, and does as the owner says.

Only clock and random reads are answered here, from a tape, since a program may make millions of them.
"""

import contextlib
import os
import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

import orjson

from runopsy_adapter import boot, calls
from runopsy_adapter.calls import (
    Answer,
    AuditEvent,
    Call,
    CallContext,
    Grant,
    Halt,
    Handler,
    ImplicitState,
    PendingCall,
    grant_of,
)
from runopsy_adapter.frameworks.sources import ToolSources
from runopsy_adapter.recording.attribution import CodeView
from runopsy_adapter.recording.recorder import MAX_VALUE_READS, read_objects
from runopsy_adapter.seams.audit import open_for_writing
from runopsy_adapter.seams.exchange import CARRIER
from runopsy_adapter.wire.http import destination
from runopsy_core.errors import CannotRestore
from runopsy_core.run.records import Stop, fault_stop, stop
from runopsy_core.secrets.redaction import Redactor, is_secret_variable
from runopsy_core.store.upgrades import Sight
from runopsy_core.values.decoding import decode
from runopsy_core.values.trees import Tree
from runopsy_replay.forks.inside.line import Line
from runopsy_replay.forks.protocol import LINE, Begun, Briefing, ChildConfig, Glimpse, Reply, TapedRead
from runopsy_replay.replaying.relocation import Relocation


class _Folder(NamedTuple):
    root: str


class ValueTape:
    """Recorded clock, random and uuid reads, handed back caller by caller until they run out."""

    def __init__(self, reads: list[TapedRead], recorded_at: float) -> None:
        self._reads, self._used = reads, set[int]()
        self._by_caller: dict[tuple[str, str], deque[int]] = {}
        self._by_place: dict[tuple[str, str | None], deque[int]] = {}
        self._by_step: dict[int | None, list[int]] = {}
        self._clock = (int(recorded_at * 1e9), time.monotonic_ns())
        for number, read in enumerate(reads):
            self._by_caller.setdefault((read.caller, read.tool), deque()).append(number)
            self._by_place.setdefault((read.caller, read.place), deque()).append(number)
            self._by_step.setdefault(read.step, []).append(number)

    def skip_inside(self, step: int) -> None:
        self._used.update(self._by_step.pop(step, ()))

    def next(self, caller: str, tool: str, place: str, read: Callable[[], Any]) -> Any:
        is_clock = caller.endswith(":clock")
        for queue in (self._by_place.get((caller, place)), self._by_caller.get((caller, tool))):
            while queue:
                if (number := queue.popleft()) not in self._used:
                    self._used.add(number)
                    value = decode(self._reads[number].value)
                    if is_clock and value > self._now():
                        self._clock = (value, time.monotonic_ns())
                    return value
        # The clock goes on from the recorded time: a jump to today would expire every deadline.
        return self._now() if is_clock else read()

    def _now(self) -> int:
        return self._clock[0] + time.monotonic_ns() - self._clock[1]


class RemoteHandler(Handler):
    replaying = True

    def __init__(self, config: ChildConfig, redactor: Redactor) -> None:
        """Raises `Halt` if another process has attached to this fork."""
        super().__init__()
        self.process, self.redactor = os.getpid(), redactor
        self.workspace = _Folder(config["workspace"]) if config["workspace"] else None
        self.relocation = Relocation(config["recorded_workspace"], config["workspace"])
        self.has_stopped = self.importing = self._has_forked = False
        self.is_own_address: Callable[[str], bool] = lambda address: False
        self.host_names: dict[str, list[str]] = {}
        """An IP address -> the host names that it was looked up by."""
        self._line_path, self._variables = f"{config['scratch']}/{LINE}", 0
        self._counterparts: dict[int, int | None] = {0: 0}
        self._raced: set[int] = set()
        self._waiting: list[str] = []
        self._reads, self._code = Counter[str](), CodeView(self)
        self._open_line()
        os.register_at_fork(after_in_child=self._open_line)
        briefing, tape = self._ask("attach", {"is_wrapped": bool(boot.this_launch)})
        self.briefing: Briefing = briefing
        self.sight, self.digest_key = Sight(*briefing["sight"]), briefing["digest_key"]
        self._values = ValueTape(list(map(TapedRead._make, orjson.loads(tape))), briefing["recorded_at"])
        ToolSources(briefing["tool_sources"][0], tuple(briefing["tool_sources"][1])).use_for(self)
        redactor.on_learn = lambda *secret: self._tell("learn", {"secret": secret})

    def _open_line(self) -> None:
        """Anew in a child of `os.fork`, which must not speak on its parent's connection."""
        self._line, self._tape_lock = Line(self._line_path), threading.RLock()

    def _ask(self, operation: str, fields: object, tree: bytes = b"") -> tuple[Any, bytes]:
        reply, tree = self._line.send(operation, fields, tree)
        return self._take(reply), tree

    def _tell(self, operation: str, fields: object, tree: bytes = b"") -> None:
        if os.getpid() == self.process:
            self._line.send(operation, fields, tree, waits=False)

    def request(self, operation: str, **fields: object) -> Any:
        return self._ask(operation, fields)[0]

    def request_aside(self, operation: str, **fields: object) -> Any:
        """For what may take long. Raises the `OSError` that the owner met."""
        return self._take(self._line.aside(operation, fields)[0])

    def _take(self, reply: Reply) -> Any:
        self.has_stopped |= reply.get("stopped", False)
        self._has_forked |= reply.get("forked", False)
        self._waiting = reply.get("waiting", self._waiting)
        for step in reply.get("unread", ()):
            self._values.skip_inside(step)
        for secret in reply.get("learned", ()):
            self.redactor.learn(*secret)
        if "halt" in reply:
            raise Halt(reply["halt"])
        if "error" in reply:
            kind, number, text = reply["error"]
            raise {"gaierror": socket.gaierror, "TimeoutError": TimeoutError}.get(kind, OSError)(number, text)
        return reply.get("value")

    def begin(self, call: Call, context: CallContext) -> PendingCall:
        if os.getpid() != self.process:
            self.request("other_process")
        fields = {"call": [call.kind, call.name, call.effect, call.about], "inside": step_of(context)}
        with calls.unrecorded():
            self._send_variables()
            begun, tree = self._ask("begin", fields | self._surroundings(call, context), orjson.dumps(call.args))
        pending = self._as_begun(PendingCall(self, call, context.inside), begun, tree)
        self.wait_for_turn(pending)
        return pending

    def _send_variables(self) -> None:
        """`load_dotenv()` and its like run after the fork has begun."""
        if len(os.environ) != self._variables:
            self._variables = len(os.environ)
            self.redactor.learn_environment(os.environ)
            self._tell(
                "variables", {"secret": {name: it for name, it in os.environ.items() if is_secret_variable(name)}}
            )

    def _surroundings(self, call: Call, context: CallContext) -> dict[str, Any]:
        """What a recorder would have looked up in this process."""
        found: dict[str, Any] = {"after": context.after}
        if (names := self._waiting) and context.inside is None:
            found["glimpse"] = Glimpse(
                running=self._code.running_functions(),
                functions={name: self._code.function_named(name) for name in names},
                claimable=list(filter(self._code.may_become_a_step, names)),
            )
        if call.kind == "process":
            found["writing"] = open_for_writing()
        return found

    def _as_begun(self, pending: PendingCall, begun: Begun, tree: bytes) -> PendingCall:
        pending.index, grant, call = begun["index"], begun["grant"], pending.call
        self._counterparts[pending.index] = begun["counterpart"]
        pending.grant = grant and Grant._make(grant)
        if begun.get("raced"):
            self._raced.add(pending.index)
        if "answer" in begun:
            pending.answer = Answer(orjson.loads(tree), *begun["answer"])
            return pending
        if "changed" in begun:
            (args, pending.new_args), (name, about) = orjson.loads(tree), begun["changed"]
            pending.call = Call(call.kind, name, args, call.effect, about)
        self.open_calls[pending.index] = pending
        return pending

    def pauses(self, pending: PendingCall) -> Iterator[float]:
        if pending.index in self._raced:
            self._raced.discard(pending.index)
            try:
                while (seconds := self.request("pause", index=pending.index)) is not None:
                    yield seconds
            finally:
                self._tell("answered", {"index": pending.index})

    def finish(self, pending: PendingCall, status: str, result: Tree) -> None:
        self._end(pending, status, result)

    def failed(self, pending: PendingCall, error: Tree) -> None:
        self._end(pending, None, error)

    def _end(self, pending: PendingCall, status: str | None, result: Tree) -> None:
        if self.open_calls.pop(pending.index, None) is None or os.getpid() != self.process:
            return
        with calls.unrecorded():
            try:
                if pending.altered and (altered := pending.altered()):
                    pending.learn(altered=altered)
                data = orjson.dumps(result)
            except Exception as error:
                self.fault(error)
            self._ask("finish", {"index": pending.index, "status": status, "seen": pending.seen}, data)

    def implicit_arguments(self, objects: Mapping[str, Any]) -> ImplicitState | None:
        return read_objects(self, objects)

    def is_own_server(self, url: str) -> bool:
        return self._has_forked and self.is_own_address(destination(url))

    def as_recorded(self, tree: Tree) -> Tree:
        return self.relocation.to_recorded(tree)

    def revive(self, pending: PendingCall, tree: Tree) -> Any:
        try:
            return decode(tree)
        except CannotRestore as error:
            self.request("cannot_revive", index=pending.index, name=pending.call.name, reason=str(error))

    def disown(self, pending: PendingCall, field: str, reason: str) -> None:
        self.request("disown", index=pending.index, name=pending.call.name, field=field, reason=reason)

    def ask_owner(self, service: str, request: object) -> Any:
        return self.request_aside("service", name=service, request=request)

    def value(self, caller: str, context: CallContext, read: Callable[[], Any]) -> Any:
        if self.importing:
            return read()
        fresh = self.briefing["fresh_random"] and self._has_forked and ":random" in caller
        if fresh or grant_of(context.inside).level == "allowed" or os.getpid() != self.process:
            return super().value(caller, context, read)
        place = f"{self._counterparts.get(context.after)}{context.branch}"
        tool = context.inside.call.name if context.inside else ""
        with self._tape_lock:
            return super().value(caller, context, lambda: self._values.next(caller, tool, place, read))

    def keep_value(self, caller: str, context: CallContext, tree: Tree) -> None:
        self._reads[caller] += 1
        if self._reads[caller] <= MAX_VALUE_READS + 1:  # The first one too many leaves the gap.
            place = {"caller": caller, "inside": step_of(context), "after": context.after, "branch": context.branch}
            self._tell("value", place, orjson.dumps(tree))

    def observe(self, event: AuditEvent, context: CallContext) -> None:
        with calls.unrecorded():
            if event.kind == "connect":
                is_own = self.is_own_address(event.target)
                names = self.host_names.get(event.target.rpartition(":")[0], [])
                self.request("connecting", event=event, is_own=is_own, names=names, **call_in_progress(context))
            elif event.kind != "signal" or _is_anothers(int(event.target)):
                event = event._replace(temporary=calls.temporary_folder())
                self.request("observe", event=event, inside=step_of(context))

    def gap(self, why: str, step: int | None = None, cause: str | None = None) -> None:
        self._tell("gap", {"why": why, "step": step, "cause": cause})

    def tag(self, tags: dict[str, str], *, inferred: bool = False) -> None:
        self._tell("tag", {"tags": tags, "inferred": inferred})

    def note(self, key: str, tree: Tree) -> None:
        """Say how the program ended, or which code it ran."""
        self._tell("note", {"key": key}, orjson.dumps(self.as_recorded(tree)))

    def set_importing(self, importing: bool) -> None:
        self.importing = importing
        self._tell("importing", {"importing": importing})

    def halt(self, why: Stop) -> NoReturn:
        self.request("halt", why=why)
        raise Halt(why["reason"])

    def refuse_to_start(self, reason: str) -> NoReturn:
        self.halt(stop("diverged", "unusable", "start", reason, field="entry"))

    def fault(self, error: Exception) -> NoReturn:
        self.halt(fault_stop(error))

    def close(self) -> None:
        self.abandon_streams()
        self.request("close")
        self.closed = True


def step_of(context: CallContext) -> int:
    """The step that the code is inside, or 0. An MCP transport's carrier is no step."""
    inside = context.inside
    while inside and not inside.index:
        inside = inside.parent
    return inside.index if inside else 0


def call_in_progress(context: CallContext) -> dict[str, Any]:
    """For a connection: the step that it is made inside, and the MCP server that it carries that call to."""
    call = context.inside and context.inside.call
    server = call.args["url"] if call and call.name == CARRIER and call.args else None
    return {"inside": step_of(context), "server": server}


def _is_anothers(process: int) -> bool:
    with contextlib.suppress(ProcessLookupError):
        return process < 0 or os.getpgid(process) != os.getpgrp()
    return False
