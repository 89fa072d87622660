"""What a list knows of a run, from the first and last lines of its journal."""

import re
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

    @property
    def job_key(self) -> str | None:
        """`job`, which the first release kept only in the title of a fix."""
        if self.job is not None or self.kind != "stages":
            return self.job
        return found[1] if (found := re.match(r"fix (\w{12}) ", self.title)) else None
