"""The one verdict on a finished replay: whether it went as recorded and, if not, where it left the recording."""

from typing import NamedTuple

from runopsy_core.processes.running import Ended
from runopsy_core.run.identity import first_difference, without_more
from runopsy_core.run.records import Cause, Divergence, Entry, Stop, called_function, stop
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import Tree, error_text
from runopsy_replay.routing.gateway_prefix import prefix_type
from runopsy_replay.routing.spec import ReplaySpec

PROGRAM = "the program"


def at_end(name: str, old: Tree, new: Tree) -> Stop | None:
    found = first_difference(old, new, name)
    return found and stop("diverged", "ending", PROGRAM, str(found), field=found.field)


def gives_text(entry: Entry | None) -> bool:
    """What a command prints and a server answers may hold ids and times, which a function's value is not excused."""
    return not called_function(entry) or "served" in (entry or ())


class Outcome(NamedTuple):
    divergence: Divergence | None = None
    cause: Cause | None = None


def outcome_of(source: Run, replay: Run) -> Outcome:
    found = replay.divergence or replay.stop
    if found is None and replay.status == "interrupted":
        found = stop("interrupted", "fault", PROGRAM, "it was killed", field="status")
    if found is None or (found is replay.stop and _is_held_alike(source.stop, found)):
        return Outcome()
    return Outcome(place_of(found), found.get("cause"))


def place_of(found: Stop) -> Divergence:
    return Divergence(step=found["step"], name=found["name"], field=found.get("field"), reason=found["reason"])


def _is_held_alike(then: Stop | None, now: Stop) -> bool:
    """A run that was held went as recorded if it is held at the same call."""
    return then is not None and all(
        (held["status"], held["step"], held["name"]) == ("held", now["step"], now["name"]) for held in (then, now)
    )


def never_started(ended: Ended) -> Stop:
    reason = f"it did not start (exit {ended.exit_code}) {ended.stderr[-500:]}".strip()
    return stop("interrupted", "fault", PROGRAM, reason, field="entry")


def late_stop(source: Run, spec: ReplaySpec, fork: Run, ended: Ended | None, status: str, output: Tree) -> Stop | None:
    """What only shows once the program has ended."""
    if ended and ended.timed_out:
        reason = f"it was ended after the time limit of {spec.timeout:g} s"
        return stop("interrupted", "timeout", PROGRAM, reason, field="time")
    if ended is None or status == "interrupted":
        return None
    if fork.divergence:
        return None
    never_made = prefix_type(source).never_made
    if spec.at is None:
        return never_made(source, fork, None) or _other_ending(source, fork, status, output)
    if any(step.counterpart == spec.at for step in fork.steps):
        return None
    return never_made(source, fork, spec.at if spec.call_change else spec.at - 1)


def _other_ending(source: Run, fork: Run, status: str, output: Tree) -> Stop | None:
    if source.status in ("ok", "failed") and status != source.status:
        error = f" ({error_text(fork.error)})" if fork.error else ""
        return stop("diverged", "ending", PROGRAM, f"status: {source.status} -> {status}{error}", field="status")
    if source.error and fork.error and source.error["error"] != fork.error["error"]:
        reason = f"error: {source.error['error']} -> {fork.error['error']}"
        return stop("diverged", "ending", PROGRAM, reason, field="error")
    if not gives_text(fork.entry) and source.status == "ok":
        return at_end("output", without_more(source.output_tree), without_more(output))
    return None  # What may take a second replay to judge is left to `compare_endings`.
