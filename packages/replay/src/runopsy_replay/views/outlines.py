"""Plans and diffs as a title, caveats and short tables, for Markdown, notebooks and the top of a page."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from runopsy_core.model import Run
from runopsy_core.trees import preview
from runopsy_replay.comparison import Diff
from runopsy_replay.planning.plan import Plan
from runopsy_replay.planning.ranges import fold
from runopsy_replay.views.diff import diff_rows, row_groups
from runopsy_replay.views.plan import other_rows, plan_rows, workspace_line

MOST_ROWS = 100
"""Keeps Markdown within a pull request's comment, and a notebook's cell light."""
_MOST_CAVEATS = 20


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    recorded: Sequence[int] = ()
    """The columns that hold recorded text, not our own words."""


class Outline(NamedTuple):
    title: str
    lines: list[str]
    caveats: list[str]
    tables: list[Table]


def _first(rows: Iterable[tuple[str, ...]], total: int) -> list[tuple[str, ...]]:
    shown = list(itertools.islice(rows, MOST_ROWS))
    if total > len(shown):
        shown.append((f"and {total - len(shown):,} more", *[""] * (len(shown[0]) - 1)))
    return shown


def plan_outline(plan: Plan, notes: Sequence[str] = ()) -> Outline:
    rows = [(fold(row.indexes), row.action, row.name, row.reason) for row in plan_rows(plan)]
    return Outline(
        f"Fork run {plan.run[:8]} at step {plan.at} ({plan.target})",
        [*(f"Change: {change}" for change in plan.summary), *notes, workspace_line(plan)],
        [caveat.message for caveat in plan.caveats],
        [Table(("Steps", "Action", "Call", "Reason"), [*rows, *other_rows(plan)], [2])],
    )


def run_caveats(run: Run) -> list[str]:
    """What limits any conclusion from this run: how it stopped, what was held or lost, and its plan's caveats."""
    found = [f"Held, not performed: {hold['name']}: {hold['reason']}" for hold in run.held]
    if (stop := run.notes.get("stop")) and run.status != "held":
        found.append(f"Stopped at {stop['name']}: {stop['reason']}")
    found += [
        f"Step {step.index} ({step.name}) began and its outcome is unknown: it may have happened."
        for step in run.steps
        if step.status == "in_doubt"
    ]
    found = list(dict.fromkeys([*found, *(f"Not in the recording: {gap.why}" for gap in run.gaps)]))
    if len(found) > _MOST_CAVEATS:
        found[_MOST_CAVEATS:] = [f"{len(found) - _MOST_CAVEATS:,} more are in `runopsy show {run.id} --json`."]
    return found + [caveat["message"] for caveat in getattr(run.header, "caveats", ())]


def diff_outline(diff: Diff) -> Outline:
    left, right, first = diff.left, diff.right, diff.first_difference
    groups = row_groups(diff)
    files = _first(((change, path) for path, change in diff.files.items()), len(diff.files))
    outputs = [(run.id[:8], preview(run.output_tree, 300)) for run in (left, right)] if diff.output_changed else []
    return Outline(
        f"Run {left.id[:8]} ({left.status}) \N{RIGHTWARDS ARROW} run {right.id[:8]} ({right.status})",
        ["No step differs." if first is None else f"First difference at step {first}."],
        list(dict.fromkeys([*run_caveats(right), *(f"In run {left.id[:8]}: {said}" for said in run_caveats(left))])),
        [
            Table(("Steps", "Change", "Call", "Difference"), _first(diff_rows(diff, groups), len(groups)), [2, 3]),
            Table(("Change", "File"), files, [1]),
            Table(("Run", "Output"), outputs, [1]),
        ],
    )
