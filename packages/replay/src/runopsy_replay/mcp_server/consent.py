"""Whose word lets a plan run: a person's, asked through the client or given in advance. Never the calling model's."""

import threading

from pydantic import BaseModel, Field

from runopsy_core.errors import Refused
from runopsy_core.store.runs import Store
from runopsy_replay.experiments import shelf
from runopsy_replay.experiments.plans import SampledPlan
from runopsy_replay.finding.search import Filters, find_runs
from runopsy_replay.jobs.board import Board
from runopsy_replay.planning.plan import Plan
from runopsy_replay.planning.render import real_acts
from runopsy_replay.replaying.metering import paid_by
from runopsy_replay.text.ranges import some
from runopsy_replay.text.terminal import clean
from runopsy_replay.views.command_lines import command


class Consent(BaseModel):
    """A box to tick, since some clients accept an empty form without showing it."""

    approve: bool = Field(title="Run this plan", description="Nothing runs unless you say yes.")


def question(store: Store, plan: Plan) -> str:
    acts = [f"FOR REAL: {clean(act)}" for act in real_acts(plan, store.load(plan.run))]
    # Claude Code shows only the first lines, so the effects come first, and then the change.
    effects = f"ACTS FOR REAL ({some([act.partition(': ')[2] for act in acts], 2)})" if acts else "No outside effect"
    changes = "; ".join(" ".join(change.split()) for change in plan.summary)
    first = f"{effects}: fork run {plan.run[:8]} at step {plan.at} ({plan.target}) with {changes}"
    return "\n".join([clean(first), *acts, "", plan.text()])


def left_to_a_person(store: Store, plan: Plan, why: str) -> Refused:
    typed = command(store, "apply", shelf.plan_path(store, plan))
    return Refused(f"{why} Nothing was run. Do not approve it yourself; ask the person to type: {typed}")


def _beyond_the_sandbox(store: Store, plan: Plan) -> list[str]:
    reasons = real_acts(plan, store.load(plan.run))
    if plan.isolation != "sandbox":
        reasons.append("It would not run in the sandbox; `runopsy doctor` says how to get one.")
    if isinstance(plan, SampledPlan) and plan.check is not None:
        reasons.append("Its check is a command that runs outside the sandbox.")
    return reasons + [caveat.message for caveat in plan.caveats if caveat.code == "unisolated_server"]


class Allowance:
    """What `--approve sandboxed` gives: harmless plans, up to one ceiling of tokens for them all."""

    def __init__(self, board: Board, tokens: int) -> None:
        self._board, self._store, self._tokens = board, board.project.store, tokens
        self._running: dict[str, tuple[Plan, int]] = {}
        """Each with its ceiling, all of which counts until it ends."""
        self._used: dict[str, int] = {}
        self._lock = threading.RLock()

    @property
    def left(self) -> int:
        with self._lock:
            for plan, _ in list(self._running.values()):
                if not self._board.jobs[plan.id].is_running:
                    self._used[plan.id] = self._paid_for(plan)
                    del self._running[plan.id]
            reserved = sum(ceiling for _, ceiling in self._running.values())
            return max(0, self._tokens - reserved - sum(self._used.values()))

    def _paid_for(self, plan: Plan) -> int:
        forks = (self._store.load(row.id) for row in find_runs(self._store, Filters(parents=[plan.run], hidden=())))
        own = (fork for fork in forks if getattr(fork.header, "plan", None) == plan.id)
        return sum(charge.tokens for fork in own for charge in paid_by(fork, fork.lineage[1], plan))

    def apply(self, plan: Plan) -> None:
        if reasons := _beyond_the_sandbox(self._store, plan):
            said = f"The approval in advance does not cover this plan. {' '.join(reasons)}"
            raise left_to_a_person(self._store, plan, said)
        with self._lock:
            # An experiment that goes on after a stop counts its earlier forks against its own ceiling.
            left = self.left + self._used.get(plan.id, 0)
            ceiling = plan.ceiling["tokens"] if isinstance(plan, SampledPlan) else left
            if not left or ceiling > left:
                said = f"Only {left:,} of the {self._tokens:,} tokens that were approved in advance are free."
                raise left_to_a_person(self._store, plan, said)
            self._board.apply(plan, ceiling)
            self._used.pop(plan.id, None)
            self._running[plan.id] = (plan, ceiling)
