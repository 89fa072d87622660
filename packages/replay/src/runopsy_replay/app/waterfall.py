"""A run's timeline: when each step ran and the tokens that it took. In a long run, a bar stands for many steps."""

from collections.abc import Sequence
from typing import NamedTuple

from runopsy_core.run.model import Step
from runopsy_replay.views.steps import stands_out

_MOST_BARS = 60


class Bar(NamedTuple):
    first: int
    name: str
    kind: str
    start: float
    """In percent of the run, as is `width`."""
    width: float
    microseconds: int
    tokens: int
    stands_out: bool


class Waterfall(NamedTuple):
    bars: list[Bar]
    microseconds: int
    tokens: int


def waterfall(steps: Sequence[Step]) -> Waterfall:
    if not steps:
        return Waterfall([], 0, 0)
    size = -(-len(steps) // _MOST_BARS)
    groups = [steps[place : place + size] for place in range(0, len(steps), size)]
    spans = [(group[0].began, max([step.ended or step.began for step in group])) for group in groups]
    origin = min(began for began, _ in spans)
    length = max(ended for _, ended in spans) - origin
    bars = [
        Bar(
            group[0].index,
            group[0].name if size == 1 else f"to {group[-1].index}",
            group[0].kind if size == 1 else "steps",
            round(min(97, 100 * (began - origin) / (length or 1)), 1),
            round(100 * (ended - began) / (length or 1), 1),
            ended - began,
            sum([step.tokens for step in group if step.seen]),
            any(map(stands_out, group)),
        )
        for group, (began, ended) in zip(groups, spans, strict=True)
    ]
    return Waterfall(bars, length, sum(bar.tokens for bar in bars))
