"""The router: from a call and its context to a route. The planner and the running fork both ask it.

It does no I/O, and asking it changes nothing. `Playhead` keeps the state that a context is made from.
"""

import functools
import sys
from collections.abc import Callable

from runopsy_adapter.calls import Call, Grant
from runopsy_core.run.model import Step
from runopsy_core.run.records import HoldCause
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import Tree
from runopsy_replay.effects import gate
from runopsy_replay.effects.classification import (
    TOOL_KINDS,
    ToolFacts,
    classify_process,
    classify_request,
    classify_shell_call,
    classify_tool,
)
from runopsy_replay.effects.gate import Decision
from runopsy_replay.effects.policy import matching
from runopsy_replay.effects.verdict import Verdict, severity
from runopsy_replay.routing.alteration import CallAlterer
from runopsy_replay.routing.conversations import sub_agent_tools
from runopsy_replay.routing.routes import Connection, Context, Diverge, Give, Hold, Perform, Reuse, Route, Stub
from runopsy_replay.routing.spec import ReplaySpec


class Router:
    def __init__(
        self, source: Run, spec: ReplaySpec, *, has_copy: bool, reveal: Callable[[Tree], Tree] = lambda tree: tree
    ) -> None:
        """`reveal` puts secrets back into a change, where the plan holds placeholders."""
        self._source, self._spec, self._rules = source, spec, spec.rules
        self._at = spec.at or sys.maxsize
        self._confinement = gate.Confinement(spec.isolation, has_copy)
        self._alteration = CallAlterer(source, spec, reveal)
        self.exchanges = self._alteration.exchanges
        fork_step = source.by_index.get(self._at)
        self._around_fork_step = {it for it in source.enclosing(fork_step) if not it.is_wire} if fork_step else set()

    def route(self, call: Call, context: Context) -> Route:
        step = context.recorded
        if context.stopped:
            return Hold(Decision("block", "the replay has stopped"))
        if step is not None and step.index <= self._at and context.in_order:
            return self._recorded(call, context, step)
        if not context.must_match:
            return self._gated(call, context, None)
        if step is None or not context.beside_fork_step:
            return Diverge()
        has_rule = step.index in self._rules.repeat or matching(self._rules.stubs, step.name)
        if step.has_result and not has_rule:
            return Reuse(self._source, step)
        return self._gated(call, context, None)

    def route_connection(self, connection: Connection, *, stopped: bool) -> Perform | Hold:
        """A live read may reach its own server. Whatever else runs meanwhile, such as a log handler, may not."""
        target, who, grant = connection.target, connection.who, connection.inside
        if grant and (grant.level == "allowed" or (grant.network and connection.is_for_its_call)):
            return Perform(Decision("run", "for a call that may run", grant))
        if target not in self._rules.allow_hosts:
            reason = f"{who} tried to reach {target} past the gate, which only --allow-host opens"
        elif stopped or not connection.is_past_fork_step:
            reason = f"{who} tried to reach {target} before the fork step, which would repeat the past"
        else:
            return Perform(Decision("run", "the plan opens this host", gate.allowed("http")))
        return Hold(Decision("block", reason), "escape")

    def verdict(self, call: Call) -> Verdict:
        policy = self._spec.policy
        if call.kind == "process":
            return classify_process(call.args, policy)
        if call.kind not in TOOL_KINDS:
            return self._request_verdict(call)
        verdict = classify_tool(ToolFacts(call.name, call.effect, call.about or {}), policy)
        if planned := self._spec.effects.get(call.name):
            # The plan's verdict stands, unless the tool now says worse of itself.
            self_declared = verdict.source in ("declared", "annotation")
            if not self_declared or severity(verdict.effect) <= severity(planned.effect):
                verdict = planned
        return classify_shell_call(call.about, call.args, policy) if verdict.source == "command" else verdict

    def _request_verdict(self, call: Call) -> Verdict:
        effect, about = call.effect, call.about
        if call.kind == "model" and about and about.get("endpoint") in self._not_models:
            effect, about = "external", {**about, "why": "a POST that no model answered", "doubtful": True}
        elif call.kind == "model" and effect == "read" and (kept := self._alteration.kept_effect(call)):
            effect, about = kept[0], {**(about or {}), "why": kept[1]}
        return classify_request(call.kind, call.name, effect, about, self._spec.policy)

    @functools.cached_property
    def _not_models(self) -> set[str]:
        steps = (step for run in self._source.lineage for step in run.steps if step.kind == "model")
        return {step.facts.get("endpoint", "") for step in steps if step.seen and "unlike_a_model" in step.seen}

    def _recorded(self, call: Call, context: Context, step: Step) -> Route:
        """A step of the prefix, or the fork step itself."""
        if step.index == self._at:
            change = self._spec.call_change
            if change and change["kind"] != "args":
                return Give(step, change)
            return self._gated(call, context, step)
        if step.about and "scope" in step.about:
            return Reuse(self._source, step)
        if step in self._around_fork_step:
            decision = gate.decide_reentry(self._rules, self._confinement, call.name, self.verdict(call), self._at)
            return Perform(decision, counterpart=step) if decision.grant else Hold(decision, counterpart=step)
        if step in self._sub_agents:
            decision = gate.decide_reentry(
                self._rules, self._confinement, call.name, self.verdict(call), step.index + 1
            )
            if decision.grant:
                return Perform(decision, counterpart=step)
        return Reuse(self._source, step) if step.has_result else self._gated(call, context, step)

    @functools.cached_property
    def _sub_agents(self) -> set[Step]:
        """Today's code with a live model tests prompts, so a tool that speaks to a model cannot just be served."""
        return sub_agent_tools(self._source) if self._rules.network and not self._spec.strict else set()

    def _gated(self, call: Call, context: Context, step: Step | None) -> Route:
        altered = self._alteration.apply(call, step)
        route = self._unless_it_lacks_a_secret(call, self._by_rules(altered.call if altered else call, context))
        route.counterpart, route.altered = step, altered
        return route

    def _by_rules(self, call: Call, context: Context) -> Route:
        rules, verdict = self._rules, self._within_tool(self.verdict(call), call, context.wire_tool)
        if step := context.past.to_repeat(call):
            return Perform(
                Decision("run", f"{verdict.said}: REPEATED, performed for real once", gate.allowed(call.kind)), step
            )
        decision = gate.decide(rules, self._confinement, call.kind, call.name, verdict, self._inherited(context))
        if decision.action == "stub":
            return Stub(decision, rules.stubs[matching(rules.stubs, call.name)[0]])
        if self._needs_the_past(verdict, decision) and (earlier := context.past.earlier(call)):
            if earlier.reusable:
                return Reuse(earlier.run, earlier.step)
            happened = "already happened" if earlier.step.has_result else "may have happened already"
            decision = Decision("block", f"{verdict.said}: the same call {happened}, as step {earlier.step.index}")
        if call.kind == "model" and (reason := self._ceiling_met(call.name, context)):
            return Hold(Decision("block", reason), "ceiling")
        return Perform(decision) if decision.grant else self._hold(call, verdict, decision, context)

    def _ceiling_met(self, model: str, context: Context) -> str | None:
        rules = self._rules
        if rules.max_tokens is not None and context.tokens >= rules.max_tokens:
            return f"the plan's ceiling of {rules.max_tokens:,} tokens is reached"
        if rules.max_cost is None:
            return None
        if model not in rules.prices:
            return f"the plan has a ceiling of cost, and no price for {model}"
        return f"the plan's ceiling of ${rules.max_cost:g} is reached" if context.cost >= rules.max_cost else None

    def _within_tool(self, verdict: Verdict, call: Call, tool: str | None) -> Verdict:
        """A wire tool's body cannot be kept from running, so what runopsy.toml says of it holds for its calls."""
        ruled = self._spec.effects.get(tool or "")
        if ruled is None or ruled.source != "policy" or call.kind == "model":
            return verdict
        if ruled.effect not in gate.REUSED_WHEN_IDENTICAL or severity(verdict.effect) >= severity(ruled.effect):
            return verdict
        return Verdict(ruled.effect, f"made for {tool}: {ruled.reason}", "policy")

    def _inherited(self, context: Context) -> Grant | None:
        tool = context.wire_tool
        if tool and context.surely and matching(self._rules.allow, tool) and not matching(self._rules.stubs, tool):
            return gate.allowed("tool")
        if tool and matching(self._rules.confine, tool):
            return Grant("confined")
        return context.inside

    def _unless_it_lacks_a_secret(self, call: Call, route: Route) -> Route:
        """A request with a placeholder for its token would be refused, and the fork would go on from that refusal."""
        place = call.about.get("placeholder") if call.about else None
        if not place or not isinstance(route, Perform):
            return route
        if route.repeats and route.repeats.status == "held" and "placeholder" in route.repeats.facts:
            return route  # The user has seen this hold, and asks for the call all the same.
        reason = (
            f"{place} holds a placeholder, since the secret was not stored; "
            "read it from an environment variable, or fork at the step that gave it and --repeat that"
        )
        return Hold(Decision("block", reason), goes_on=self._rules.on_hold == "stub" and call.kind != "model")

    def _needs_the_past(self, verdict: Verdict, decision: Decision) -> bool:
        """An outside effect is never made twice, and an offline replay has only recorded answers to give."""
        if decision.action == "confine":
            return False
        return verdict.effect in gate.REUSED_WHEN_IDENTICAL or not (decision.grant or self._rules.network)

    def _hold(self, call: Call, verdict: Verdict, decision: Decision, context: Context) -> Hold:
        only_reads = call.kind == "model" or verdict.effect == "read"
        cause: HoldCause = "offline" if decision.offline and only_reads else "effect"
        is_stubbed = bool(context.wire_tool and matching(self._rules.stubs, context.wire_tool))
        return Hold(decision, cause, goes_on=call.kind != "model" and (self._rules.on_hold == "stub" or is_stubbed))
