"""The difference between two runs."""

import dataclasses
import itertools
from collections.abc import Iterator

from runopsy_core.errors import RunopsyError
from runopsy_core.run.identity import first_difference
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import preview
from runopsy_replay.comparing.comparison import Comparison, StepDiff, comparable_result, compare
from runopsy_replay.planning.result_words import show_result
from runopsy_replay.text.outline import Outline, Table, first_rows
from runopsy_replay.text.ranges import fold
from runopsy_replay.text.terminal import clean, table
from runopsy_replay.views.runs import run_caveats
from runopsy_replay.views.steps import step_summary


def diff_document(diff: Comparison) -> dict[str, object]:
    return {
        "left": diff.left.id,
        "right": diff.right.id,
        "first_difference": diff.first_difference,
        "steps": [dataclasses.asdict(step) for step in diff.steps],
        "files": diff.files,
        "status": [diff.left.status, diff.right.status],
        "output": [diff.left.output, diff.right.output],
    }


def step_detail(diff: Comparison, row: StepDiff) -> str:
    if row.left is None or row.right is None:
        return step_summary((diff.right if row.right else diff.left).step(row.index))
    old, new = diff.left.step(row.left), diff.right.step(row.right)
    if row.kind == "model" and old.has_result and new.has_result:
        before, after = show_result(old, old.result_tree, 40), show_result(new, new.result_tree, 40)
        # A cut preview of two long replies may stop short of where they part.
        found = first_difference(comparable_result(old), comparable_result(new), "reply")
        if found and (before == after or ".arguments" in found.field):
            return str(found)
        if before != after:
            return f"{before} -> {after}"
    return row.detail or ""


def row_groups(diff: Comparison) -> list[list[StepDiff]]:
    """Neighbours that are the same share a row; each other step has its own."""
    return [
        part
        for same, group in itertools.groupby(diff.steps, key=lambda step: step.change == "same")
        for part in ([list(group)] if same else [[step] for step in group])
    ]


def diff_rows(diff: Comparison, groups: list[list[StepDiff]]) -> Iterator[tuple[str, str, str, str]]:
    # A removed step has its number in the left run, which the right run may have given to another.
    clash = any(row.right is None and row.left in diff.right.by_index for row in diff.steps)
    first_said: dict[str, int] = {}
    for steps in groups:
        row = steps[0]
        detail = "" if row.change == "same" else step_detail(diff, row)
        in_request = (row.field or "").startswith("args") and detail == row.detail
        # A conversation sends its history again each turn, and with it the same difference.
        if row.kind == "model" and in_request and first_said.setdefault(detail, row.index) != row.index:
            detail = f"as in step {first_said[detail]}"
        number = ("was " if clash and row.right is None else "") + fold([step.index for step in steps])
        yield number, row.change, row.name if len(steps) == 1 else f"{len(steps):,} steps", detail


def render_diff(diff: Comparison, colour: bool = False) -> str:
    left, right, first = diff.left, diff.right, diff.first_difference
    said = "no step differs" if first is None else f"first difference at step {first}"
    rows = list(diff_rows(diff, row_groups(diff)))
    lines = [f"Run {left.id[:8]} ({left.status}) -> run {right.id[:8]} ({right.status}): {said}", ""]
    lines += [*table(rows, indent="  ", colour=colour, wrap=True), ""]
    if diff.files:
        shown = [(change, path) for path, change in itertools.islice(diff.files.items(), 30)]
        lines += ["Files", *table(shown, indent="  ", colour=colour)]
        if more := len(diff.files) - len(shown):
            lines.append(f"  and {more:,} more")
    if diff.output_changed:
        lines += [
            "Output",
            *(f"  {mark} {clean(preview(run.output_tree, 300))}" for mark, run in (("-", left), ("+", right))),
        ]
    return "\n".join(lines).rstrip()


def diff_outline(diff: Comparison) -> Outline:
    left, right, first = diff.left, diff.right, diff.first_difference
    groups = row_groups(diff)
    files = first_rows(((change, path) for path, change in diff.files.items()), len(diff.files))
    outputs = [(run.id[:8], preview(run.output_tree, 300)) for run in (left, right)] if diff.output_changed else []
    return Outline(
        f"Run {left.id[:8]} ({left.status}) \N{RIGHTWARDS ARROW} run {right.id[:8]} ({right.status})",
        ["No step differs." if first is None else f"First difference at step {first}."],
        list(dict.fromkeys([*run_caveats(right), *(f"In run {left.id[:8]}: {said}" for said in run_caveats(left))])),
        [
            Table(("Steps", "Change", "Call", "Difference"), first_rows(diff_rows(diff, groups), len(groups)), [2, 3]),
            Table(("Change", "File"), files, [1]),
            Table(("Run", "Output"), outputs, [1]),
        ],
    )


class Diff(Comparison):
    """A comparison that prints."""

    def __str__(self) -> str:
        return render_diff(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return diff_outline(self).fragment()


def diff_runs(run: Run, other: Run | None = None) -> Diff:
    """Compare two runs, or one fork with its parent."""
    if other is None and run.parent is None:
        raise RunopsyError(f"Run {run.id} is not a fork; name a second run to compare it with.")
    return Diff(**vars(compare(run, other) if other else compare(run.lineage[1], run)))
