"""The functions that a Python user calls. `runopsy_replay` exports them."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

from runopsy_adapter.tags import read_tags
from runopsy_core.errors import Refused
from runopsy_core.store.runs import Run, Store
from runopsy_replay.finding.run_index import RunRow
from runopsy_replay.finding.search import Filters, Moment, find_runs
from runopsy_replay.forks.owner.fork import RunOptions
from runopsy_replay.opening import open_project
from runopsy_replay.operations.applying import SAMPLED, apply_plan
from runopsy_replay.operations.proposing import Asked, make_spec, propose
from runopsy_replay.operations.verifying import Verification, verify_run
from runopsy_replay.planning.changes import Change, Model
from runopsy_replay.planning.documents import to_document
from runopsy_replay.planning.plan import Approval, Plan
from runopsy_replay.text.progress import progress
from runopsy_replay.text.terminal import ask_about_call
from runopsy_replay.views.diff import Diff, diff_runs

if TYPE_CHECKING:
    from runopsy_replay.comparing.checks import Check
    from runopsy_replay.experiments.findings import BlameReport, ExperimentReport
    from runopsy_replay.experiments.plans import BlamePlan, ExperimentPlan


def load(run: str = "last", *, store: str | os.PathLike[str] | None = None) -> Run:
    """Read a run by its id, a unique prefix of it, or `"last"`."""
    return Store(store).load(run)


def runs(
    *,
    status: str | None = None,
    tool: str | Iterable[str] = (),
    model: str | Iterable[str] = (),
    tag: Mapping[str, object] | str | Iterable[str] = (),
    since: Moment | None = None,
    search: str | None = None,
    limit: int | None = None,
    store: str | os.PathLike[str] | None = None,
) -> list[RunRow]:
    """The runs that fit every filter, newest first. The filters are those of `runopsy runs`."""
    tags = tag if isinstance(tag, Mapping) else read_tags(_listed(tag))
    return find_runs(Store(store), Filters(status, _listed(tool), _listed(model), tags, since, search, limit))


def _listed(names: str | Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def as_run(run: Run | str) -> Run:
    return run if isinstance(run, Run) else load(run)


def plan(
    run: Run | str,
    at: int | str,
    change: Change | Iterable[Change] | None = None,
    *,
    allow: str | Iterable[str] = (),
    confine: str | Iterable[str] = (),
    stub: Mapping[str, Any] | None = None,
    repeat: int | Iterable[int] = (),
    on_hold: Literal["stop", "stub"] = "stop",
    allow_host: str | Iterable[str] = (),
    allow_path: str | Iterable[str] = (),
    isolation: Literal["sandbox", "guard"] | None = None,
    timeout: float | None = None,
    agent: str | None = None,
    follow_thread: bool = False,
) -> Plan:
    """Plan a fork of `run` at step `at`. Nothing runs. The options are those of `runopsy plan`."""
    source = as_run(run)
    project = open_project(source.store.path)
    asked = Asked(
        allow, confine, stub, repeat, on_hold, allow_host, allow_path, isolation, timeout, agent, follow_thread
    )
    return propose(project, source, make_spec(project, source, at, change, asked))


def experiment(
    run: Run | str,
    at: int | str,
    change: Change | Iterable[Change] | None = None,
    *,
    samples: int = 8,
    check: "Check | None" = None,
    max_tokens: int | None = None,
    max_cost: float | None = None,
    stop_early: bool = False,
    confine: str | Iterable[str] = (),
    stub: Mapping[str, Any] | None = None,
    on_hold: Literal["stop", "stub"] = "stub",
    isolation: Literal["sandbox", "guard"] | None = None,
    timeout: float | None = None,
) -> "ExperimentPlan":
    """Plan `samples` forks with the change and as many without. Nothing runs; `execute` gives the report.

    `check` is a shell command, or a function of the finished run and its workspace that returns whether it passed.
    Several `Model` changes are compared with each other, each in an arm of its own.
    """
    from runopsy_replay.experiments.proposal import propose_experiment

    source = as_run(run)
    project = open_project(source.store.path)
    asked = Asked(confine=confine, stub=stub, on_hold=on_hold, isolation=isolation, timeout=timeout)
    changes = list(change) if isinstance(change, Iterable) and not isinstance(change, str | Mapping) else []
    models = [it for it in changes if isinstance(it, Model)]
    spec = make_spec(project, source, at, [it for it in changes if it not in models[1:]] or change, asked)
    names = [model.data["value"] for model in models]
    return propose_experiment(project, source, spec, samples, check, max_tokens, stop_early, names, max_cost)


def blame(
    run: Run | str,
    check: "Check | None" = None,
    *,
    good: Run | str | None = None,
    max_forks: int | None = None,
    max_tokens: int | None = None,
    max_cost: float | None = None,
    confine: str | Iterable[str] = (),
    stub: Mapping[str, Any] | None = None,
    isolation: Literal["sandbox", "guard"] | None = None,
    timeout: float | None = None,
    deterministic: bool = False,
    guess: str | None = None,
) -> "BlamePlan":
    """Plan a search for the step that decided a failure. Nothing runs; `execute` gives the report."""
    from runopsy_replay.experiments.proposal import propose_blame

    source = as_run(run)
    lender = source.store.load(good) if isinstance(good, str) else good
    asked = Asked(confine=confine, stub=stub, isolation=isolation, timeout=timeout)
    return propose_blame(
        open_project(source.store.path),
        source,
        check,
        lender,
        max_forks,
        max_tokens,
        asked,
        max_cost,
        deterministic,
        guess,
    )


@overload
def execute(  # type: ignore[overload-overlap]
    approval: Approval["ExperimentPlan"], *, jobs: int | None = ..., scheduler: str | None = ...
) -> "ExperimentReport": ...
@overload
def execute(  # type: ignore[overload-overlap]
    approval: Approval["BlamePlan"], *, jobs: int | None = ..., scheduler: str | None = ...
) -> "BlameReport": ...
@overload
def execute(approval: Approval[Plan], *, jobs: int | None = ..., scheduler: str | None = ...) -> Run: ...
def execute(approval: Approval[Plan], *, jobs: int | None = None, scheduler: str | None = None) -> Any:
    """Run an approved plan, once. Raises `Refused` if it is edited, stale or used.

    Returns the fork, a `Run`. For an experiment or a search it returns the report, and runs `jobs` forks at once.
    """
    if not isinstance(approval, Approval):
        raise Refused("Only an approved plan runs: read it, then pass plan.approve().")
    document, project = to_document(approval.plan), open_project(approval.plan.store)
    if document["kind"] not in SAMPLED:
        return apply_plan(project, document, lambda _: None, RunOptions(echo=sys.stdout, ask=ask_about_call()))
    from runopsy_replay.experiments.running import run_sampled
    from runopsy_replay.workers import open_workers

    with open_workers(jobs, scheduler) as workers:
        return run_sampled(project, document, lambda plan, done: None, workers, progress)


def verify(
    run: Run | str, *, isolation: Literal["sandbox", "guard"] | None = None, timeout: float | None = None
) -> Verification:
    """Run today's code over the recording, with nothing live, and say whether it went as recorded."""
    return verify_run(as_run(run), isolation, timeout)


def diff(run: Run | str, other: Run | str | None = None) -> Diff:
    """Compare two runs, or one fork with its parent."""
    return diff_runs(as_run(run), None if other is None else as_run(other))
