"""The recorder: lets each call through, and writes it down. A replayer holds one, to write its own run."""

import functools
import os
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from time import perf_counter_ns, time
from typing import TYPE_CHECKING, Any

import orjson

from runopsy_adapter import calls
from runopsy_adapter.calls import AuditEvent, Call, CallContext, Handler, ImplicitState, PendingCall
from runopsy_adapter.frameworks.sources import ToolSources, report_wrong_names
from runopsy_adapter.home_paths import logins_read
from runopsy_adapter.recording import traces
from runopsy_adapter.recording.attribution import CodeView
from runopsy_adapter.recording.beginning import report_fault
from runopsy_adapter.recording.home import LOGINS_NOTE, HomeLog
from runopsy_adapter.recording.wire_tools import AskedTool, WireTools
from runopsy_adapter.recording.workspace import WORKING_KINDS, WorkspaceTracker
from runopsy_core.own_imports import own_imports
from runopsy_core.run.secret_digests import digests_of
from runopsy_core.store.layout import Layout
from runopsy_core.store.writer import OTHER_PROCESS, RunWriter
from runopsy_core.values.trees import Tree, lost_parts

if TYPE_CHECKING:
    from runopsy_adapter.wire.editing import Answered
    from runopsy_core.run.records import Marks

_DOLLAR = ord("$")
"""Every tag holds one, and one byte is far quicker to look for."""
MAX_VALUE_READS = 100_000
"""Per caller: a simulation's millions of draws must not fill the store."""


OnFault = Callable[[Exception], None]


def read_objects(handler: Handler, objects: Mapping[str, Any]) -> ImplicitState | None:
    """A call's implicit arguments, if the run keeps them."""
    if handler.digest_key is None:
        return None
    try:
        if handler.object_reader is None:
            with own_imports():  # On first use, since many programs have no tool that takes an object.
                from runopsy_adapter.objects.implicit_arguments import ImplicitArguments, KnownParts
            handler.object_reader = functools.partial(ImplicitArguments, known=KnownParts())
        return handler.object_reader(handler, handler.digest_key, objects)
    except Exception as error:
        handler.fault(error)
        return None


class Recorder(Handler):
    workspace: WorkspaceTracker | None

    def __init__(
        self, writer: RunWriter, workspace: WorkspaceTracker | None = None, on_fault: OnFault | None = None
    ) -> None:
        """A replay gives `on_fault`, which stops it, where a recording would warn and carry on."""
        super().__init__()
        self.replaying, self._on_fault = on_fault is not None, on_fault
        self.writer = writer
        self.redactor = writer.redactor
        self.digest_key = None if writer.hash_key else os.urandom(8).hex()
        self.workspace = workspace
        self._home = HomeLog(writer, workspace.root) if workspace and not self.replaying else None
        self.lock = threading.RLock()
        self.clock = perf_counter_ns
        self.process = os.getpid()
        self._store = f"{writer.folder.parent.parent}/"
        self.wire_tools = WireTools(self, CodeView(self))
        self.count = 0
        """The number of the latest step."""
        self._origin = perf_counter_ns()
        self._reads: dict[str, int] = {}
        self._gaps: set[str] = set()
        self._tags: dict[str, str] = {}
        self._offers: dict[int, Path] = {}
        self._faults = 0
        self._variables = len(os.environ)

    def see_tools_by(self, sources: ToolSources) -> None:
        sources.use_for(self)
        sources.note_in(self.writer)

    def begin(self, call: Call, context: CallContext) -> PendingCall:
        pending = PendingCall(self, call, context.inside)
        try:
            if self.wire_tools.waiting:
                self.see_wire_tools(pending)
            self.open_step(pending, context.after)
            if call.kind == "http" and not self.replaying:
                self._offer_trace(pending)
        except Exception as error:
            self.fault(error)
        return pending

    def _offer_trace(self, pending: PendingCall) -> None:
        trace = self._tags.get(traces.TAG) or self.writer.id
        if offer := traces.offer(trace, pending.call.args):
            self._offers[pending.index] = offer
            self.tag({traces.TAG: trace}, inferred=True)

    def implicit_arguments(self, objects: Mapping[str, Any]) -> ImplicitState | None:
        return read_objects(self, objects)

    def see_wire_tools(self, pending: PendingCall) -> None:
        if self.wire_tools.waiting and pending.parent is None and os.getpid() == self.process:
            with self.lock:
                self.wire_tools.place(pending, lambda: self.count + 1)

    def open_wire_step(self, asked: AskedTool, call: Call) -> PendingCall:
        step = PendingCall(self, call, None)
        step.within = asked.asker.within
        self.open_step(step, asked.asker.index, live=False)
        return step

    def close_wire_step(self, step: PendingCall, answered: "Answered | None", request: Call | None) -> None:
        failed = answered is not None and answered.result.failed
        self.finish(step, "error" if failed else "ok", answered.result.content if answered else None)

    def open_step(self, pending: PendingCall, after: int, extra: "Marks | None" = None, live: bool = True) -> None:
        """Write a call's intent, durably unless it is a read."""
        if os.getpid() != self.process:
            return self.met_other_process()
        call, writer = pending.call, self.writer
        if len(os.environ) != self._variables:
            # load_dotenv() and its like run after recording has begun.
            self._variables = len(os.environ)
            writer.redactor.learn_environment(os.environ)
        with self.lock:
            if (
                self.workspace is not None
                and call.kind in WORKING_KINDS
                and not (call.about and "call_id" in call.about)
            ):
                self.workspace.before(pending, self.count + 1)
            pending.index = self.count = self.count + 1
            self.open_calls[pending.index] = pending
            event = {
                "t": "call",
                "i": pending.index,
                "k": call.kind,
                "n": call.name,
                "a": after,
                "t0": (self.clock() - self._origin) // 1000,
                "args": self.keep(call.args, pending, "args"),
            }
            if pending.parent is not None and pending.parent.index:
                event["p"] = pending.parent.index
            elif pending.within is not None:
                event["p"] = pending.within.index
            if call.effect:
                event["e"] = call.effect
            if call.about:
                event["m"] = call.about
            if extra:
                event.update(extra)
            writer.write(event, live and call.effect != "read")
        return None

    def keep(self, tree: Tree, pending: PendingCall, field: str) -> Any:
        # A request came as JSON, so nothing in it is opaque, and it is too long to write out again.
        data = None if field == "args" and pending.call.kind == "model" else orjson.dumps(tree)
        if data and _DOLLAR in data:
            self._note_losses(data, pending, is_args=tree is pending.call.args)
        redactions = self.redactor.count
        stored = self.writer.payload(tree, data) if data else self.writer.request_payload(tree)
        if stored is tree and not self.replaying:
            return tree
        is_redacted = self.redactor.count != redactions
        if data and (is_redacted or (self.replaying and b"REDACTED" in data)):
            self._digest_secrets(tree, pending, field)
        if self.redactor.count != redactions:
            pending.learn(redacted=True)
        return stored

    def _note_losses(self, data: bytes, pending: PendingCall, *, is_args: bool) -> None:
        if b'{"$rr":"opaque"' in data:
            name = data.partition(b'{"$rr":"opaque","v":"')[2].partition(b'"')[0].decode()
            self.writer.gap(f"a value of type {name.replace(':', '.')} could not be kept", pending.index)
        if not is_args and (lost := lost_parts(data, pending.call.name)):
            self.gap(f"{', '.join(lost[:3])} could not be kept", pending.index)

    def _digest_secrets(self, tree: Tree, pending: PendingCall, field: str) -> None:
        known = pending.seen.get("digests", []) if pending.seen else []
        if any(secret["field"].startswith(field) for secret in known):
            return  # A reused step has its original's.
        if found := digests_of(tree, self.redactor.tree(tree), field, self._digest_key):
            pending.learn(digests=known + found)

    @functools.cached_property
    def _digest_key(self) -> bytes:
        return Layout(self._store).key

    def finish(self, pending: PendingCall, status: str, result: Tree) -> None:
        if self.open_calls.pop(pending.index, None) is None or os.getpid() != self.process:
            return
        try:
            if self._offers and (offer := self._offers.pop(pending.index, None)):
                traces.withdraw(offer)
            ended = (self.clock() - self._origin) // 1000
            event = {
                "t": "done",
                "i": pending.index,
                "s": status,
                "t1": ended,
                "r": self.keep(result, pending, "result"),
            }
            if self.workspace is not None and pending.answer is None:
                with self.lock:
                    self.workspace.after(pending)
            if pending.altered and pending.answer is None and (altered := pending.altered()):
                pending.learn(altered=altered)
            if pending.seen:
                event["f"] = self.writer.redactor.tree(pending.seen)
            self.writer.write(event)
            if pending.call.kind == "model" and pending.parent is None and self.sight.wire_tools:
                with self.lock:
                    self.wire_tools.replied(pending, result)
        except Exception as error:
            self.fault(error)

    def keep_value(self, caller: str, context: CallContext, tree: Tree) -> None:
        count = self._reads[caller] = self._reads.get(caller, 0) + 1
        if count > MAX_VALUE_READS:
            return self.gap(f"{caller} read over {MAX_VALUE_READS:,} values; the rest were not recorded")
        if os.getpid() != self.process:
            return None
        try:
            event = {"t": "value", "c": caller, "a": f"{context.after}{context.branch}"}
            event["v"] = self.writer.payload(tree)
            self.writer.write({**event, "p": context.inside.index} if context.inside else event)
        except Exception as error:
            self.fault(error)
        return None

    def observe(self, event: AuditEvent, context: CallContext) -> None:
        if event.kind in ("write", "database"):
            if event.target.startswith(self._store):
                return
            if self._home and os.getpid() == self.process:
                with self.lock:
                    self._home.before(event)
        super().observe(event, context)

    def touches_workspace(self, event: AuditEvent, pending: PendingCall | None) -> bool:
        return self.workspace is not None and self.workspace.touch(event, pending)

    def gap(self, why: str, step: int | None = None, cause: str | None = None) -> None:
        if why not in self._gaps and os.getpid() == self.process:
            self._gaps.add(why)
            try:
                self.writer.gap(why, step, cause)
            except OSError as error:
                self.fault(error)

    def tag(self, tags: dict[str, str], *, inferred: bool = False) -> None:
        if inferred:
            # A run that keeps only digests keeps no metadata that its author did not name.
            wanted = (tags.keys() - self._tags.keys()) & ({"thread"} if self.writer.hash_key else tags.keys())
            tags = {key: value for key, value in tags.items() if key in wanted}
        if os.getpid() == self.process and not tags.items() <= self._tags.items():
            self._tags |= tags
            try:
                self.writer.tag(tags, inferred=inferred)
            except OSError as error:
                self.fault(error)

    def met_other_process(self) -> None:
        with calls.unrecorded():
            (self.writer.folder / OTHER_PROCESS).touch(0o600)

    def fault(self, error: Exception) -> None:
        """Warn once, and leave a gap."""
        if self._on_fault:
            self._on_fault(error)
        self._faults += 1
        if self._faults == 1:
            report_fault(self.writer, error)

    def _note_surroundings(self) -> None:
        """What a fork needs in order to hide the log-ins that the run left alone, and the files that it made later."""
        if logins_read and not self.writer.hash_key:
            self.writer.note(LOGINS_NOTE, sorted(logins_read))
        if self.workspace is not None or self.wire_tools.code is None:  # The gateway keeps the workspace itself.
            self.writer.note("clock_origin", time() - (perf_counter_ns() - self._origin) / 1e9)

    def close(self) -> None:
        """Stop handling calls. Whoever began the run ends it."""
        if os.getpid() != self.process:
            return
        self.abandon_streams()
        try:
            if not self.replaying:
                report_wrong_names(self)
                self._note_surroundings()
            with self.lock:
                self.wire_tools.end()
            if self.workspace is not None:
                with self.lock:
                    self.workspace.finish(self.count + 1)
            if self._faults:
                self.writer.gap(f"recording failed {self._faults} time(s)")
        except Exception as error:
            self.fault(error)
        self.closed = True
