"""A plan on one screen. Repeated rows fold into ranges; what needs a decision is never folded away."""

from collections.abc import Sequence
from typing import NamedTuple

from runopsy_core.gc_pause import gc_paused
from runopsy_core.run.model import Step, Trace
from runopsy_core.values.trees import Tree, preview
from runopsy_replay.effects.policy import matching
from runopsy_replay.planning.content import PlanContent, PlanStep
from runopsy_replay.planning.costs import dollars
from runopsy_replay.text.amounts import counted
from runopsy_replay.text.outline import Outline, Table
from runopsy_replay.text.ranges import fold, some
from runopsy_replay.text.terminal import bullet, clean, table

_MOST_ROUTINE_ROWS = {"reuse": 3, "run": 5, "confine": 4}


class PlanRow(NamedTuple):
    indexes: list[int]
    action: str
    name: str
    reason: str


def step_label(step: PlanStep | Step) -> str:
    return f"model {step.name}" if step.kind == "model" and step.name != "model" else step.name


def _shown_reason(plan: PlanContent, step: PlanStep) -> str:
    if step.action == "reuse" or (step.action == "change" and plan.gives_result):
        return ""
    by_rule = step.index in plan.rules.repeat or matching(plan.rules.allow, step.name)
    if (step.kind, step.action, step.effect) == ("model", "run", "read") and plan.tokens and not by_rule:
        cost = f" ({dollars(plan.cost)})" if plan.cost else ""
        return f"live, about {float(f'{plan.tokens:.2g}'):,.0f} tokens{cost}"
    return step.reason


@gc_paused()
def plan_rows(plan: PlanContent) -> list[PlanRow]:
    groups: dict[tuple[str, str, str, str], list[PlanStep]] = {}
    enclosed = set(plan.enclosed)
    for step in plan.steps:
        if step.index not in enclosed:
            groups.setdefault((step.action, step.kind, step.name, step.reason), []).append(step)
    rows: list[PlanRow] = []
    routine: dict[str, list[PlanRow]] = {}
    for steps in groups.values():
        first = steps[0]
        row = PlanRow([step.index for step in steps], first.action, step_label(first), _shown_reason(plan, first))
        reads = first.action == "run" and first.effect == "read" and first.kind != "model"
        if reads or first.action in ("reuse", "confine"):
            routine.setdefault(first.action, []).append(row)
        else:
            rows.append(row)
    for action, alike in routine.items():
        if len(alike) > _MOST_ROUTINE_ROWS[action]:
            indexes = sorted(index for row in alike for index in row.indexes)
            said = {"reuse": "", "run": "reads: ", "confine": "in a copy of the workspace, no network: "}[action]
            alike = [PlanRow(indexes, action, f"{len(indexes):,} calls", said + some([row.name for row in alike], 4))]
        rows += alike
    return sorted(rows, key=lambda row: row.indexes[0])


def other_rows(plan: PlanContent) -> list[tuple[str, str, str, str]]:
    """The rules for calls that the original never made."""
    rules, names = plan.rules, {step.name for step in plan.steps}
    rows = [("new", "run", name, "ALLOWED, and performed for real") for name in rules.allow if name not in names]
    rows += [("new", "confine", name, "confined by the plan") for name in rules.confine if name not in names]
    rows += [("new", "stub", name, "gets the result that the plan gives") for name in rules.stubs if name not in names]
    held = "stubbed" if rules.on_hold == "stub" else "held"
    return [*rows, ("new", "ask", "any other tool", f"reads run, writes are confined, the rest is {held}")]


def _table_rows(plan: PlanContent) -> list[tuple[str, str, str, str]]:
    return [*((fold(row.indexes), row.action, row.name, row.reason) for row in plan_rows(plan)), *other_rows(plan)]


def real_acts(plan: PlanContent, source: Trace) -> list[str]:
    """All that a plan lets reach the world, in words. Empty only if it allows, repeats and opens nothing."""
    rules, change = plan.rules, plan.call_change
    changed = f", with {preview(change['value'], 300)} put in" if change and change["kind"] == "args" else ""
    return [
        *(
            f"Step {step.index} is performed once, for real: {step.name} {preview(step.args_tree, 300)}"
            + (changed if step.index == plan.at else "")
            for step in map(source.step, rules.repeat)
        ),
        *(f"Every new call of {name} is performed for real." for name in rules.allow),
        *(f"Anything in the fork may reach {host}." for host in rules.allow_hosts),
        *(f"Anything in the fork may write to {path}." for path in rules.allow_paths),
    ]


def workspace_line(plan: PlanContent) -> str:
    files = "none" if plan.files is None else f"checkpoint of {plan.checkpoint}, {counted(plan.files, 'file')}"
    return f"Workspace: {files}.   Isolation: {plan.isolation}."


def render_plan(plan: PlanContent, colour: bool = False) -> str:
    lines = [f"Fork run {plan.run[:8]} at step {plan.at} ({clean(plan.target)})"]
    lines += [f"Change: {clean(change)}" for change in plan.summary]
    lines += ["", *table(_table_rows(plan), indent="  ", colour=colour, wrap=True), "", workspace_line(plan)]
    if plan.caveats:
        lines += ["Caveats", *(bullet("!", caveat.message) for caveat in plan.caveats)]
    return "\n".join(lines)


def outline(plan: PlanContent) -> Tree:
    """The printed plan as data."""
    rows = [
        {"steps": fold(row.indexes), "action": row.action, "name": row.name, "reason": row.reason}
        for row in plan_rows(plan)
    ]
    return {"run": plan.run, "at": plan.at, "rows": rows, "caveats": [caveat.code for caveat in plan.caveats]}


def plan_outline(plan: PlanContent, notes: Sequence[str] = ()) -> Outline:
    return Outline(
        f"Fork run {plan.run[:8]} at step {plan.at} ({plan.target})",
        [*(f"Change: {change}" for change in plan.summary), *notes, workspace_line(plan)],
        [caveat.message for caveat in plan.caveats],
        [Table(("Steps", "Action", "Call", "Reason"), _table_rows(plan), [2])],
    )
