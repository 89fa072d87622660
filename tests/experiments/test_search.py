"""The search alone, on coins. benchmarks/blame.py runs it through the engine."""

import random

import pytest

from runopsy_replay.experiments.search import Search


def search(steps, rate, seed, *, lent=(), width=2, ceiling=200, method="run"):
    """`rate` gives an arm's chance of passing, or the reason that it is counted apart."""
    coin, suspects = (
        random.Random(seed),
        [{"step": i, "weight": 1, "next": i + 1, "after_draw": False} for i in range(1, steps + 1)],
    )
    suspects[-1]["next"] = None

    def outcome(arm):
        return rate(arm) if isinstance(rate(arm), str) else "passed" if coin.random() < rate(arm) else "failed"

    def draw(purpose, arms):
        allowed = arms[: ceiling - len(searching.samples)]
        return [{"arm": arm.how, "at": arm.at, "outcome": outcome(arm), "differed": "result"} for arm in allowed]

    searching = Search({"live": suspects, "borrowed": [suspects[step - 1] for step in lent]}, draw, width)
    return getattr(searching, method)(), len(searching.samples)


def lost_after(cause, high=1, low=0):
    return lambda arm: high if arm.how == "live" and arm.at <= cause else low


@pytest.mark.parametrize("steps", [1, 2, 9])
def test_any_place_is_found(steps):
    for cause in range(1, steps + 1):
        finding, forks = search(steps, lost_after(cause), 0)
        assert (finding.ending, finding.step) == ("found", cause)
        assert forks <= 20


def test_forks_grow_with_the_logarithm_of_the_length():
    finding, forks = search(2000, lost_after(1234), 0)
    assert finding.step == 1234
    assert forks <= 36


def test_a_plain_bisection_of_100_steps():
    for cause in range(1, 101):
        finding, forks = search(100, lost_after(cause), 0, method="bisect")
        assert (finding.step, forks <= 8) == (cause, True)
    assert [search(100, lambda arm, rate=rate: rate, 0, method="bisect")[0].ending for rate in (0, 1)] == [
        "no_cause"
    ] * 2


def test_noisy_rates():
    found = [search(30, lost_after(seed + 1, 0.65, 0.04), seed)[0].step == seed + 1 for seed in range(30)]
    assert sum(found) >= 27


def test_noise_is_seldom_blamed():
    endings = [search(12, lambda arm, seed=seed: 0.15 + seed / 60, seed)[0].ending for seed in range(40)]
    assert endings.count("found") <= 2


def test_the_earliest_borrowed_result_that_repairs_the_run_is_the_cause():
    finding, _ = search(20, lambda arm: arm.how == "borrowed" and arm.at in (8, 9, 19), 0, lent=(2, 5, 8, 9, 19))
    assert (finding.step, finding.how) == (8, "borrowed")


def test_it_ends_at_the_ceiling_and_when_forks_cannot_be_judged():
    finding, forks = search(50, lost_after(7), 0, ceiling=9)
    assert (finding.ending, forks) == ("ceiling", 9)
    finding, forks = search(50, lambda arm: "provider_lost", 0)
    assert (finding.ending, forks) == ("unusable", 8)
