"""Recorded clock, random and uuid reads, handed back caller by caller until they run out."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from runopsy_core.run.model import ValueRead
from runopsy_core.store.runs import Run
from runopsy_core.values.decoding import decode

_Key = tuple[str, str]
"""The caller, and the tool that it was inside."""


class ValueTape:
    def __init__(self, source: Run) -> None:
        self._reads: list[ValueRead] = []
        self._used: set[int] = set()
        self._by_caller: dict[_Key, deque[int]] = {}
        self._by_place: dict[tuple[str, str], deque[int]] = {}
        self._by_step: dict[int, list[int]] = {}
        self._clock = (int(source.lineage[-1].header.recorded_at * 1e9), time.monotonic_ns())
        for run in source.lineage:
            self._add(run, own=run is source)

    def _add(self, run: Run, *, own: bool) -> None:
        """An older ancestor adds the reads that came after its descendants stopped."""
        counts: dict[_Key, int] = {}
        for read in run.values:
            key = (read.caller, run.by_index[read.step].name if read.step in run.by_index else "")
            counts[key] = counts.get(key, 0) + 1
            queue = self._by_caller.setdefault(key, deque())
            if counts[key] > len(queue):
                queue.append(number := len(self._reads))
                self._reads.append(read)
                if own:
                    self._by_place.setdefault((read.caller, read.place), deque()).append(number)
                    self._by_step.setdefault(read.step, []).append(number)

    def skip_inside(self, step: int) -> list[ValueRead]:
        """The reads of a tool whose body will not run."""
        numbers = self._by_step.pop(step, [])
        self._used.update(numbers)
        return [self._reads[number] for number in numbers]

    def next(self, caller: str, tool: str, place: str, read: Callable[[], Any]) -> Any:
        is_clock = caller.endswith(":clock")
        for queue in (self._by_place.get((caller, place)), self._by_caller.get((caller, tool))):
            while queue:
                if (number := queue.popleft()) not in self._used:
                    self._used.add(number)
                    value = decode(self._reads[number].value)
                    if is_clock and value > self._now():
                        self._clock = (value, time.monotonic_ns())
                    return value
        # The clock goes on from the recorded time: a jump to today would expire every deadline.
        return self._now() if is_clock else read()

    def _now(self) -> int:
        return self._clock[0] + time.monotonic_ns() - self._clock[1]
