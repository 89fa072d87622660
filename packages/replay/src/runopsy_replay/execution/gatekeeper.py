"""The gate at run time: the plan's rules, plus what the ancestors have already done."""

from typing import Any, NamedTuple

from runopsy_adapter import wire
from runopsy_adapter.calls import Call
from runopsy_core.identity import canonical, first_difference
from runopsy_core.model import Run, Step
from runopsy_core.trees import Tree
from runopsy_replay.effects import gate
from runopsy_replay.effects.classification import (
    TOOL_KINDS,
    ToolFacts,
    classify_request,
    classify_shell_call,
    classify_tool,
)
from runopsy_replay.effects.gate import Decision, Grant
from runopsy_replay.effects.policy import matching
from runopsy_replay.effects.verdict import Verdict, severity
from runopsy_replay.execution.file_tape import FileTape
from runopsy_replay.execution.matching import Ancestry, CallIndex, Probe
from runopsy_replay.planning.fitting import fit_result
from runopsy_replay.planning.plan import Order


class Ruling(NamedTuple):
    decision: Decision
    reuse: tuple[Run, Step] | None = None
    stand_in: Tree = None
    """The result for a stub, or for a held call that is stubbed."""
    nearest: dict[str, Any] | None = None
    """For a held call: the ancestor's nearest call, and how the two differ."""
    stub_allowed: bool = True


class Gatekeeper:
    def __init__(self, source: Run, order: Order, files: FileTape | None) -> None:
        self.ancestry = Ancestry(source)
        self.tokens = 0
        self.wrote_unseen = False
        """Whether a live tool may have changed files with no checkpoint to say so."""
        self._source, self._order, self._files = source, order, files
        self._site = gate.Site(order.isolation, files is not None)
        self._repeated: set[Step] = set()
        repeats = ((None, source.step(index)) for index in order.rules.repeat)
        self._repeats = CallIndex(repeats, self._repeated, as_asked=False)
        self._replaced: list[Step] = []

    def verdict(self, call: Call) -> Verdict:
        policy = self._order.policy
        if call.kind not in TOOL_KINDS:
            return classify_request(call.kind, call.name, call.effect, call.about, policy)
        verdict = classify_tool(ToolFacts(call.name, call.effect, call.about or {}), policy)
        planned = self._order.effects.get(call.name)
        # The plan's verdict stands, unless the tool now says worse of itself.
        harsher = (
            verdict.source in ("declared", "annotation")
            and planned
            and severity(verdict.effect) > severity(planned.effect)
        )
        if planned and not harsher:
            verdict = planned
        return classify_shell_call(call.about, call.args, policy) if verdict.source == "command" else verdict

    def has_rule_for(self, step: Step) -> bool:
        return step.index in self._order.rules.repeat or bool(matching(self._order.rules.stubs, step.name))

    def note_replaced(self, step: Step) -> None:
        """The change answered this step, but it did happen, so no mere `--allow` repeats it."""
        self.ancestry.use(self._source, step)
        self._replaced += filter(None, [self.ancestry.original(self._source, step)])

    def is_outdated(self, run: Run, step: Step) -> bool:
        """Whether a recorded result may depend on files that are no longer as they were."""
        planned = self._order.effects.get(step.name)
        if not (step.fact("shell") or step.declared == "write" or (planned and planned.effect == "write")):
            return False
        return self.wrote_unseen or bool(self._files and self._files.differs_from(run, step))

    def reenter(self, call: Call, at: int) -> Ruling:
        decision = gate.decide_reentry(self._order.rules, self._site, call.name, self.verdict(call), at)
        return Ruling(decision, stub_allowed=False)

    def judge(self, probe: Probe, inside: Grant | None) -> Ruling:
        call, rules = probe.call, self._order.rules
        verdict = self.verdict(call)
        if step := self._repeats.group(probe).find(probe):
            self._repeated.add(step)
            self.ancestry.use(self._source, step)
            for inner in self._source.descendants(step):
                self.ancestry.use(self._source, inner)
            return Ruling(Decision("run", "repeated by the plan", gate.ALLOWED))
        decision = gate.decide(rules, self._site, call.kind, call.name, verdict, inside)
        if decision.action == "stub":
            return Ruling(decision, stand_in=self._fitted(probe, rules.stubs[matching(rules.stubs, call.name)[0]]))
        if verdict.effect in gate.REUSED_WHEN_IDENTICAL or not (decision.grant or rules.network):
            group = self.ancestry.index.group(probe)
            if step := group.find(probe):
                run = self.ancestry.owner[step]
                if step.has_result and not step.fact("cancelled") and not self.is_outdated(run, step):
                    return Ruling(decision, reuse=(run, step))
            step = step or next(
                (done for done in self._replaced if done in group.all and group.same(done, probe)), None
            )
            if step and decision.action != "confine":
                happened = "already happened" if step.has_result else "may have happened already"
                decision = Decision(
                    "block", f"{verdict.effect} ({verdict.reason}): the same call {happened}, as step {step.index}"
                )
        if call.kind == "model" and rules.max_tokens is not None and self.tokens >= rules.max_tokens:
            return Ruling(
                Decision("block", f"the plan's ceiling of {rules.max_tokens:,} tokens is reached"), stub_allowed=False
            )
        return Ruling(decision) if decision.grant else self._held(probe, decision)

    def _fitted(self, probe: Probe, value: Tree) -> Tree:
        call = probe.call
        if call.kind in ("http", "model"):
            return wire.as_response(value, call.about, call.args)
        nearest = self.ancestry.nearest(probe)
        return fit_result(nearest, value) if nearest else value

    def _held(self, probe: Probe, decision: Decision) -> Ruling:
        nearest, call = self.ancestry.nearest(probe), probe.call
        if nearest is None:
            stand_in = self._fitted(probe, {}) if call.kind == "http" else None
            return Ruling(decision, stand_in=stand_in, stub_allowed=call.kind != "model")
        found = first_difference(canonical(call.kind, nearest.args_tree), probe.canonical)
        beside = {"run": self.ancestry.owner[nearest].id, "step": nearest.index, "difference": found and str(found)}
        usable = nearest.status == "ok" or (call.kind == "http" and wire.is_stored_response(nearest.result_tree))
        stand_in = nearest.result_tree if usable else self._fitted(probe, {}) if call.kind == "http" else None
        return Ruling(decision, stand_in=stand_in, nearest=beside, stub_allowed=call.kind != "model")
