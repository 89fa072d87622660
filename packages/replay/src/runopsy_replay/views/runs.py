"""Runs: the fork tree, and one run's steps."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from runopsy_core.store.runs import Run
from runopsy_core.store.summaries import RunSummary
from runopsy_core.values.trees import preview
from runopsy_replay.finding.run_index import RunRow
from runopsy_replay.planning.costs import dollars, spending
from runopsy_replay.text.amounts import moment
from runopsy_replay.text.terminal import bullet, clean, paint, table
from runopsy_replay.views.going_on import continuations
from runopsy_replay.views.outcome import hold_difference, render_confounds, render_hold
from runopsy_replay.views.steps import step_document, step_state, step_summary

_MOST_CAVEATS = 20
CONFOUND = "Confound at step"
"""How the caveat of a confound begins."""
S = TypeVar("S", bound=RunSummary)


def fork_tree(summaries: Sequence[S]) -> list[tuple[int, S]]:
    """Each run with its depth: newest root first, and forks below their parent, oldest first."""
    known = {summary.id for summary in summaries}
    forks: dict[str | None, list[S]] = {}
    for summary in summaries:
        forks.setdefault(summary.parent if summary.parent in known else None, []).append(summary)
    waiting, ordered = [(0, summary) for summary in reversed(forks.get(None, []))], []
    while waiting:
        depth, summary = waiting.pop()
        ordered.append((depth, summary))
        waiting += [(depth + 1, fork) for fork in forks.get(summary.id, ())]
    return ordered


def render_runs(summaries: list[RunRow], colour: bool = False) -> str:
    rows = [
        (
            "  " * (depth - 1) + f"`- {summary.id}" if depth else summary.id,
            summary.kind,
            summary.status,
            moment(summary.started),
            f"{summary.tokens:,} tokens" if summary.tokens else "",
            dollars(summary.cost) if summary.cost else "",
            f"at step {summary.at}" if summary.at else f"{summary.title}  {_pairs(summary.tags)}",
        )
        for depth, summary in fork_tree(summaries)
    ]
    return "\n".join(table(rows, colour=colour)) or "No runs yet. Make one with `runopsy record -- python agent.py`."


def _pairs(tags: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in tags.items())


def context_lines(tags: Mapping[str, str], arguments: Mapping[str, object]) -> list[str]:
    given = ", ".join(f"{name}={preview(value, 80)}" for name, value in arguments.items())
    return [f"{title}: {clean(text)}" for title, text in (("Arguments", given), ("Tags", _pairs(tags))) if text]


def run_document(run: Run) -> dict[str, object]:
    document = {
        name: getattr(run, name) for name in ("id", "kind", "status", "parent", "output", "error", "held", "confounds")
    }
    gaps = [{"step": gap.step, "reason": gap.why} for gap in run.gaps]
    return {
        **document,
        "at": run.header.at,
        "started": run.header.started,
        "tags": run.tags,
        "arguments": run.arguments,
        **spending(run)._asdict(),
        "stop": run.stop,
        "continue": continuations(run),
        "gaps": gaps,
        "steps": [step_document(s) for s in run.steps],
    }


def error_lines(run: Run) -> list[str]:
    if isinstance(run.error, dict) and "error" in run.error:
        return [f"Error: {clean(run.error['error'])}: {clean(run.error['message'])[:400]}"]
    return []


def fork_origin(run: Run) -> str:
    return f", fork of {run.parent} at step {run.header.at}" if run.header.at else ""


def render_run(run: Run, colour: bool = False) -> str:
    kind = clean(run.kind + fork_origin(run))
    lines = [
        f"Run {run.id} ({kind}): {paint(run.status, colour)}   {clean(run.header.title)}",
        *context_lines(run.tags, run.arguments),
        "",
    ]
    rows = [
        (
            step.index,
            "  " * run.depth_of(step) + step.name,
            step.kind,
            step_state(step),
            step_summary(step),
        )
        for step in run.steps
    ]
    lines += [*table(rows, indent="  ", colour=colour), ""] if rows else []
    if run.output is not None:
        lines.append(f"Output: {clean(preview(run.output_tree, 400))}")
    lines += error_lines(run)
    if (stop := run.stop) and run.status != "held":
        lines.append(f"Stopped: {clean(stop['reason'])}")
    lines += [*render_confounds(run), *render_hold(run)]
    if run.gaps:
        lines += ["Gaps", *(bullet("!", gap.why) for gap in run.gaps[:20])]
    return "\n".join(lines).rstrip()


def run_caveats(run: Run) -> list[str]:
    """What limits any conclusion from this run: how it stopped, what was held or lost, and its plan's caveats."""
    found = [
        f"Held, not performed: {hold['name']}: {hold['reason']}{hold_difference(run.by_index.get(hold['step'] or 0))}"
        for hold in run.held
    ]
    found += [f"{CONFOUND} {it['step']}: {it['message']}" for it in run.confounds]
    if (stop := run.stop) and run.status != "held":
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
