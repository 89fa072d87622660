"""The pages of a run, a plan and a diff."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from runopsy_core.errors import RunopsyError
from runopsy_core.files.restore import entries_before
from runopsy_core.files.snapshots import FileEntry
from runopsy_core.store.layout import UNLISTED_KINDS
from runopsy_core.store.runs import Run
from runopsy_core.store.summaries import RunSummary
from runopsy_replay.comparing.comparison import Comparison, StepDiff
from runopsy_replay.pages.page import Page, PageRow, Section, render
from runopsy_replay.pages.steps import Timeline
from runopsy_replay.pages.texts import as_text, side_by_side
from runopsy_replay.planning.plan import Plan
from runopsy_replay.planning.render import other_rows, plan_outline, real_acts
from runopsy_replay.views.diff import diff_outline, step_detail
from runopsy_replay.views.outcome import render_hold
from runopsy_replay.views.runs import error_lines, fork_origin, fork_tree, run_caveats

FOR_REAL = "FOR REAL"
_MOST_FILES = 200
_LARGEST_FILE = 2 << 20


def family(*runs: Run) -> list[tuple[int, RunSummary]]:
    """The fork trees that hold these runs; none for a run that stands alone."""
    shown = {ancestor.id for run in runs for ancestor in run.lineage}
    # Samples and verifications come by the dozen, and would bury the forks.
    related = runs[0].store.family(*(run.lineage[-1].id for run in runs))
    summaries = [s for s in related if s.kind not in UNLISTED_KINDS or s.id in shown]
    summaries.sort(key=lambda summary: summary.started, reverse=True)
    trees: list[list[tuple[int, RunSummary]]] = []
    for depth, summary in fork_tree(summaries):
        if depth == 0:
            trees.append([])
        trees[-1].append((depth, summary))
    ids = {run.id for run in runs}
    return [node for tree in trees if len(tree) > 1 and any(s.id in ids for _, s in tree) for node in tree]


def first_place(marks: Iterable[bool]) -> int:
    return next((place for place, marked in enumerate(marks) if marked), 0)


def timeline(run: Run) -> list[PageRow]:
    return list(map(Timeline(run).row, run.steps))


def _way_on(run: Run) -> list[Section]:
    return [Section("The hold, and how to go on", "\n".join(render_hold(run)))] if run.status == "held" else []


def run_page(run: Run, at: int | None = None) -> str:
    rows = timeline(run)
    endings = (("Output", run.output), ("Error", run.error))
    return render(
        Page(
            f"Run {run.id}",
            run.status,
            [f"{run.header.title} ({run.kind}{fork_origin(run)})", *error_lines(run)],
            caveats=run_caveats(run),
            tree=family(run),
            current=[run.id],
            rows=rows,
            focus=first_place(row.number == at if at else row.notable for row in rows),
            sections=[
                *_way_on(run),
                *(Section(title, as_text(value)) for title, value in endings if value is not None),
            ],
        )
    )


def _as_recorded(row: PageRow) -> PageRow:
    """In a plan, a bare "Result" would read as what the fork will get."""
    return row._replace(sections=[s._replace(title=s.title.replace("Result", "Recorded result")) for s in row.sections])


def plan_page(plan: Plan, source: Run, notes: Sequence[str] = ()) -> str:
    outline, steps, real = plan_outline(plan, notes), Timeline(source), set(plan.for_real)
    rows = [
        _as_recorded(steps.row(source.step(step.index)))._replace(
            action=FOR_REAL if step.index in real else step.action,
            reason=step.reason,
            notable=step.index in real or step.action in ("change", "ask", "block", "stub"),
        )
        for step in plan.steps
    ]
    others = "\n".join(f"{action:8} {name}: {reason}" for _, action, name, reason in other_rows(plan))
    return render(
        Page(
            outline.title,
            "plan",
            outline.lines,
            caveats=outline.caveats,
            tree=family(source),
            current=[source.id],
            for_real=real_acts(plan, source),
            rows_title="Recorded steps, and what the fork does with each",
            rows=rows,
            focus=first_place(row.action == FOR_REAL for row in rows)
            or first_place(row.number == plan.at for row in rows),
            sections=[Section("Calls that the original never made", others)],
        )
    )


def _compared(diff: Comparison, step: StepDiff, left: Timeline, right: Timeline) -> PageRow:
    old = left.texts(diff.left.step(step.left)) if step.left else {}
    row = right.row(diff.right.step(step.right)) if step.right else left.row(diff.left.step(step.index))
    new = {title: str(text) for title, text in row.sections} if step.right else {}
    if step.change == "same":
        return row._replace(action="same", notable=False, span=None)
    places = (
        f"was step {step.left} in run {diff.left.id[:8]}"
        if step.left and step.right and step.left != step.right
        else ""
    )
    return row._replace(
        action=row.action if row.action == "held" else step.change,
        summary=step_detail(diff, step) if step.change == "changed" else row.summary,
        reason="; ".join(filter(None, (row.reason if step.right else f"not in run {diff.right.id[:8]}", places))),
        sections=[
            *([Section("First differing field", step.detail)] if step.detail and step.kind == "model" else []),
            *(Section(title, side_by_side(old.get(title), new.get(title))) for title in {**old, **new}),
        ],
        span=None,
        notable=True,
        label="" if step.right else f"was {step.left}",
    )


def file_text(run: Run, entry: FileEntry | None) -> str | None:
    if entry is None:
        return None
    kind, _, content = entry
    if kind != "f":
        return {"l": f"[a link to {content}]", "d": "[a folder]"}.get(kind, "[not captured]")
    try:
        data = run.blobs.get(content)
    except RunopsyError:
        return "[not in the store]"
    if b"\0" in data or len(data) > _LARGEST_FILE:
        return f"[{len(data):,} bytes, not shown; digest {content[:12]}]"
    return data.decode(errors="backslashreplace")


def compared_files(diff: Comparison) -> Iterator[Section]:
    if not diff.files:
        return
    runs = (diff.left, diff.right)
    states = [entries_before(run) for run in runs]
    for path, change in itertools.islice(diff.files.items(), _MOST_FILES):
        entries = [state.get(path) for state in states]
        old, new = map(file_text, runs, entries)
        if old == new:
            old, new = (f"[mode {entry[1] & 0o777:o}]" if entry else None for entry in entries)
        yield Section(f"File {path} ({change})", side_by_side(old, new))
    if rest := list(diff.files.items())[_MOST_FILES:]:
        yield Section(f"{len(rest):,} more files", "\n".join(f"{change:8} {path}" for path, change in rest))


def compared_endings(diff: Comparison) -> list[Section]:
    runs = (diff.left, diff.right)
    return [
        Section(title, side_by_side(*(None if value is None else as_text(value) for value in values)))
        for title, values in (("Output", [run.output for run in runs]), ("Error", [run.error for run in runs]))
        if values != [None, None]
    ]


def diff_page(diff: Comparison) -> str:
    outline, runs = diff_outline(diff), (diff.left, diff.right)
    left, right = map(Timeline, runs)
    rows = [_compared(diff, step, left, right) for step in diff.steps]
    roles = ("Parent", "Fork") if diff.right.parent == diff.left.id else ("Run", "Run")
    return render(
        Page(
            outline.title,
            diff.right.status,
            outline.lines,
            caveats=outline.caveats,
            tree=family(*runs),
            current=[run.id for run in runs],
            rows=rows,
            focus=first_place(row.notable for row in rows),
            sides=(f"{roles[0]} {diff.left.id[:8]}", f"{roles[1]} {diff.right.id[:8]}"),
            sections=[*_way_on(diff.right), *compared_endings(diff), *compared_files(diff)],
        )
    )
