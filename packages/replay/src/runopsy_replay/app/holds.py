"""The call that a fork stopped at: beside the nearest one that was recorded, or with the run that has made it."""

import contextlib
from dataclasses import dataclass

from runopsy_core.errors import RunopsyError
from runopsy_core.run.model import Step
from runopsy_core.run.records import NearestCall, Stop
from runopsy_core.store.runs import Run
from runopsy_replay.operations.project import Project
from runopsy_replay.pages.page import Section
from runopsy_replay.pages.texts import as_text, side_by_side
from runopsy_replay.routing.family import Family
from runopsy_replay.routing.playhead import Playhead
from runopsy_replay.routing.routes import Duplicate
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.routing.verdicts import call_of


@dataclass
class Made:
    """Where a held call was performed, or may have been."""

    run: str
    step: Step | None
    """None if that run was removed, or did not keep the call."""
    is_since: bool
    """Whether another fork made it after this one was held."""


@dataclass
class ShownHold:
    stop: Stop
    step: Step | None
    """None for something that passed no seam, from which a fork cannot go on."""
    made: Made | None = None
    nearest: NearestCall | None = None
    arguments: Section | None = None
    recorded_result: str | None = None


def _made_by_another_fork(project: Project, run: Run, held: Step) -> Duplicate | None:
    """As a fork from here would find it."""
    family, spec = Family(run), ReplaySpec(run=run.id, at=held.index, isolation="sandbox", policy=project.policy)
    forks, removed = family.acting_forks(may_act=True), family.made_by_removed_forks()
    if not (forks or removed):
        return None
    playhead = Playhead(run, spec, project.settings.redactor(), lambda run, step: False)
    playhead.learn_of(forks)
    playhead.made_by_removed_forks = removed
    found = playhead.duplicate(call_of(held))
    return found if found and all(found.run != ancestor.id for ancestor in run.lineage) else None


def where_made(project: Project, run: Run, held: Step) -> Made | None:
    known = held.facts.get("duplicate_of")
    if not (found := Duplicate(*known) if known else _made_by_another_fork(project, run, held)):
        return None
    made = Made(found.run or run.id, None, is_since=not known)
    with contextlib.suppress(RunopsyError):
        made.step = run.store.load(made.run).by_index.get(found.step or 0)
    return made


def hold_of(project: Project, run: Run) -> ShownHold | None:
    if run.status != "held" or not (stop := run.stop):
        return None
    if (step := run.by_index.get(stop["step"] or 0)) is None:
        return ShownHold(stop, None)
    asked = as_text(step.args)
    hold = ShownHold(stop, step, where_made(project, run, step), arguments=Section("Arguments", asked))
    if nearest := step.facts.get("nearest"):
        with contextlib.suppress(RunopsyError):
            recorded = run.store.load(nearest["run"]).step(nearest["step"])
            hold.nearest = nearest
            hold.recorded_result = as_text(recorded.result) if recorded.has_result else None
            if (then := as_text(recorded.args)) != asked:
                hold.arguments = Section("Arguments", side_by_side(then, asked))
    return hold
