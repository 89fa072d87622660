"""The call that a fork stopped at, beside the nearest one that was recorded."""

import contextlib
from dataclasses import dataclass

from runopsy_core.errors import RunopsyError
from runopsy_core.run.model import Step
from runopsy_core.run.records import NearestCall, Stop
from runopsy_core.store.runs import Run
from runopsy_replay.pages.page import Section
from runopsy_replay.pages.texts import as_text, side_by_side
from runopsy_replay.views.going_on import continuations


@dataclass
class ShownHold:
    stop: Stop
    step: Step | None
    """None for something that passed no seam, from which a fork cannot go on."""
    nearest: NearestCall | None = None
    arguments: Section | None = None
    recorded_result: str | None = None
    command: str | None = None


def hold_of(run: Run) -> ShownHold | None:
    if run.status != "held" or not (stop := run.stop):
        return None
    if (step := run.by_index.get(stop["step"] or 0)) is None:
        return ShownHold(stop, None)
    hold = ShownHold(stop, step, arguments=Section("Arguments", as_text(step.args)), command=continuations(run)["stub"])
    if nearest := step.facts.get("nearest"):
        with contextlib.suppress(RunopsyError):
            recorded = run.store.load(nearest["run"]).step(nearest["step"])
            hold.nearest = nearest
            hold.arguments = Section("Arguments", side_by_side(as_text(recorded.args), as_text(step.args)))
            hold.recorded_result = as_text(recorded.result) if recorded.has_result else None
    return hold
