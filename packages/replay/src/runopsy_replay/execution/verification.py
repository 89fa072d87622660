"""Verify: the whole run as the prefix, today's code, and nothing live."""

from dataclasses import dataclass
from typing import Any

from runopsy_core.errors import RunopsyError
from runopsy_core.model import Run
from runopsy_replay.effects.gate import Isolation, Rules
from runopsy_replay.execution import sandbox
from runopsy_replay.execution.fork import Surroundings, raise_if_unusable, run_fork
from runopsy_replay.execution.survey import survey
from runopsy_replay.planning.caveats import obstacle
from runopsy_replay.planning.plan import Order


@dataclass(frozen=True)
class Verification:
    run: str
    """The id of the run that was verified."""
    status: str
    """`ok` when it went as recorded, else `diverged`."""
    divergence: dict[str, Any] | None
    """The `step`, its `name`, the first differing `field`, and a `reason`."""
    replay: Run

    def __str__(self) -> str:
        from runopsy_replay.views.outcome import render_verification

        return render_verification(self)


def choose_isolation(wanted: str | None) -> Isolation:
    """The sandbox wherever it works, unless told otherwise."""
    if wanted not in (None, "sandbox", "guard"):
        raise RunopsyError(f"There is no isolation {wanted!r}; use sandbox or guard.")
    problem = None if wanted == "guard" else sandbox.problem()
    if wanted == "sandbox" and problem:
        raise RunopsyError(f"{problem}; or use --isolation guard.")
    return "guard" if wanted == "guard" or problem else "sandbox"


def verify_order(run: Run, isolation: str | None = None, timeout: float | None = None) -> Order:
    """Raises if the run cannot be replayed here."""
    rules = Rules(network=False, tools=False)
    order = Order(run=run.id, isolation=choose_isolation(isolation), rules=rules, todays_code=True, timeout=timeout)
    if reason := obstacle(run, order, survey(run)):
        raise RunopsyError(f"Run {run.id} cannot be replayed. {reason}")
    return order


def judge_replay(source: Run, replay: Run) -> Verification:
    stop = replay.notes.get("stop") or replay.notes.get("divergence")
    if stop is None and replay.status == "interrupted":
        stop = {"step": None, "name": "the program", "field": "status", "reason": "it was killed"}
    # A run that was held went as recorded if it is held at the same call.
    then = source.notes.get("stop", {})
    if (
        stop
        and source.status == replay.status == "held"
        and (then.get("step"), then.get("name")) == (stop["step"], stop["name"])
    ):
        stop = None
    divergence = stop and {key: stop.get(key) for key in ("step", "name", "field", "reason")}
    return Verification(source.id, "diverged" if stop else "ok", divergence, replay)


def verify_run(
    run: Run, around: Surroundings, isolation: str | None = None, timeout: float | None = None
) -> Verification:
    replay = run_fork(run, verify_order(run, isolation, timeout), around)
    raise_if_unusable(replay)
    return judge_replay(run, replay)
