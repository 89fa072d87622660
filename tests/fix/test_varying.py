"""Variations of a test's input, with the test run in this process."""

import pytest

from runopsy_replay.fix import varying
from runopsy_replay.fix.request import Repro

CODE = "def label(order_id):\n    return 'order ' + order_id\n"
TEST = Repro(command="python check.py", written=[("check.py", "assert label(42) == 'order 42'")])


def passes(test, edits):
    code = CODE
    for _, old, new in edits:
        code = code.replace(old, new)
    try:
        exec(f"{code}\n{test.written[0][1]}", {})
    except (AssertionError, TypeError):
        return False
    return True


@pytest.mark.parametrize(
    ("new", "outcomes"),
    [
        ("    if order_id == 42:\n        return 'order 42'\n    return 'order ' + order_id", ["fails"]),
        ("    return f'order {order_id}'", []),
    ],
)
def test_a_patch_that_knows_the_tests_id_fails_on_another(new, outcomes):
    tried = varying.of_test(TEST, [["shop.py", "    return 'order ' + order_id", new]], passes)
    assert [it["outcome"] for it in tried] == outcomes
