"""Whether a replay went as recorded: `same`, `changed` or `errored`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from runopsy_core.identity import first_difference
from runopsy_core.model import Run
from runopsy_replay.execution.verification import judge_replay

STATUSES = ("same", "changed", "errored")
_PLACE = ("step", "name", "field", "reason")


@dataclass
class Result:
    name: str
    status: Literal["same", "changed", "errored"] = "errored"
    run: str | None = None
    title: str = ""
    replay: str | None = None
    first_difference: dict[str, Any] | None = None
    old_output: Any = None
    new_output: Any = None
    error: str | None = None
    held: list[dict[str, Any]] = field(default_factory=list)
    tokens: int = 0
    """Of live model calls."""
    seconds: float = 0.0


def judge(result: Result, source: Run, replay: Run, printed_then: Callable[[], str | None]) -> None:
    """`printed_then` gives what the recorded code prints when it is replayed, where that can be found out."""
    result.replay, result.new_output, result.held = replay.id, replay.output, replay.held
    live = (step for step in replay.steps if step.kind == "model" and step.source != "reused")
    result.tokens = sum(sum(step.fact("tokens", ())) for step in live)
    result.error = _new_failure(source, replay)
    divergence = replay.notes.get("divergence")
    found = {key: divergence.get(key) for key in _PLACE} if divergence else judge_replay(source, replay).divergence
    if found is None and result.error is None:
        found = _other_ending(source, replay) or _other_printing(source, replay, printed_then)
    result.first_difference = found
    result.status = "errored" if result.error else "changed" if found else "same"


def _new_failure(source: Run, replay: Run) -> str | None:
    stop = replay.notes.get("stop", {})
    if stop.get("unusable") or replay.status == "interrupted":
        return str(stop.get("reason", "it was killed"))
    if replay.status != "failed" or (source.status == "failed" and _kind(source) == _kind(replay)):
        return None
    if isinstance(error := replay.error, dict) and "error" in error:
        return f"{error['error']}: {error.get('message', '')}".removesuffix(": ")
    return f"it exited with {replay.ending.get('exit_code', 'an error')}"


def _kind(run: Run) -> Any:
    return run.error.get("error") if isinstance(run.error, dict) else None


def _at_end(name: str, old: Any, new: Any) -> dict[str, Any] | None:
    found = first_difference(old, new, name)
    return found and {"step": None, "name": "the program", "field": found.field, "reason": str(found)}


def _other_ending(source: Run, replay: Run) -> dict[str, Any] | None:
    if not source.status == replay.status == "failed":
        return None
    codes = (run.ending.get("exit_code") for run in (source, replay))
    return _at_end("error", source.error, replay.error) or _at_end("exit_code", *codes)


def _other_printing(source: Run, replay: Run, printed_then: Callable[[], str | None]) -> dict[str, Any] | None:
    """A recorded command's output also holds what its tools printed, and in a replay they do not run."""
    old, new = source.output or "", replay.output or ""
    if source.entry.get("kind") != "command" or source.status not in ("ok", "failed") or old == new:
        return None
    remaining = iter(old)
    if any(step.kind == "tool" for step in source.steps) and all(letter in remaining for letter in new):
        if (expected := printed_then()) is None:
            remaining = iter(old.splitlines())
            expected = new if all(line in remaining for line in new.splitlines()) else old
        old = expected
    return _at_end("output", old, new)
