"""What one replay is to do. A plan stores these fields, so their names are fixed."""

from typing import Literal

from pydantic import Field, SkipValidation
from typing_extensions import TypedDict

from runopsy_core.run.records import Entry
from runopsy_core.values.trees import Tree
from runopsy_replay.effects.gate import Isolation, Rules
from runopsy_replay.effects.policy import Policy, Record
from runopsy_replay.effects.verdict import Verdict

ValueKind = Literal[
    "result",
    "error",
    "args",
    "model",
    "system",
    "code",
    "resample",
    "merge",
    "message",
    "system_append",
    "system_replace",
]
"""A plan holds a `merge` as the `result` that it comes to."""
EDITS = ("message", "system_append", "system_replace")
STANDING_CHANGES = ("model", "system", *EDITS)
"""These hold in every later request of their conversation."""
CALL_CHANGES = ("result", "error", "args")
"""These alter the call at the fork step. The others take effect just before it."""


class ValueChange(TypedDict):
    kind: ValueKind
    value: Tree


class FileChange(TypedDict):
    kind: Literal["file"]
    value: Tree
    path: str


ChangeData = ValueChange | FileChange
SAME_CALL: ChangeData = {"kind": "args", "value": {}}
"""Alters nothing. Unlike a resample, it keeps the program as recorded right up to the call."""


class ReplaySpec(Record):
    """All that the execution of one replay needs."""

    run: str
    at: int | None = None
    """None: the whole run is the prefix."""
    isolation: Isolation
    changes: SkipValidation[list[ChangeData]] = []
    rules: Rules = Rules()
    policy: Policy = Policy()
    effects: dict[str, Verdict] = {}
    """The verdict on each recorded tool."""
    todays_code: bool = False
    keeps_data: bool = Field(default=False, exclude=True)
    """Whether files that are not code stay as recorded, although git tracks them. A repro has its bundle's."""
    strict: bool = True
    """False: the first call that differs is noted and becomes the fork point, instead of ending the run."""
    fresh_random: bool = False
    """Whether `random` draws anew after the fork point."""
    timeout: float | None = None
    entry: SkipValidation[Entry | None] = None
    """How to start the program, if not as it was recorded."""
    home: str | None = None
    """Where today's files are, if not at the recorded workspace."""
    wire_change: SkipValidation[tuple[int, ChangeData] | None] = Field(default=None, exclude=True)
    """Set by `wire_results.aimed`, and never stored: a wire step, and the result that it is given."""

    @property
    def call_change(self) -> ChangeData | None:
        return next((change for change in self.changes if change["kind"] in CALL_CHANGES), None)

    @property
    def gives_result(self) -> bool:
        """Whether the change answers the call at the fork step, which is then not performed."""
        return self.call_change is not None and self.call_change["kind"] != "args"

    def change_at(self, index: int) -> ChangeData | None:
        return self.call_change if index == self.at else None

    def with_rules(self, **rules: object) -> "ReplaySpec":
        return self.model_copy(update={"rules": self.rules.model_copy(update=rules)})

    def only_spec(self) -> "ReplaySpec":
        """Without what a plan adds for its reader."""
        return ReplaySpec(**{name: getattr(self, name) for name in ReplaySpec.model_fields})
