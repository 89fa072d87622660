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


@dataclass
class Plot:
    title: str
    explanation: str
    estimates: Sequence[Estimate]

    width: ClassVar[int] = 720
    height: ClassVar[int] = 190
    margin: ClassVar[int] = 48

    @property
    def ticks(self) -> list[float]:
        return [-1, -0.5, 0, 0.5, 1] if any(e.low < 0 for e in self.estimates) else [0, 0.25, 0.5, 0.75, 1]

    def y(self, value: float) -> float:
        return round(10 + (self.height - 40) * (1 - value) / (1 - self.ticks[0]), 1)

    def x(self, place: float) -> float:
        first, last = (pick(e.place for e in self.estimates) for pick in (min, max))
        return round(self.margin + (self.width - self.margin) * (place - first + 1) / (last - first + 2), 1)

    @property
    def labelled(self) -> list[Estimate]:
        """Those whose labels fit, the chosen one first."""
        kept: list[Estimate] = []
        for estimate in sorted(self.estimates, key=lambda e: not e.chosen):
            if all(abs(self.x(estimate.place) - self.x(other.place)) > 8 * len(other.label) + 4 for other in kept):
                kept.append(estimate)
        return kept
