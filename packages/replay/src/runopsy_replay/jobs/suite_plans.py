"""A replay of many runs that waits to be started."""

import os

from runopsy_core.store.runs import Store
from runopsy_replay.jobs.board import Board
from runopsy_replay.jobs.orders import JobOrder, SuiteOrder
from runopsy_replay.jobs.requests import planning
from runopsy_replay.operations.project import Project
from runopsy_replay.planning.documents import to_document
from runopsy_replay.suites.items import select
from runopsy_replay.suites.records import ReplayOptions
from runopsy_replay.suites.replaying import ReplayJob
from runopsy_replay.text.amounts import counted
from runopsy_replay.views.command_lines import command, flags


class SuitePlan:
    def __init__(self, project: Project, runs: list[str], dataset: str | None, options: ReplayOptions) -> None:
        self._runs = runs
        with planning:
            self.job = ReplayJob(project, select(project, runs, dataset), options, dataset)
        self.id = self.job.plan.id if self.job.plan else os.urandom(16).hex()

    def command(self, store: Store) -> str:
        options = self.job.options
        said = flags(dataset=self.job.dataset, live_model=options["live_model"], max_tokens=options["max_tokens"])
        return command(store, "replay", *self._runs, *said, *flags(check=options.get("check")))

    def start(self, board: Board) -> None:
        """Only once a person has approved it."""
        job = self.job
        suite = SuiteOrder(items=job.items, options=job.options, dataset=job.dataset)
        order = JobOrder(
            store=str(board.project.store.path), plan=to_document(job.plan) if job.plan else None, suite=suite
        )
        board.start(self.id, order, f"Replay of {counted(len(job.items))}")
