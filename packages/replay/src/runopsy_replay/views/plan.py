"""A plan on one screen. Repeated rows fold into ranges; what needs a decision is never folded away."""

from typing import TYPE_CHECKING, Any, NamedTuple

from runopsy_core.collector import collector_paused
from runopsy_replay.planning.ranges import fold, some
from runopsy_replay.views.terminal import bullet, clean, table

if TYPE_CHECKING:
    from runopsy_replay.planning.plan import Plan, PlanStep

_MOST_ROUTINE_ROWS = {"reuse": 3, "run": 5, "confine": 4}


class Row(NamedTuple):
    indexes: list[int]
    action: str
    name: str
    reason: str


def _label(step: "PlanStep") -> str:
    return f"model {step.name}" if step.kind == "model" and step.name != "model" else step.name


@collector_paused()
def plan_rows(plan: "Plan") -> list[Row]:
    groups: dict[tuple[str, str, str, str], list[PlanStep]] = {}
    for step in plan.steps:
        groups.setdefault((step.action, step.kind, step.name, step.reason), []).append(step)
    rows: list[Row] = []
    routine: dict[str, list[Row]] = {}
    for (action, kind, _, reason), steps in groups.items():
        if reason.startswith("not performed"):
            continue
        if kind == "model" and reason == "live" and plan.tokens:
            reason = f"live, about {float(f'{plan.tokens:.2g}'):,.0f} tokens"
        silent = action == "reuse" or reason.startswith("gets the given")
        row = Row([step.index for step in steps], action, _label(steps[0]), "" if silent else reason)
        harmless = (
            action == "reuse"
            or action == "confine"
            or (action == "run" and steps[0].effect == "read" and kind != "model")
        )
        (routine.setdefault(action, []) if harmless else rows).append(row)
    for action, alike in routine.items():
        if len(alike) > _MOST_ROUTINE_ROWS[action]:
            indexes = sorted(index for row in alike for index in row.indexes)
            said = {"reuse": "", "run": "reads: ", "confine": "in a copy of the workspace, no network: "}[action]
            alike = [Row(indexes, action, f"{len(indexes):,} calls", said + some([row.name for row in alike], 4))]
        rows += alike
    return sorted(rows, key=lambda row: row.indexes[0])


def other_rows(plan: "Plan") -> list[tuple[str, str, str, str]]:
    """The rules for calls that the original never made."""
    rules, names = plan.rules, {step.name for step in plan.steps}
    rows = [("new", "run", name, "ALLOWED, and performed for real") for name in rules.allow if name not in names]
    rows += [("new", "confine", name, "confined by the plan") for name in rules.confine if name not in names]
    rows += [("new", "stub", name, "gets the result that the plan gives") for name in rules.stubs if name not in names]
    held = "stubbed" if rules.on_hold == "stub" else "held"
    return [*rows, ("new", "ask", "any other tool", f"reads run, writes are confined, the rest is {held}")]


def workspace_line(plan: "Plan") -> str:
    files = (
        "none"
        if plan.files is None
        else f"checkpoint of {plan.checkpoint}, {plan.files:,} file{'s' * (plan.files != 1)}"
    )
    return f"Workspace: {files}.   Isolation: {plan.isolation}."


def render_plan(plan: "Plan", colour: bool = False) -> str:
    lines = [f"Fork run {plan.run[:8]} at step {plan.at} ({clean(plan.target)})"]
    lines += [f"Change: {clean(change)}" for change in plan.summary]
    rows = [(fold(row.indexes), row.action, row.name, row.reason) for row in plan_rows(plan)]
    lines += ["", *table([*rows, *other_rows(plan)], indent="  ", colour=colour, wrap=True), "", workspace_line(plan)]
    if plan.caveats:
        lines += ["Caveats", *(bullet("!", caveat.message) for caveat in plan.caveats)]
    return "\n".join(lines)


def outline(plan: "Plan") -> dict[str, Any]:
    """The printed plan as data."""
    rows = [
        {"steps": fold(row.indexes), "action": row.action, "name": row.name, "reason": row.reason}
        for row in plan_rows(plan)
    ]
    return {"run": plan.run, "at": plan.at, "rows": rows, "caveats": [caveat.code for caveat in plan.caveats]}
