"""The search alone, on coins. benchmarks/blame.py runs it through the engine."""

import random

import pytest

from runopsy_replay.experiments.guessing import with_guess
from runopsy_replay.experiments.running import StepBisection
from runopsy_replay.experiments.thrifty_search import ThriftySearch


def search(
    steps, rate, seed, *, lent=(), fresh=(), replies=(), ceiling=200, kind=ThriftySearch, unchanged=None, guess=None
):
    """`rate` gives an arm's chance of passing, or why it is counted apart. Each step costs a token.

    `unchanged` gives the steps that go as recorded, by whether the fork passed. Each of `replies` is a model
    call that reads the step before it.
    """
    coin = random.Random(seed)
    listed = [
        {"step": i, "weight": 1, "next": i + 1, "after_draw": False, "tokens": steps - i + 1}
        for i in range(1, steps + 1)
    ]
    listed[-1]["next"] = None
    for step in fresh:
        listed[step - 1]["mediates"] = 0.05
    for step in replies:
        listed[step - 1]["heard"] = [step - 1]

    def fork(arm):
        outcome = rate(arm) if isinstance(rate(arm), str) else "passed" if coin.random() < rate(arm) else "failed"
        same = [step for step in unchanged(outcome == "passed") if step >= arm.first_live] if unchanged else []
        sample = {"arm": arm.how, "at": arm.at, "outcome": outcome, "tokens": steps - arm.first_live + 1}
        return sample | {"differed": None if arm.at in same else "result", "unchanged": same}

    def draw(purpose, arms):
        return [fork(arm) for arm in arms[: ceiling - len(searching.samples)]]

    suspects = {"live": listed, "borrowed": [listed[step - 1] for step in lent]}
    searching = kind(with_guess(suspects, guess and {"step": guess}), draw, 2)
    return searching.run(), searching.samples


def lost_after(cause, high=1, low=0):
    return lambda arm: high if arm.how == "live" and arm.at <= cause else low


def tokens(samples):
    return sum(sample["tokens"] for sample in samples)


@pytest.mark.parametrize("steps", [1, 2, 9])
def test_any_place_is_found(steps):
    for cause in range(1, steps + 1):
        finding, samples = search(steps, lost_after(cause), 0)
        assert (finding.ending, finding.step) == ("found", cause)
        assert len(samples) <= 28


def test_forks_grow_with_the_logarithm_of_the_length():
    finding, samples = search(2000, lost_after(1234), 0)
    assert finding.step == 1234
    assert len(samples) <= 40


def test_a_plain_bisection_of_100_steps():
    for cause in range(1, 101):
        finding, samples = search(100, lost_after(cause), 0, kind=StepBisection)
        assert (finding.step, len(samples) <= 8) == (cause, True)
    for rate in (0, 1):
        assert search(100, lambda arm, rate=rate: rate, 0, kind=StepBisection)[0].ending == "no_cause"


def test_noisy_rates():
    found = [search(30, lost_after(seed + 1, 0.65, 0.04), seed)[0].step == seed + 1 for seed in range(30)]
    assert sum(found) >= 27


def test_noise_is_seldom_blamed_and_is_dismissed_from_the_cheap_end():
    searches = [search(12, lambda arm, seed=seed: 0.15 + seed / 60, seed) for seed in range(40)]
    assert [finding.ending for finding, _ in searches].count("found") <= 2
    places = [sample["at"] for _, samples in searches for sample in samples]
    assert sum(places) / len(places) > 6.5  # A fork that starts late uses few tokens.


def test_steps_that_go_as_recorded_save_forks():
    """Only the cause ever changes, and only in the forks that pass."""

    def spent(seed, shown):
        def unchanged(passed):
            return [step for step in range(1, 41) if not (passed and step == seed + 1)]

        finding, samples = search(40, lost_after(seed + 1, 0.6), seed, unchanged=unchanged if shown else None)
        if shown:
            assert finding.step == seed + 1
            assert all(sample["differed"] for sample in finding.treatment)
        return tokens(samples)

    assert sum(spent(seed, True) for seed in range(0, 40, 2)) < 0.7 * sum(
        spent(seed, False) for seed in range(0, 40, 2)
    )


def test_a_late_step_that_only_echoes_the_cause_is_not_named():
    def unchanged(passed):
        return range(1, 4) if passed else range(1, 13)

    for seed in range(10):
        assert search(12, lost_after(4, 0.8), seed, unchanged=unchanged)[0].step == 4


def test_a_late_second_chance_seldom_hides_the_cause():
    def rate(arm):
        return 0.85 if arm.at <= 3 else 0.15 if arm.how == "live" else 0

    assert sum(search(9, rate, seed)[0].step == 3 for seed in range(20)) >= 18


def test_a_right_guess_saves_forks_and_a_wrong_one_is_not_believed():
    plain, right, wrong = (search(60, lost_after(17), 0, guess=guess) for guess in (None, 17, 45))
    assert [finding.step for finding, _ in (plain, right, wrong)] == [17, 17, 17]
    assert len(right[1]) < len(plain[1])


def test_the_earliest_borrowed_result_that_repairs_the_run_is_the_cause():
    finding, _ = search(20, lambda arm: arm.how == "borrowed" and arm.at in (8, 9, 19), 0, lent=(2, 5, 8, 9, 19))
    assert (finding.step, finding.how) == (8, "borrowed")


def test_it_ends_at_the_ceiling_and_when_forks_cannot_be_judged():
    finding, samples = search(50, lost_after(7), 0, ceiling=9)
    assert (finding.ending, len(samples)) == ("ceiling", 9)
    finding, samples = search(50, lambda arm: "provider_lost", 0)
    assert (finding.ending, len(samples)) == ("unusable", 8)


def test_a_bad_result_is_borrowed_although_the_model_after_it_sometimes_recovers():
    def rate(arm):
        return 0.95 if arm[:2] == ("borrowed", 3) else 0.3 if arm.first_live <= 4 else 0

    assert sum(search(8, rate, seed, lent=(3, 4, 6), fresh=(3,))[0].step == 3 for seed in range(20)) >= 18


def test_a_good_run_does_not_hide_a_step_that_recovers_by_itself():
    def rate(arm):
        return 0.95 if arm[:2] == ("borrowed", 7) else 0.65 if arm.first_live <= 7 else 0

    assert sum(search(12, rate, seed, lent=(2, 3, 5, 7, 9))[0].step == 7 for seed in range(20)) >= 18


def test_a_result_that_misleads_the_model_only_sometimes_is_named_before_the_reply():
    def rate(arm):
        return 0.9 if arm.first_live <= 3 else 0.35 if arm.first_live == 4 else 0.02

    assert sum(search(8, rate, seed, replies=(2, 4, 6, 8))[0].step == 3 for seed in range(20)) >= 18


def test_a_reply_is_still_named_after_a_result_that_changes_but_does_not_matter():
    found = [search(8, lost_after(4, 0.6, 0.02), seed, replies=(2, 4, 6, 8))[0].step for seed in range(20)]
    assert found.count(4) >= 18 and 3 not in found
