"""What a list knows of a run, from the first and last lines of its journal."""

from dataclasses import dataclass


@dataclass
class RunSummary:
    id: str
    kind: str
    status: str
    parent: str | None
    at: int | None
    started: float
    title: str
    job: str | None
    """Runs of our own stages that share this resume one another."""
