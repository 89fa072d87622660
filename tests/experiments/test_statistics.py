"""Error rates here are summed exactly over every outcome, not simulated."""

import itertools
from collections import defaultdict
from math import comb

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from runopsy_replay.experiments import statistics
from runopsy_replay.experiments.confirmation import LOOKS, THRESHOLDS
from runopsy_replay.experiments.statistics import Count

RATES = (0.05, 0.2, 0.35, 0.5, 0.7, 0.9)
counts = st.builds(Count, st.integers(0, 40), st.integers(0, 40))


def advance(chances, more, rate):
    """The chance of each pair of pass counts after `more` samples an arm, at the same rate in both."""
    passes = [comb(more, k) * rate**k * (1 - rate) ** (more - k) for k in range(more + 1)]
    after = defaultdict(float)
    for (first, second), chance in chances.items():
        for (i, a), (j, b) in itertools.product(enumerate(passes), repeat=2):
            after[first + i, second + j] += chance * a * b
    return after


def false_verdicts(samples, rate, stop_early):
    chances, wrong = {(0, 0): 1.0}, 0.0
    for n in range(1, samples + 1):
        chances = advance(chances, 1, rate)
        for pair in list(chances) if stop_early or n == samples else ():
            arms = [Count(passed, n - passed) for passed in pair]
            if statistics.are_settled([arms], samples - n):
                wrong += chances.pop(pair) * (statistics.verdict(*arms) != "inconclusive")
    assert not chances
    return wrong


@pytest.mark.parametrize("samples", [4, 8, 12, 20])
def test_a_change_that_does_nothing_gets_a_verdict_under_5_percent_of_the_time(samples):
    for rate in RATES:
        fixed = false_verdicts(samples, rate, stop_early=False)
        assert 0 < fixed <= 0.05
        assert false_verdicts(samples, rate, stop_early=True) == pytest.approx(fixed)


def test_every_look_of_every_confirmation_together_errs_under_5_percent_of_the_time():
    for rate in RATES:
        wrong = 0.0
        for threshold in THRESHOLDS:
            chances = {(0, 0): 1.0}
            for before, n in itertools.pairwise((0, *LOOKS)):
                chances = advance(chances, n - before, rate)
                for pair in [pair for pair in chances if pair[0] > pair[1]]:
                    if statistics.p_greater(*(Count(passed, n - passed) for passed in pair)) <= threshold.at(n):
                        wrong += chances.pop(pair)
        assert 0 < wrong <= 0.05


small = st.builds(Count, st.integers(0, 8), st.integers(0, 8))


@given(st.lists(st.tuples(small, small), min_size=1, max_size=6))
@example([(Count(3, 0), Count(0, 3))])
@example([(Count(2, 0), Count(0, 2))] * 3 + [(Count(8, 0), Count(8, 0)), (Count(0, 8), Count(0, 8))] * 2)
def test_the_interval_is_on_the_verdicts_side_of_zero(strata):
    low, high = statistics.tested_interval(strata, statistics.p_stratified(strata))
    assert statistics.stratified_verdict(strata) == ("helps" if low > 0 else "hurts" if high < 0 else "inconclusive")
    assert low - 1e-9 <= (statistics.stratified_difference(strata) or 0) <= high + 1e-9


def test_published_values():
    # Fisher's tea tasting, and the first example of Newcombe (1998), method 10.
    assert statistics.p_greater(Count(3, 1), Count(1, 3)) == pytest.approx(17 / 70)
    assert statistics.p_different(Count(4, 0), Count(0, 4)) == pytest.approx(2 / 70)
    assert statistics.difference_interval(Count(56, 14), Count(48, 32)) == pytest.approx((0.0524, 0.3339), abs=1e-4)


@given(counts, counts)
def test_swapping_the_arms_mirrors_the_result(first, second):
    low, high = statistics.difference_interval(first, second)
    assert -1 - 1e-9 <= low <= first.rate - second.rate + 1e-9 <= high + 2e-9 <= 1 + 3e-9
    assert statistics.difference_interval(second, first) == pytest.approx((-high, -low))
    assert statistics.p_different(first, second) == pytest.approx(statistics.p_different(second, first))
