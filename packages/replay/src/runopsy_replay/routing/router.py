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
from runopsy_replay.effects.gate import Decision
from runopsy_replay.effects.policy import matching
from runopsy_replay.effects.verdict import Verdict
from runopsy_replay.routing.alteration import CallAlterer
from runopsy_replay.routing.conversations import sub_agent_tools
from runopsy_replay.routing.routes import (
    Connection,
    Context,
    Diverge,
    Duplicate,
    Give,
    Hold,
    Perform,
    Reuse,
    Route,
    Stub,
)
from runopsy_replay.routing.secret_flow import SecretFlow
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.routing.verdicts import Verdicts, names_of, ruled_name


class Router:
    def __init__(
        self, source: Run, spec: ReplaySpec, *, has_copy: bool, reveal: Callable[[Tree], Tree] = lambda tree: tree
    ) -> None:
        """`reveal` puts secrets back into a change, where the plan holds placeholders."""
        self._source, self._spec, self._rules = source, spec, spec.rules
        self._at = spec.at or sys.maxsize
        self._confinement = gate.Confinement(spec.isolation, has_copy)
        self._alteration = CallAlterer(source, spec, reveal)
        self.verdicts = Verdicts(source, spec, self._alteration.kept_effect)
        self._secrets = SecretFlow(source, reveal)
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
            decision = gate.decide_reentry(self._rules, self._confinement, call.name, self.verdicts.of(call), self._at)
            return Perform(decision, counterpart=step) if decision.grant else Hold(decision, counterpart=step)
        if self._spec.at is None and self._is_wanted_live(call, context):
            return self._gated(call, context, step)  # A replay has no fork step, so `--live` holds in all of it.
        if step in self._sub_agents:
            decision = gate.decide_reentry(
                self._rules, self._confinement, call.name, self.verdicts.of(call), step.index + 1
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
        route = self._unless_it_leaks_a_secret(call, route, context)
        route.counterpart, route.altered = step, altered
        return route

    def _by_rules(self, call: Call, context: Context) -> Route:
        rules, verdict = self._rules, self.verdicts.of(call, context.wire_tool)
        acts = call if verdict.effect in gate.REUSED_WHEN_IDENTICAL else None
        if step := context.past.to_repeat(call):
            said = f"{verdict.said}: REPEATED, performed for real once"
            return Perform(Decision("run", said, gate.allowed(call.kind)), step, acts)
        names = names_of(call, context.wire_tool)
        name = ruled_name(rules.stubs, names)
        name = name if matching(rules.stubs, name) else ruled_name(rules.allow, names)
        decision = gate.decide(rules, self._confinement, call.kind, name, verdict, self._inherited(context))
        if decision.action == "stub":
            return Stub(decision, rules.stubs[matching(rules.stubs, name)[0]])
        if verdict.effect == "read" and call.kind != "model" and (read := self._read(call, context, verdict, decision)):
            return read
        if self._needs_the_past(verdict, decision) and (answer := self._by_the_past(call, context, verdict)):
            return answer
        if call.kind == "model" and (reason := self._ceiling_met(call.name, context)):
            return Hold(Decision("block", reason), "ceiling")
        if decision.grant:
            return Perform(decision, acts=acts if decision.grant.level == "allowed" else None)
        return self._hold(call, verdict, decision, context)

    def _read(self, call: Call, context: Context, verdict: Verdict, decision: Decision) -> Route | None:
        """A read of the world outside gets the answer of the fork's own point in time, unless today's is wanted."""
        if self._is_wanted_live(call, context):
            online = self._rules.model_copy(update={"network": True, "tools": True})
            live = gate.decide(online, self._confinement, call.kind, call.name, verdict, self._inherited(context))
            return Perform(live._replace(reason=f"{verdict.said}: live, as the plan asks")) if live.grant else None
        if not self._rules.network or (reading := context.past.read(call)) is None:
            return None
        if reading.run and reading.step and reading.run.root_of(reading.step) not in self._reread:
            return Reuse(reading.run, reading.step, reading.again, confound=reading.confound)
        return Perform(decision, rereads=reading.step, confound=reading.live_confound) if decision.grant else None

    def _is_wanted_live(self, call: Call, context: Context) -> bool:
        """A tool that only reads also runs again for the sake of a read inside it."""
        if not self._rules.live or call.kind == "model" or self.verdicts.of(call, context.wire_tool).effect != "read":
            return False
        inside = [member.name for member in self._source.descendants(context.recorded)] if context.recorded else []
        names = [*names_of(call, context.wire_tool), *context.tools, *inside]
        return any(matching(self._rules.live, name) for name in names)

    @functools.cached_property
    def _reread(self) -> set[tuple[str, int]]:
        source, steps = self._source, map(self._source.step, (*self._rules.reread, *self._rules.repeat))
        return {source.root_of(member) for step in steps for member in (step, *source.descendants(step))}

    def _by_the_past(self, call: Call, context: Context, verdict: Verdict) -> Route | None:
        """None for a call that is known to be new."""
        earlier, past = context.past.earlier(call), context.past
        if earlier and earlier.reusable:
            return Reuse(earlier.run, earlier.step)
        if verdict.effect not in gate.REUSED_WHEN_IDENTICAL:
            return None
        # An allowed tool that is called anew may need the same request each time, such as one for a token.
        is_part = bool(context.inside and context.inside.passes_on)
        duplicate = earlier and Duplicate(earlier.run.id, earlier.step.index, earlier.step.has_result)
        if not (duplicate or is_part):
            duplicate = past.duplicate(call) or (past.lost_calls() if self._rules.network else None)
            duplicate = duplicate or (past.ran_unseen(context.child_of) if context.child_of else None)
        if duplicate is None:
            return None
        hold = self._hold(call, verdict, Decision("block", f"{duplicate}; {verdict.said}"), context)
        hold.duplicate = duplicate
        return hold

    def _ceiling_met(self, model: str, context: Context) -> str | None:
        rules = self._rules
        if rules.max_tokens is not None and context.tokens >= rules.max_tokens:
            return f"the plan's ceiling of {rules.max_tokens:,} tokens is reached"
        if rules.max_cost is None:
            return None
        if model not in rules.prices:
            return f"the plan has a ceiling of cost, and no price for {model}"
        return f"the plan's ceiling of ${rules.max_cost:g} is reached" if context.cost >= rules.max_cost else None

    def _inherited(self, context: Context) -> Grant | None:
        tool = context.wire_tool
        if tool and context.surely and matching(self._rules.allow, tool) and not matching(self._rules.stubs, tool):
            return gate.allowed("tool")
        if tool and matching(self._rules.confine, tool):
            return Grant("confined")
        return context.inside

    def _unless_it_leaks_a_secret(self, call: Call, route: Route, context: Context) -> Route:
        """A read needs no approval, and its address can carry a secret as well as any body can."""
        if not isinstance(route, Perform) or (route.decision.grant and route.decision.grant.level == "allowed"):
            return route
        reason = self._secrets.leak(call, is_for_a_tool=bool(context.wire_tool or context.inside))
        goes_on = self._rules.on_hold == "stub" and call.kind != "model"
        return Hold(Decision("block", reason), goes_on=goes_on) if reason else route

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
