"""The difference between two runs."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from runopsy_core.identity import first_difference
from runopsy_core.trees import preview
from runopsy_replay.comparison import Diff, StepDiff, essence
from runopsy_replay.planning.fitting import show_result
from runopsy_replay.planning.ranges import fold
from runopsy_replay.views.runs import step_summary
from runopsy_replay.views.terminal import clean, table


def diff_document(diff: Diff) -> dict[str, Any]:
    return {
        "left": diff.left.id,
        "right": diff.right.id,
        "first_difference": diff.first_difference,
        "steps": [dataclasses.asdict(step) for step in diff.steps],
        "files": diff.files,
        "status": [diff.left.status, diff.right.status],
        "output": [diff.left.output, diff.right.output],
    }


def step_detail(diff: Diff, row: StepDiff) -> str:
    if row.left is None or row.right is None:
        return step_summary((diff.right if row.right else diff.left).step(row.index))
    old, new = diff.left.step(row.left), diff.right.step(row.right)
    if row.kind == "model" and old.has_result and new.has_result:
        before, after = show_result(old, old.result_tree, 40), show_result(new, new.result_tree, 40)
        # A cut preview of two long replies may stop short of where they part.
        found = first_difference(essence(old), essence(new), "reply")
        if found and (before == after or ".arguments" in found.field):
            return str(found)
        if before != after:
            return f"{before} -> {after}"
    return row.detail or ""


def row_groups(diff: Diff) -> list[list[StepDiff]]:
    """Neighbours that are the same share a row; each other step has its own."""
    return [
        part
        for same, group in itertools.groupby(diff.steps, key=lambda step: step.change == "same")
        for part in ([list(group)] if same else [[step] for step in group])
    ]


def diff_rows(diff: Diff, groups: list[list[StepDiff]]) -> Iterator[tuple[str, str, str, str]]:
    # A removed step has its number in the left run, which the right run may have given to another.
    clash = any(row.right is None and row.left in diff.right.by_index for row in diff.steps)
    first_said: dict[str, int] = {}
    for steps in groups:
        row = steps[0]
        detail = "" if row.change == "same" else step_detail(diff, row)
        # A conversation sends its history again each turn, and with it the same difference.
        if row.kind == "model" and detail.startswith("args") and first_said.setdefault(detail, row.index) != row.index:
            detail = f"as in step {first_said[detail]}"
        number = "was " * (clash and row.right is None) + fold([step.index for step in steps])
        yield number, row.change, row.name if len(steps) == 1 else f"{len(steps):,} steps", detail


def render_diff(diff: Diff, colour: bool = False) -> str:
    left, right, first = diff.left, diff.right, diff.first_difference
    said = "no step differs" if first is None else f"first difference at step {first}"
    rows = list(diff_rows(diff, row_groups(diff)))
    lines = [f"Run {left.id[:8]} ({left.status}) -> run {right.id[:8]} ({right.status}): {said}", ""]
    lines += [*table(rows, indent="  ", colour=colour, wrap=True), ""]
    if diff.files:
        shown = [(change, path) for path, change in itertools.islice(diff.files.items(), 30)]
        more = [f"  and {len(diff.files) - 30:,} more"] * (len(diff.files) > 30)
        lines += ["Files", *table(shown, indent="  ", colour=colour), *more]
    if diff.output_changed:
        lines += [
            "Output",
            *(f"  {mark} {clean(preview(run.output_tree, 300))}" for mark, run in (("-", left), ("+", right))),
        ]
    return "\n".join(lines).rstrip()
