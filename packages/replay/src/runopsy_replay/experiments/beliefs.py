"""Which step is the cause, given the forks so far, and which fork would tell most.

A fork that undoes the cause passes at some high rate, and any other at some low rate. Neither is known,
so each belief is averaged over a grid of both. Beliefs only steer the search; a verdict needs fresh samples.
"""

from itertools import accumulate
from math import exp, log
from typing import NamedTuple

from runopsy_replay.experiments.statistics import Count

_HIGH = {0.99: 0.25, 0.88: 0.2, 0.72: 0.18, 0.55: 0.17, 0.36: 0.12, 0.2: 0.08}
_LOW = {0.004: 0.62, 0.07: 0.22, 0.2: 0.11, 0.4: 0.05}
_RATES = [
    (high, low, a * b) for high, a in _HIGH.items() for low, b in _LOW.items() if high >= max(2 * low, low + 0.15)
]
_NO_CAUSE = {0.004: 0.05, 0.07: 0.015, 0.2: 0.015, 0.36: 0.02, 0.55: 0.02, 0.72: 0.015, 0.88: 0.015, 0.99: 0.005}
"""The prior weight of each rate at which forks might pass wherever they start."""
_MEDIATES = 0.3
"""How often borrowing a step after the cause repairs the run too."""


class Belief(NamedTuple):
    causes: list[float]
    """For each suspect, the probability that it is the cause."""
    no_cause: float
    worth: list[float]
    """For each place where a fork can start, how much it would tell."""

    @property
    def leader(self) -> int:
        return max(range(len(self.causes)), key=self.causes.__getitem__)


def _fit(count: Count, rate: float) -> float:
    return count.passed * log(rate) + count.failed * log(1 - rate)


def _entropy(rate: float) -> float:
    return -rate * log(rate) - (1 - rate) * log(1 - rate)


def _normalised(
    fits: list[list[float]], weights: list[float], counts: list[Count]
) -> tuple[list[list[float]], dict[float, float]]:
    """From log likelihoods by rates and suspect, to probabilities; and those of each rate with no cause."""
    pooled = Count(*map(sum, zip(*counts, strict=True)))
    flat = {rate: _fit(pooled, rate) for rate in _NO_CAUSE}
    top, scale = max(*map(max, fits), *flat.values()), sum(weights)
    rows = [
        [prior * weight / scale * exp(fit - top) for fit, weight in zip(row, weights, strict=True)]
        for (_, _, prior), row in zip(_RATES, fits, strict=True)
    ]
    none = {rate: _NO_CAUSE[rate] * exp(fit - top) for rate, fit in flat.items()}
    total = sum(map(sum, rows)) + sum(none.values())
    return [[mass / total for mass in row] for row in rows], {rate: mass / total for rate, mass in none.items()}


def about_rerunning(weights: list[float], counts: list[Count]) -> Belief:
    """`counts[i]` is of forks that keep the first `i` suspects and run the rest again; so it has one more entry.

    A fork is worth its mutual information, which makes the search a bisection that tolerates noise.
    """
    fits = []
    for high, low, _ in _RATES:
        lost = sum(_fit(count, low) for count in counts)
        fits.append([lost + gain for gain in accumulate(_fit(count, high) - _fit(count, low) for count in counts[:-1])])
    rows, none = _normalised(fits, weights, counts)
    passing = [sum(rate * mass for rate, mass in none.items())] * len(counts)
    noise = [sum(_entropy(rate) * mass for rate, mass in none.items())] * len(counts)
    for (high, low, _), row in zip(_RATES, rows, strict=True):
        whole, high_noise, low_noise = sum(row), _entropy(high), _entropy(low)
        for place, kept in enumerate(accumulate(row, initial=0.0)):
            passing[place] += kept * low + (whole - kept) * high
            noise[place] += kept * low_noise + (whole - kept) * high_noise
    worth = [max(0.0, _entropy(rate) - spread) for rate, spread in zip(passing, noise, strict=True)]
    return Belief([*map(sum, zip(*rows, strict=True))], sum(none.values()), worth)


def about_borrowing(weights: list[float], counts: list[Count]) -> Belief:
    """`counts[i]` is of forks that borrow suspect `i`, and the last entry of controls, which borrow nothing.

    The cause is the earliest step whose borrowed result repairs the run.
    """
    fits = []
    for high, low, _ in _RATES:
        gains = [_fit(count, high) - _fit(count, low) for count in counts[:-1]]
        either = [
            max(gain, 0) + log(_MEDIATES * exp(min(gain, 0)) + (1 - _MEDIATES) * exp(-max(gain, 0))) for gain in gains
        ]
        base = sum(_fit(count, low) for count in counts) + sum(either)
        fits.append([base - upto + gain for upto, gain in zip(accumulate(either), gains, strict=True)])
    rows, none = _normalised(fits, weights, counts)
    causes = [sum(column) for column in zip(*rows, strict=True)]
    worth = [cause * (1 - cause) / (2 + count.total) for cause, count in zip(causes, counts, strict=False)]
    return Belief(causes, sum(none.values()), worth)
