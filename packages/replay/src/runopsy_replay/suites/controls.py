"""Replays an item again without the edit, to learn how much the model varies by itself."""

from collections.abc import Callable

from runopsy_core.store.runs import Run
from runopsy_replay.comparing.checks import set_apart
from runopsy_replay.isolation.survey import survey
from runopsy_replay.planning.changes import Resample, System
from runopsy_replay.replaying.metering import paid_by
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.suites import behaviour

MOST_CONTROLS = 3


def _control_spec(source: Run, replay: Run, spec: ReplaySpec) -> ReplaySpec | None:
    """The recorded code, live from the step where the replay went live; or else today's, with the old prompts."""
    first = replay.divergence and source.by_index.get(replay.divergence["step"] or 0)
    if first and first.kind == "model" and not survey(source).drifted_code:
        fields = {"at": first.index, "changes": [Resample().data], "todays_code": False, "strict": True}
        return spec.model_copy(update=fields)
    edits = [edit for edit in behaviour.prompt_edits(source, replay) if edit.new.strip()]
    undone = [System(replace=(edit.new, edit.old)).data for edit in edits]
    return spec.model_copy(update={"changes": undone}) if undone else None


def _within_budget(source: Run, spec: ReplaySpec, paid: list[Run]) -> ReplaySpec | None:
    """An item's ceiling covers its controls too."""
    spent, rules = [charge for run in paid for charge in paid_by(run, source, spec)], spec.rules
    tokens = rules.max_tokens and rules.max_tokens - sum(it.tokens for it in spent)
    cost = rules.max_cost and rules.max_cost - sum(it.cost for it in spent)
    if any(left is not None and left <= 0 for left in (tokens, cost)):
        return None
    return spec.with_rules(max_tokens=tokens, max_cost=cost)


def run_controls(
    source: Run, replay: Run, spec: ReplaySpec, run: Callable[[ReplaySpec], Run]
) -> tuple[list[Run], bool]:
    """The controls that were run, and whether they explain the replay's difference."""
    controls: list[Run] = []
    planned = _control_spec(source, replay, spec)
    while (
        planned and len(controls) < MOST_CONTROLS and (next_one := _within_budget(source, planned, [replay, *controls]))
    ):
        controls.append(run(next_one))
        judged = [it for it in controls if not set_apart(it, judge_holds=False)]
        if behaviour.is_noise(source, replay, [it for it in judged if behaviour.answered_otherwise(source, it)]):
            return controls, True
    return controls, False
