"""Runs the user's own program over an imported trace, which answers for model and tools up to the fork step."""

from collections.abc import Callable

from runopsy_adapter import wire
from runopsy_adapter.calls import Call, CallContext, PendingCall
from runopsy_adapter.wire.conversation import embedded
from runopsy_adapter.wire.shape import Reply
from runopsy_core.run.model import Step
from runopsy_core.run.records import Marks, stop
from runopsy_core.store.runs import Run
from runopsy_core.store.writer import RunWriter
from runopsy_core.values.trees import Tree, tag_of
from runopsy_replay.effects.gate import Decision
from runopsy_replay.effects.policy import matching
from runopsy_replay.replaying.file_tape import FileTape
from runopsy_replay.replaying.imported import ImportReplayer
from runopsy_replay.replaying.replayer import Asking
from runopsy_replay.replaying.wire_steps import WireSteps
from runopsy_replay.routing.routes import Give, Hold, Perform, Reuse, Route, Stub
from runopsy_replay.routing.spec import ReplaySpec, ValueChange
from runopsy_replay.routing.trace_prefix import TracePrefix, conversations_in


class _TracedTools(WireSteps):
    """Marks the tools seen on the wire whose results are the trace's."""

    def __init__(self, source: Run, spec: ReplaySpec, reveal: Callable[[Tree], Tree], trace: TracePrefix) -> None:
        super().__init__(source, spec, reveal)
        self._trace = trace
        self.steps: dict[PendingCall, Step] = {}

    def marks(self, pending: PendingCall, asker: int | None, place: int) -> Marks:
        if (step := self._trace.claim(pending.call)) is None:
            return super().marks(pending, asker, place)
        self.steps[pending] = step
        if is_changed := step.index == self._spec.at:
            pending.learn(given=True)
        return {"src": "changed" if is_changed else "reused", "x": step.index, "o": self._source.root_of(step)}


class TraceReplayer(ImportReplayer):
    def __init__(
        self, writer: RunWriter, source: Run, spec: ReplaySpec, files: FileTape | None = None, ask: Asking | None = None
    ) -> None:
        super().__init__(writer, source, spec, files, ask)
        self._trace = TracePrefix(source, self.spec)
        self.serving.wire_steps = self._tools = _TracedTools(source, self.spec, self._reveal, self._trace)
        self.is_live = False

    @property
    def is_in_the_past(self) -> bool:
        """Whether all the tools that may be at work are ones whose results the trace gives."""
        calls = (asked.call for asked in self.recorder.wire_tools.waiting if asked.is_current)
        return all(map(self._trace.has_result_of, calls)) and not self.is_live

    def decide(self, call: Call, context: CallContext) -> PendingCall:
        asked = call.args
        with self.lock:
            if call.kind == "model" and not tag_of(asked):
                call.args = self._trace.with_results(asked)
            is_restored = call.args is not asked
            pending = super().decide(call, context)
        if is_restored and pending.new_args is None:
            pending.new_args = {}  # The seam sends the request as we now have it.
        return pending

    def _route(self, pending: PendingCall) -> Route:
        call = pending.call
        if call.kind != "model" and pending.within and (tool := self._tools.steps.get(pending.within)):
            return self._inside_a_past_tool(pending, tool)
        if call.kind == "tool" and (step := self._trace.claim(call)) and step.has_result:
            change = self.spec.change_at(step.index)
            return Give(step, change) if change else Reuse(self.source, step)
        if self.is_live:
            return super()._route(pending)
        if call.kind == "model" and wire.shape_of(call.about).messages(call.args):
            return self._model_route(pending)
        if self._trace.expected is None and self.spec.change_at(self.spec.at or 0) is None:
            self._go_live()
            return super()._route(pending)
        return self._outside_the_trace(pending)

    def _traced(self, call: Call) -> Step | None:
        """The step that answers a model request; None for the first live one."""
        shape = wire.shape_of(call.about)
        requests = [self.router.exchanges.whole(shape, call.args), call.args]
        said = conversations_in(shape, *map(self.redactor.tree, requests))
        step = self._trace.find(said)
        if step is None and (difference := self._trace.difference(None, said)):
            self.halt(difference)
        self.providers.add(wire.provider_of(call.about))  # No live reply has had a say in where this goes.
        return step

    def _model_route(self, pending: PendingCall) -> Route:
        call = pending.call
        step = self._traced(call)
        if step is None:
            self._go_live()
            route = super()._route(pending)
            target = self.source.step(self.spec.at or 0)
            if target.kind == "model" and self.spec.call_change is None:
                route.counterpart = target
            return route
        if change := self.spec.change_at(step.index):
            self._trace.serve(step)
            value = change["value"]
            value = value if change["kind"] == "error" else wire.as_response(value, call.about, call.args)
            self.router.exchanges.add(call.about, call.args, call.args, value, is_given=True)
            return Give(step, ValueChange(kind="error" if change["kind"] == "error" else "result", value=value))
        if step.status != "ok" or tag_of(step.result_tree):
            reason = "the trace holds no reply to this request; fork at an earlier step"
            self.halt(stop("diverged", "call", step.name, reason, step.index, "result"))
        return Reuse(self.source, step)

    def _go_live(self) -> None:
        self.is_live = self.playhead.forked = True
        for step in self._trace.settled:
            if step not in self.playhead.prefix.taken:
                change = self.spec.change_at(step.index)
                self.playhead.follow(Give(step, change) if change else Reuse(self.source, step))

    def _inside_a_past_tool(self, pending: PendingCall, tool: Step) -> Route:
        """Its body cannot be kept from running. The model gets the trace's result, whatever the body makes of this."""
        if pending.call.kind != "http":
            return self._outside_the_trace(pending)
        known = tool.has_result and not tag_of(tool.result_tree)
        response = {"status": 200, "json": embedded(tool.result) if known else {}}
        return Stub(Decision("stub", f"{tool.name} was made in the trace"), response)

    def _outside_the_trace(self, pending: PendingCall) -> Route:
        """Before the fork step nothing reaches the world, so only a stub or a confined call goes on."""
        call = pending.call
        route = self.router.route(call, self.playhead.context(call, None, None))
        is_confined = isinstance(route, Perform) and route.decision.action == "confine"
        is_local_read = isinstance(route, Perform) and call.kind in ("tool", "process") and not route.acts
        if isinstance(route, Stub) or is_confined or is_local_read:
            return route
        if isinstance(route, Perform) and not route.acts and matching(self.spec.rules.live, call.name):
            return route
        reason = "the trace holds no answer to this call, which comes before the fork step; give one with --stub"
        return Hold(Decision("block", f"{reason}, or name a read with --live"))

    def _reuse(self, pending: PendingCall, after: int, route: Reuse, marks: Marks) -> None:
        call, run, step = pending.call, route.run, route.step
        if step.kind != "model":
            return super()._reuse(pending, after, route, marks)
        response = _in_its_providers_form(self._trace.serve(step), call)
        self.router.exchanges.add(call.about, call.args, call.args, response, is_given=True)
        self.serving.open_as(pending, after, self.serving.reuse_marks(pending, run, step) | marks)
        pending.seen = wire.facts(call.about, response)
        return self.serving.answer(pending, "ok", response)


def _in_its_providers_form(reply: Reply, call: Call) -> Tree:
    return wire.as_response(
        {"content": reply.text, "tool_calls": [it._asdict() for it in reply.tool_calls]}, call.about, call.args
    )
