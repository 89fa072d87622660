"""One plan for a whole replay with a live model. It is the planner's word on each item, put together."""

import os
from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

from runopsy_core.errors import RunopsyError
from runopsy_core.model import Run
from runopsy_core.settings import load_settings
from runopsy_core.store import Store
from runopsy_replay.effects.gate import Rules
from runopsy_replay.effects.policy import Record, read_policy
from runopsy_replay.execution import approvals
from runopsy_replay.execution.survey import survey
from runopsy_replay.planning.documents import check_unedited, document_id, to_document
from runopsy_replay.planning.plan import Basis, Caveat, Order
from runopsy_replay.planning.planner import make_plan
from runopsy_replay.proposing import classify_tools
from runopsy_replay.suites.items import Item, open_item
from runopsy_replay.suites.running import Ordering, offline_order
from runopsy_replay.views.plan import plan_rows

_ABOUT_ONE_FORK = ("code_changed", "live_model", "multiple_variables", "inside_tool")
_SAMPLED = "A live model answers anew, so an item may be `changed` by chance; replay it again before you conclude."


class Rule(NamedTuple):
    runs: int
    action: str
    name: str
    reason: str


class ReplayPlan(Record):
    version: int = 1
    kind: Literal["replay"] = "replay"
    id: str = ""
    store: str
    nonce: str
    """Makes the same request a new plan each time, as an approval is good once."""
    items: int
    orders: dict[str, Order]
    """By the id of the run. An item that has none cannot be replayed."""
    bases: dict[str, Basis]
    rules: list[Rule]
    caveats: list[Caveat]
    tokens: int
    """What all model calls used when they were recorded."""
    max_tokens: int | None
    isolation: str


def propose_replay(
    items: list[Item], store: Store, isolation: str, timeout: float | None, max_tokens: int | None
) -> ReplayPlan:
    live = {"rules": Rules(on_hold="stub", max_tokens=max_tokens), "policy": read_policy(load_settings())}
    orders, bases, rows, caveats, tokens = {}, {}, Counter[tuple[str, str, str]](), dict[str, list[str]](), 0
    for item in items:
        try:
            run = open_item(item, store).run
            order, facts = classify_tools(run, offline_order(run, isolation, timeout).model_copy(update=live))
        except (RunopsyError, OSError) as error:
            caveats.setdefault("not_executable", []).append(f"{item.name}: {error}")
            continue
        machine, orders[run.id] = survey(run), order
        damage = sum(gap.damage for gap in run.gaps)
        bases[run.id] = Basis(head=run.head, damage=damage, folder=machine.folder, code=machine.code)
        if run.steps:
            # Any call may be the first to differ, so the plan shows a fork at the first.
            plan = make_plan(run, order.model_copy(update={"at": run.steps[0].index}), facts, machine)
            tokens += plan.tokens
            rows.update(
                {(row.action, row.name, row.reason) for row in plan_rows(plan.model_copy(update={"tokens": 0}))}
            )
            for caveat in plan.caveats:
                caveats.setdefault(caveat.code, []).append(f"{item.name}: {caveat.message}")
    whole = ReplayPlan(
        store=str(store.path),
        nonce=os.urandom(8).hex(),
        items=len(items),
        orders=orders,
        bases=bases,
        rules=[Rule(runs, *row) for row, runs in sorted(rows.items(), key=lambda row: (-row[1], row[0]))],
        caveats=[*_folded(caveats), Caveat(code="live_model", message=_SAMPLED)],
        tokens=tokens,
        max_tokens=max_tokens,
        isolation=isolation,
    )
    return whole.model_copy(update={"id": document_id(to_document(whole), store)})


def _folded(caveats: dict[str, list[str]]) -> Iterable[Caveat]:
    for code, messages in caveats.items():
        if code not in _ABOUT_ONE_FORK:
            count = f"{len(messages):,} items, such as " if len(messages) > 1 else "Item "
            yield Caveat(code=code, message=count + messages[0])


def spend(plan: ReplayPlan, store: Store, used_by: str) -> Ordering:
    """Use up the approval, unless the plan is stale by now. Gives each run's order."""
    check_unedited(to_document(plan), store)
    for run_id, order in plan.orders.items():
        approvals.current_source(store, order, plan.bases[run_id])
    approvals.spend(store, plan.id, used_by)

    def ordering(run: Run) -> Order:
        if run.id not in plan.orders:
            offline_order(run, plan.isolation)  # Raises with the reason, if it still holds.
            raise RunopsyError(f"Run {run.id} is not in the approved plan; replay again.")
        approvals.check_fresh(plan.orders[run.id], plan.bases[run.id])
        return plan.orders[run.id]

    return ordering
