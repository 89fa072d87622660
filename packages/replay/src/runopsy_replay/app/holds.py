"""The call that a fork stopped at, beside the nearest one that was recorded."""

import contextlib
from dataclasses import dataclass

from runopsy_core.errors import RunopsyError
from runopsy_core.model import Step
from runopsy_core.records import NearestCall, Stop
from runopsy_core.store import Run
from runopsy_replay.operations.going_on import continuations
from runopsy_replay.pages.page import Section
from runopsy_replay.pages.texts import as_text, side_by_side


@dataclass
class Hold:
    stop: Stop
    step: Step | None
    """None for something that passed no seam, from which a fork cannot go on."""
    nearest: NearestCall | None = None
    arguments: Section | None = None
    recorded_result: str | None = None
    command: str | None = None


def hold_of(run: Run) -> Hold | None:
    if run.status != "held" or not (stop := run.stop):
        return None
    if (step := run.by_index.get(stop["step"] or 0)) is None:
        return Hold(stop, None)
    hold = Hold(stop, step, arguments=Section("Arguments", as_text(step.args)), command=continuations(run)["stub"])
    if nearest := step.facts.get("nearest"):
        with contextlib.suppress(RunopsyError):
            recorded = run.store.load(nearest["run"]).step(nearest["step"])
            hold.nearest = nearest
            hold.arguments = Section("Arguments", side_by_side(as_text(recorded.args), as_text(step.args)))
            hold.recorded_result = as_text(recorded.result) if recorded.has_result else None
    return hold
