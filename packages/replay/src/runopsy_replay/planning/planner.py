"""The planner: a pure function from a run, a change, a policy and the state of this host to a plan."""

from typing import NamedTuple

from runopsy_adapter.calls import Call, Grant
from runopsy_core.errors import RunopsyError
from runopsy_core.run.model import Step
from runopsy_core.run.records import rebuilt_from
from runopsy_core.store.runs import Run
from runopsy_replay.effects.classification import ToolFacts
from runopsy_replay.effects.gate import REUSED_WHEN_IDENTICAL, Decision
from runopsy_replay.effects.policy import matching
from runopsy_replay.effects.verdict import Verdict
from runopsy_replay.planning.caveats import Situation, find_caveats
from runopsy_replay.planning.change_words import describe_change
from runopsy_replay.planning.content import PlanStep, Preconditions, live_model_rows
from runopsy_replay.planning.costs import cost_of
from runopsy_replay.planning.host_state import HostState
from runopsy_replay.planning.plan import Plan
from runopsy_replay.routing.playhead import lost_calls
from runopsy_replay.routing.router import Router
from runopsy_replay.routing.routes import Context, Diverge, Duplicate, Earlier, Give, Hold, Reading, Reuse, Route
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.routing.verdicts import call_of, wire_tool_of
from runopsy_replay.routing.wire_results import aimed, is_settled, wire_verdict
from runopsy_replay.routing.world import is_kept

_REUSE = Decision("reuse", "the recorded result")


def preconditions(run: Run, host: HostState) -> Preconditions:
    damage = sum(gap.damage for gap in run.gaps)
    return Preconditions(head=run.head, damage=damage, folder=host.folder, code=host.code)


def live_model_steps(run: Run, spec: ReplaySpec, rows: list[PlanStep]) -> list[Step]:
    return [run.by_index[row.index] for row in live_model_rows(rows, spec)]


def _checkpoint_words(run: Run, spec: ReplaySpec) -> str:
    if run.kind == "import":
        return f"commit {rebuilt['commit'][:12]}" if (rebuilt := rebuilt_from(spec.entry)) else "today"
    return f"step {spec.at}" if run.header.checkpoints == "steps" else "the start"


def make_plan(run: Run, spec: ReplaySpec, facts: dict[str, ToolFacts], host: HostState) -> Plan:
    """`spec` holds the changes as fitted, the rules, and a verdict for each tool in `facts`."""
    assert spec.at is not None
    target = run.step(spec.at)
    for index in spec.rules.repeat:
        if run.step(index).index < spec.at:
            raise RunopsyError(f"Step {index} comes before the fork step and cannot be repeated; fork at {index}.")
    rows = _Rows(run, spec, target, Router(run, aimed(run, spec), has_copy=host.files is not None))
    steps = [rows.row(step) for step in run.steps]
    live_models = live_model_steps(run, spec, steps)
    model = next((change["value"] for change in spec.changes if change["kind"] == "model"), None)
    return Plan.model_construct(
        **dict(spec),
        store=str(run.store.path),
        target=target.name,
        summary=[describe_change(run, target, change) for change in spec.changes],
        steps=steps,
        enclosed=rows.enclosed,
        for_real=rows.for_real,
        caveats=find_caveats(Situation(run, spec, target, steps, rows.verdicts, set(rows.enclosed), facts, host)),
        files=host.files,
        checkpoint=_checkpoint_words(run, spec),
        tokens=sum(step.tokens for step in live_models),
        cost=cost_of(live_models, model=model),
        basis=preconditions(run, host),
    )


class _AsRecorded(NamedTuple):
    """The past of a call that is made again just as it was; with no step, of one that differs."""

    run: Run
    step: Step | None = None
    repeated: bool = False
    is_answered: bool = False
    """Whether it reads the world outside, and its result can be given again."""

    def to_repeat(self, call: Call) -> Step | None:
        return self.step if self.repeated else None

    def earlier(self, call: Call) -> Earlier | None:
        step = self.step
        if step is None or step.status == "held" or step.source == "stubbed":
            return None
        return Earlier(self.run, step, step.ran_to_its_end)

    def duplicate(self, call: Call) -> Duplicate | None:
        return None

    def read(self, call: Call) -> Reading | None:
        return Reading(self.run, self.step) if self.is_answered else None

    def ran_unseen(self, command: Call) -> Duplicate | None:
        return None

    def lost_calls(self) -> Duplicate | None:
        return lost_calls(self.run.lineage)


class _Rows:
    """Asks the router about each recorded call, and about a call of the same tool that differs from it."""

    def __init__(self, run: Run, spec: ReplaySpec, target: Step, router: Router) -> None:
        self.verdicts: list[Verdict] = []
        self.enclosed: list[int] = []
        self.for_real: list[int] = []
        self._run, self._spec, self._target, self._router = run, spec, target, router
        self._aimed = aimed(run, spec)
        self._at = self._aimed.at or target.index
        self._special = {self._at, *(step.index for step in run.enclosing(target)), *self._aimed.rules.repeat}
        repeated = [step for step in map(run.step, spec.rules.repeat) if not step.is_wire]
        self._inside_repeats = {it.index for step in repeated for it in run.descendants(step)} - {*spec.rules.repeat}
        self._special |= self._inside_repeats
        self._reread = {it.index for step in map(run.step, spec.rules.reread) for it in (step, *run.descendants(step))}
        if spec.rules.live:
            self._special |= run.by_index.keys()  # A rule may name a tool around a step, or a read inside it.
        self._known: dict[tuple[object, ...], tuple[Verdict, Decision]] = {}
        self._outer: dict[int | None, Decision] = {}

    def row(self, step: Step) -> PlanStep:
        outer = self._outer.get(step.parent)
        if step.about and "call_id" in step.about:
            return self._wire_row(step)
        # A row depends on these alone, and a long run repeats a few of them.
        before = step.index < self._at
        facts = (repr(step.about) if step.about else None, bool(step.seen and "cancelled" in step.seen))
        key = (
            step.kind,
            step.name,
            step.declared,
            step.status,
            step.source,
            before,
            outer,
            facts,
            wire_tool_of(self._run, step),
            is_answered := not before and self._is_answered(step),
            step.index in self._reread,
        )
        if step.index in self._special or (step.about and "shell" in step.about):
            verdict, decision = self._decide(step, outer, step.asked_tree, is_answered)
        elif key in self._known:
            verdict, decision = self._known[key]
        else:
            verdict, decision = self._known[key] = self._decide(step, outer, None, is_answered)
        self.verdicts.append(verdict)
        if outer and not outer.grant and decision.action != "change":
            self.enclosed.append(step.index)
        if decision.grant and decision.grant.level == "allowed":
            self.for_real.append(step.index)
        if step.index in self._run.children:
            self._outer[step.index] = decision
        return PlanStep(step.index, step.kind, step.name, verdict.effect, decision.action, decision.reason)

    def _is_answered(self, step: Step) -> bool:
        verdicts = self._router.verdicts
        if step.kind == "model" or step.source == "stubbed" or step.facts.get("given") or not self._spec.rules.network:
            return False
        return verdicts.place_of(call_of(step)) is not None and is_kept(step)

    def _wire_row(self, step: Step) -> PlanStep:
        verdict = wire_verdict(step, self._spec)
        self.verdicts.append(verdict)
        if step is self._target and self._aimed.wire_change:
            action, reason = "change", "the model is given this result"
        elif is_settled(step, self._aimed):
            action, reason = _REUSE[:2]
        elif matching(self._spec.rules.stubs, step.name):
            action, reason = "stub", "the model is given the result that the plan gives"
        else:
            action, reason = "confine", "its body runs, isolated, and each call that it makes meets the gate"
        return PlanStep(step.index, step.kind, step.name, verdict.effect, action, reason)

    def _decide(self, step: Step, outer: Decision | None, args: object, is_answered: bool) -> tuple[Verdict, Decision]:
        call = Call(step.kind, step.name, args, step.declared, step.about)
        # What a repeated tool did the first time is no reason to hold or reuse the calls that it makes again.
        earlier = None if step.index in self._inside_repeats else step
        past = _AsRecorded(self._run, earlier, step.index in self._aimed.rules.repeat, is_answered)
        context = Context(past, step, inside=outer.grant if outer else None, wire_tool=wire_tool_of(self._run, step))
        context = context._replace(tools=tuple(it.name for it in self._run.enclosing(step)))
        same = self._router.route(call, context)
        verdict = self._router.verdicts.of(same.altered.call if same.altered else call, context.wire_tool)
        if isinstance(same, Give):
            return verdict, Decision("change", "gets the given result, and is not performed")
        if outer and not outer.grant:
            served = outer.action in ("reuse", "change", "stub")
            return verdict, Decision("reuse" if served else outer.action, "not performed: part of the step around it")
        if step.index < self._at and (step.has_result or isinstance(same, Reuse)):
            return verdict, _decision(same)
        if verdict.effect == "read" and isinstance(same, Reuse) and is_answered:
            unless = " until the fork has acted there" * self._spec.rules.allows_calls
            return verdict, Decision("reuse", f"the same read gets its recorded result{unless}, and any other is live")
        other = same if past.repeated else self._router.route(call, context._replace(past=_AsRecorded(self._run)))
        return verdict, self._in_words(step, verdict, same, other)

    def _in_words(self, step: Step, verdict: Verdict, same: Route, other: Route) -> Decision:
        decision = _decision(other)
        if isinstance(same, Hold) and same.decision != decision:
            return Decision("block", f"{verdict.said}: in doubt, so only --repeat performs it again")
        follows_effect = same is not other and not (decision.grant and decision.grant.level == "reentered")
        if verdict.effect in REUSED_WHEN_IDENTICAL and decision.action in ("block", "ask", "run") and follows_effect:
            which = "the same call gets its recorded result, any other" if isinstance(same, Reuse) else "the call"
            said = decision.reason.removesuffix(", and performed for real")
            decision = decision._replace(reason=f"{said}: {which} {_fate(other)}")
        if step is self._target and decision.grant and other.altered and self._spec.changes:
            return decision._replace(action="change", reason=f"changed, then {decision.reason}")
        return decision


def _fate(route: Route) -> str:
    if not isinstance(route, Hold):
        return "is performed"
    if route.goes_on:
        return "gets the nearest recorded result"
    return "waits for you" if route.decision.action == "ask" else "is held"


def _decision(route: Route) -> Decision:
    if isinstance(route, Reuse):
        return _REUSE._replace(grant=Grant("reentered")) if route.step.facts.get("scope") else _REUSE
    assert not isinstance(route, Give | Diverge)
    return route.decision
