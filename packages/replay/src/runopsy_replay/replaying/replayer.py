"""The replayer: asks the router about each call, and does as the route says. Its recorder writes the new run.

It lives in the `runopsy` process, whatever the program is. A Python program's calls come to it over a line, and any
other program's through the gateway.

Its one promise: a call leaves `begin` without an answer only if the plan lets that call run.
Any fault of our own therefore stops the run, where a recording would carry on.
"""

import functools
import os
from collections import ChainMap
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Protocol

from runopsy_adapter import calls
from runopsy_adapter.calls import Call, CallContext, Grant, Halt, Handler, PendingCall, grant_of
from runopsy_adapter.frameworks.sources import NOTE as SOURCES_NOTE
from runopsy_adapter.frameworks.sources import recorded_sources
from runopsy_adapter.recording.recorder import Recorder
from runopsy_adapter.wire import provider_of
from runopsy_core.errors import CannotRestore
from runopsy_core.run.identity import fingerprint
from runopsy_core.run.implicit import key_of
from runopsy_core.run.model import Step
from runopsy_core.run.records import HoldCause, Marks, Stop, fault_stop, stop
from runopsy_core.secrets.redaction import from_environment
from runopsy_core.store.runs import Run
from runopsy_core.store.writer import RunWriter
from runopsy_core.values.decoding import decode
from runopsy_core.values.trees import Tree, contains_tag, preview
from runopsy_replay.effects import gate
from runopsy_replay.replaying.file_tape import FileTape
from runopsy_replay.replaying.finish_order import FinishOrder
from runopsy_replay.replaying.metering import Meter
from runopsy_replay.replaying.serving import Serving
from runopsy_replay.routing.carrying import ChangeLost
from runopsy_replay.routing.family import Family
from runopsy_replay.routing.playhead import Playhead
from runopsy_replay.routing.router import Router
from runopsy_replay.routing.routes import Connection, Diverge, Give, Hold, Perform, Reuse, Route, Stub
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.routing.stand_ins import describe_nearest, fitted, stand_in
from runopsy_replay.routing.verdicts import call_of
from runopsy_replay.routing.wire_results import aimed

Asking = Callable[[str], bool]
"""Puts a question about one call to a person, who may allow it once."""


class Drift(Protocol):
    """Makes up for what varies in a program whose clock and random numbers are not replayed."""

    def steady(self, request: PendingCall, asked: Tree) -> None:
        """Make a model request as the recording had it. `asked` is what the program sent."""

    def overlook(self, pending: PendingCall, route: Route) -> Route | None:
        """Another route for a call that the recording does not answer, if it is no part of the agent's work."""


class Replayer(Handler):
    replaying = True

    def __init__(
        self, writer: RunWriter, source: Run, spec: ReplaySpec, files: FileTape | None = None, ask: Asking | None = None
    ) -> None:
        super().__init__()
        self.writer, self.source, self.spec, self.files = writer, source, aimed(source, spec), files
        self.ask: Asking = ask or (lambda question: False)
        self._can_ask = ask is not None
        self.environment = ChainMap[str, str]({}, os.environ)
        """The program's variables, from which a secret is put back in place of its placeholder."""
        self._reveal = functools.partial(from_environment, environment=self.environment)
        self.recorder = recorder = Recorder(writer, files.tracker if files else None, self.fault)
        self.sight = recorder.sight = source.sight
        self.digest_key = recorder.digest_key = _digest_key(source)
        self.redactor, self.lock, self.open_calls = writer.redactor, recorder.lock, recorder.open_calls
        self.tool_sources = recorded_sources(source.notes.get(SOURCES_NOTE))
        self.tool_sources.note_in(writer)
        self.serving = recorder.wire_tools.writer = Serving(recorder, source, self.spec, files, self._reveal)
        self.router = Router(source, self.spec, has_copy=files is not None, reveal=self._reveal)
        self.playhead = Playhead(source, self.spec, writer.redactor, self._files_differ)
        self.meter = Meter(source, self.spec)
        self._family = Family(source, writer.id)
        if spec.rules.network:
            self._learn_of_family(may_act=False)
        self.finish_order = FinishOrder(source, self.playhead.prefix.at, self.playhead.prefix.taken)
        self.drift: Drift | None = None
        self.importing = False
        """Whether the program is still being imported. Calls made then are no part of its recording."""
        self.is_past_fork_step = False
        """Once it is, `--allow-host` and `--allow-path` are open."""
        self.at_fork_step: Callable[[], None] = lambda: None
        self.providers = {
            provider_of(step.about) for run in source.lineage for step in run.steps if step.kind == "model"
        }
        """The hosts that may be sent the real key of a provider."""
        self._asked_of_models: dict[PendingCall, Tree] = {}
        self._wrote_unseen = False
        """Whether a live tool may have changed files with no checkpoint to say so."""
        self._file_changes = [it for it in spec.changes if it["kind"] == "file" and not os.path.isabs(it["path"])]
        self.differed: list[str] = []
        """What was not as in the session of a coding agent, in words."""

    @property
    def stop(self) -> Stop | None:
        return self.playhead.stop

    def is_acting(self) -> bool:
        """Whether an allowed call is under way. A replay that stops lets it finish."""
        return any(grant_of(pending).level == "allowed" for pending in list(self.open_calls.values()))

    def begin(self, call: Call, context: CallContext) -> PendingCall:
        pending = self.decide(call, context)
        self.wait_for_turn(pending)
        return pending

    def decide(self, call: Call, context: CallContext) -> PendingCall:
        """`begin`, without the wait for a served call's turn."""
        pending = PendingCall(self, call, context.inside)
        with self.lock, calls.unrecorded():
            if self.stop is not None or self.closed:
                raise Halt(self.stop["reason"] if self.stop else "the run has ended")
            try:
                call.args = self.serving.relocation.to_recorded(call.args)
                self.recorder.see_wire_tools(pending)
                restored = call.kind == "model" and self._restore(pending)
                self._follow(pending, context.after, self._route_in_turn(pending))
                if restored and pending.new_args is None:
                    pending.new_args = {}  # The seam sends the request as we now have it.
            except ChangeLost as lost:
                self.halt(stop("diverged", "call", call.name, self.redactor.text(lost.reason)))
            except Exception as error:
                self.fault(error)
        return pending

    def _route_in_turn(self, pending: PendingCall) -> Route:
        """Before its first outside effect a fork waits for any other that is acting, and learns what that did."""
        route = self._route(pending)
        is_asked = isinstance(route, Hold) and route.decision.action == "ask" and self._can_ask
        if (is_asked or (isinstance(route, Perform) and route.acts)) and self._family.take_turn():
            self._learn_of_family(may_act=True)
            return self._route(pending)
        return route

    def _learn_of_family(self, *, may_act: bool) -> None:
        self.playhead.learn_of(self._family.acting_forks(may_act=may_act))
        self.playhead.made_by_removed_forks = self._family.made_by_removed_forks()

    def _restore(self, request: PendingCall) -> bool:
        """Put into a model request what the recording says in place of what this run gave. True if that altered it."""
        asked = request.call.args
        self.serving.wire_steps.restore(request.call)
        if self.drift:
            self.drift.steady(request, asked)
        return request.call.args is not asked

    def _route(self, pending: PendingCall) -> Route:
        call, outer, playhead = pending.call, pending.parent, self.playhead
        parent = self.serving.counterparts.get(outer.index) if outer else 0
        if self.importing:
            call.about, parent = {**(call.about or {}), "at_import": True}, None
        elif call.about and "of_a_child" in call.about:
            parent = None
        if call.kind == "model":
            playhead.tokens, playhead.cost = self.meter.with_call(call)
        context = playhead.context(call, parent, grant_of(outer) if outer else None)
        if call.about and "of_a_child" in call.about and (around := outer or pending.within):
            context = context._replace(child_of=around.call)
        if self.spec.rules.live:
            context = context._replace(tools=tuple(_tools_around(pending)))
        if pending.within:
            context = context._replace(wire_tool=pending.within.call.name, surely=self.recorder.wire_tools.is_certain)
        if context.recorded and context.recorded.index == self.spec.at and context.in_order:
            self._change_files()
        route = self.router.route(call, context)
        if not isinstance(route, Reuse | Give) and (overlooked := self.drift and self.drift.overlook(pending, route)):
            return overlooked
        if not isinstance(route, Diverge):
            return route
        divergence = playhead.prefix.explain(playhead.live(call), parent or 0)
        if self.spec.strict:
            self.halt(divergence)
        self.writer.note("divergence", divergence)
        playhead.forked = True
        return self.router.route(call, context._replace(must_match=False, in_order=True))

    def _follow(self, pending: PendingCall, after: int, route: Route) -> None:
        self.playhead.follow(route)
        self._note_fork_step(route)
        marks: Marks = {"x": route.counterpart.index} if route.counterpart else {}
        if pending.call.kind == "model" and isinstance(route, Perform | Hold):
            self._asked_of_models[pending] = pending.call.args
        if route.altered:
            marks["asked"] = self.writer.payload(pending.call.args)
            pending.call, pending.new_args = route.altered
        if route.confound:
            pending.call.about = {**(pending.call.about or {}), "later_world": self.redactor.text(route.confound)}
        match route:
            case Reuse():
                self._reuse(pending, after, route, marks)
            case Give():
                self.serving.give(pending, after, route.step, route.change)
            case Perform():
                self._perform(pending, after, route, marks)
            case Stub():
                value = fitted(self.playhead, pending.call, route.value)
                self.serving.open_as(pending, after, {**marks, "src": "stubbed"})
                self.serving.answer(pending, "ok", self._reveal(value))
            case Hold():
                self._withhold(pending, after, route, marks)
        self.roll_files_forward()

    def _note_fork_step(self, route: Route) -> None:
        if self.is_past_fork_step or self.importing or not self.playhead.forked:
            return
        step = route.step if isinstance(route, Reuse) and route.run is self.source else route.counterpart
        if step is None or step.index >= (self.spec.at or 0):
            self.at_fork_step()
            self.is_past_fork_step = True

    def _reuse(self, pending: PendingCall, after: int, route: Reuse, marks: Marks) -> None:
        run, step = route.run, route.step
        if run.gaps and contains_tag(step.result_tree, "missing"):
            self.halt(stop("diverged", "call", step.name, "its result is missing from the store", step.index, "result"))
        if self.drift:
            pending.call.args = step.asked_tree  # Without this run's session ids, so that a diff shows what matters.
        self.serving.reuse(pending, after, run, step, marks, route.again)

    def _perform(self, pending: PendingCall, after: int, route: Perform, marks: Marks) -> None:
        if route.acts:
            self._family.note(self.playhead.live(route.acts).digest)
        pending.grant = route.decision.grant
        source = "confined" if route.decision.action == "confine" else "live"
        self.serving.open_as(pending, after, {**marks, "src": "changed" if route.altered else source}, live=True)
        self.meter.begin(pending.index, pending.call)
        if pending.call.kind != "tool":
            pending.call.args = self.serving.relocation.to_actual(pending.call.args)

    def _withhold(self, pending: PendingCall, after: int, route: Hold, marks: Marks) -> None:
        call, decision = pending.call, route.decision
        if decision.action == "ask":
            shown = preview(self.redactor.tree(call.args), 300)
            if self.ask(f"{call.name}({shown}) is {decision.reason}"):
                said_yes = decision._replace(action="run", grant=gate.allowed(call.kind))
                self.playhead.follow(allowed := Perform(said_yes, acts=call, altered=route.altered))
                return self._perform(pending, after, allowed, marks)
        self.serving.open_as(pending, after, {**marks, "src": "stubbed"} if route.goes_on else marks)
        if nearest := describe_nearest(self.playhead, call):
            pending.learn(nearest=nearest)
        if route.duplicate:
            pending.learn(duplicate_of=(route.duplicate.run or self.writer.id, route.duplicate.step or 0))
        if not route.goes_on:
            self.hold(pending, decision.reason, route.cause)
        pending.learn(held=decision.reason, held_for=route.cause)
        return self.serving.answer(pending, "held", stand_in(self.playhead, call))

    def admit_connection(self, connection: Connection, inside: PendingCall | None = None) -> Grant:
        """What a connection may carry. One that may not be made stops the replay."""
        asked = connection._replace(is_past_fork_step=self.is_past_fork_step)
        route = self.router.route_connection(asked, stopped=self.stop is not None)
        if route.decision.grant is None:
            self.hold(inside, self.redactor.text(route.decision.reason), "escape", connection.who)
        return route.decision.grant

    def hold(self, pending: PendingCall | None, reason: str, cause: HoldCause, who: str = "") -> NoReturn:
        with self.lock:
            step = pending.index if pending and pending.index in self.open_calls else None
            if pending and step and self.stop is None:
                pending.learn(held=reason, held_for=cause)
                self.finish(pending, "held", None)
            self.halt(stop("held", cause, pending.call.name if pending else who, reason, step))

    def hand_over(self, last: int) -> None:
        """Serve the steps up to `last` at once, for an agent that is given them as a conversation."""
        with self.lock, calls.unrecorded():
            after, change = 0, self.spec.call_change
            for step in self.source.steps:
                if step.index > last or step in self.playhead.prefix.taken:
                    continue
                pending = PendingCall(self, call_of(step), None)
                self.recorder.see_wire_tools(pending)
                if step.index == self.spec.at and change:
                    self._follow(pending, after, Give(step, change))
                elif step.has_result:
                    self._follow(pending, after, Reuse(self.source, step))
                else:  # In doubt then, and so now: an identical live call is held.
                    self.playhead.follow(Diverge(counterpart=step))
                    self.serving.open_as(pending, after, self.serving.reuse_marks(pending, self.source, step))
                    del self.open_calls[pending.index]
                after = pending.index
            self.roll_files_forward()

    def _files_differ(self, run: Run, step: Step) -> bool:
        return self._wrote_unseen or bool(self.files and self.files.differs_from(run, step))

    def roll_files_forward(self) -> None:
        """Make the changes that belong before the step that comes next. The first call is for the program's start."""
        if self.files:
            prefix = self.playhead.prefix
            self.files.reach(min(prefix.next_index(), prefix.at), self.recorder.count + 1)
            if prefix.next_index() >= prefix.at:
                self._change_files()

    def _change_files(self) -> None:
        while self.files and self._file_changes:
            change = self._file_changes.pop(0)
            self.files.change(change["path"], decode(self._reveal(change["value"])), self.recorder.count + 1)

    def pauses(self, pending: PendingCall) -> Iterable[float]:
        recorded = self.serving.counterparts.get(pending.index, 0)
        return self.finish_order.pauses(recorded) if self.finish_order.raced(recorded) else ()

    def finish(self, pending: PendingCall, status: str, result: Tree) -> None:
        with self.lock, calls.unrecorded():
            self.meter.end(pending.index, pending.call, result)
            if (asked := self._asked_of_models.pop(pending, None)) and status == "ok":
                self.router.exchanges.add(pending.call.about, asked, pending.call.args, result)
            self.recorder.finish(pending, status, self.serving.relocation.to_recorded(result))
            self.finish_order.answered(self.serving.counterparts.get(pending.index, 0))
            if pending.seen and "altered" in pending.seen:
                self.playhead.object_state.performed(pending.seen["altered"])
            if pending.call.kind in ("tool", "process") and grant_of(pending).level != "read":
                self._wrote_unseen = not (self.recorder.workspace and self.recorder.workspace.every_step)

    def failed(self, pending: PendingCall, error: Tree) -> None:
        if self.stop is None:
            super().failed(pending, error)
        elif grant_of(pending).level != "allowed":
            # Cut short by the stop, and with no outside effect: it simply has not happened.
            self.finish(pending, "held", None)

    def keep_value(self, caller: str, context: CallContext, tree: Tree) -> None:
        self.recorder.keep_value(caller, context, tree)

    def gap(self, why: str, step: int | None = None, cause: str | None = None) -> None:
        self.recorder.gap(why, step, cause)

    def revive(self, pending: PendingCall, tree: Tree) -> Any:
        try:
            return decode(tree)
        except CannotRestore as error:
            self.cannot_revive(pending, str(error))

    def cannot_revive(self, pending: PendingCall, reason: str) -> NoReturn:
        step = self.serving.counterparts.get(pending.index, pending.index)
        self.halt(stop("diverged", "call", pending.call.name, reason, step, "result"))

    def disown(self, pending: PendingCall, field: str, reason: str) -> NoReturn:
        step = self.serving.counterparts.get(pending.index, pending.index)
        if self.playhead.forked and step >= self.playhead.prefix.at:
            why = f"{pending.call.name} was not run, and is not the recorded call after all ({reason})"
            self.halt(stop("held", "effect", pending.call.name, why))
        self.halt(stop("diverged", "call", pending.call.name, reason, step, field))

    def halt(self, why: Stop) -> NoReturn:
        """Shut the gate for good. Only the first reason counts."""
        with self.lock, calls.unrecorded():
            first = self.playhead.stop = self.playhead.stop or why
            self.serving.has_stopped = True
            try:
                if first is why:
                    self.writer.note("stop", why)
            except OSError as error:
                raise Halt(f"{why['reason']} ({error})") from None
        raise Halt(first["reason"])

    def fault(self, error: Exception) -> NoReturn:
        self.halt(fault_stop(error))

    def close(self) -> None:
        with self.lock:
            if not self.closed:
                self.closed = True
                self.recorder.close()
                self._family.close()


def _tools_around(pending: PendingCall) -> Iterable[str]:
    while outer := pending.parent or pending.within:
        yield (pending := outer).call.name


def _digest_key(source: Run) -> str:
    """A recording and all its forks have one key, so that their digests can be compared."""
    steps = (step for run in source.lineage for step in run.steps)
    keys = (key for step in steps if (key := key_of(step.about)) is not None)
    return next(keys, None) or fingerprint(source.lineage[-1].id, source.store.key)[:16]
