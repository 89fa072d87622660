"""A plan to read, the separate act of approving it, and what came of it."""

from collections.abc import Sequence
from urllib.parse import urlencode

from starlette.responses import RedirectResponse, Response

from runopsy_core.errors import Refused, RunopsyError
from runopsy_replay.app.site import Visit
from runopsy_replay.experiments import shelf
from runopsy_replay.experiments.findings import BlameReport, ExperimentReport, Report
from runopsy_replay.experiments.plans import BlamePlan, SampledPlan
from runopsy_replay.experiments.progress import standing_of
from runopsy_replay.experiments.search import Sample
from runopsy_replay.jobs.board import title_of
from runopsy_replay.jobs.orders import JobState
from runopsy_replay.operations.approvals import spent_on
from runopsy_replay.pages.reports import blame_evidence, blame_summary, experiment_summary, run_rows
from runopsy_replay.pages.timelines import FOR_REAL
from runopsy_replay.planning.plan import Plan
from runopsy_replay.planning.render import other_rows, plan_rows, real_acts, workspace_line
from runopsy_replay.text.ranges import fold

_ARMS = {
    "treatment": "With the change",
    "control": "Without it",
    "live": "Run again from step {}",
    "kept": "Step {} kept",
    "borrowed": "Step {} borrowed",
    "repeated": "Step {} repeated",
}


def _plan(visit: Visit) -> Plan:
    return shelf.read_plan(visit.store, visit.path["run"], visit.path["plan"])


def address_of(plan: Plan) -> str:
    return f"/runs/{plan.run}/plans/{plan.id}"


def _applying(visit: Visit, plan: Plan) -> str:
    path, folder = shelf.plan_path(visit.store, plan), visit.site.project.folder
    return visit.command("apply", path.relative_to(folder) if path.is_relative_to(folder) else path)


def _check_can_go_on(visit: Visit, plan: SampledPlan) -> None:
    standing = standing_of(visit.store, plan)
    if standing and standing.is_running:
        raise Refused("This plan is already in progress, and an approval is good once.")
    if standing is None and spent_on(visit.store, plan.id):
        raise Refused("This plan was already applied, or a later one took over its forks; make a new plan.")
    if plan.check_is_function:
        raise Refused(f"The check {plan.check} is a function of the program that made this plan; go on from there.")


def _obstacle(visit: Visit, plan: Plan) -> str | None:
    try:
        if shelf.read_report(visit.store, plan.run, plan.id):
            raise Refused("This plan was already applied, and an approval is good once; make a new plan.")
        if isinstance(plan, SampledPlan):
            _check_can_go_on(visit, plan)
        visit.board.check(plan)
    except RunopsyError as error:
        return str(error)
    return None


def _rows(plan: Plan) -> list[tuple[str, str, str, str]]:
    real = set(plan.for_real)
    rows = [
        (fold(row.indexes), FOR_REAL if real.intersection(row.indexes) else row.action, row.name, row.reason)
        for row in plan_rows(plan)
    ]
    return rows + [(at, FOR_REAL if does == "run" else does, name, why) for at, does, name, why in other_rows(plan)]


def _form_of(plan: Plan, runs: list[str]) -> str:
    """The form takes back what was typed for this very plan."""
    form = "blame" if isinstance(plan, BlamePlan) else f"steps/{plan.at}/fork"
    return f"/runs/{plan.run}/{form}?{urlencode({'again': plan.id, 'run': runs if len(runs) > 1 else []}, doseq=True)}"


def review(visit: Visit) -> Response:
    plan = _plan(visit)
    parts: Sequence[Plan] = plan.parts if isinstance(plan, SampledPlan) else [plan]
    standing = standing_of(visit.store, plan) if isinstance(plan, SampledPlan) else None
    return visit.page(
        "plan",
        same=[_applying(visit, plan)],
        run=visit.run,
        plan=plan,
        here=address_of(plan),
        rows=_rows(plan),
        others=[(part, _rows(part)) for part in parts[1:]],
        change_at=_form_of(plan, [part.run for part in parts]),
        done=len(standing.samples) if standing else 0,
        acts=real_acts(plan, visit.run),
        terms=plan.terms() if isinstance(plan, SampledPlan) else [],
        workspace=workspace_line(plan),
        obstacle=_obstacle(visit, plan),
        is_begun=plan.id in visit.board.jobs or spent_on(visit.store, plan.id) is not None,
    )


def approve(visit: Visit) -> Response:
    plan = _plan(visit)
    if real_acts(plan, visit.run) and not visit.text("for_real"):
        raise Refused("This plan acts for real. Tick the box to confirm that, and approve it again.")
    visit.board.apply(plan)
    return visit.answer(go=f"{address_of(plan)}/outcome")


def stop(visit: Visit) -> Response:
    if (job := visit.board.jobs.get(visit.path["job"])) is None:
        raise RunopsyError("This app did not start that, so it cannot stop it.")
    job.stop()
    return visit.answer()


def _by_arm(samples: list[Sample]) -> dict[str, list[Sample]]:
    arms: dict[str, list[Sample]] = {}
    for sample in sorted(samples, key=lambda it: (it["purpose"] == "confirm", it["at"], it["arm"] == "control")):
        name = _ARMS.get(sample["arm"], sample["arm"]).format(sample["at"])
        if sample["purpose"] == "confirm":
            name += ", to confirm"
        arms.setdefault(name, []).append(sample)
    return arms


def _report(visit: Visit, plan: Plan, report: Report) -> Response:
    if isinstance(report, BlameReport):
        summary, evidence = blame_summary(report, visit.run), blame_evidence(report)
    else:
        assert isinstance(report, ExperimentReport)
        summary, evidence = experiment_summary(report, visit.run), {}
    return visit.page(
        "report",
        same=[_applying(visit, plan)],
        run=visit.run,
        plan=plan,
        report=report,
        summary=summary,
        evidence=evidence,
        arms=_by_arm(report.samples),
        runs=run_rows(report),
    )


def outcome(visit: Visit) -> Response:
    plan = _plan(visit)
    job, used_by = visit.board.jobs.get(plan.id), spent_on(visit.store, plan.id)
    if used_by and not isinstance(plan, SampledPlan) and not (job and job.standing.error):
        return RedirectResponse(f"/compare?run={used_by}", 303)
    if report := shelf.read_report(visit.store, plan.run, plan.id):
        return _report(visit, plan, report)
    kept = standing_of(visit.store, plan) if isinstance(plan, SampledPlan) else None
    if job and (job.is_running or not (kept and kept.is_running)):
        standing = job.standing
    elif kept:  # Approved in a terminal, or before this app began.
        standing = JobState(state="running" if kept.is_running else "stopped")
    else:
        return RedirectResponse(address_of(plan), 303)
    most = plan.ceiling["forks"] if isinstance(plan, SampledPlan) else None
    if kept:
        total = None if isinstance(plan, BlamePlan) else most
        standing = standing.model_copy(update={"done": len(kept.samples), "total": total})
    return visit.page(
        "progress",
        same=[_applying(visit, plan)],
        live=standing.state == "running",
        title=title_of(plan),
        run=visit.run,
        job=job,
        standing=standing,
        name=plan.id,
        back=address_of(plan),
        unit="fork",
        most=most,
        can_go_on=bool(kept),
        arms=_by_arm(kept.samples if kept else []),
    )
