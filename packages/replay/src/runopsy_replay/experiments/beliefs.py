"""Which step is the cause, given the forks so far, and which fork would tell most.

A fork that undoes the cause passes at some high rate, and any other at some low rate. Neither is known,
so each belief is averaged over a grid of both. Beliefs only steer the search; a verdict needs fresh samples.
"""

from functools import lru_cache
from itertools import accumulate, product
from math import exp, log
from typing import NamedTuple

from runopsy_replay.experiments.statistics import Count

_NEVER = 0.004
MEDIATES = 0.3
"""How often borrowing a step after the cause repairs the run too."""


class Rates(NamedTuple):
    high: float
    low: float
    prior: float
    fades: bool

    def lows(self, places: int) -> list[float]:
        """The low rate at each place where a fork can start."""
        if not self.fades:
            return [self.low] * places
        return [max(_NEVER, self.low * (1 - place / (places - 1)) ** 0.5) for place in range(places)]


class Priors(NamedTuple):
    """The weight of each pass rate, before any fork."""

    high: dict[float, float]
    low: dict[float, float]
    fading: dict[float, float]
    """Low rates that fall towards the end of the run: later steps may rescue it, and ever fewer are left."""
    no_cause: dict[float, float]
    """For forks that pass equally often wherever they start."""

    @property
    def rates(self) -> list[Rates]:
        """Each high and low rate that lie far enough apart for a cause."""
        return [
            Rates(high, low, a * b, fades)
            for fades, lows in ((False, self.low), (True, self.fading))
            for (high, a), (low, b) in product(self.high.items(), lows.items())
            if high >= max(2 * low, low + 0.15)
        ]


PRIORS = Priors(
    high={0.99: 0.25, 0.88: 0.2, 0.72: 0.18, 0.55: 0.17, 0.36: 0.12, 0.2: 0.03},
    low={0.004: 0.4, 0.05: 0.3, 0.2: 0.04, 0.4: 0.02},
    fading={0.2: 0.14},
    # A run that often passes with every step kept was probably not decided by a step.
    no_cause={0.004: 0.07, 0.07: 0.025, 0.2: 0.09, 0.36: 0.09, 0.55: 0.06, 0.72: 0.025, 0.88: 0.015, 0.99: 0.005},
)
OF_A_BISECTION = Priors(
    high=PRIORS.high | {0.2: 0.08},
    low={0.004: 0.62, 0.07: 0.22, 0.2: 0.11, 0.4: 0.05},
    fading={},
    no_cause=PRIORS.no_cause | {0.004: 0.05, 0.07: 0.015, 0.2: 0.015, 0.36: 0.02, 0.55: 0.02, 0.72: 0.015},
)
"""For a run whose forks are said to repeat, which is seldom rescued later and seldom has no cause."""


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
    return count.passed * log(rate) + count.failed * log(1 - rate) if any(count) else 0.0


@lru_cache(maxsize=10_000)
def _entropy(rate: float) -> float:
    return -rate * log(rate) - (1 - rate) * log(1 - rate)


def _normalised(
    priors: Priors, fits: list[list[float]], weights: list[float], counts: list[Count]
) -> tuple[list[list[float]], dict[float, float]]:
    """From log likelihoods by rates and suspect, to probabilities; and those of each rate with no cause."""
    pooled = Count(*map(sum, zip(*counts, strict=True)))
    flat = {rate: _fit(pooled, rate) for rate in priors.no_cause}
    top, scale = max(*map(max, fits), *flat.values()), sum(weights)
    rows = [
        [rates.prior * weight / scale * exp(fit - top) for fit, weight in zip(row, weights, strict=True)]
        for rates, row in zip(priors.rates, fits, strict=True)
    ]
    none = {rate: priors.no_cause[rate] * exp(fit - top) for rate, fit in flat.items()}
    total = sum(map(sum, rows)) + sum(none.values())
    return [[mass / total for mass in row] for row in rows], {rate: mass / total for rate, mass in none.items()}


def about_rerunning(priors: Priors, weights: list[float], counts: list[Count]) -> Belief:
    """`counts[i]` is of forks that keep the first `i` suspects and run the rest again; so it has one more entry.

    A fork is worth its mutual information, which makes the search a bisection that tolerates noise.
    """
    fits = []
    for rates in priors.rates:
        if_lost = list(map(_fit, counts, rates.lows(len(counts))))
        gains = (_fit(count, rates.high) - lost for count, lost in zip(counts[:-1], if_lost, strict=False))
        all_lost = sum(if_lost)
        fits.append([all_lost + gain for gain in accumulate(gains)])
    rows, none = _normalised(priors, fits, weights, counts)
    passing = [sum(rate * mass for rate, mass in none.items())] * len(counts)
    noise = [sum(_entropy(rate) * mass for rate, mass in none.items())] * len(counts)
    for rates, row in zip(priors.rates, rows, strict=True):
        whole, high_noise, lows = sum(row), _entropy(rates.high), rates.lows(len(counts))
        for place, kept in enumerate(accumulate(row, initial=0.0)):
            passing[place] += kept * lows[place] + (whole - kept) * rates.high
            noise[place] += kept * _entropy(lows[place]) + (whole - kept) * high_noise
    worth = [max(0.0, _entropy(rate) - spread) for rate, spread in zip(passing, noise, strict=True)]
    return Belief([*map(sum, zip(*rows, strict=True))], sum(none.values()), worth)


def about_borrowing(priors: Priors, weights: list[float], mediates: list[float], counts: list[Count]) -> Belief:
    """`counts[i]` is of forks that borrow suspect `i`, and the last entry of controls, which borrow nothing.

    The cause is the earliest step whose borrowed result repairs the run.
    """
    fits = []
    for high, low, _, _ in priors.rates:
        gains = [_fit(count, high) - _fit(count, low) for count in counts[:-1]]
        either = [
            max(gain, 0) + log(chance * exp(min(gain, 0)) + (1 - chance) * exp(-max(gain, 0)))
            for gain, chance in zip(gains, mediates, strict=True)
        ]
        base = sum(_fit(count, low) for count in counts) + sum(either)
        fits.append([base - upto + gain for upto, gain in zip(accumulate(either), gains, strict=True)])
    rows, none = _normalised(priors, fits, weights, counts)
    causes = [sum(column) for column in zip(*rows, strict=True)]
    worth = [cause * (1 - cause) / (2 + count.total) for cause, count in zip(causes, counts, strict=False)]
    return Belief(causes, sum(none.values()), worth)
