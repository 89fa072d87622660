"""Comparing two pass rates: an exact test, and intervals that behave at 0% and 100%."""

from collections.abc import Sequence
from math import comb, sqrt
from statistics import NormalDist
from typing import Literal, NamedTuple

ALPHA = 0.05
_Z = 1.959964

ExperimentVerdict = Literal["helps", "hurts", "inconclusive"]


class Count(NamedTuple):
    passed: int = 0
    failed: int = 0

    @property
    def total(self) -> int:
        return self.passed + self.failed

    @property
    def rate(self) -> float:
        return self.passed / self.total if self.total else 0.0

    def plus(self, passed: int, failed: int) -> "Count":
        return Count(self.passed + passed, self.failed + failed)


def rate_interval(count: Count) -> tuple[float, float]:
    """Wilson's 95% interval."""
    if not count.total:
        return 0.0, 1.0
    centre = count.passed + _Z**2 / 2
    spread = _Z * sqrt(count.passed * count.failed / count.total + _Z**2 / 4)
    scale = count.total + _Z**2
    return max(0.0, (centre - spread) / scale), min(1.0, (centre + spread) / scale)


def difference_interval(first: Count, second: Count) -> tuple[float, float]:
    """Newcombe's 95% interval for the first rate minus the second."""
    if not (first.total and second.total):
        return -1.0, 1.0
    (low1, high1), (low2, high2) = rate_interval(first), rate_interval(second)
    difference = first.rate - second.rate
    return (
        difference - sqrt((first.rate - low1) ** 2 + (high2 - second.rate) ** 2),
        difference + sqrt((high1 - first.rate) ** 2 + (second.rate - low2) ** 2),
    )


def _ways(first: Count, second: Count) -> list[int]:
    """For each number of passes that the first arm could have had, in how many ways."""
    passes = first.passed + second.passed
    return [comb(first.total, own) * comb(second.total, passes - own) for own in range(min(first.total, passes) + 1)]


def p_greater(first: Count, second: Count) -> float:
    """Fisher's exact test, one-sided."""
    ways = _ways(first, second)
    return sum(ways[first.passed :]) / sum(ways)


def p_different(first: Count, second: Count) -> float:
    """Fisher's exact test, two-sided."""
    ways = _ways(first, second)
    return sum(way for way in ways if way <= ways[first.passed]) / sum(ways)


Stratum = tuple[Count, Count]
"""One run's treatment and control."""


def p_stratified(strata: Sequence[Stratum]) -> float:
    """The exact test that compares arms only within each run, two-sided. For one run it is Fisher's."""
    if len(strata) == 1:
        return p_different(*strata[0])
    chances = [1.0]
    for stratum in strata:
        ways = _ways(*stratum)
        whole, summed = sum(ways), [0.0] * (len(chances) + len(ways) - 1)
        for own, share in enumerate(way / whole for way in ways):
            for before, chance in enumerate(chances if share else ()):
                summed[before + own] += chance * share
        chances = summed
    observed = chances[sum(treatment.passed for treatment, _ in strata)]
    return min(1.0, sum(chance for chance in chances if chance <= observed * (1 + 1e-9)))


def stratified_difference(strata: Sequence[Stratum]) -> float | None:
    """Mantel and Haenszel's: the mean of the runs' own differences, by how much each run can tell."""
    weights = [a.total * b.total / max(1, a.total + b.total) for a, b in strata]
    if not (whole := sum(weights)):
        return None
    return sum(weight / whole * (a.rate - b.rate) for weight, (a, b) in zip(weights, strata, strict=True))


def tested_interval(strata: Sequence[Stratum], p_value: float) -> tuple[float, float]:
    """An interval for the difference that leaves out zero just when the exact test, which gave `p_value`, does.

    Newcombe's is approximate and knows no runs, so the test decides the end that is nearer to zero.
    """
    if (difference := stratified_difference(strata)) is None:
        return -1.0, 1.0
    first, second = (
        Count(sum(it.passed for it in arm), sum(it.failed for it in arm)) for arm in zip(*strata, strict=True)
    )
    low, high = (end + (difference - (first.rate - second.rate)) for end in difference_interval(first, second))
    if p_value > ALPHA:
        low, high = min(low, 0.0), max(high, 0.0)
    elif low <= 0 <= high:
        score = -NormalDist().inv_cdf(max(p_value, 1e-300) / 2)
        near = difference * max(1 - _Z / score, 0.001)  # Miettinen's limit from a test.
        low, high = (near, high) if difference > 0 else (low, near)
    return max(low, -1.0), min(high, 1.0)


def stratified_verdict(strata: Sequence[Stratum]) -> ExperimentVerdict:
    if p_stratified(strata) > ALPHA:
        return "inconclusive"
    return "helps" if (stratified_difference(strata) or 0) > 0 else "hurts"


def verdict(treatment: Count, control: Count) -> ExperimentVerdict:
    return stratified_verdict([(treatment, control)])


def are_settled(strata: Sequence[Stratum], left: int) -> bool:
    """Whether `left` more samples an arm cannot alter the verdict. Stopping then adds no false verdict."""
    best = stratified_verdict([(a.plus(left, 0), b.plus(0, left)) for a, b in strata])
    worst = stratified_verdict([(a.plus(0, left), b.plus(left, 0)) for a, b in strata])
    return best == worst == stratified_verdict(strata)
