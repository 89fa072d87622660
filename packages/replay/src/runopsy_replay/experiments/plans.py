"""Plans that cover many forks. Each is a fork's plan, with a check and a ceiling."""

from typing import Any, Literal

from typing_extensions import TypedDict

from runopsy_core.model import Run
from runopsy_replay.experiments.search import Arm, How, Suspect
from runopsy_replay.planning.changes import ChangeData, Resample, borrowed
from runopsy_replay.planning.plan import Order, Plan

SAME_CALL: ChangeData = {"kind": "args", "value": {}}
"""Alters nothing. Unlike a resample, it keeps the program as recorded right up to the call."""


class Ceiling(TypedDict):
    forks: int
    tokens: int


class SampledPlan(Plan):
    check: str | None
    """A shell command, or the name of a function. None: the agent's own success decides."""
    check_is_function: bool
    ceiling: Ceiling

    def changes_of(self, arm: Arm, source: Run) -> list[ChangeData]:
        raise NotImplementedError

    def order_of(self, arm: Arm, source: Run, max_tokens: int) -> Order:
        changes = self.changes_of(arm, source)
        fields: dict[str, Any] = {name: getattr(self, name) for name in Order.model_fields}
        fields |= {"at": arm.at, "changes": changes, "todays_code": any(item["kind"] == "code" for item in changes)}
        fields["rules"] = self.rules.model_copy(update={"max_tokens": max_tokens})
        return Order(**fields)

    def __str__(self) -> str:
        from runopsy_replay.views.experiment import render_sampled_plan

        return render_sampled_plan(self)

    __repr__ = __str__


class ExperimentPlan(SampledPlan):
    kind: Literal["experiment"] = "experiment"  # type: ignore[assignment]
    samples: int
    """How many forks each arm has."""
    control: list[ChangeData]
    stop_early: bool

    def changes_of(self, arm: Arm, source: Run) -> list[ChangeData]:
        return self.changes if arm.how == "treatment" else self.control


class BlamePlan(SampledPlan):
    kind: Literal["blame"] = "blame"  # type: ignore[assignment]
    suspects: dict[How, list[Suspect]]
    good: str | None
    lent: dict[str, ChangeData]
    """By step, what the good run has in its place."""

    def changes_of(self, arm: Arm, source: Run) -> list[ChangeData]:
        if arm.how == "borrowed":
            return [self.lent[str(arm.at)]]
        if arm.how == "repeated":
            return [SAME_CALL]
        return [(borrowed(source.step(arm.at)) if arm.how == "kept" else Resample()).data]


KINDS: dict[str, type[SampledPlan]] = {"experiment": ExperimentPlan, "blame": BlamePlan}
