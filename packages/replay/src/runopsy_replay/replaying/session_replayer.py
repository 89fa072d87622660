"""Runs the installed coding agent over a session that it wrote itself, and that nobody recorded."""

from runopsy_adapter.calls import Call, CallContext, PendingCall
from runopsy_adapter.wire import editing
from runopsy_adapter.wire.agent_requests import AgentRequest
from runopsy_adapter.wire.conversation import ToolCall, as_text
from runopsy_core.run.model import Step
from runopsy_core.run.records import stop
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import Tree
from runopsy_replay.effects.gate import Decision
from runopsy_replay.effects.policy import matching
from runopsy_replay.replaying.imported import ImportReplayer
from runopsy_replay.replaying.replayer import Replayer
from runopsy_replay.replaying.trace_replayer import TraceReplayer
from runopsy_replay.routing.gateway_prefix import GatewayPrefix, is_housekeeping
from runopsy_replay.routing.routes import Diverge, Hold, Perform, Route, Stub
from runopsy_replay.routing.spec import ReplaySpec


def replayer_type(source: Run, spec: ReplaySpec) -> type[Replayer]:
    if source.kind == "import" and spec.entry and spec.entry["kind"] == "command":
        return SessionReplayer if source.coding_agent else TraceReplayer
    return ImportReplayer if source.lineage[-1].kind == "import" else Replayer


class SessionReplayer(TraceReplayer):
    """The gateway's keeper pairs each request with its step, as it does for a recording."""

    _as_sent: Tree = None

    @property
    def _prefix(self) -> GatewayPrefix:
        assert isinstance(self.playhead.prefix, GatewayPrefix)
        return self.playhead.prefix

    def decide(self, call: Call, context: CallContext) -> PendingCall:
        with self.lock:
            self._as_sent = call.args
            return super().decide(call, context)

    def _restore(self, request: PendingCall) -> bool:
        asked = request.call.args
        self._note_failures(asked)
        self.serving.wire_steps.restore(request.call)
        if self.drift:
            self.drift.steady(request, self._as_sent)
        return request.call.args is not asked

    def _note_failures(self, told: Tree) -> None:
        """A call that fails only now, as an edit of a file that was never committed does, leaves other files."""
        pairs = zip(editing.newest_results(self._as_sent, 1), editing.newest_results(told, 1), strict=False)
        for now, then in pairs:
            has_failed = now.result.failed or "verification failed" in as_text(now.result.content)[:80]
            if has_failed and now.result != then.result and not then.result.failed and now.call:
                self.differed.append(f"the files, perhaps, since {now.call.name} failed when it was done again")

    def _route(self, pending: PendingCall) -> Route:
        call, tool = pending.call, pending.within
        if call.kind == "model" and not self.is_live and (unpaired := self._unpaired(pending)):
            return unpaired
        if call.kind == "http" and not self.is_live and (read := self._read_in_the_past(pending)):
            return read
        route = super()._route(pending)
        if not isinstance(route, Hold) or call.kind == "model":
            return route
        step = self._made_in_trace(tool) if tool and route.duplicate else None
        if tool and step and step.ran_to_its_end and step not in self.playhead.ancestry.used:
            # The same call gets its imported result, once.
            self.playhead.ancestry.use(self.source, step)
            self._tools.steps[tool] = step
            self._trace.answer(ToolCall((tool.call.about or {}).get("call_id"), tool.call.name, tool.call.args), step)
            return self._inside_a_past_tool(pending, step)
        return (self.drift and self.drift.overlook(pending, route if self.is_live else Diverge())) or route

    def _read_in_the_past(self, pending: PendingCall) -> Route | None:
        """The agent may connect to its MCP servers. A command's download fails, unless the plan asks for today's."""
        call, tool = pending.call, pending.within
        if call.effect != "read" or (call.about and "mcp_tool" in call.about):
            return None
        if call.name.startswith("mcp ") or matching(self.spec.rules.live, call.name):
            route = self.router.route(call, self.playhead.context(call, None, None))
            return route if isinstance(route, Perform) and not route.acts else None
        if tool not in self._tools.steps or is_housekeeping(call.args, tool.call.args):
            return None
        self.differed.append(f"the files, perhaps, since {call.name} was not sent again (--live sends it)")
        return Stub(Decision("stub", "the session's file does not hold its answer"), {"status": 404, "text": ""})

    def _unpaired(self, pending: PendingCall) -> Route | None:
        """The session's file holds no title's request, and no sub-agent's."""
        if self._prefix.resembling(pending.call):
            return None
        if self._trace.expected is None and self._prefix.line.reached >= self._prefix.line.until:
            return None
        live = AgentRequest(pending.call.args)
        if live.is_aside or pending.within or self._prefix.line.is_of_a_sub_agent(live):
            if not live.is_aside:
                self.differed.append("the files, perhaps, since a sub-agent's work was not done again")
            return Stub(Decision("stub", "the session's file does not hold this request"), "Done.")
        if expected := self._trace.expected:
            reason = "the installed agent does not go on as the session did; fork at an earlier step"
            self.halt(stop("diverged", "call", expected.name, reason, expected.index, "call"))
        return None

    def _traced(self, call: Call) -> Step | None:
        step = self._prefix.resembling(call)
        if step:
            self._trace.pass_over(before=step)
        return step if step in self._trace.settled else None
