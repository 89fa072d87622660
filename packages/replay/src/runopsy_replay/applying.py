"""From a plan to a fork, in recorded stages: load, approve, restore, execute, compare."""

import contextlib
import dataclasses
import os
from collections.abc import Callable
from typing import Any, TypeVar

from runopsy_core.errors import Refused
from runopsy_core.model import Run
from runopsy_core.store import Store
from runopsy_replay.comparison import compare
from runopsy_replay.execution import approvals
from runopsy_replay.execution.fork import PreparedFork, Surroundings, prepare_fork, raise_if_unusable
from runopsy_replay.planning.documents import Document, check_unedited
from runopsy_replay.planning.plan import Order, Plan
from runopsy_replay.stages import recording_stages, stage

P = TypeVar("P", bound=Plan)
SAMPLED = ("experiment", "blame")
"""The kinds of plan that cover many forks, which `experiments.running` executes."""


def _stages(plan_id: str, work: dict[str, Callable[..., Any]]) -> Any:
    stage("load", "read", work["load"], plan=plan_id)
    stage("approve", "external", work["approve"], plan=plan_id)
    run = stage("restore", "external", work["restore"], plan=plan_id)
    status = stage("execute", "external", work["execute"], run=run)
    return {"run": run, "status": status, **stage("compare", "read", work["compare"], run=run)}


def _compared(store: Store, run: str) -> dict[str, Any]:
    fork = store.load(run)
    return {"first_difference": compare(fork.lineage[1], fork).first_difference}


def apply_again(store: str, plan: str, source: str) -> Any:
    """The program of an applying run. Its approval is spent, so its forks can only reuse what was done."""

    def spent(**_: Any) -> None:
        raise Refused("A reused approval authorises nothing; make a new plan and apply that.")

    work = {"load": lambda plan: source, "compare": lambda run: _compared(Store(store), run)}
    return _stages(plan, dict.fromkeys(("approve", "restore", "execute"), spent) | work)


def admit(document: Document, store: Store, kind: type[P]) -> tuple[P, Run]:
    """A plan and the run that it forks, unless it is edited, stale or not executable."""
    check_unedited(document, store)
    plan = kind.model_validate(document)
    source = approvals.current_source(store, plan, plan.basis)
    for caveat in plan.caveats:
        if caveat.code == "not_executable":
            raise Refused(f"This plan cannot be executed. {caveat.message}")
    return plan, source


def apply_plan(document: Document, store: Store, confirm: Callable[[Plan], None], around: Surroundings) -> Run:
    """Execute a plan once `confirm`, which raises `Refused` otherwise, has let it through."""
    check_unedited(document, store)
    approvals.check_unused(store, document["id"])
    plan, source = admit(document, store, Plan)
    order = Order(**{name: getattr(plan, name) for name in Order.model_fields})
    header = {"plan": plan.id, "caveats": [caveat.model_dump() for caveat in plan.caveats]}
    around = dataclasses.replace(around, run_id=os.urandom(6).hex(), header=header)
    prepared: list[PreparedFork] = []
    forks: list[Run] = []

    def approve(plan: str) -> bool:
        confirm(shown)
        return True

    def restore(plan: str) -> str:
        prepared.append(cleanup.enter_context(prepare_fork(source, order, around)))
        return prepared[0].id

    def execute(run: str) -> str:
        # The user may have taken minutes to answer.
        approvals.check_fresh(shown, shown.basis)
        approvals.spend(store, shown.id, run)
        forks.append(prepared[0].run())
        return forks[0].status

    def compare_with_source(run: str) -> dict[str, Any]:
        return {"first_difference": compare(source, forks[0]).first_difference}

    shown = plan
    work = {
        "load": lambda plan: source.id,
        "approve": approve,
        "restore": restore,
        "execute": execute,
        "compare": compare_with_source,
    }
    request = {"store": str(store.path), "plan": plan.id, "source": source.id}
    with (
        recording_stages(store, f"apply {plan.id[:8]}", apply_again, **request) as stages,
        contextlib.ExitStack() as cleanup,
    ):
        stages.output = _stages(plan.id, work)
    raise_if_unusable(forks[0])
    return forks[0]
