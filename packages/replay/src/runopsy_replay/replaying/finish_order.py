"""Calls that raced in the recording are answered in the order in which they finished then."""

import bisect
import itertools
import time
from collections.abc import Iterator

from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run

_HEAD_START = 0.025
"""Seconds that the program gets to act on one answer before the next is given, if it had so long then."""
_PATIENCE = 2.0
"""Seconds that a call waits for its turn beyond what it took in the recording. So no wait is for ever."""
_POLL = 0.001


class FinishOrder:
    def __init__(self, source: Run, at: int, taken: set[Step]) -> None:
        """`taken` is shared, and grows as the replay comes to steps."""
        self._source, self._at, self._taken = source, at, taken
        self._answered: dict[int, float] = {}
        self._times: dict[int, tuple[int, int]] = {}
        self._rivals: dict[int, list[Step]] = {}
        """For each step that overlapped another: all such steps of its parent, in the order of their ends."""
        runs = {run.id: run for run in source.lineage}
        siblings: dict[tuple[str, int | None], list[Step]] = {}
        for step in source.steps:
            # A reused step took no time, so the run that made it says when it ended.
            run_id, index = source.root_of(step)
            made = runs[run_id].by_index.get(index, step) if step.origin and run_id in runs else step
            if made.ended is not None and not step.is_wire and not (made.seen and made.seen.get("cancelled")):
                self._times[step.index] = (made.began, made.ended)
                siblings.setdefault((run_id, step.parent), []).append(step)
        for steps in siblings.values():
            raced = sorted(self._overlapping(steps), key=self._ended)
            self._rivals.update(dict.fromkeys((step.index for step in raced), raced))

    def _ended(self, step: Step) -> int:
        return self._times[step.index][1]

    def _overlapping(self, steps: list[Step]) -> set[Step]:
        found: set[Step] = set()
        longest = steps[0]
        for step in itertools.islice(steps, 1, None):
            if self._times[step.index][0] < self._ended(longest):
                found |= {longest, step}
            if self._ended(step) > self._ended(longest):
                longest = step
        return found

    def raced(self, index: int) -> bool:
        return index in self._rivals

    def answered(self, index: int) -> None:
        self._answered.setdefault(index, time.monotonic())

    def pauses(self, index: int) -> Iterator[float]:
        """The seconds to sleep, one after another, before step `index` is answered."""
        began, ended = self._times[index]
        rivals = self._rivals[index]
        first, last = (bisect.bisect_left(rivals, moment, key=self._ended) for moment in (began, ended))
        ahead = [step for step in rivals[first:last] if not self._follows(step, index)]
        lead = (ended - (self._ended(ahead[-1]) if ahead else began)) / 1e6
        deadline = time.monotonic() + (ended - began) / 1e6 + _PATIENCE
        try:
            while (ahead := [step for step in ahead if self._is_awaited(step)]) and time.monotonic() < deadline:
                yield _POLL * min(len(ahead), 100)
            for step in ahead:
                self.answered(step.index)  # It is not coming, so nobody else need wait for it.
            yield min(max(lead, _POLL), _HEAD_START)
        finally:
            self.answered(index)

    def _is_awaited(self, step: Step) -> bool:
        """A step after the fork step may never be asked for."""
        return step.index not in self._answered and (step.index <= self._at or step in self._taken)

    def _follows(self, step: Step, index: int) -> bool:
        """Whether `step` came later in the same task as `index`, as a call made while a stream is read does."""
        while index < step.after < step.index and step.after in self._source.by_index:
            step = self._source.by_index[step.after]
        return step.after == index
