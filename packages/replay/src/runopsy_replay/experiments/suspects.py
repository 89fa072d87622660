"""The steps that could have decided a run, before any fork is spent."""

from collections import deque
from itertools import accumulate
from math import inf
from typing import Any

from runopsy_core.run.causal import causal_graph
from runopsy_core.run.identity import canonical, fingerprint
from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run
from runopsy_replay.comparing.comparison import comparable_result, compare
from runopsy_replay.effects import gate
from runopsy_replay.effects.policy import matching
from runopsy_replay.experiments.search import Suspect
from runopsy_replay.planning.plan import Plan
from runopsy_replay.routing.family import Family
from runopsy_replay.routing.prefix import replayable
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.routing.verdicts import Verdicts, call_of, names_of
from runopsy_replay.routing.world import outside_effects

_FAILED_STEP = 3
"""How much likelier a cause a step is if it ended in an error."""
_MOST_HEARD = 3
_REWORDED = 0.25
"""A model seldom answers twice alike, so its other reply in the good run says less than a tool's other result."""
_FRESH_MEDIATES = 0.05
"""A tool that answered the same call otherwise is seldom just passing an earlier difference on."""


def forkable(run: Run, plan: Plan) -> list[Step]:
    """The finished steps at the top, and those inside a tool that is an agent of its own."""
    site, opened, steps = gate.Confinement(plan.isolation, plan.files is not None), {0}, []
    for step in replayable(run):
        if (step.parent or 0) not in opened or not step.has_result:
            continue
        if step.is_wire:
            # Its own calls are part of its result. A sub-agent's are suspects in their own right.
            steps += [step] if "heard_by" in step.facts else []
            opened.update([step.index] if any(it.kind == "model" for it in run.descendants(step)) else [])
            continue
        steps.append(step)
        inner = [child for child in run.descendants(step) if child.kind in ("model", "tool")]
        verdict = plan.effects.get(step.name)
        if len(inner) > 1 and verdict and gate.decide_reentry(plan.rules, site, step.name, verdict, 0).grant:
            opened.add(step.index)
    return steps


def _after_draws(run: Run) -> set[Step]:
    """The steps just before which the program, and not a tool that had ended, drew a random value."""
    places = {(read.step, read.place.partition("/")[0]) for read in run.values if ":random" in read.caller}
    return {step for step in run.steps if (step.parent or 0, str(step.after)) in places}


def _as_suspects(run: Run, steps: list[Step], weights: dict[int, float]) -> list[Suspect]:
    drew = _after_draws(run)
    following: dict[int | None, int] = {}
    backwards = run.steps[::-1]
    tokens_from = dict(zip(backwards, accumulate(step.tokens for step in backwards), strict=True))
    found = []
    for step in reversed(steps):
        if weight := weights.get(step.index):
            found.append(
                Suspect(
                    step=step.index,
                    weight=weight * (_FAILED_STEP if step.status == "error" else 1),
                    next=following.get(step.parent),
                    after_draw=step in drew,
                    tokens=tokens_from[step],
                )
            )
        following[step.parent] = step.index
    return found[::-1]


def to_rerun(run: Run, plan: Plan, steps: list[Step]) -> list[Suspect]:
    """Those that may go otherwise when they run again."""
    graph, effects = causal_graph(run), {row.index: row.effect for row in plan.steps}
    drew = _after_draws(run)

    def weight(step: Step) -> float:
        if step.kind == "model" or effects[step.index] == "read":
            return 1.0
        if (
            effects[step.index] == "write"
            or step.facts.get("shell")
            or (step.is_wire and effects[step.index] == "unknown")
        ):
            return 0.5
        # It is never performed, so only the choice to call it can differ; a model that asked for it made that choice.
        asked = any(edge["relation"] == "asks" for edge in graph.pred[step.index].values())
        return 0.5 if step in drew else 0.0 if asked else 0.1

    suspects = _as_suspects(run, steps, {step.index: weight(step) for step in steps})
    unheard: dict[int | None, list[int]] = {}
    for suspect in suspects:
        step = run.step(suspect["step"])
        if step.kind != "model" and suspect["weight"] >= 0.5:
            unheard.setdefault(step.parent, []).append(step.index)
        elif step.kind == "model" and step.parent in unheard:
            suspect["heard"] = unheard.pop(step.parent)[-_MOST_HEARD:]
    return suspects


def _call(step: Step) -> tuple[str, str, str]:
    return step.kind, step.name, fingerprint(canonical(step.kind, step.args_tree))


def to_borrow(run: Run, good: Run, steps: list[Step]) -> tuple[list[Suspect], dict[int, Step]]:
    """Those that ended otherwise in the good run, and its step for each."""
    same_calls: dict[Any, deque[Step]] = {}
    for other in good.steps:
        same_calls.setdefault(_call(other), deque()).append(other)
    aligned = {row.left: good.by_index[row.right] for row in compare(run, good).steps if row.left and row.right}
    # From there on, an earlier difference could have reached a step through the files.
    first_write = next((step.index for step in run.steps if "wrote" in step.facts), inf)
    lenders, weights, fresh = {}, {}, set()
    for step in steps:
        twins = same_calls.get(_call(step))
        is_twin = bool(twins)
        lender = twins.popleft() if twins else aligned.get(step.index)
        if (
            lender
            and lender.has_result
            and fingerprint(comparable_result(lender)) != fingerprint(comparable_result(step))
        ):
            # A different answer to the same call starts a difference; to another call, it mostly passes one on.
            lenders[step.index], weights[step.index] = lender, 1.0 if is_twin else 0.15
            if is_twin and step.kind == "model":
                weights[step.index] = _REWORDED
            if is_twin and step.kind != "model" and step.index <= first_write:
                fresh.add(step.index)
    suspects = _as_suspects(run, steps, weights)
    for suspect in suspects:
        if suspect["step"] in fresh:
            suspect["mediates"] = _FRESH_MEDIATES
    return suspects, lenders


def split_reads(run: Run, spec: ReplaySpec) -> tuple[list[int], list[int]]:
    """The reads of the world outside that can be asked again, and those whose server or database was acted on later."""
    verdicts = Verdicts(run, spec)
    others = [*run.lineage[1:], *Family(run).acting_forks(may_act=False)]
    last_effect: dict[str | None, float] = {it.place: it.step.index for it in outside_effects(run, verdicts)}
    known = {run.root_of(step) for step in run.steps}
    for effect in (it for other in others for it in outside_effects(other, verdicts)):
        if effect.run.root_of(effect.step) not in known:
            last_effect[effect.place] = inf
    safe: list[int] = []
    unsafe: list[int] = []
    for step in run.steps:
        if step.kind == "model" or step.is_wire or (place := verdicts.place_of(call_of(step))) is None:
            continue
        if verdicts.of_step(run, step).effect == "read":
            names = [*names_of(call_of(step)), *(outer.name for outer in run.enclosing(step))]
            is_wanted = any(matching(spec.rules.live, name) for name in names)
            (safe if is_wanted or last_effect.get(place, 0) < step.index else unsafe).append(step.index)
    return safe, unsafe


def only_reading(run: Run, steps: list[Step], reads: list[int]) -> list[int]:
    """Those of `steps` that are one of these reads, or a tool around one that has no model of its own."""
    wanted = set(reads)
    inner = {step.index: (step, *run.descendants(step)) for step in steps}
    return [
        index
        for index, members in inner.items()
        if any(it.index in wanted for it in members) and all(it.kind != "model" for it in members)
    ]
