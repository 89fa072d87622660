"""The recorded steps that a replay has yet to serve, and why a call fits none of them."""

import sys

from runopsy_core.run.identity import canonical, first_difference
from runopsy_core.run.model import Step
from runopsy_core.run.records import Stop, stop
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import error_text
from runopsy_replay.routing.matching import CallIndex, LiveCall
from runopsy_replay.routing.steadying import Varying, with_offer

_ANSWERS = {1: "its recorded answer was", 2: "both recorded answers were"}


def replayable(run: Run) -> list[Step]:
    """Calls made while a module was imported, and a child process's requests, are none that a fork waits for."""
    return [
        step for step in run.steps if not (step.about and ("at_import" in step.about or "of_a_child" in step.about))
    ]


def _calls(run: Run) -> list[Step]:
    return [step for step in replayable(run) if not step.is_wire]


class Prefix:
    def __init__(self, source: Run, at: int | None) -> None:
        self.source = source
        self.at = at or sys.maxsize
        self.taken: set[Step] = set()
        self.varying = Varying()
        self._steps = _calls(source)
        self._index = CallIndex(((self._caller(step), step) for step in self._steps), self.taken, as_asked=True)
        self._awaited = self.awaited(source, at)
        self._next = 0
        self._sequential_until = self._first_branch()

    @classmethod
    def awaited(cls, run: Run, at: int | None) -> list[Step]:
        """The steps that a replay must come to."""
        return _calls(run)

    @classmethod
    def never_made(cls, source: Run, replay: Run, up_to: int | None) -> Stop | None:
        """The first step up to `up_to` that a finished replay did not come to."""
        made = {step.counterpart for step in replay.steps}
        for step in cls.awaited(source, up_to):
            if step.index not in made and (up_to is None or step.index <= up_to):
                reason = "the program ended without making this call"
                if isinstance(error := replay.error, dict) and "error" in error:
                    reason += f" ({error_text(error)})"
                return _mismatch(step.index, step.name, "call", reason)
        return None

    def _caller(self, step: Step) -> int:
        caller = self.source.caller_of(step)
        return caller.index if caller else 0

    def _first_branch(self) -> int:
        """Up to this step the program made one call after another, so their order is part of the recording."""
        last: dict[int, int] = {}
        for step in self._steps:
            caller = self._caller(step)
            if step.after != last.get(caller, caller or step.after):
                return step.index
            last[caller] = step.index
        return sys.maxsize

    def expected(self) -> Step | None:
        """The first step that has not been taken."""
        while self._next < len(self._awaited) and self._awaited[self._next] in self.taken:
            self._next += 1
        return self._awaited[self._next] if self._next < len(self._awaited) else None

    def next_index(self) -> int:
        return step.index if (step := self.expected()) else sys.maxsize - 1

    def find(self, live: LiveCall, parent: int) -> Step | None:
        return self._index.group(live, parent).find(live) or self._alike(live, parent)

    def _alike(self, live: LiveCall, parent: int) -> Step | None:
        """The first step up to the fork step that differs from the call only in what the user says varies."""
        if not self.varying.patterns:
            return None
        call, mask = live.call, self.varying
        name, wanted = mask.masked(call.name), mask.tree(live.canonical)
        for step in self._steps:
            is_open = step.index <= self.at and step not in self.taken and self._caller(step) == parent
            if is_open and step.kind == call.kind and (call.kind == "model" or mask.masked(step.name) == name):
                recorded = mask.tree(canonical(step.kind, step.asked_tree))
                if not (first_difference(recorded, wanted) or live.implicit_difference(step)):
                    return step
        return None

    def in_order(self, step: Step) -> bool:
        return step.index >= self._sequential_until or step is self.expected()

    def is_beside_fork_step(self, step: Step) -> bool:
        """Whether a later step ran in another task or thread, and so may come first this time."""
        if step.index <= self.at:
            return False
        earlier: Step | None = step
        while earlier is not None and earlier.index > self.at:
            earlier = self.source.by_index.get(earlier.after) if earlier.after < earlier.index else None
        return step.index >= self._sequential_until and (earlier is None or earlier.index != self.at)

    def explain(self, live: LiveCall, parent: int) -> Stop:
        """The step and the first field at which a call leaves the recording."""
        call, expected = live.call, self.expected()
        group = self._index.group(live, parent)
        unused = [step for step in group.all if step not in self.taken]
        both_models = expected is not None and expected.kind == call.kind == "model"
        if expected is None or not (unused or both_models):
            index = expected.index if expected else len(self.source.steps) + 1
            if repeats := sum(group.same(step, live) for step in group.all):
                answers = _ANSWERS.get(repeats, f"all {repeats} recorded answers were")
                return _mismatch(index, call.name, "call", f"{call.name} was called again, and {answers} already used")
            if expected is None:
                return _mismatch(index, call.name, "call", f"{call.name} was called after the recording's last step")
        return self._difference(live, expected, unused)

    def _difference(self, live: LiveCall, expected: Step, unused: list[Step]) -> Stop:
        call, nearest = live.call, expected
        rivals = [step for step in unused[:50] if step.index >= self._sequential_until]
        if rivals and not (expected.index < self._sequential_until and expected in unused):
            nearest = max(rivals, key=lambda step: live.shared_with(step.asked_tree))
        if nearest.kind == call.kind and (call.kind != "tool" or nearest.name == call.name):
            trees = canonical(call.kind, nearest.asked_tree), live.canonical
            found = first_difference(*map(self.varying.tree, trees))
            if found:
                return _mismatch(nearest.index, nearest.name, found.field, with_offer(found))
            if nearest.name == call.name and (field := live.implicit_difference(nearest)):
                return _mismatch(nearest.index, nearest.name, field, f"{field} is not what it was")
        return _mismatch(nearest.index, nearest.name, "name", f"name: {nearest.name} -> {call.name}")


def _mismatch(step: int, name: str, field: str, reason: str) -> Stop:
    return stop("diverged", "call", name, reason, step, field)
