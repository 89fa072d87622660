"""One assessment of a replay against its recording. `verify`, suites, bundles and `fix` put it into their own words."""

import functools
import re
from dataclasses import dataclass
from typing import Any

from runopsy_core.run.records import Cause, Divergence, Uncompared
from runopsy_core.store.runs import Run
from runopsy_replay.comparing.endings import Baseline, Ending, compare_endings
from runopsy_replay.forks.owner.outcome import outcome_of, place_of
from runopsy_replay.routing.prefix import replayable

_TARGET = re.compile(r"[\w.-]+:\d{1,5}\b|(?<=`)[^`\s]+|(?<= )/[^\s,;]+")
"""An address, a program or a path, as a gap and a refusal name it."""


def _error_type(run: Run) -> Any:
    return run.error.get("error") if isinstance(run.error, dict) else None


@dataclass
class Assessment:
    """Each part is worked out when it is first asked for, since the ending may take a second replay."""

    source: Run
    replay: Run
    baseline: Baseline = lambda number: None

    @property
    def departure(self) -> Divergence | None:
        """Where the replay's calls, its status or its returned value left the recording."""
        return outcome_of(self.source, self.replay).divergence

    @functools.cached_property
    def blind_spot(self) -> Uncompared | None:
        """Where the isolation refused what the recording did too, unseen. Nothing after that was compared."""
        found = self.departure
        if found is None or self.departure_cause != "escape":
            return None
        step = self.replay.by_index.get(found["step"] or 0)
        recorded, targets = step.counterpart if step else None, set(_TARGET.findall(found["reason"]))
        for gap in self.source.gaps:
            named = set(_TARGET.findall(gap.why))
            if targets & named or (recorded and gap.step == recorded and not (targets and named)):
                return Uncompared(step=recorded, what=f"all that follows a gap in the recording: {gap.why}")
        return None

    @property
    def departure_cause(self) -> Cause | None:
        return outcome_of(self.source, self.replay).cause

    @functools.cached_property
    def ending(self) -> Ending:
        return compare_endings(self.source, self.replay, self.baseline)

    @property
    def difference(self) -> Divergence | None:
        """The first difference of any kind that today's code made."""
        if self.blind_spot:
            return None
        return self.departure or (place_of(late) if (late := self.ending.difference) else None)

    @property
    def not_compared(self) -> list[Uncompared]:
        confounds = [Uncompared(step=it["step"], what=it["message"]) for it in self.replay.confounds]
        return [*([self.blind_spot] if self.blind_spot else self.ending.not_compared), *confounds]

    @property
    def new_failure(self) -> str | None:
        """How the replay failed, unless the recording failed with the same type of error."""
        source, replay = self.source, self.replay
        if replay.status == "interrupted" or (replay.stop and replay.stop.get("cause") == "unusable"):
            return replay.stop["reason"] if replay.stop else "it was killed"
        if replay.status != "failed" or (source.status == "failed" and _error_type(source) == _error_type(replay)):
            return None
        if isinstance(error := replay.error, dict) and "error" in error:
            return f"{error['error']}: {error.get('message', '')}".removesuffix(": ")
        return f"it exited with {replay.ending.get('exit_code', 'an error')}"

    @property
    def needs_model(self) -> bool:
        """Whether it stopped at a new request, which only a live model can answer."""
        stop = self.replay.stop
        if not (stop and stop["step"] and stop.get("cause") == "offline"):
            return False
        return self.replay.step(stop["step"]).kind == "model"

    @property
    def first_step_never_made(self) -> int | None:
        """Behind the gateway a failure is only an exit code, which a missing dependency gives as well, but earlier."""
        replay = self.replay
        has_new_calls = any(not (step.counterpart or step.is_wire) for step in replay.steps)
        return replay.divergence["step"] if replay.header.gateway and replay.divergence and not has_new_calls else None

    @property
    def went_past_the_failure(self) -> bool:
        """A recording ends at its crash, so code without the bug goes on to a call that has no answer."""
        replay = self.replay
        held = replay.by_index.get(replay.stop["step"] or 0) if replay.stop and replay.status == "held" else None
        if held is None or held.parent or held.counterpart:
            return False
        recorded = [step for step in replayable(self.source) if step.parent is None]
        if recorded and recorded[-1].status != "ok":
            recorded.pop()  # The call that failed: good code may well make another in its place.
        return {step.index for step in recorded} <= {step.counterpart for step in replay.steps}

    @property
    def repeated_results(self) -> frozenset[int]:
        """The tools seen on the wire whose bodies gave the recorded result."""
        heard = (step for step in self.replay.steps if step.is_wire and "heard_by" in step.facts)
        return frozenset(step.counterpart for step in heard if step.counterpart and not step.facts.get("body_differed"))

    @property
    def live_reads(self) -> list[str]:
        sent = (step for step in self.replay.steps if step.source == "live" and step.status != "held")
        return sorted({step.name for step in sent if step.kind == "http"})
