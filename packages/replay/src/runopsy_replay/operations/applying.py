"""From a plan to a fork, in recorded stages: load, approve, restore, execute, compare."""

import contextlib
import dataclasses
import os
import types
from collections.abc import Callable

from runopsy_core.store.runs import Run, Store
from runopsy_core.values.trees import Tree
from runopsy_replay.comparing.comparison import compare
from runopsy_replay.forks.owner.fork import RunOptions, prepare_fork, raise_if_unusable
from runopsy_replay.operations import approvals
from runopsy_replay.operations.project import Project
from runopsy_replay.operations.stages import Program, already_spent, recording_stages, stage
from runopsy_replay.planning.documents import Document, check_unedited
from runopsy_replay.planning.plan import Plan

SAMPLED = ("experiment", "blame")
"""The kinds of plan that cover many forks, which `experiments.running` executes."""


def _stages(plan_id: str, work: "_Applying | types.SimpleNamespace") -> Tree:
    stage("load", "read", work.load, plan=plan_id)
    stage("approve", "external", work.approve, plan=plan_id)
    run = stage("restore", "external", work.restore, plan=plan_id)
    status = stage("execute", "external", work.execute, run=run)
    return {"run": run, "status": status, **stage("compare", "read", work.compare, run=run)}


def _compared(source: Run, fork: Run) -> Tree:
    return {"first_difference": compare(source, fork).first_difference}


def apply_again(store: str, plan: str, source: str) -> Tree:
    """The program of an applying run. Its approval is spent, so its forks can only reuse what was done."""
    work = types.SimpleNamespace(approve=already_spent, restore=already_spent, execute=already_spent)
    work.load = lambda plan: source
    work.compare = lambda run: _compared(Store(store).load(source), Store(store).load(run))
    return _stages(plan, work)


class _Applying(contextlib.ExitStack):
    def __init__(self, plan: Plan, source: Run, confirm: Callable[[Plan], None], options: RunOptions) -> None:
        super().__init__()
        self.plan, self.source, self.confirm, self.options = plan, source, confirm, options

    def load(self, plan: str) -> str:
        return self.source.id

    def approve(self, plan: str) -> bool:
        self.confirm(self.plan)
        return True

    def restore(self, plan: str) -> str:
        self._prepared = self.enter_context(prepare_fork(self.source, self.plan.only_spec(), self.options))
        return self._prepared.id

    def execute(self, run: str) -> str:
        approvals.spend(self.source.store, self.plan, run)
        self.fork = self._prepared.run()
        return self.fork.status

    def compare(self, run: str) -> Tree:
        return _compared(self.source, self.fork)


def apply_plan(
    project: Project,
    document: Document,
    confirm: Callable[[Plan], None],
    options: RunOptions,
    max_tokens: int | None = None,
) -> Run:
    """Execute a plan once `confirm`, which raises `Refused` otherwise, has let it through.

    `max_tokens` is a condition of the approval: past it, model calls are held.
    """
    store = project.store
    check_unedited(document, store)
    approvals.check_unused(store, document["id"])
    plan, source = approvals.admit(document, store, Plan)
    if max_tokens is not None:
        ceiling = min(max_tokens, plan.rules.max_tokens or max_tokens)
        plan = plan.model_copy(update={"rules": plan.rules.model_copy(update={"max_tokens": ceiling})})
    header: Document = {"plan": plan.id, "caveats": [caveat.model_dump() for caveat in plan.caveats]}
    header["changes"] = [change["kind"] for change in plan.changes]
    options = dataclasses.replace(
        options, run_id=os.urandom(6).hex(), header=header, services=project.services_for(source)
    )
    request = {"store": str(store.path), "plan": plan.id, "source": source.id}
    with (
        recording_stages(project, f"apply {plan.id[:8]}", Program.APPLY, **request) as stages,
        _Applying(plan, source, confirm, options) as work,
    ):
        stages.output = _stages(plan.id, work)
    raise_if_unusable(work.fork)
    return work.fork
