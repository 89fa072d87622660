"""One plan for a whole replay with a live model. It is the planner's word on each item, put together."""

import os
from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

from runopsy_core.errors import RunopsyError
from runopsy_core.store.runs import Run, Store
from runopsy_replay.effects.gate import Rules
from runopsy_replay.effects.policy import Record
from runopsy_replay.isolation.backends import choose_isolation
from runopsy_replay.isolation.survey import survey
from runopsy_replay.operations import approvals
from runopsy_replay.operations.project import Project
from runopsy_replay.operations.proposing import classify_tools
from runopsy_replay.planning.content import Caveat, Preconditions
from runopsy_replay.planning.costs import total_cost, with_cost_ceiling
from runopsy_replay.planning.planner import make_plan, preconditions
from runopsy_replay.planning.render import plan_rows
from runopsy_replay.routing.conversations import sub_agent_tools
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.suites.controls import MOST_CONTROLS
from runopsy_replay.suites.items import Item, open_item
from runopsy_replay.suites.records import ReplayOptions
from runopsy_replay.suites.running import SpecFor, offline_spec
from runopsy_replay.text.ranges import some

_ABOUT_ONE_FORK = ("code_changed", "live_model", "multiple_variables", "inside_tool")
_SAMPLED = (
    f"A live model answers anew, so an item that behaves otherwise is replayed up to {MOST_CONTROLS} more times "
    "without the edit, by the same rules and within its ceiling. A difference no larger than theirs is noise."
)


class ItemRule(NamedTuple):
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
    orders: dict[str, ReplaySpec]
    """By the id of the run. An item that has none cannot be replayed."""
    bases: dict[str, Preconditions]
    rules: list[ItemRule]
    caveats: list[Caveat]
    tokens: int
    """What all model calls used when they were recorded."""
    cost: float | None = None
    max_tokens: int | None
    max_cost: float | None = None
    isolation: str

    @property
    def covered(self) -> list[tuple[ReplaySpec, Preconditions]]:
        return [(spec, self.bases[run_id]) for run_id, spec in self.orders.items()]


def propose_replay(project: Project, items: list[Item], options: ReplayOptions) -> ReplayPlan:
    isolation, timeout, max_tokens = choose_isolation(options["isolation"]), options["timeout"], options["max_tokens"]
    rules = Rules(on_hold="stub", max_tokens=max_tokens) if options["live_model"] else Rules(network=False, tools=False)
    live = {"rules": rules.model_copy(update={"live": options.get("live", [])}), "policy": project.policy}
    orders, bases, rows, caveats, tokens = {}, {}, Counter[tuple[str, str, str]](), dict[str, list[str]](), 0
    costs: list[float | None] = []
    for item in items:
        try:
            run = open_item(item, project).run
            spec, facts = classify_tools(run, offline_spec(run, isolation, timeout).model_copy(update=live))
        except (RunopsyError, OSError) as error:
            caveats.setdefault("not_executable", []).append(f"{item.name}: {error}")
            continue
        spec = with_cost_ceiling(spec, run, options.get("max_cost"))
        host, orders[run.id] = survey(run, project.folder), spec
        bases[run.id] = preconditions(run, host)
        if names := [step.name for step in sub_agent_tools(run)]:
            said = f"{some(sorted(set(names)))} holds a sub-agent, so its body runs again, with its calls gated."
            caveats.setdefault("sub_agents", []).append(f"{item.name}: {said}")
        if run.steps:
            # Any call may be the first to differ, so the plan shows a fork at the first.
            plan = make_plan(run, spec.model_copy(update={"at": run.steps[0].index}), facts, host)
            tokens += plan.tokens
            costs.append(plan.cost)
            rows.update(
                {(row.action, row.name, row.reason) for row in plan_rows(plan.model_copy(update={"tokens": 0}))}
            )
            for caveat in plan.caveats:
                caveats.setdefault(caveat.code, []).append(f"{item.name}: {caveat.message}")
    whole = ReplayPlan(
        store=str(project.store.path),
        nonce=os.urandom(8).hex(),
        items=len(items),
        orders=orders,
        bases=bases,
        rules=[ItemRule(runs, *row) for row, runs in sorted(rows.items(), key=lambda row: (-row[1], row[0]))],
        caveats=[*_folded(caveats), *[Caveat(code="live_model", message=_SAMPLED)] * options["live_model"]],
        tokens=tokens,
        cost=total_cost(costs),
        max_tokens=max_tokens,
        max_cost=options.get("max_cost"),
        isolation=isolation,
    )
    return approvals.seal(whole, project.store)


def _folded(caveats: dict[str, list[str]]) -> Iterable[Caveat]:
    for code, messages in caveats.items():
        if code not in _ABOUT_ONE_FORK:
            count = f"{len(messages):,} items, such as " if len(messages) > 1 else "Item "
            yield Caveat(code=code, message=count + messages[0])


def spend(plan: ReplayPlan, store: Store, used_by: str) -> SpecFor:
    """Use up the approval, unless the plan is stale by now. Gives each run's spec."""
    for spec, basis in plan.covered:
        approvals.current_source(store, spec, basis)
    approvals.spend(store, plan, used_by)

    def spec_for(run: Run) -> ReplaySpec:
        if run.id not in plan.orders:
            offline_spec(run, plan.isolation)  # Raises with the reason, if it still holds.
            raise RunopsyError(f"Run {run.id} is not in the approved plan; replay again.")
        approvals.check_fresh(plan.orders[run.id], plan.bases[run.id])
        return plan.orders[run.id]

    return spec_for
