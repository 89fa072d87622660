"""Replays items on workers. Whatever goes wrong with one item is that item's result."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from runopsy_core import disk
from runopsy_core.errors import RunopsyError, describe_os_error
from runopsy_core.run.records import Divergence, Uncompared
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.runs import Run
from runopsy_replay.comparing.assessment import Assessment
from runopsy_replay.comparing.checks import Judge
from runopsy_replay.effects.gate import Rules
from runopsy_replay.experiments.opinion_costs import MeteredJudge
from runopsy_replay.forks.owner.fork import RunOptions
from runopsy_replay.forks.owner.outcome import place_of
from runopsy_replay.operations.project import Project
from runopsy_replay.operations.verifying import baseline_of, verify_spec
from runopsy_replay.planning.costs import spending, total_cost
from runopsy_replay.replaying.metering import Charge
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.suites import behaviour
from runopsy_replay.suites.controls import run_controls
from runopsy_replay.suites.items import Item, Opened, open_item
from runopsy_replay.suites.records import ItemResult
from runopsy_replay.workers import ClusterLost, Workers

SpecFor = Callable[[Run], ReplaySpec]


def judge(result: ItemResult, assessment: Assessment, *, by_behaviour: bool = False) -> None:
    """With `by_behaviour`, what was sent to the model does not count: only the other calls, and the ending."""
    source, replay = assessment.source, assessment.replay
    result["replay"], result["new_output"], result["held"] = replay.id, replay.output, replay.held
    result["tokens"], result["cost"] = spending(replay)
    error = result["error"] = assessment.new_failure
    found = assessment.departure
    result["prompt_changed"] = _is_in_prompt(source, replay, found)
    if assessment.blind_spot:
        found = None
    elif found and by_behaviour and replay.status in ("ok", "failed") and not error:
        found = behaviour.other_calls(source, replay) or behaviour.other_result(source, replay)
    if found is None and error is None:
        late = None if assessment.blind_spot else assessment.ending.difference
        found, result["not_compared"] = late and place_of(late), [] if late else assessment.not_compared
    result["first_difference"] = found
    result["status"] = "errored" if error else "changed" if found else "partial" if result["not_compared"] else "same"


def _is_in_prompt(source: Run, replay: Run, found: Divergence | None) -> bool:
    return bool(found and any(edit.step.index == found["step"] for edit in behaviour.prompt_edits(source, replay)))


def offline_spec(run: Run, isolation: str | None = None, timeout: float | None = None) -> ReplaySpec:
    """As `verify`, but a call that differs goes on to the gate, which has only recorded answers to give."""
    return verify_spec(run, isolation, timeout).model_copy(update={"strict": False})


def describe_failure(error: Exception) -> str:
    if isinstance(error, OSError):
        return describe_os_error(error)
    return Redactor().text(str(error) if isinstance(error, RunopsyError) else f"{type(error).__name__}: {error}")


def replay_items(
    project: Project, items: Iterable[Item], workers: Workers, spec_for: SpecFor, check: str | None = None
) -> Iterator[ItemResult]:
    """Each item's result, as it ends. `spec_for` gives offline specs, or those of an approved plan."""

    checker = Judge(check, str(project.folder), None, workers.stopping.is_set, project.store, needs_scripts=True)

    def replay(item: Item) -> ItemResult:
        began = time.monotonic()
        unknown: Any = dict.fromkeys(ItemResult.__annotations__)
        result: ItemResult = unknown | {"name": item.name, "run": item.run, "title": "", "held": [], "tokens": 0}
        result.update({"not_compared": [], "controls": [], "noise": False, "prompt_changed": False})
        try:
            _replay(result, open_item(item, project), workers, spec_for, checker)
        except ClusterLost:
            raise
        except Exception as error:
            result["status"], result["error"] = "errored", describe_failure(error)
        result["seconds"] = round(time.monotonic() - began, 3)
        return result

    for _, future in workers.completed(replay, items):
        yield future.result()


def _replay(result: ItemResult, opened: Opened, workers: Workers, spec_for: SpecFor, checker: Judge) -> None:
    source = opened.run
    result["run"], result["title"], result["old_output"] = source.id, source.header.title, source.output
    spec = spec_for(source)
    options = RunOptions(kind="verify", keep_workspace=False, environment=opened.environment(spec))
    replay = workers.run_fork(source, spec, replace(options, keep_workspace=checker.check is not None))
    baseline = baseline_of(source, replay, spec, lambda then: workers.run_fork(source, then, options))
    judge(result, Assessment(source, replay, baseline), by_behaviour=spec.rules.network)
    may_be_noise = spec.rules.network and result["status"] == "changed" and result["tokens"] and not replay.stop
    if may_be_noise and behaviour.has_the_same_effects(source, replay, spec):
        _discount_noise(
            result, replay, *run_controls(source, replay, spec, lambda it: workers.run_fork(source, it, options))
        )
    if checker.check:
        try:
            _check(result, replay, checker._replace(timeout=spec.timeout), spec.rules)
        finally:
            disk.remove_tree(replay.store.workspace_folder(replay.id))


def _discount_noise(result: ItemResult, replay: Run, controls: list[Run], is_noise: bool) -> None:
    paid = [spending(run) for run in (replay, *controls)]
    result["tokens"], result["cost"] = sum(it.tokens for it in paid), total_cost(it.cost for it in paid)
    result["controls"], result["noise"] = [control.id for control in controls], is_noise
    if is_noise and (found := result["first_difference"]):
        what = f"{found['reason'][:200]}, since it varies as much without the edit"
        result["status"], result["first_difference"] = "same", None
        result["not_compared"] = [*result.get("not_compared", ()), Uncompared(step=found["step"], what=what)]


def _check(result: ItemResult, replay: Run, checker: Judge, rules: Rules) -> None:
    """A model that judges is asked within what the replay has left of the item's ceiling."""
    if result["status"] == "errored" or replay.status not in ("ok", "failed"):
        return
    tokens_left = (rules.max_tokens or sys.maxsize) - result["tokens"]
    room = Charge(tokens_left, (rules.max_cost or math.inf) - (result.get("cost") or 0.0))
    (outcome, detail, _), charge = MeteredJudge(checker, replay, counts_cost=rules.max_cost is not None)(replay, room)
    result["check"] = "check_error" if outcome == "ceiling" else outcome
    if rules.max_tokens or rules.max_cost:
        result["tokens"], result["cost"] = (
            result["tokens"] + charge.tokens,
            total_cost([result.get("cost"), charge.cost]),
        )
    if result["check"] != "passed":
        said = "the check failed" if result["check"] == "failed" else "the check could not be run"
        result["status"], result["error"] = "errored", Redactor().text(f"{said}: {detail}")
