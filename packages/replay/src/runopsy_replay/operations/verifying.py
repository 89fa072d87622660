"""Verify: the whole run as the prefix, today's code, and nothing live."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Literal

from runopsy_core.errors import RunopsyError
from runopsy_core.files.restore import first_state
from runopsy_core.run.records import Divergence, Uncompared
from runopsy_core.store.runs import Run
from runopsy_replay.comparing.assessment import Assessment
from runopsy_replay.comparing.endings import Baseline, replaced_results
from runopsy_replay.effects.gate import Rules
from runopsy_replay.forks.owner.fork import RunOptions, raise_if_unusable, run_fork
from runopsy_replay.isolation.backends import choose_isolation
from runopsy_replay.isolation.survey import survey
from runopsy_replay.planning.caveats import obstacle
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.text.ranges import steps_phrase
from runopsy_replay.text.terminal import clean
from runopsy_replay.views.outcome import describe_place


@dataclass(frozen=True)
class Verification:
    run: str
    """The id of the run that was verified."""
    status: Literal["ok", "partial", "diverged"]
    """`ok` when it went as recorded, `partial` when all that could be compared did, else `diverged`."""
    divergence: Divergence | None
    """The `step`, its `name`, the first differing `field`, and a `reason`."""
    replay: Run
    not_compared: list[Uncompared] = field(default_factory=list)
    tool_lines: int = 0
    """How many lines of the recorded output were taken to be tools' own, and so were not expected."""

    @property
    def replaced_results(self) -> list[int]:
        """The tools seen on the wire whose bodies gave another result, as one that prints the time does."""
        return replaced_results(self.replay)

    def document(self) -> dict[str, object]:
        """What `verify --json` prints."""
        names = ("run", "status", "divergence", "not_compared", "replaced_results", "tool_lines")
        return {name: getattr(self, name) for name in names} | {"replay": self.replay.id}

    def __str__(self) -> str:
        if self.divergence:
            return f"Run {self.run}: diverged at {describe_place(self.divergence)}: {clean(self.divergence['reason'])}"
        count = len(self.replay.steps)
        lines = [f"Run {self.run}: {self.status}. Today's code made the same {count:,} calls; nothing was performed."]
        if self.tool_lines:
            lines.append(f"It printed {self.tool_lines:,} fewer line(s), which are taken to be its tools' own.")
        if replaced := self.replaced_results:
            lines.append(
                f"The tools at {steps_phrase(replaced)} gave other results, and the model was given the recorded ones."
            )
        if self.not_compared:
            lines += ["Not compared:", *(f"  {clean(part['what'])}" for part in self.not_compared)]
        return "\n".join(lines)


def verify_spec(run: Run, isolation: str | None = None, timeout: float | None = None) -> ReplaySpec:
    """Raises if the run cannot be replayed here."""
    rules = Rules(network=False, tools=False)
    spec = ReplaySpec(run=run.id, isolation=choose_isolation(isolation), rules=rules, todays_code=True, timeout=timeout)
    if reason := obstacle(run, spec, survey(run)):
        raise RunopsyError(f"Run {run.id} cannot be replayed. {reason}")
    return spec


def baseline_of(source: Run, replay: Run, spec: ReplaySpec, run: Callable[[ReplaySpec], Run]) -> Baseline:
    """`run` makes a further replay. If nothing was edited, `replay` is one of the recorded code already."""

    def baseline(number: int) -> Run | None:
        host = survey(source)
        if host.drifted_code:
            return None
        if number == 0 and not host.changed_code and first_state(replay) == first_state(source):
            return replay
        again = run(verify_spec(source, spec.isolation, spec.timeout).model_copy(update={"todays_code": False}))
        return None if Assessment(source, again).departure else again

    return baseline


def verify_run(
    run: Run, isolation: str | None = None, timeout: float | None = None, echo: IO[str] | None = None
) -> Verification:
    spec, silent = verify_spec(run, isolation, timeout), RunOptions("verify", keep_workspace=False)
    replay = run_fork(run, spec, RunOptions("verify", echo, keep_workspace=False))
    raise_if_unusable(replay)
    found = Assessment(run, replay, baseline_of(run, replay, spec, lambda then: run_fork(run, then, silent)))
    if found.difference:
        return Verification(run.id, "diverged", found.difference, replay)
    status: Literal["ok", "partial"] = "partial" if found.not_compared else "ok"
    tool_lines = 0 if found.blind_spot else found.ending.tool_lines
    return Verification(run.id, status, None, replay, found.not_compared, tool_lines)
