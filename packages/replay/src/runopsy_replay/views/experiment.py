"""The plan and the report of an experiment or a search, for a terminal."""

from typing import Any

from runopsy_replay.experiments.plans import BlamePlan, ExperimentPlan, SampledPlan
from runopsy_replay.planning.ranges import steps_phrase
from runopsy_replay.views.plan import render_plan
from runopsy_replay.views.terminal import bullet, clean, table

Document = dict[str, Any]


def terms(plan: SampledPlan) -> list[str]:
    """What the plan covers beyond one fork."""
    lines = []
    if isinstance(plan, ExperimentPlan):
        kept = any(change["kind"] in ("result", "error") for change in plan.control)
        lines.append(
            f"Experiment: {plan.samples} forks with the change and {plan.samples} without"
            + f", where step {plan.at} keeps its recorded result" * kept
            + ("; it stops once the verdict is settled." if plan.stop_early else ".")
        )
    elif isinstance(plan, BlamePlan):
        for how, suspects in plan.suspects.items():
            steps = steps_phrase([suspect["step"] for suspect in suspects]) if suspects else "no step"
            if how == "live":
                lines.append(f"Search: forks run again from {steps}; what comes before is reused.")
            elif plan.good:
                lines.append(f"Borrow: {steps} may get the result of run {plan.good[:8]}.")
    check = f"{plan.check}(run, workspace)" if plan.check_is_function else plan.check
    return [
        *lines,
        f"Check: {clean(check)}" if check else "Check: none; the agent's own success decides.",
        f"Ceiling: {plan.ceiling['forks']:,} forks and {plan.ceiling['tokens']:,} tokens. No outside effect "
        "is performed.",
    ]


def render_sampled_plan(plan: SampledPlan, colour: bool = False, done: int = 0) -> str:
    fork = render_plan(plan, colour).split("\n")
    head, body = fork[: 1 + len(plan.summary)], fork[1 + len(plan.summary) :]
    if isinstance(plan, BlamePlan):
        head = [f"Find the step that decided run {plan.run[:8]}"]
    resuming = [f"Resuming: {done} forks are done, and are not run again."] if done else []
    return "\n".join([*head, *terms(plan), *resuming, *body])


def _contrast(contrast: Document, labels: tuple[str, str]) -> list[str]:
    rows = []
    for label, arm in zip(labels, (contrast["treatment"], contrast["control"]), strict=True):
        rate = "" if arm["rate"] is None else "{:.0%}  ({:.0%} to {:.0%})".format(arm["rate"], *arm["interval"])
        apart = f"  and {sum(arm['apart'].values())} apart" if arm["apart"] else ""
        rows.append((label, f"{arm['passed']} of {arm['samples']} passed", rate + apart))
    if contrast["difference"] is not None:
        said = "{:+.0%}  ({:+.0%} to {:+.0%})".format(contrast["difference"], *contrast["interval"])
        rows.append(("difference", f"exact p = {contrast['p_value']:.2g}", said))
    return table(rows, indent="  ")


def _blame(report: Document) -> list[str]:
    run, step = report["run"][:8], report["step"]
    if step is None:
        rows = [
            (row["step"], row["name"], row["how"], f"{row['probability']:.0%}")
            for row in report["candidates"]
            if row["probability"] >= 0.05
        ]
        suspects = ["", "Unconfirmed suspects", *table(rows, indent="  ")] if rows else []
        return [f"Blame of run {run}: inconclusive", clean(report["reason"]), *suspects]
    confirming = [sample for sample in report["samples"] if sample["purpose"] == "confirm" and sample["at"] == step]
    passed = next(sample for sample in reversed(confirming) if sample["outcome"] == "passed" and sample["differed"])
    undone = f"step {step} {'run again' if report['how'] == 'live' else 'borrowed'}"
    return [
        f"Blame of run {run}: found step {step} ({clean(report['name'])})",
        clean(report["reason"]),
        "",
        *_contrast(report["confirmation"], (undone, f"step {step} kept")),
        "",
        f"See a fork that passed with `runopsy diff {passed['run']}`.",
    ]


def render_report(report: Document) -> str:
    if report["kind"] == "blame":
        lines = _blame(report)
    else:
        place = f"run {report['run'][:8]} at step {report['at']} ({clean(report['target'])})"
        lines = [f"Experiment on {place}: {report['verdict']}", report["reason"], ""]
        lines += [*_contrast(report, ("with the change", "without")), ""]
    lines.append(f"Used {report['forks']:,} forks and {report['tokens']:,} tokens.")
    return "\n".join([*lines, *(bullet("!", note) for note in report["notes"])])
