"""The replayer: asks the router about each call, and does as the route says. It is recorded in turn.

Its one promise: a call leaves `begin` without an answer only if the plan lets that call run.
Any fault of our own therefore stops the run, where the recorder would carry on.
"""

import os
from collections.abc import Callable
from typing import Any, NoReturn

from runopsy_adapter import calls
from runopsy_adapter.calls import Call, CallContext, Halt, PendingCall
from runopsy_core.run.records import HoldCause, Marks, stop
from runopsy_core.secrets.redaction import from_environment
from runopsy_core.values.trees import Tree, preview
from runopsy_replay.effects import gate
from runopsy_replay.replaying.serving import Serving, call_of, grant_of
from runopsy_replay.routing.routes import Diverge, Give, Hold, Perform, Reuse, Route, Stub
from runopsy_replay.routing.stand_ins import describe_nearest, fitted, stand_in


class Replayer(Serving):
    importing = False
    """Whether the program is still being imported. Calls made then are no part of its recording."""

    def ask(self, question: str) -> bool:
        """Whether a person allows this, once."""
        return False

    def has_fork_step_come(self, marks: Marks | None) -> bool:
        """Whether the step that opens with these marks is past the prefix, so that allowed hosts and paths open."""
        counterpart, at = marks.get("x") if marks else None, self.spec.at
        return self.playhead.forked and (counterpart is None or at is None or counterpart >= at)

    def is_acting(self) -> bool:
        """Whether an allowed call is under way. A replay that stops lets it finish."""
        return any(grant_of(pending).level == "allowed" for pending in list(self._open.values()))

    def begin(self, call: Call, context: CallContext) -> PendingCall:
        if os.getpid() != self.process:
            self.met_other_process()
            raise Halt(f"{call.name} was called in a child process, which a fork cannot gate")
        pending = PendingCall(self, call, context.inside)
        with self.lock, calls.unrecorded():
            if self.stop is not None or self.closed:
                raise Halt(self.stop["reason"] if self.stop else "the run has ended")
            try:
                call.args = self.relocation.to_recorded(call.args)
                self.see_wire_tools(pending)
                restored = call.kind == "model" and self.restore(pending)
                self._follow(pending, context.after, self._route(pending))
                if restored and pending.new_args is None:
                    pending.new_args = {}  # The seam sends the request as we now have it.
            except Exception as error:
                self.fault(error)
        self.wait_for_turn(pending)
        return pending

    def restore(self, request: PendingCall) -> bool:
        """Put into a model request what the recording says in place of what this run gave. True if that altered it."""
        return self.wire_steps.restore(request.call)

    def overlook(self, pending: PendingCall) -> Route | None:
        """The route of a call that is not in the prefix, and yet is no divergence."""
        return None

    def _route(self, pending: PendingCall) -> Route:
        call, outer, playhead = pending.call, pending.parent, self.playhead
        parent = self.counterparts.get(outer.index) if outer else 0
        if self.importing:
            call.about, parent = {**(call.about or {}), "at_import": True}, None
        context = playhead.context(call, parent, grant_of(outer) if outer else None)
        if pending.within:
            context = context._replace(wire_tool=pending.within.call.name, surely=self.wire_tools.is_certain)
        if context.recorded and context.recorded.index == self.spec.at and context.in_order:
            self.change_files()
        route = self.router.route(call, context)
        if not isinstance(route, Diverge):
            return route
        if overlooked := self.overlook(pending):
            return overlooked
        divergence = playhead.prefix.explain(playhead.live(call), parent or 0)
        if self.spec.strict:
            self.halt(divergence)
        self.writer.note("divergence", divergence)
        playhead.forked = True
        return self.router.route(call, context._replace(must_match=False, in_order=True))

    def _follow(self, pending: PendingCall, after: int, route: Route) -> None:
        self.playhead.follow(route)
        marks: Marks = {"x": route.counterpart.index} if route.counterpart else {}
        if route.altered:
            marks["asked"] = self.writer.payload(pending.call.args)
            pending.call, pending.new_args = route.altered
        match route:
            case Reuse():
                self.reuse(pending, after, route.run, route.step, marks)
            case Give():
                self.give(pending, after, route.step, route.change)
            case Perform():
                self._perform(pending, after, route, marks)
            case Stub():
                value = fitted(self.playhead, pending.call, route.value)
                self.open_as(pending, after, {**marks, "src": "stubbed"})
                self.answer(pending, "ok", from_environment(value))
            case Hold():
                self._withhold(pending, after, route, marks)
        self.roll_files_forward()

    def _perform(self, pending: PendingCall, after: int, route: Perform, marks: Marks) -> None:
        pending.grant = route.decision.grant
        source = "confined" if route.decision.action == "confine" else "live"
        self.open_as(pending, after, {**marks, "src": "changed" if route.altered else source}, live=True)
        if pending.call.kind != "tool":
            pending.call.args = self.relocation.to_actual(pending.call.args)

    def _withhold(self, pending: PendingCall, after: int, route: Hold, marks: Marks) -> None:
        call, decision = pending.call, route.decision
        if decision.action == "ask":
            shown = preview(self.redactor.tree(call.args), 300)
            if self.ask(f"{call.name}({shown}) is {decision.reason}"):
                allowed = Perform(decision._replace(action="run", grant=gate.allowed(call.kind)), altered=route.altered)
                return self._perform(pending, after, allowed, marks)
        self.open_as(pending, after, {**marks, "src": "stubbed"} if route.goes_on else marks)
        if nearest := describe_nearest(self.playhead, call):
            pending.learn(nearest=nearest)
        if not route.goes_on:
            self.hold(pending, decision.reason, route.cause)
        pending.learn(held=decision.reason, held_for=route.cause)
        return self.answer(pending, "held", stand_in(self.playhead, call))

    def hold(self, pending: PendingCall | None, reason: str, cause: HoldCause, who: str = "") -> NoReturn:
        step = pending.index if pending and pending.index in self._open else None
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
                self.see_wire_tools(pending)
                if step.index == self.spec.at and change:
                    self._follow(pending, after, Give(step, change))
                elif step.has_result:
                    self._follow(pending, after, Reuse(self.source, step))
                else:  # In doubt then, and so now: an identical live call is held.
                    self.playhead.follow(Diverge(counterpart=step))
                    self.open_as(pending, after, self.reuse_marks(pending, self.source, step))
                    del self._open[pending.index]
                after = pending.index
            self.roll_files_forward()

    def finish(self, pending: PendingCall, status: str, result: Tree) -> None:
        if pending.call.kind == "model" and pending.seen:
            self.playhead.tokens += sum(pending.seen.get("tokens", ()))
            self.playhead.cost += self.spec.rules.cost(pending.call.name, pending.seen.get("tokens", ()))
        with calls.unrecorded():
            super().finish(pending, status, self.relocation.to_recorded(result))
        self.finish_order.answered(self.counterparts.get(pending.index, 0))
        if pending.seen and "altered" in pending.seen:
            self.playhead.object_state.performed(pending.seen["altered"])
        if pending.call.kind in ("tool", "process") and grant_of(pending).level != "read":
            self.wrote_unseen = self.workspace is None or not self.workspace.every_step

    def fail(self, pending: PendingCall, error: BaseException) -> None:
        if self.stop is None:
            super().fail(pending, error)
        elif grant_of(pending).level != "allowed":
            # Cut short by the stop, and with no outside effect: it simply has not happened.
            self.finish(pending, "held", None)

    def value(self, caller: str, context: CallContext, read: Callable[[], Any]) -> Any:
        if self.importing:
            return read()
        fresh = self.spec.fresh_random and self.playhead.forked and ":random" in caller
        if fresh or grant_of(context.inside).level == "allowed" or os.getpid() != self.process:
            return super().value(caller, context, read)
        place = f"{self.counterparts.get(context.after)}{context.branch}"
        tool = context.inside.call.name if context.inside else ""
        with self.lock:
            return super().value(caller, context, lambda: self.values.next(caller, tool, place, read))
