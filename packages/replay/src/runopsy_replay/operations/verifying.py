"""Verify: the whole run as the prefix, today's code, and nothing live."""

from dataclasses import dataclass
from typing import IO

from runopsy_core.errors import RunopsyError
from runopsy_core.records import Divergence
from runopsy_core.store import Run
from runopsy_replay.effects.gate import Rules
from runopsy_replay.forks.parent.fork import RunOptions, raise_if_unusable, run_fork
from runopsy_replay.forks.parent.outcome import outcome_of
from runopsy_replay.isolation.sandbox import choose_isolation
from runopsy_replay.isolation.survey import survey
from runopsy_replay.operations.render_outcome import describe_place
from runopsy_replay.planning.caveats import obstacle
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.text.terminal import clean


@dataclass(frozen=True)
class Verification:
    run: str
    """The id of the run that was verified."""
    status: str
    """`ok` when it went as recorded, else `diverged`."""
    divergence: Divergence | None
    """The `step`, its `name`, the first differing `field`, and a `reason`."""
    replay: Run

    def __str__(self) -> str:
        if self.divergence:
            return f"Run {self.run}: diverged at {describe_place(self.divergence)}: {clean(self.divergence['reason'])}"
        count = len(self.replay.steps)
        return f"Run {self.run}: ok. Today's code made the same {count:,} calls; nothing was performed."


def verify_spec(run: Run, isolation: str | None = None, timeout: float | None = None) -> ReplaySpec:
    """Raises if the run cannot be replayed here."""
    rules = Rules(network=False, tools=False)
    spec = ReplaySpec(run=run.id, isolation=choose_isolation(isolation), rules=rules, todays_code=True, timeout=timeout)
    if reason := obstacle(run, spec, survey(run)):
        raise RunopsyError(f"Run {run.id} cannot be replayed. {reason}")
    return spec


def verify_run(
    run: Run, isolation: str | None = None, timeout: float | None = None, echo: IO[str] | None = None
) -> Verification:
    replay = run_fork(run, verify_spec(run, isolation, timeout), RunOptions("verify", echo, keep_workspace=False))
    raise_if_unusable(replay)
    divergence = outcome_of(run, replay).divergence
    return Verification(run.id, "diverged" if divergence else "ok", divergence, replay)
