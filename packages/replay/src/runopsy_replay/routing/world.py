"""The world as it was: which recorded answer a read gets after the fork step, and when it sees a later world.

A run's outside effects divide its reads into moments. A fork stands at the moment of the effects that it has come to,
and an answer is true for it if it was read at that moment.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import orjson

from runopsy_adapter.calls import Call
from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import contains_tag
from runopsy_replay.effects.gate import REUSED_WHEN_IDENTICAL
from runopsy_replay.routing.matching import Ancestry, LiveCall
from runopsy_replay.routing.routes import Reading
from runopsy_replay.routing.verdicts import Verdicts, call_of

Root = tuple[str, int]
"""Names a call across a family of runs; see `Run.root_of`."""
_ANYWHERE = ""


def is_kept(step: Step) -> bool:
    """Whether a read's result can be given again: whole, and with no placeholder in place of a secret."""
    if not step.ran_to_its_end:
        return False
    tree = step.result_tree
    content = {**tree, "headers": None} if step.kind == "http" and isinstance(tree, dict) else tree
    data = orjson.dumps(content)
    return b"[REDACTED" not in data and not (
        b'"$rr"' in data and any(contains_tag(tree, it) for it in ("opaque", "missing"))
    )


def _sets_a_secret(step: Step) -> bool:
    """Such as a cookie, which a later live request may need."""
    return step.kind == "http" and b"[REDACTED" in orjson.dumps(step.result_tree)


def _precedes(first: Step, second: Step) -> bool:
    """False for calls that ran side by side, since either may come first."""
    return first.index < second.index and (first.began if first.ended is None else first.ended) <= second.began


class Effect(NamedTuple):
    run: Run
    step: Step
    place: str | None

    def __str__(self) -> str:
        return f"step {self.step.index} of run {self.run.id[:8]} ({self.step.name})"


def outside_effects(run: Run, verdicts: Verdicts) -> Iterator[Effect]:
    """In the order of the run, whether it made them itself or was served them."""
    for step in run.steps:
        if step.is_wire or step.status == "held" or step.source in ("stubbed", "confined") or step.facts.get("refused"):
            continue
        if step.facts.get("scope") or (step.facts.get("given") and (step.status == "error" or not step.origin)):
            continue
        verdict = verdicts.of_step(run, step)
        if verdict.effect in REUSED_WHEN_IDENTICAL and not verdict.confinable:
            yield Effect(run, step, verdicts.place_of(call_of(step)))


def performed_effects(fork: Run, verdicts: Verdicts) -> list[Effect]:
    """Those that it made itself."""
    return [effect for effect in outside_effects(fork, verdicts) if not effect.step.origin]


class _History:
    """One run's effects on one place, or on any, and how far the fork has come through them."""

    def __init__(self) -> None:
        self.effects: dict[Root, Effect] = {}
        self._waiting: dict[Root, Effect] = {}
        self._last: Step | None = None
        """The latest in this run of those that the fork has come to."""
        self._parted_at = math.inf
        """From this step on, the run's reads saw the effects in another order than the fork has them."""
        self._is_left = False
        """Whether the fork has come to an effect that this run never had."""

    def add(self, root: Root, effect: Effect) -> None:
        self.effects[root] = self._waiting[root] = effect

    def come_to(self, root: Root) -> None:
        if (effect := self._waiting.pop(root, None)) is None:
            self._is_left |= root not in self.effects
        elif self._last and _precedes(effect.step, self._last):
            self._parted_at = min(self._parted_at, self._last.index)
        elif self._last is None or effect.step.index > self._last.index:
            self._last = effect.step

    def ahead(self, read: Step | None = None) -> Effect | None:
        """An effect that `read` saw, or that a live read sees, and that the fork has not come to in its turn."""
        for effect in self._waiting.values():
            if read is None or _precedes(effect.step, read):
                return effect
            if effect.step.index > read.index:
                break
        is_parted = self._parted_at < (read.index if read else math.inf)
        return next(it for it in self.effects.values() if it.step.index == self._parted_at) if is_parted else None

    def has_passed(self, read: Step) -> bool:
        """Whether the fork has come to an effect that `read` did not see."""
        return self._is_left or bool(self._last and _precedes(read, self._last))


class World:
    def __init__(self, ancestry: Ancestry, verdicts: Verdicts, is_outdated: Callable[[Run, Step], bool]) -> None:
        self._ancestry, self._verdicts, self._is_outdated = ancestry, verdicts, is_outdated
        self._come_to: list[Root] = []
        """What the fork was served. Many forks never read, so its effects are sorted out only at a read."""
        self._sorted_out = 0
        self._acted_on: set[str | None] = set()
        self._places: dict[Root, str | None] = {}

    def come_to(self, run: Run, step: Step) -> None:
        self._come_to.append(run.root_of(step))

    def act(self, call: Call) -> None:
        """The fork has really had an outside effect."""
        self._acted_on.add(self._verdicts.place_of(call))

    def forget_histories(self) -> None:
        """The ancestry has learned of another fork."""
        vars(self).pop("_histories", None)
        self._sorted_out = 0

    @functools.cached_property
    def _histories(self) -> dict[str, dict[str, _History]]:
        """By place, and then by run."""
        runs = self._ancestry.runs
        found = {_ANYWHERE: {run.id: _History() for run in runs}}
        for run in runs:
            for effect in outside_effects(run, self._verdicts):
                self._places[root := run.root_of(effect.step)] = effect.place
                for place in {_ANYWHERE, effect.place or _ANYWHERE}:
                    if place not in found:
                        found[place] = {other.id: _History() for other in runs}
                    found[place][run.id].add(root, effect)
        return found

    def _at(self, place: str) -> dict[str, _History]:
        histories = self._histories
        for root in filter(self._places.__contains__, self._come_to[self._sorted_out :]):
            for where in {_ANYWHERE, self._places[root] or _ANYWHERE}:
                for history in histories[where].values():
                    history.come_to(root)
        self._sorted_out = len(self._come_to)
        return histories.get(place, {})

    def read(self, live: LiveCall) -> Reading | None:
        """None unless the call reads the world outside."""
        if (place := self._verdicts.place_of(live.call)) is None:
            return None
        here, anywhere = self._at(place), self._at(_ANYWHERE)
        today = next(filter(None, (history.ahead() for history in here.values())), None)
        sent_again = Reading(live_confound=today and _later_world(live.call, place, today))
        if place in self._acted_on:
            return sent_again
        later: tuple[Run, Step, Effect | None] | None = None
        for run, steps in self._made(live):
            own, every = here.get(run.id) or _History(), anywhere[run.id]
            current = [step for step in steps if not own.has_passed(step)]
            reached = [step for step in current if not (own.ahead(step) or every.ahead(step))]
            if moment := [step for step in reached if not every.has_passed(step)] or reached:
                step = next((it for it in moment if not self._ancestry.is_used(run, it)), moment[-1])
                return self._answer(sent_again, run, step, None)
            if current and later is None:
                later = run, current[0], own.ahead(current[0])
        if later is None:
            return sent_again
        return self._answer(sent_again, *later[:2], later[2] and _later_world(live.call, place, later[2]))

    def _made(self, live: LiveCall) -> Iterator[tuple[Run, list[Step]]]:
        """The same read, in each run that made it itself. The nearest run comes first."""
        by_run: dict[str, list[Step]] = {}
        for copy in self._ancestry.index.group(live).identical(live):
            run, step = self._ancestry.first_made(copy)
            if self._verdicts.place_of(call_of(step)) is not None:
                by_run.setdefault(run.id, []).append(step)
        return ((run, by_run[run.id]) for run in self._ancestry.runs if run.id in by_run)

    def _answer(self, sent_again: Reading, run: Run, step: Step, confound: str | None) -> Reading:
        if not is_kept(step) or (_sets_a_secret(step) and not sent_again.live_confound):
            return sent_again
        copy = self._ancestry.original(run, step) or step
        if self._is_outdated(owner := self._ancestry.owner[copy], copy):
            return sent_again
        return sent_again._replace(run=owner, step=copy, again=copy in self._ancestry.used, confound=confound)


def _later_world(call: Call, place: str, effect: Effect) -> str:
    return (
        f"{call.name} saw a later world: {effect} had acted on {place}, and this fork had not come to that. "
        "So the outcome may be that effect's doing, and not the change's."
    )
