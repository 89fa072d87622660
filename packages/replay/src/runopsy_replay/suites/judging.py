"""Whether a replay went as recorded: `same`, `changed` or `errored`."""

from collections.abc import Callable
from typing import Any

from runopsy_core.records import Stop, called_function
from runopsy_core.store import Run
from runopsy_replay.forks.parent.outcome import at_end, outcome_of, place_of
from runopsy_replay.suites.records import ItemResult


def judge(result: ItemResult, source: Run, replay: Run, printed_then: Callable[[], str | None]) -> None:
    """`printed_then` gives what the recorded code prints when it is replayed, where that can be found out."""
    result["replay"], result["new_output"], result["held"] = replay.id, replay.output, replay.held
    result["tokens"] = sum(step.tokens for step in replay.steps if step.source != "reused")
    error = result["error"] = _new_failure(source, replay)
    found = outcome_of(source, replay).divergence
    if found is None and error is None:
        late = _other_ending(source, replay) or _other_printing(source, replay, printed_then)
        found = late and place_of(late)
    result["first_difference"] = found
    result["status"] = "errored" if error else "changed" if found else "same"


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


def _other_ending(source: Run, replay: Run) -> Stop | None:
    if not source.status == replay.status == "failed":
        return None
    codes = (run.ending.get("exit_code") for run in (source, replay))
    return at_end("error", source.error, replay.error) or at_end("exit_code", *codes)


def _other_printing(source: Run, replay: Run, printed_then: Callable[[], str | None]) -> Stop | None:
    """A recorded command's output also holds what its tools printed, and in a replay they do not run."""
    old, new = source.output or "", replay.output or ""
    if called_function(source.entry) or source.status not in ("ok", "failed") or old == new:
        return None
    remaining = iter(old)
    if any(step.kind == "tool" for step in source.steps) and all(letter in remaining for letter in new):
        if (expected := printed_then()) is None:
            remaining = iter(old.splitlines())
            expected = new if all(line in remaining for line in new.splitlines()) else old
        old = expected
    return at_end("output", old, new)
