"""The planner: a pure function from a run, a change, a policy and a machine to a plan."""

from runopsy_core.errors import RunopsyError
from runopsy_core.model import Run, Step
from runopsy_core.trees import tag_of
from runopsy_replay.effects import gate
from runopsy_replay.effects.classification import TOOL_KINDS, ToolFacts, classify_request, classify_shell_call
from runopsy_replay.effects.gate import Decision, Grant
from runopsy_replay.effects.verdict import Verdict
from runopsy_replay.planning.caveats import Situation, find_caveats
from runopsy_replay.planning.fitting import describe_change
from runopsy_replay.planning.machine import Machine
from runopsy_replay.planning.plan import Order, Plan, PlanStep

_REUSE = Decision("reuse", "the recorded result")


def make_plan(run: Run, order: Order, facts: dict[str, ToolFacts], machine: Machine) -> Plan:
    """`order` holds the changes as fitted, the rules, and a verdict for each tool in `facts`."""
    assert order.at is not None
    target = run.step(order.at)
    for index in order.rules.repeat:
        if run.step(index).index < order.at:
            raise RunopsyError(f"Step {index} comes before the fork step and cannot be repeated; fork at {index}.")
    rows = _Rows(run, order, target, gate.Site(order.isolation, machine.files is not None))
    steps = [rows.row(step) for step in run.steps]
    live_models = (run.by_index[row.index] for row in steps if row.kind == "model" and row.action == "run")
    return Plan.model_construct(
        **dict(order),
        store=str(run.store.path),
        target=target.name,
        summary=[describe_change(target, change) for change in order.changes],
        steps=steps,
        caveats=find_caveats(Situation(run, order, target, steps, rows.verdicts, facts, machine)),
        files=machine.files,
        checkpoint=f"step {order.at}" if run.header.checkpoints == "steps" else "the start",
        tokens=sum(sum(step.fact("tokens", ())) for step in live_models),
        basis={
            "head": run.head,
            "damage": sum(gap.damage for gap in run.gaps),
            "folder": machine.folder,
            "code": machine.code,
        },
    )


class _Rows:
    def __init__(self, run: Run, order: Order, target: Step, site: gate.Site) -> None:
        self.order, self.target, self.site = order, target, site
        self.verdicts: list[Verdict] = []
        self._kinds = {change["kind"] for change in order.changes}
        self._enclosing = {step.index for step in run.enclosing(target)}
        self._special = {target.index, *self._enclosing, *order.rules.repeat}
        self._plain: dict[tuple[object, ...], tuple[Verdict, Decision]] = {}
        self._outcomes: dict[int, Decision] = {}
        self._parents = run.children
        self._known: dict[tuple[object, ...], Decision] = {}
        self._requests: dict[tuple[object, ...], Verdict] = {}

    def row(self, step: Step) -> PlanStep:
        # A plain step's row depends on these alone, and a long run repeats a few of them.
        plain = not (step.parent or step.about or step.index in self._special)
        key = (step.kind, step.name, step.declared, step.status, step.source, step.index < self.target.index)
        if plain and key in self._plain:
            verdict, decision = self._plain[key]
        else:
            verdict = self._verdict(step)
            decision = self._decision(step, verdict)
            if plain:
                self._plain[key] = verdict, decision
        self.verdicts.append(verdict)
        if step.index in self._parents:
            self._outcomes[step.index] = decision
        return PlanStep(step.index, step.kind, step.name, verdict.effect, decision.action, decision.reason)

    def _verdict(self, step: Step) -> Verdict:
        if step.kind not in TOOL_KINDS:
            key = (step.kind, step.name, step.declared)
            if key not in self._requests:
                self._requests[key] = classify_request(*key, step.about, self.order.policy)
            return self._requests[key]
        verdict = self.order.effects[step.name]
        if verdict.source != "command":
            return verdict
        args = step.args_tree
        for change in self.order.changes if step is self.target and not tag_of(args) else ():
            args = {**args, **change["value"]} if change["kind"] == "args" else args
        return classify_shell_call(step.about, args, self.order.policy)

    def _decision(self, step: Step, verdict: Verdict) -> Decision:
        rules, at = self.order.rules, self.target.index
        outer = self._outcomes.get(step.parent) if step.parent else None
        if step.index < at and step.about and "scope" in step.about and (outer is None or outer.grant):
            return _REUSE._replace(grant=Grant("reentered"))
        if step.index in self._enclosing:
            return gate.decide_reentry(rules, self.site, step.name, verdict, at)
        if step is self.target and self._kinds & {"result", "error"}:
            return Decision("change", "gets the given result, and is not performed")
        if outer is not None and outer.grant is None:
            served = outer.action in ("reuse", "change", "stub")
            return Decision("reuse" if served else outer.action, "not performed: part of the step around it")
        if step.index < at and step.has_result:
            return _REUSE
        if step.index in rules.repeat:
            return Decision(
                "run", f"{verdict.effect} ({verdict.reason}): REPEATED, performed for real once", gate.ALLOWED
            )
        decision = self._by_rules(step, verdict, outer and outer.grant)
        if step.status == "in_doubt" and verdict.effect in gate.REUSED_WHEN_IDENTICAL and decision.action == "run":
            return Decision(
                "block", f"{verdict.effect} ({verdict.reason}): in doubt, so only --repeat performs it again"
            )
        if step is self.target and decision.grant and self._alters(step):
            return decision._replace(action="change", reason=f"changed, then {decision.reason}")
        return decision

    def _alters(self, step: Step) -> bool:
        return "args" in self._kinds or (step.kind == "model" and bool(self._kinds & {"model", "system"}))

    def _by_rules(self, step: Step, verdict: Verdict, inside: Grant | None) -> Decision:
        key = (step.kind, step.name, verdict.effect, verdict.reason, inside, step.has_result)
        if key not in self._known:
            decision = gate.decide(self.order.rules, self.site, step.kind, step.name, verdict, inside)
            if verdict.effect in gate.REUSED_WHEN_IDENTICAL and decision.action in ("block", "ask", "run"):
                stubbing = self.order.rules.on_hold == "stub"
                other = {"run": "is performed", "ask": "waits for you"}.get(decision.action, "is held")
                other = "gets the nearest recorded result" if stubbing and decision.action != "run" else other
                same = "the same call gets its recorded result, any other" if step.has_result else "the call"
                said = decision.reason.replace(", and performed for real", "")
                decision = decision._replace(reason=f"{said}: {same} {other}")
            self._known[key] = decision
        return self._known[key]
