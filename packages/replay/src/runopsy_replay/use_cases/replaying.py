"""Replay many runs against today's code."""

import dataclasses
import functools
import sys
from pathlib import Path
from typing import Annotated, Any

from runopsy_core.errors import RunopsyError
from runopsy_replay.operations.project import Project
from runopsy_replay.operations.requests import Checked, Count, Isolated, Live, Option, Request, Spread, Yes
from runopsy_replay.planning.documents import to_document
from runopsy_replay.suites import history, render
from runopsy_replay.suites.items import select
from runopsy_replay.suites.records import ItemResult, ReplayOptions, ReplayReport
from runopsy_replay.suites.replaying import ReplayJob, resumable
from runopsy_replay.text import typed
from runopsy_replay.text.amounts import counted
from runopsy_replay.text.progress import progress
from runopsy_replay.text.terminal import Console, clean, wants_colour
from runopsy_replay.use_cases.results import Outcome
from runopsy_replay.workers import open_workers

_WHICH, _LIVE, _REPORT = "which runs", "with a live model", "the report"


class Reporting(Request):
    fail_on_error: Annotated[bool, Option("exit with 1 if an item errored", group=_REPORT)] = False
    junit: Annotated[Path | None, Option("also write JUnit XML", "FILE", typed.output_path, _REPORT)] = None
    html: Annotated[Path | None, Option("also write one self-contained page", "FILE", typed.output_path, _REPORT)] = (
        None
    )


class ReplayRequest(Reporting, Checked, Spread, Isolated):
    runs: Annotated[list[str], Option("a run's id, its first characters, or `last`", "RUN", is_positional=True)] = []
    dataset: Annotated[str | None, Option("this dataset; with a slash in it, its folder", "NAME", group=_WHICH)] = None
    limit: Annotated[Count | None, Option("only the first N items", "N", typed.count, _WHICH)] = None
    resume: Annotated[str | None, Option("finish a replay that was interrupted", "ID", group=_WHICH, alone="last")] = (
        None
    )
    dry_run: Annotated[bool, Option("list the items, and run nothing", group=_WHICH)] = False
    live_model: Annotated[bool, Option("go on live from the first call that differs", group=_LIVE)] = False
    max_tokens: Annotated[Count | None, Option("the most tokens for each item", "N", typed.count, _LIVE)] = None
    max_cost: Annotated[float | None, Option("the same, in US dollars", "USD", typed.money, _LIVE)] = None
    live: Live = []
    yes: Yes = False

    def kept_options(self) -> ReplayOptions:
        return ReplayOptions(
            live_model=self.live_model,
            max_tokens=self.max_tokens,
            isolation=self.isolation,
            timeout=self.timeout,
            max_cost=self.max_cost,
            check=self.check_command,
            live=self.live,
        )

    def job(self, project: Project) -> ReplayJob:
        if self.resume is not None:
            resumed = resumable(project, self.resume, self.dataset)
            if not resumed.remaining:
                raise RunopsyError(f"Replay {resumed.id} has finished; start a new replay.")
            return ReplayJob(project, resumed.remaining, resumed.header["options"], self.dataset, resumed)
        return ReplayJob(
            project, select(project, self.runs, self.dataset, self.limit), self.kept_options(), self.dataset
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayResult(Outcome):
    """How each run of a replay went. After `dry_run`, the status of each is `planned`."""

    id: str | None
    status: str
    total: int
    same: int
    partial: int
    changed: int
    errored: int
    items: list[ItemResult]
    report: dict[str, Any] = dataclasses.field(repr=False)

    def document(self) -> dict[str, Any]:
        return self.report


def _result(report: Any, text: str, exit_code: int = 0) -> ReplayResult:
    fields = {field.name: report.get(field.name) for field in dataclasses.fields(ReplayResult) if field.repr}
    return ReplayResult(**fields, report=report, text=text, exit_code=exit_code)


def reported(report: ReplayReport, asked: Reporting) -> ReplayResult:
    """Writes the files that were asked for."""
    if asked.junit:
        from runopsy_replay.suites.junit import junit_xml

        asked.junit.write_bytes(junit_xml(report))
    if asked.html:
        from runopsy_replay.pages.reports import replay_page

        asked.html.write_text(replay_page(report), encoding="utf-8")
        print(f"Wrote {clean(asked.html)}.", file=sys.stderr)
    failed = asked.fail_on_error and report["errored"] > 0
    return _result(report, render.render_replay(report, wants_colour()), int(failed))


def replay_runs(project: Project, request: ReplayRequest, console: Console) -> ReplayResult:
    if request.resume is not None and not (resumed := resumable(project, request.resume, request.dataset)).remaining:
        return reported(resumed.document(), request)
    job = request.job(project)
    if request.dry_run:
        return _dry_run(job)
    if job.plan:
        console.approve(functools.partial(render.render_replay_plan, job.plan))
    with open_workers(request.jobs, request.scheduler) as workers:
        return reported(job.run(workers, progress, _say_kept), request)


def _say_kept(experiment: history.Experiment) -> None:
    done = f"{len(experiment.results):,} of {counted(len(experiment.items))}"
    print(f"Kept {done}; go on with `runopsy replay --resume {experiment.id}`.", file=sys.stderr)


def _dry_run(job: ReplayJob) -> ReplayResult:
    rows, plan = list(map(job.preview, job.items)), job.plan
    report: dict[str, Any] = {"version": 1, "status": "planned", "mode": job.mode, "dataset": job.dataset}
    report |= {"total": len(rows), "same": 0, "partial": 0, "changed": 0, "errored": 0, "items": rows}
    shown = f"{render.render_replay_plan(plan, wants_colour())}\n\n" if plan else ""
    return _result(report | {"plan": plan and to_document(plan)}, shown + render.render_dry_run(rows, job.mode))
