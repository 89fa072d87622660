"""Runs the pipeline as a recorded run. Resuming is a replay of the last one about the same bug."""

import contextlib
import copy
from collections.abc import Iterable, Iterator
from pathlib import Path

from runopsy_adapter import calls, wire
from runopsy_adapter.recording import hooks
from runopsy_adapter.recording.recorder import Recorder
from runopsy_adapter.recording.session import outcome
from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.run.model import Step
from runopsy_core.run.records import called_function
from runopsy_core.secrets.redaction import Redactor, from_environment
from runopsy_core.store.runs import Run, Store
from runopsy_core.store.writer import RunWriter
from runopsy_core.values.decoding import decode
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import contains_tag
from runopsy_replay.effects.gate import Rules
from runopsy_replay.fix.request import STAGES, FixRequest
from runopsy_replay.fix.results import Results
from runopsy_replay.fix.workspace import remove_scratch
from runopsy_replay.operations.stages import Program, stages_entry
from runopsy_replay.replaying.replayer import Replayer
from runopsy_replay.routing.spec import ReplaySpec

_START_AGAIN = "add --fresh to start again"


def request_of(run: Run) -> FixRequest | None:
    """What a run of the pipeline, or a fork of one, was asked. None for any other run."""
    if (entry := called_function(run.entry)) is None or entry["target"] != Program.FIX:
        return None
    try:
        return FixRequest.model_validate(decode(from_environment(entry["kwargs"]["request"])))
    except (ValueError, KeyError, TypeError):
        raise RunopsyError(f"Run {run.id} does not say what it was asked to do; run `runopsy fix` again.") from None


def stage_steps(run: Run | None) -> dict[str, Step]:
    return {step.name: step for step in (run.steps if run else ()) if step.parent is None and step.name in STAGES}


def finished(run: Run | None) -> Results:
    return {name: step.result for name, step in stage_steps(run).items() if step.status == "ok"}


def earlier_runs(store: Store, request: FixRequest | None) -> list[str]:
    """About this bug, or with None any bug, newest first."""
    keys = ((summary.id, summary.job) for summary in store.summaries())
    return [run_id for run_id, key in keys if key and (request is None or key == request.key)]


def runs_with_report(store: Store, request: FixRequest) -> list[str]:
    """About this report, whatever the repro command and HEAD were."""
    runs = ((run_id, request_of(store.load(run_id))) for run_id in earlier_runs(store, None))
    return [run_id for run_id, asked in runs if asked and (asked.root, asked.report) == (request.root, request.report)]


def furthest_run(store: Store, runs: list[str]) -> Run | None:
    """The newest that did any work. One that only replayed may have been ended before it had replayed all."""
    for run_id in runs:
        try:
            run = store.load(run_id)
            results = [step.result_tree for step in run.steps]
            whole = not any(gap.damage for gap in run.gaps) and not contains_tag(results, "missing") and run.lineage
        except RunopsyError as error:
            raise RunopsyError(
                f"The saved state cannot be read. {str(error).rstrip('.')}; or {_START_AGAIN}."
            ) from None
        if not whole:
            raise RunopsyError(f"The saved state in run {run_id} is damaged; {_START_AGAIN}.")
        if run.parent is None or run.status == "running" or any(step.source == "live" for step in run.steps):
            return run
    return None


def check_idle(store: Store, runs: list[str]) -> None:
    if running := [run.id for run in store.summaries() if run.id in runs and run.status == "running"]:
        raise Refused(f"Run {running[0]} is working on this bug now; wait for it, or see `runopsy fix --status`.")


def _is_worth_serving(step: Step) -> bool:
    """A refused request was not paid for, and must be made again. So must one that a web page answered."""
    if step.kind != "model":
        return True
    return step.status == "ok" and bool(step.facts.get("tokens") or wire.read_reply(step.about, step.result_tree).text)


def _resume(writer: RunWriter, source: Run, servable: Iterable[Step]) -> Replayer:
    """What was finished is served, in any order, and the rest is performed: only for approved work.

    A step that raised runs again; those inside it do not.
    """
    kept = Run(source.store, source.header, source.vault)
    kept.notes, kept.values = source.notes, source.values
    kept.steps = [copy.copy(step) for step in servable]
    for step in kept.steps:
        if step.status == "error":
            step.status = "in_doubt"
    replayer = Replayer(
        writer, kept, ReplaySpec(run=source.id, isolation="guard", strict=False, rules=Rules(allow=["*"]))
    )
    replayer.playhead.forked = True
    return replayer


@contextlib.contextmanager
def recording(
    store: Store, request: FixRequest, redactor: Redactor, source: Run | None, redo: str | None, results: Results
) -> Iterator[str]:
    """Only for an approved request: what `source` cannot answer runs live. Gives the new run's id."""
    hooks.install()
    at = stage_steps(source).get(redo or "")
    entry = stages_entry(Program.FIX, Path(request.root, request.folder), {"request": request.model_dump(mode="json")})
    title = f"fix {request.key} " + request.report.partition("\n")[0]
    writer = store.create_run(
        "stages", redactor, title=title, entry=entry, job=request.key, parent=source and source.id, at=at and at.index
    )
    handler: Recorder | Replayer = Recorder(writer)
    error = None
    try:
        if source is not None:
            servable = (
                step for step in source.steps if _is_worth_serving(step) and not (at and step.index >= at.index)
            )
            handler = _resume(writer, source, servable)
        with calls.at(calls.CallContext(handler)):
            yield writer.id
    except BaseException as raised:
        error = raised
        if isinstance(raised, calls.Halt):
            raise RunopsyError(f"The saved state cannot be resumed ({raised}); {_START_AGAIN}.") from None
        raise
    finally:
        handler.close()
        status, tree = outcome(error)
        with contextlib.closing(writer):
            writer.end(status, output=None if error else encode(results), error=tree)


def sweep(store: Store) -> None:
    """Remove the clones and worktrees that killed runs of the pipeline left."""
    for run in store.summaries():
        if run.status == "interrupted" and run.job:
            remove_scratch(run.id)
