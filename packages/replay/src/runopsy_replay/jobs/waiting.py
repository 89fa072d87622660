"""Plans that the app or the MCP server has made, and that wait for a person."""

import os
import threading

from runopsy_core.store.runs import Store
from runopsy_replay.experiments import shelf
from runopsy_replay.experiments.requests import BlameRequest
from runopsy_replay.jobs.board import Board
from runopsy_replay.jobs.orders import JobOrder, SuiteOrder
from runopsy_replay.operations.project import Project
from runopsy_replay.planning.documents import to_document
from runopsy_replay.planning.plan import Plan
from runopsy_replay.text.amounts import counted
from runopsy_replay.use_cases.forking import ForkRequest, plan_blame, plan_fork
from runopsy_replay.use_cases.replaying import ReplayRequest
from runopsy_replay.views.command_lines import command

_planning = threading.Lock()
"""Planning pauses the process's garbage collector, so one thread does it at a time."""


def shelve_plan(project: Project, request: ForkRequest | BlameRequest) -> Plan:
    with _planning, request.spelt_as_fields():
        plan = plan_fork(project, request) if isinstance(request, ForkRequest) else plan_blame(project, request)
    return shelf.keep_plan(project.store, plan)


def same_command(store: Store, request: ForkRequest | BlameRequest | ReplayRequest) -> str:
    if isinstance(request, ForkRequest):
        return command(store, "plan", *request.words(), "-o", "plan.json")
    return command(store, "blame" if isinstance(request, BlameRequest) else "replay", *request.words())


class SuitePlan:
    def __init__(self, project: Project, request: ReplayRequest) -> None:
        with _planning:
            self.request, self.job = request, request.job(project)
        self.id = self.job.plan.id if self.job.plan else os.urandom(16).hex()

    def start(self, board: Board) -> None:
        """Only once a person has approved it."""
        job = self.job
        suite = SuiteOrder(
            items=job.items, options=job.options, dataset=job.dataset, resumed=job.resumed.id if job.resumed else None
        )
        order = JobOrder(
            store=str(board.project.store.path), plan=to_document(job.plan) if job.plan else None, suite=suite
        )
        board.start(self.id, order, f"Replay of {counted(len(job.items))}")
