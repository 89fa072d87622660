"""Whether the steps of a fork went as they did in the recording."""

from collections import defaultdict
from typing import Literal

from runopsy_core.identity import canonical, fingerprint
from runopsy_core.model import Step
from runopsy_core.store import Run
from runopsy_replay.operations.comparison import aligned, comparable_result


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
