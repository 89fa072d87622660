"""The geometry of the one plot: estimates with their intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple


class Estimate(NamedTuple):
    place: float
    label: str
    value: float
    low: float
    high: float
    said: str
    step: int | None = None
    chosen: bool = False
    hollow: bool = False
    """Of a second series, drawn just beside the first."""
    run: str | None = None
    """A sample that stands for it."""


@dataclass
class Plot:
    title: str
    explanation: str
    estimates: Sequence[Estimate]

    height: ClassVar[int] = 190

    @property
    def ticks(self) -> list[float]:
        return [-1, -0.5, 0, 0.5, 1] if any(e.low < 0 for e in self.estimates) else [0, 0.25, 0.5, 0.75, 1]

    def y(self, value: float) -> float:
        return round(10 + (self.height - 40) * (1 - value) / (1 - self.ticks[0]), 1)

    def x(self, place: float) -> float:
        """In percent of the width."""
        first, last = (pick(e.place for e in self.estimates) for pick in (min, max))
        return round(100 * (place - first + 0.5) / (last - first + 1), 2)

    def labelled(self, pixels: int, already: Sequence[Estimate] = ()) -> list[Estimate]:
        """Those whose labels fit in that width, the chosen one first."""
        kept = list(already)
        for estimate in sorted(self.estimates, key=lambda e: not e.chosen):
            gaps = ((abs(self.x(estimate.place) - self.x(other.place)) * pixels / 100, other) for other in kept)
            if all(gap > 8 * len(other.label) + 4 for gap, other in gaps):
                kept.append(estimate)
        return kept
