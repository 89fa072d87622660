"""The functions that a Python user calls. `runopsy_replay` exports them."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import IO, TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, Unpack, cast, overload

from runopsy_adapter.tags import read_tags
from runopsy_core.errors import Refused
from runopsy_core.store.runs import Run, Store
from runopsy_replay.experiments.requests import BlameRequest
from runopsy_replay.finding.run_index import RunRow
from runopsy_replay.finding.search import Filters, Moment, find_runs
from runopsy_replay.forks.owner.fork import RunOptions
from runopsy_replay.opening import open_project
from runopsy_replay.operations.project import Project
from runopsy_replay.operations.requests import Isolated, Request, Spread
from runopsy_replay.operations.verifying import Verification, verify_run
from runopsy_replay.planning.changes import Change
from runopsy_replay.planning.documents import to_document
from runopsy_replay.planning.plan import Approval, Plan
from runopsy_replay.text.progress import progress, silent
from runopsy_replay.text.terminal import Console, ask_about_call
from runopsy_replay.use_cases.forking import Execution, ForkRequest, execute_plan, plan_blame, plan_fork
from runopsy_replay.views.diff import Diff, diff_runs

if TYPE_CHECKING:
    from runopsy_replay.comparing.checks import Check
    from runopsy_replay.experiments.findings import BlameReport, ExperimentReport
    from runopsy_replay.experiments.plans import BlamePlan, ExperimentPlan
    from runopsy_replay.use_cases.exchanging import ExportResult, ImportResult
    from runopsy_replay.use_cases.packing import PackResult
    from runopsy_replay.use_cases.replaying import ReplayResult
    from runopsy_replay.use_cases.reproducing import ReproResult
    from runopsy_replay.use_cases.taking import TakeResult

R = TypeVar("R", bound=Request)
FilePath = str | os.PathLike[str]
Isolation = Literal["sandbox", "guard"]


def load(run: str = "last", *, store: FilePath | None = None) -> Run:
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
    store: FilePath | None = None,
) -> list[RunRow]:
    """The runs that fit every filter, newest first. The filters are those of `runopsy runs`."""
    tags = tag if isinstance(tag, Mapping) else read_tags(_listed(tag))
    return find_runs(Store(store), Filters(status, _listed(tool), _listed(model), tags, since, search, limit))


def _listed(names: str | Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def as_run(run: Run | str) -> Run:
    return run if isinstance(run, Run) else load(run)


def _request(kind: type[R], given: Mapping[str, Any], **others: Any) -> R:
    """From the parameters of a function, which have the names of the request's fields."""
    return kind.of(**{name: value for name, value in given.items() if name in kind.model_fields} | others)


def _project_of(run: Run | str) -> tuple[Project, str]:
    return (open_project(run.store.path), run.id) if isinstance(run, Run) else (open_project(), run)


def _plan(given: Mapping[str, Any]) -> Any:
    with ForkRequest.spelt_as_fields():
        store, names = _named(given["run"], None)
        request = _request(ForkRequest, given, run=names)
        source = given["run"] if isinstance(given["run"], Run) else None
        return plan_fork(open_project(store), request, source, given["change"])


def _named(runs: Run | str | Iterable[Run | str] | None, store: FilePath | None) -> tuple[FilePath | None, list[str]]:
    """The store of some runs, and their names."""
    several: list[Any] = (
        list(runs) if isinstance(runs, Iterable) and not isinstance(runs, str) else [runs] if runs else []
    )
    store = store or next((run.store.path for run in several if isinstance(run, Run)), None)
    return store, [run if isinstance(run, str) else as_run(run).id for run in several]


def plan(
    run: Run | str,
    at: int | str,
    change: Change | Iterable[Change] | None = None,
    *,
    allow: str | Iterable[str] = (),
    confine: str | Iterable[str] = (),
    stub: Mapping[str, Any] | None = None,
    live: str | Iterable[str] = (),
    repeat: int | Iterable[int] = (),
    on_hold: Literal["stop", "stub"] = "stop",
    allow_host: str | Iterable[str] = (),
    allow_path: str | Iterable[str] = (),
    isolation: Isolation | None = None,
    timeout: float | None = None,
    agent: str | None = None,
    command: str | None = None,
    follow_thread: bool = False,
) -> Plan:
    """Plan a fork of `run` at step `at`. Nothing runs. The options are those of `runopsy plan`."""
    return cast(Plan, _plan(locals()))


def experiment(
    run: Run | str | Iterable[Run | str] | None,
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
    live: str | Iterable[str] = (),
    on_hold: Literal["stop", "stub"] = "stub",
    isolation: Isolation | None = None,
    timeout: float | None = None,
    agent: str | None = None,
    command: str | None = None,
    follow_thread: bool = False,
    judge: str | None = None,
    judge_model: str = "",
    dataset: str | None = None,
) -> "ExperimentPlan":
    """Plan `samples` forks with the change and as many without. Nothing runs; `execute` gives the report.

    `check` is a shell command, or a function of the finished run and its workspace that returns whether it passed.
    Several `Model` changes are compared with each other, each in an arm of its own.
    Several runs, or None and a `dataset`, make one experiment with one verdict, and `at` is looked up in each.
    """
    return cast("ExperimentPlan", _plan(locals()))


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
    live: str | Iterable[str] = (),
    isolation: Isolation | None = None,
    timeout: float | None = None,
    deterministic: bool = False,
    guess: str | None = None,
    judge: str | None = None,
    judge_model: str = "",
) -> "BlamePlan":
    """Plan a search for the step that decided a failure. Nothing runs; `execute` gives the report."""
    given, (project, name) = dict(locals()), _project_of(run)
    with BlameRequest.spelt_as_fields():
        lender = good if isinstance(good, Run) else None
        return plan_blame(project, _request(BlameRequest, given, run=name, good=None if lender else good), lender)


class _Surroundings(TypedDict, total=False):
    jobs: int | None
    scheduler: str | None
    echo: IO[str] | bool
    ask: Callable[[str], bool] | bool


@overload
def execute(approval: Approval["ExperimentPlan"], **options: Unpack[_Surroundings]) -> "ExperimentReport": ...  # type: ignore[overload-overlap]
@overload
def execute(approval: Approval["BlamePlan"], **options: Unpack[_Surroundings]) -> "BlameReport": ...  # type: ignore[overload-overlap]
@overload
def execute(approval: Approval[Plan], **options: Unpack[_Surroundings]) -> Run: ...
def execute(
    approval: Approval[Plan],
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    echo: IO[str] | bool = True,
    ask: Callable[[str], bool] | bool = True,
) -> Any:
    """Run an approved plan, once. Raises `Refused` if it is edited, stale or used.

    Returns the fork, a `Run`. For an experiment or a search it returns the report, and runs `jobs` forks at once.
    The agent prints to the stream `echo`, and nowhere if that is False. `ask` is given the question about a call that
    nobody recognises, and returns whether to perform it; by default a person at a terminal is asked, and with False
    nobody is, so the call is held.
    """
    if not isinstance(approval, Approval):
        raise Refused("Only an approved plan runs: read it, then pass plan.approve().")
    fork = RunOptions(
        echo=sys.stdout if echo is True else echo or None, ask=ask_about_call() if ask is True else ask or None
    )
    with Spread.spelt_as_fields():
        around = Execution(
            fork=fork, spread=Spread.of(jobs=jobs, scheduler=scheduler), meter=progress if echo else silent
        )
    return execute_plan(open_project(approval.plan.store), to_document(approval.plan), around)


def verify(run: Run | str, *, isolation: Isolation | None = None, timeout: float | None = None) -> Verification:
    """Run today's code over the recording, with nothing live, and say whether it went as recorded."""
    with Isolated.spelt_as_fields():
        asked = Isolated.of(isolation=isolation, timeout=timeout)
        return verify_run(as_run(run), asked.isolation, asked.timeout)


def diff(run: Run | str, other: Run | str | None = None) -> Diff:
    """Compare two runs, or one fork with its parent."""
    return diff_runs(as_run(run), None if other is None else as_run(other))


def replay(
    runs: Run | str | Iterable[Run | str] = (),
    *,
    dataset: str | None = None,
    limit: int | None = None,
    resume: str | None = None,
    dry_run: bool = False,
    live: str | Iterable[str] = (),
    live_model: bool = False,
    max_tokens: int | None = None,
    max_cost: float | None = None,
    check: str | None = None,
    judge: str | None = None,
    judge_model: str = "",
    fail_on_error: bool = False,
    junit: FilePath | None = None,
    html: FilePath | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    isolation: Isolation | None = None,
    timeout: float | None = None,
    yes: bool = False,
    store: FilePath | None = None,
) -> "ReplayResult":
    """Replay runs, a dataset or the whole store against today's code, as `runopsy replay` does."""
    from runopsy_replay.use_cases.replaying import ReplayRequest, replay_runs

    given, (store, names) = dict(locals()), _named(runs, store)
    with ReplayRequest.spelt_as_fields():
        request = _request(ReplayRequest, given, runs=names)
        return replay_runs(open_project(store), request, Console(request.yes))


def pack(
    run: Run | str,
    output: FilePath | None = None,
    *,
    expires: float | str | None = None,
    recipient: str | Iterable[str] = (),
    env: Mapping[str, str] | None = None,
    personal_field: str | Iterable[str] = (),
    personal: str | Iterable[str] = (),
    keep: str | Iterable[str] = (),
    no_pseudonyms: bool = False,
    no_self_check: bool = False,
    check: str | None = None,
    judge: str | None = None,
    judge_model: str = "",
    isolation: Isolation | None = None,
    timeout: float | None = None,
) -> "PackResult":
    """Write a run as a bundle, as `runopsy pack` does. `expires` is seconds, a time such as "7d", or "never"."""
    from runopsy_replay.use_cases import packing

    given, (project, name) = dict(locals()), _project_of(run)
    with packing.PackRequest.spelt_as_fields():
        return packing.pack(project, _request(packing.PackRequest, given, run=name))


def take(run: Run | str, *, into: FilePath | None = None, branch: str | None = None) -> "TakeResult":
    """Write a run's final files to a new folder or a new branch, as `runopsy take` does."""
    from runopsy_replay.use_cases import taking

    given, (project, name) = dict(locals()), _project_of(run)
    with taking.TakeRequest.spelt_as_fields():
        return taking.take(project, _request(taking.TakeRequest, given, run=name))


def repro(
    bundle: FilePath,
    *,
    identity: str | Iterable[str] = (),
    database_url: str | None = None,
    stub: Mapping[str, Any] | None = None,
    rerun: str | Iterable[str] = (),
    file: Mapping[str, FilePath] | None = None,
    check: str | None = None,
    judge: str | None = None,
    judge_model: str = "",
    live_model: bool = False,
    max_tokens: int | None = None,
    emit_test: FilePath | bool = False,
    isolation: Isolation | None = None,
    timeout: float | None = None,
    yes: bool = False,
    store: FilePath | None = None,
) -> "ReproResult":
    """Run a bundle against this checkout, as `runopsy repro` does. It needs `yes`, or a person at a terminal."""
    from runopsy_replay.use_cases import reproducing

    given, test = dict(locals()), "" if emit_test is True else os.fspath(emit_test) if emit_test else None
    with reproducing.ReproRequest.spelt_as_fields():
        request = _request(reproducing.ReproRequest, given, emit_test=test)
        return reproducing.repro(open_project(store), request, Console(request.yes))


def import_runs(
    files: FilePath | Iterable[FilePath],
    *,
    format: str | None = None,
    identity: str | Iterable[str] = (),
    store: FilePath | None = None,
) -> "ImportResult":
    """Read traces, bundles or folders of them into the store, as `runopsy import` does."""
    from runopsy_replay.use_cases import exchanging

    with exchanging.ImportRequest.spelt_as_fields():
        return exchanging.import_runs(open_project(store), _request(exchanging.ImportRequest, locals()))


def export(
    run: Run | str, *, format: str = "otlp", output: FilePath | None = None, bare: bool = False
) -> "ExportResult":
    """A run in another tool's format, as `runopsy export` gives it. The result's `trace` is the document."""
    from runopsy_replay.use_cases import exchanging

    given, (project, name) = dict(locals()), _project_of(run)
    with exchanging.ExportRequest.spelt_as_fields():
        return exchanging.export(project, _request(exchanging.ExportRequest, given, run=name))
