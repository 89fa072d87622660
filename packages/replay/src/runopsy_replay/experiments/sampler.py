"""Runs and judges the forks of an approved plan, within its ceiling, and never one that is already paid for."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from typing import Literal, cast

from runopsy_core import disk
from runopsy_core.run.identity import canonical, fingerprint
from runopsy_core.run.model import Step
from runopsy_core.settings import load_settings
from runopsy_core.store.runs import Run
from runopsy_replay.comparing.checks import Judge, Judgement, set_apart
from runopsy_replay.comparing.comparison import aligned, comparable_result
from runopsy_replay.experiments.opinion_costs import MeteredJudge
from runopsy_replay.experiments.plans import BlamePlan, SampledPlan
from runopsy_replay.experiments.progress import Progress
from runopsy_replay.experiments.search import Arm, Sample
from runopsy_replay.forks.owner.desk import Services
from runopsy_replay.forks.owner.fork import RunOptions, raise_if_unusable
from runopsy_replay.planning.costs import spending, total_cost
from runopsy_replay.replaying.metering import Charge, charged, paid_by, total
from runopsy_replay.workers import Workers

_NO_FORK = -1
_ROUNDING = 1e-9
"""So that a fork that costs exactly its share may run."""


def _call(step: Step) -> str:
    return fingerprint([step.name, canonical(step.kind, step.args_tree)])


class _Outcomes:
    def __init__(self, run: Run) -> None:
        self._files = defaultdict(list)
        for point in run.checkpoints:
            if point.when == "after":
                self._files[point.step].append(point.ref)

    def of(self, step: Step) -> str:
        """Its result, and the files that it changed."""
        return fingerprint([comparable_result(step), self._files[step.index]])


def how_it_differed(source: Run, fork: Run, at: int) -> Literal["call", "result"] | None:
    """What of the fork step first went otherwise, if anything did."""
    recorded, live = source.step(at), next((step for step in fork.steps if step.counterpart == at), None)
    if live is None or _call(recorded) != _call(live):
        return "call"
    return None if _Outcomes(source).of(recorded) == _Outcomes(fork).of(live) else "result"


def unchanged_steps(source: Run, fork: Run, among: set[int]) -> list[int]:
    before, after, unchanged = _Outcomes(source), _Outcomes(fork), []
    for recorded, live in aligned(source, fork):
        if recorded is None or live is None or recorded.index not in among:
            continue
        # A reply is all that the run gets from a model, so the same reply to another request changes nothing.
        if before.of(recorded) == after.of(live) and (recorded.kind == "model" or _call(recorded) == _call(live)):
            unchanged.append(recorded.index)
    return unchanged


def _model_seconds(fork: Run) -> float:
    live = (step for step in fork.steps if step.kind == "model" and step.source != "reused")
    return round(sum((step.ended or step.began) - step.began for step in live) / 1e6, 3)


class Sampler:
    def __init__(
        self,
        plan: SampledPlan,
        sources: Sequence[Run],
        services: Callable[[Run], Services],
        judge: Judge,
        progress: Progress,
        workers: Workers,
        tick: Callable[[], None],
    ) -> None:
        self._plan, self._sources, self._source = plan, sources, sources[0]
        self._judge = MeteredJudge(judge, sources[0], counts_cost="cost" in plan.ceiling)
        self._progress, self._workers, self._tick = progress, workers, tick
        self._services, self._forks = services, 0
        self._spent: dict[int, int] = {}
        self._usual = max(part.tokens for part in plan.parts)
        self._money: dict[int, float] = {}
        self._dearest_fork = max(part.cost or 0.0 for part in plan.parts)
        charges = (it for part, run in zip(plan.parts, sources, strict=True) for it in charged(run.steps, run, part))
        self._largest_call = max((it.tokens for it in charges), default=0)
        self._redactor = load_settings(plan.basis["folder"]).redactor()
        self._one_function = threading.Lock()

    def judge_the_recording(self) -> Judgement:
        room = Charge(self._plan.ceiling["tokens"], self._plan.ceiling.get("cost", 0.0))
        judgement, charge = self._judge(self._source, room)
        self.count(charge)
        return judgement

    def count(self, charge: Charge) -> None:
        """What the plan paid for besides its forks."""
        self._spent[_NO_FORK] = self._spent.get(_NO_FORK, 0) + charge.tokens
        self._money[_NO_FORK] = self._money.get(_NO_FORK, 0.0) + charge.cost

    def draw(self, purpose: str, arms: list[Arm]) -> list[Sample]:
        """One sample for each arm, in order; or for as many as the ceiling leaves room for."""
        wanted = dict(enumerate(arms[: self._plan.ceiling["forks"] - self._forks], self._forks))
        self._forks += len(wanted)
        samples = {number: sample for number in wanted if (sample := self._paid_for(number))}
        waiting = [number for number in reversed(wanted) if number not in samples]
        running: dict[Future[Sample], tuple[int, int]] = {}
        while waiting or running:
            reserved = sum(share for _, share in running.values())
            slots = min(self._workers.jobs - len(running), len(waiting))
            if (share := self._share(reserved, slots)) and self._set_money_aside(waiting[-1], slots):
                number = waiting.pop()
                running[self._workers.submit(self._sample, number, purpose, wanted[number], share)] = (number, share)
                continue
            if not running:
                break
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                number, _ = running.pop(future)
                samples[number] = sample = future.result()
                self._spent[number] = sample["tokens"]
                self._usual = max(self._usual, sample["tokens"])
                self._tick()
        return [samples[number] for number in sorted(samples)]

    def _share(self, reserved: int, slots: int) -> int:
        """The tokens that the next fork may use. When they run short, fewer forks run at once."""
        free = self._plan.ceiling["tokens"] - sum(self._spent.values()) - reserved
        if not slots or free <= self._largest_call + self._judge.usual.tokens or (reserved and free < 2 * self._usual):
            return 0
        return free // max(
            1, min(slots, free // max(1, 2 * self._usual, 2 * (self._largest_call + self._judge.usual.tokens)))
        )

    def _set_money_aside(self, number: int, slots: int) -> bool:
        """Whether the ceiling of cost leaves room for this fork. A running fork holds its whole share."""
        if (ceiling := self._plan.ceiling.get("cost")) is None:
            return True
        free = ceiling - sum(self._money.copy().values())
        needed = self._dearest_fork + self._judge.usual.cost
        if free <= 0 or free < needed:
            return False
        self._money[number] = free / max(1, min(slots, free // (2 * needed or free)))
        return True

    def _paid(self, attempts: list[Run]) -> Charge:
        parts = {run.id: (run, part) for run, part in zip(self._sources, self._plan.parts, strict=True)}
        charges = [charge for fork in attempts for charge in paid_by(fork, *parts[fork.parent or self._source.id])]
        self._largest_call = max([self._largest_call, *(charge.tokens for charge in charges)])
        paid = total(charges)
        self._dearest_fork = max(self._dearest_fork, paid.cost)
        return paid

    def _paid_for(self, number: int) -> Sample | None:
        kept = self._progress.read(number)
        paid = self._paid(self._attempts(number)) if kept is None or "cost" in self._plan.ceiling else Charge()
        if kept is None:
            self._spent[number] = paid.tokens
            self.count(Charge(cost=paid.cost))  # Its share of money is set aside anew.
            return None
        self._spent[number], self._money[number] = kept["tokens"], max(paid.cost, kept.get("cost") or 0.0)
        self._tick()
        return cast(Sample, {key: value for key, value in kept.items() if key != "version"})

    def _attempts(self, number: int) -> list[Run]:
        """The forks that an interrupted execution began for this sample."""
        store = self._source.store
        names = (self._progress.run_id(number, attempt) for attempt in itertools.count())
        begun = list(itertools.takewhile(lambda name: store.run_folder(name).exists(), names))
        if begun and store.summary(begun[-1]) is None:
            disk.remove_tree(store.run_folder(begun.pop()))  # It was killed before its first line.
        return [store.load(name) for name in begun]

    def _sample(self, number: int, purpose: str, arm: Arm, share: int) -> Sample:
        plan, attempts = self._plan, self._attempts(number)
        part, source = plan.parts[arm.part], self._sources[arm.part]
        earlier, money, for_the_judge = self._paid(attempts), self._money.get(number, 0.0), self._judge.usual
        if not attempts or attempts[-1].status == "interrupted":
            spec = part.spec_of(arm, source, max(1, share - for_the_judge.tokens))
            if "cost" in plan.ceiling:
                spec = spec.with_rules(max_cost=money - for_the_judge.cost + _ROUNDING)
            options = RunOptions(
                "sample",
                run_id=self._progress.run_id(number, len(attempts)),
                header={"plan": plan.id},
                services=self._services(source),
                environment=part.environment,
            )
            options.keep_workspace = purpose != "search" or plan.check is not None
            attempts.append(self._workers.run_fork(source, spec, options))
        fork = attempts[-1]
        paid, judging = self._paid(attempts), Charge()
        raise_if_unusable(fork)
        judgement = set_apart(fork, judge_holds=plan.rules.on_hold == "stop" and plan.check is not None)
        if judgement is None and (confounds := fork.confounds):
            judgement = Judgement(confounds[0]["code"], fork.step(confounds[0]["step"]).name)
        if judgement is None:
            with self._one_function if plan.check_is_function else threading.Lock():
                room = Charge(share + earlier.tokens - paid.tokens, money + earlier.cost - paid.cost + _ROUNDING)
                judgement, judging = self._judge(fork, room)
        self._money[number] = paid.cost - earlier.cost + judging.cost
        if self._workers.stopping.is_set() and judgement.outcome not in ("passed", "failed"):
            raise CancelledError
        sample = Sample(
            run=fork.id,
            arm=arm.how,
            at=arm.at,
            purpose=purpose,
            outcome=judgement.outcome,
            detail=self._redactor.text(judgement.detail)[:300],
            held=[hold["name"] for hold in fork.held],
            tokens=paid.tokens + judging.tokens,
            cost=total_cost([judging.cost, *(spending(attempt).cost for attempt in attempts)]),
            seconds=_model_seconds(fork),
            differed=how_it_differed(source, fork, arm.at),
        )
        if arm.part:
            sample["part"] = arm.part
        if isinstance(plan, BlamePlan):
            sample["unchanged"] = unchanged_steps(self._source, fork, plan.rerun_by(arm))
        self._progress.write(number, sample)
        if purpose == "search" and fork.workspace:
            disk.remove_tree(fork.workspace)
        return sample
