"""Whether a replay went as recorded: `same`, `changed` or `errored`."""

from typing import Any

from runopsy_core.records import Divergence
from runopsy_core.store import Run
from runopsy_replay.forks.parent.ending import Baseline, compare_endings
from runopsy_replay.forks.parent.outcome import outcome_of, place_of
from runopsy_replay.planning.costs import spending
from runopsy_replay.suites import behaviour
from runopsy_replay.suites.records import ItemResult


def judge(result: ItemResult, source: Run, replay: Run, baseline: Baseline, *, by_behaviour: bool = False) -> None:
    """With `by_behaviour`, what was sent to the model does not count: only the other calls, and the ending."""
    result["replay"], result["new_output"], result["held"] = replay.id, replay.output, replay.held
    result["tokens"], result["cost"] = spending(replay)
    error = result["error"] = _new_failure(source, replay)
    found = outcome_of(source, replay).divergence
    result["prompt_changed"] = _is_in_prompt(source, replay, found)
    if found and by_behaviour and replay.status in ("ok", "failed") and not error:
        found = behaviour.other_calls(source, replay) or behaviour.other_result(source, replay)
    if found is None and error is None:
        ending = compare_endings(source, replay, baseline)
        result["not_compared"] = ending.not_compared
        late = ending.difference or ending.unsteady_output
        found = late and place_of(late)
    result["first_difference"] = found
    result["status"] = "errored" if error else "changed" if found else "same"


def _is_in_prompt(source: Run, replay: Run, found: Divergence | None) -> bool:
    return bool(found and any(edit.step.index == found["step"] for edit in behaviour.prompt_edits(source, replay)))


def _new_failure(source: Run, replay: Run) -> str | None:
    if replay.status == "interrupted" or (replay.stop and replay.stop.get("cause") == "unusable"):
        return replay.stop["reason"] if replay.stop else "it was killed"
    if replay.status != "failed" or (source.status == "failed" and _kind(source) == _kind(replay)):
        return None
    if isinstance(error := replay.error, dict) and "error" in error:
        return f"{error['error']}: {error.get('message', '')}".removesuffix(": ")
    return f"it exited with {replay.ending.get('exit_code', 'an error')}"


def _kind(run: Run) -> Any:
    return run.error.get("error") if isinstance(run.error, dict) else None
