"""Plan a fork, an experiment or a search, and execute any approved plan."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any

from runopsy_core.errors import RunopsyError, describe_os_error
from runopsy_core.store.runs import Run
from runopsy_replay.experiments.requests import BlameRequest, Sampling
from runopsy_replay.forks.owner.fork import RunOptions
from runopsy_replay.operations.applying import SAMPLED, apply_plan
from runopsy_replay.operations.project import Project
from runopsy_replay.operations.proposing import listed_changes, make_spec, propose
from runopsy_replay.operations.requests import ForkRules, Option, Spread
from runopsy_replay.planning import changes
from runopsy_replay.planning.documents import Document
from runopsy_replay.planning.plan import Plan
from runopsy_replay.text import typed
from runopsy_replay.text.progress import Meter, silent

if TYPE_CHECKING:
    from runopsy_replay.experiments.findings import Report
    from runopsy_replay.experiments.plans import BlamePlan, ExperimentPlan

_MAX_FILE_BYTES = 100 << 20
"""As for a file in a checkpoint."""


def read_sources(files: Mapping[str, str | os.PathLike[str]]) -> dict[str, bytes]:
    """For each `--file PATH=SOURCE`, the content of SOURCE."""
    contents = {}
    for path, origin in files.items():
        try:
            with open(origin, "rb") as file:
                contents[path] = file.read(_MAX_FILE_BYTES + 1)  # With a size, since it may be a pipe or a device.
        except OSError as error:
            raise RunopsyError(f"Cannot read the source of --file: {describe_os_error(error)}.") from None
        if len(contents[path]) > _MAX_FILE_BYTES:
            most = f"{_MAX_FILE_BYTES >> 20} MiB"
            raise RunopsyError(f"{origin} is over the {most} that a plan holds; give a smaller file.")
    return contents


def _change(said: str, metavar: str | tuple[str, ...] | None = None, read: Callable[[str], Any] = str) -> Option:
    return Option(said, metavar, read, "the change (with none, the step just runs live again)")


class ForkRequest(Sampling, ForkRules):
    """With `samples`, or several models, it asks for an experiment."""

    run: Annotated[
        list[str],
        Option("a run's id, its first characters, or `last`; several make one experiment", "RUN", is_positional=True),
    ] = []
    dataset: Annotated[str | None, Option("make one experiment over the runs of this dataset", "NAME")] = None
    at: Annotated[int | str, Option("the step to fork at: its number, its name, or NAME#N", "STEP")]
    result: Annotated[Any, _change("the step returns this, and is not performed", "JSON", typed.json_value)] = None
    """Counts whenever it is given, since null is a result too."""
    result_from: Annotated[str | None, _change("the step returns what the step RUN:STEP did", "RUN:STEP")] = None
    merge: Annotated[
        dict[str, Any] | None, _change("the step returns its result with these keys changed", "JSON", typed.json_object)
    ] = None
    error: Annotated[str | None, _change("the step raises this, such as 'TimeoutError: slow'", "TEXT")] = None
    args: Annotated[dict[str, Any] | None, _change("the step gets these arguments", "JSON", typed.json_object)] = None
    model: Annotated[
        list[str], _change("use this model from the step on; several are compared in an experiment", "NAME")
    ] = []
    system: Annotated[str | None, _change("use this system prompt from the step on", "TEXT")] = None
    system_append: Annotated[list[str], _change("add this to the system prompt", "TEXT")] = []
    system_replace: Annotated[
        list[tuple[str, str]], _change("put NEW for OLD in the system prompt, which must hold OLD", ("OLD", "NEW"))
    ] = []
    message: Annotated[str | None, _change("replace the user's latest message before the step", "TEXT")] = None
    file: Annotated[
        dict[str, str], _change("the workspace's PATH has the content of the file SOURCE", "PATH=SOURCE", typed.pair)
    ] = {}
    code: Annotated[bool, _change("run today's code, as after an edit, and not the recorded")] = False
    resample: Annotated[bool, _change("change nothing, and run the step live")] = False

    def _changes(self, source: Run) -> Iterator[changes.Change]:
        if "result" in self.model_fields_set:
            yield changes.Result(self.result)
        if self.result_from is not None:
            name, _, index = self.result_from.partition(":")
            if not (name and index):
                raise RunopsyError(f"--result-from takes RUN:STEP, as in last:3, not {self.result_from!r}.")
            yield changes.borrowed(source.store.load(name).find(index))
        if self.merge is not None:
            yield changes.Result(merge=self.merge)
        if self.args is not None:
            yield changes.Args(**self.args)
        if self.error is not None:
            yield changes.Error(self.error)
        yield from map(changes.Model, self.model)
        if self.system is not None:
            yield changes.System(self.system)
        if self.message is not None:
            yield changes.Message(self.message)
        yield from (changes.System(replace=pair) for pair in self.system_replace)
        yield from (changes.System(append=text) for text in self.system_append)
        yield from (changes.File(path, content) for path, content in read_sources(self.file).items())
        if self.code:
            yield changes.Code()
        if self.resample:
            yield changes.Resample()


Changes = changes.Change | Iterable[changes.Change] | None


def plan_fork(project: Project, request: ForkRequest, source: Run | None = None, change: Changes = None) -> Plan:
    """`source` is the one run, if the caller has it already. Python gives its changes as objects."""
    if request.dataset is not None or len(request.run) > 1:
        return _plan_for_many(project, request, listed_changes(change))
    if not request.run:
        raise RunopsyError("Name the run to fork, such as `last`; `runopsy runs` lists them.")
    return _plan_for_one(project, request, source or project.store.load(request.run[0]), change)


def _plan_for_many(project: Project, request: ForkRequest, change: Changes) -> "ExperimentPlan":
    from runopsy_replay.experiments.plans import ExperimentPlan
    from runopsy_replay.experiments.proposal import pooled
    from runopsy_replay.suites.items import open_item, select

    if not request.samples and len(set(request.model)) < 2:
        raise RunopsyError("Several runs make one experiment; add --samples N.")
    parts = []
    for item in select(project, request.run, request.dataset):
        opened = open_item(item, project)
        part = _plan_for_one(project, request, opened.run, change)
        assert isinstance(part, ExperimentPlan)
        parts.append(part.model_copy(update={"environment": opened.environment(part)}))
    return pooled(parts, project.store, request)


def _plan_for_one(project: Project, request: ForkRequest, source: Run, change: Changes) -> Plan:
    made = [*request._changes(source), *listed_changes(change)]
    models = [it for it in made if isinstance(it, changes.Model)]
    names = [model.data["value"] for model in models]
    made = [it for it in made if not isinstance(it, changes.Model) or it is models[0]]
    if request.samples or len(set(names)) > 1:
        from runopsy_replay.experiments.proposal import propose_experiment

        rules = request.model_copy(update={"on_hold": request.on_hold or "stub"})
        return propose_experiment(project, source, make_spec(project, source, request.at, made, rules), request, names)
    if request.any_check or request.max_tokens or request.max_cost or request.stop_early:
        raise RunopsyError(
            "--check, --max-tokens, --max-cost and --stop-early belong to an experiment; add --samples N."
        )
    return propose(project, source, make_spec(project, source, request.at, made, request))


def plan_blame(project: Project, request: BlameRequest, good: Run | None = None) -> "BlamePlan":
    from runopsy_replay.experiments.proposal import propose_blame

    good = good or (project.store.load(request.good) if request.good else None)
    return propose_blame(project, project.store.load(request.run), good, request)


@dataclasses.dataclass(frozen=True)
class Execution:
    """Around an approved plan: who confirms it, where it runs and what is shown meanwhile."""

    confirm: Callable[[Callable[[bool], str]], None] = lambda shown: None
    """Is given the plan's text, and raises `Refused` to decline."""
    fork: RunOptions = dataclasses.field(default_factory=RunOptions)
    spread: Spread = dataclasses.field(default_factory=Spread)
    meter: Meter = silent
    max_tokens: int | None = None
    """For one fork: a ceiling that the approval adds to the plan."""


def execute_plan(project: Project, document: Document, around: Execution) -> "Run | Report":
    """The fork, or the report of an experiment or a search."""
    if document.get("kind") not in SAMPLED:
        return apply_plan(project, document, lambda plan: around.confirm(plan.text), around.fork, around.max_tokens)
    from runopsy_replay.experiments.running import run_sampled
    from runopsy_replay.workers import open_workers

    with open_workers(around.spread.jobs, around.spread.scheduler) as workers:
        return run_sampled(
            project,
            document,
            lambda plan, done: around.confirm(lambda colour: plan.text(colour, done)),
            workers,
            around.meter,
        )
