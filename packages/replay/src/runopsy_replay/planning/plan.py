"""A plan as its user has it: it prints, and it can be approved."""

from dataclasses import dataclass
from typing import Generic, Self, TypeVar

from runopsy_replay.planning.content import PlanContent
from runopsy_replay.planning.render import plan_outline, render_plan

P = TypeVar("P", bound=PlanContent, covariant=True)


@dataclass(frozen=True)
class Approval(Generic[P]):
    plan: P


class Plan(PlanContent):
    def approve(self) -> Approval[Self]:
        """Agree to this plan, for one execution."""
        return Approval(self)

    def text(self, colour: bool = False) -> str:
        return render_plan(self, colour)

    def __str__(self) -> str:
        return self.text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return plan_outline(self).fragment()
