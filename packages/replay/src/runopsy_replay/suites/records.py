"""What a replay of many runs keeps and reports. These are its `--json` documents."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from runopsy_core.run.records import Divergence, HeldCall, Uncompared

Status = Literal["same", "partial", "changed", "errored"]
STATUSES: tuple[Status, ...] = ("same", "partial", "changed", "errored")


class ItemResult(TypedDict):
    name: str
    status: Status
    run: str | None
    title: str
    replay: str | None
    first_difference: Divergence | None
    not_compared: NotRequired[list[Uncompared]]
    """What the status says nothing of. Older reports lack it."""
    old_output: Any
    new_output: Any
    error: str | None
    held: list[HeldCall]
    tokens: int
    """Of live model calls."""
    seconds: float
    cost: NotRequired[float | None]
    prompt_changed: NotRequired[bool]
    """Whether the first difference is in a system prompt."""
    controls: NotRequired[list[str]]
    """The replays without the edit that were made to measure the model's noise."""
    noise: NotRequired[bool]
    """It differs from its recording, but no more than they do."""
    check: NotRequired[str | None]
    """`passed`, `failed` or `check_error`; None if there is no check, or the replay stopped before its end."""


class Checkout(TypedDict):
    branch: str | None
    commit: str | None
    diff: str | None
    untracked: list[str]


class ReplayOptions(TypedDict):
    live_model: bool
    max_tokens: int | None
    isolation: str | None
    timeout: float | None
    max_cost: NotRequired[float | None]
    live: NotRequired[list[str]]
    check: NotRequired[str | None]


class ReplayReport(TypedDict):
    id: str
    started: float
    status: Literal["finished", "running", "interrupted"]
    mode: Literal["offline", "live-model"]
    dataset: str | None
    git: Checkout
    total: int
    same: int
    partial: NotRequired[int]
    changed: int
    errored: int
    items: list[ItemResult]
    check: NotRequired[str | None]
    cloud: NotRequired[dict[str, object]]


class Moved(TypedDict):
    name: str
    left: ItemResult | None
    right: ItemResult | None


class PreviewedItem(TypedDict):
    name: str
    run: str | None
    title: str
    status: Literal["planned"]
    error: str | None
