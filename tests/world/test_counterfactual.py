"""A fork gives the true counterfactual, or says that it cannot."""

from collections import Counter

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.support.programs import require_program
from tests.world.counterfactuals import any_case, outcome_of, stateful_world


def test_a_fork_is_true_or_held_or_confounded(here, sandboxed, tmp_path, monkeypatch):
    require_program("redis-server"), require_program("node")
    seen = Counter()

    @settings(max_examples=24, phases=[Phase.generate])
    @given(st.randoms(use_true_random=True))
    def check(dice):
        case = any_case(dice)
        outcome = outcome_of(case, lambda command: here.cli("record", "--", *command))
        assert outcome in ("true", "held", "confound"), case
        seen[outcome, case.gateway] += 1

    with stateful_world(tmp_path) as variables:
        here.env |= variables
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        check()
    assert seen["true", True] and seen["true", False]
