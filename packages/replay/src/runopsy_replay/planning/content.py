"""What a plan holds: plain data that says what a fork will do."""

from dataclasses import dataclass
from typing import Literal

from typing_extensions import TypedDict

from runopsy_replay.effects.policy import Record
from runopsy_replay.routing.spec import ReplaySpec


@dataclass(slots=True)
class PlanStep:
    index: int
    kind: str
    name: str
    effect: str
    action: str
    reason: str


def live_model_rows(rows: list[PlanStep], spec: ReplaySpec) -> list[PlanStep]:
    live = ("run",) if spec.gives_result else ("run", "change")
    return [row for row in rows if row.kind == "model" and row.action in live]


class Caveat(Record):
    code: str
    message: str


class Preconditions(TypedDict):
    """What a plan was made from. If any of it has moved, the plan is stale."""

    head: str
    damage: int
    folder: str
    """Where the settings were looked for."""
    code: dict[str, str | None]


class PlanContent(ReplaySpec):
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
    enclosed: list[int] = []
    """The steps that are not performed, because the step around them is not."""
    for_real: list[int] = []
    """The steps that the gate lets through only because the plan allows or repeats them."""
    caveats: list[Caveat]
    files: int | None
    """How many the checkpoint holds; None without one."""
    checkpoint: str
    tokens: int
    """What the model calls that will be live used in the original."""
    cost: float | None = None
    """What they would cost, in US dollars; None if a model has no known price."""
    basis: Preconditions

    @property
    def covered(self) -> list[tuple[ReplaySpec, Preconditions]]:
        return [(self, self.basis)]
