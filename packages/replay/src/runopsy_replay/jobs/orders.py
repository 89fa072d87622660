"""What a worker process is told to do, and what it says back."""

from typing import Literal

from pydantic import BaseModel

from runopsy_replay.planning.documents import Document
from runopsy_replay.suites.items import Item
from runopsy_replay.suites.records import ReplayOptions


class SuiteOrder(BaseModel):
    items: list[Item]
    options: ReplayOptions
    dataset: str | None
    resumed: str | None = None
    """The replay that it finishes."""


class JobOrder(BaseModel):
    """Work that a person has approved."""

    store: str
    plan: Document | None
    """Only an offline replay of a suite has none."""
    suite: SuiteOrder | None = None
    max_tokens: int | None = None
    """For one fork: a ceiling that the approval adds to the plan."""


class JobState(BaseModel):
    """Where a job stands. The worker writes it as one line whenever it changes."""

    state: Literal["running", "finished", "stopped", "failed"] = "running"
    done: float = 0
    total: float | None = None
    replay: str | None = None
    """The id that a suite's replay is kept under."""
    error: str | None = None
