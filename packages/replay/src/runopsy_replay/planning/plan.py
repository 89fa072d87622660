"""A plan: plain data that says what a fork will do."""

from dataclasses import dataclass
from typing import Any, Literal

from typing_extensions import TypedDict

from runopsy_replay.effects.gate import Isolation, Rules
from runopsy_replay.effects.policy import Policy, Record
from runopsy_replay.effects.verdict import Verdict
from runopsy_replay.planning.changes import ChangeData


@dataclass(slots=True)
class PlanStep:
    index: int
    kind: str
    name: str
    effect: str
    action: str
    reason: str


class Caveat(Record):
    code: str
    message: str


class Basis(TypedDict):
    """What a plan was made from. If any of it has moved, the plan is stale."""

    head: str
    damage: int
    folder: str
    """Where the settings were looked for."""
    code: dict[str, str | None]


class Order(Record):
    """All that the execution of one replay needs."""

    run: str
    at: int | None = None
    """None: the whole run is the prefix."""
    isolation: Isolation
    changes: list[ChangeData] = []
    rules: Rules = Rules()
    policy: Policy = Policy()
    effects: dict[str, Verdict] = {}
    """The verdict on each recorded tool."""
    todays_code: bool = False
    strict: bool = True
    """False: the first call that differs is noted and becomes the fork point, instead of ending the run."""
    fresh_random: bool = False
    """Whether `random` draws anew after the fork point."""
    timeout: float | None = None
    entry: dict[str, Any] | None = None
    """How to start the program, if not as it was recorded."""
    home: str | None = None
    """Where today's files are, if not at the recorded workspace."""


class Plan(Order):
    version: int = 1
    kind: Literal["fork"] = "fork"
    id: str = ""
    """The digest of everything else."""
    at: int
    stages_run: str = ""
    store: str
    target: str
    """The name of the fork step."""
    summary: list[str]
    """Each change, in words."""
    steps: list[PlanStep]
    caveats: list[Caveat]
    files: int | None
    """How many the checkpoint holds; None without one."""
    checkpoint: str
    tokens: int
    """What the model calls that will be live used in the original."""
    basis: Basis

    def approve(self) -> "Approval":
        """Agree to this plan, for one execution."""
        return Approval(self)

    def __str__(self) -> str:
        from runopsy_replay.views.plan import render_plan

        return render_plan(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from runopsy_replay.views.html.notebook import plan_fragment

        return plan_fragment(self)


@dataclass(frozen=True)
class Approval:
    plan: Any
