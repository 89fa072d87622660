import json
import re

import pytest

from runopsy_core.errors import RunopsyError
from runopsy_replay import Args, Error, Result, System
from runopsy_replay.opening import open_project
from runopsy_replay.operations.proposing import make_spec, propose
from runopsy_replay.operations.requests import ForkRules
from tests.importers import samples
from tests.support.project import REPOSITORY

TOOLS = """
import os, httpx
import runopsy_replay as rr

@rr.tool(effect="read")
def lookup_order(order_id):
    return "lost"

@rr.tool(effect="external")
def charge_card(order_id, cents):
    return httpx.post(os.environ["WORLD"] + "/charges", json={"cents": cents}, verify=False).json()
"""


@pytest.fixture
def shop(here, imported):
    """The agent of the manual, and the run to continue."""
    (example,) = re.findall(
        r"```python\n(# support\.py.*?)```", (REPOSITORY / "docs/importing.md").read_text(), re.DOTALL
    )
    here.write("support.py", example)
    here.write("shop_tools.py", TOOLS)
    return imported(samples.openai())


def test_a_changed_result_gets_another_answer(here, shop, isolation):
    fork = here.fork("--at", "2", "--result", '"delivered"', "--agent", "support:reply", "--isolation", isolation)
    assert (fork.status, fork.output, fork.parent) == ("ok", "It was delivered.", shop.id)
    assert [step.source for step in fork.steps] == ["reused", "changed", "live"]
    assert here.world.model_requests[0]["messages"] == [
        *samples.openai()[:3],
        {**samples.openai()[3], "content": "delivered"},
    ]
    assert here.json("diff", fork.id)["first_difference"] == 2


def test_an_imported_charge_counts_as_made_even_when_allowed(here, shop):
    fork = here.fork("--at", "3", "--agent", "support:reply", "--allow", "charge_card")
    assert (fork.output, fork.step(4).source, fork.step(4).result, here.world.ledger) == (
        "Replaced.",
        "reused",
        "charged",
        [],
    )
    assert here.json("verify", fork.id)["status"] == "ok"


def test_another_charge_is_held_and_the_held_fork_can_go_on(here, shop):
    here.write(
        "eager.py",
        "from shop_tools import *\nasync def go(messages):\n    return messages[-1]['content'], charge_card('42', 499)",
    )
    held = here.fork("--at", "5", "--agent", "eager.py:go", code=3)
    assert [hold["name"] for hold in held.held] == ["charge_card"]
    assert here.fork("--at", "5", "--stub", 'charge_card="no"', run=held.id).output == ["charged", "no"]
    again = here.fork("--at", "4", "--result", '"declined"', "--stub", 'charge_card="no"', run=held.id)
    assert (again.output, here.world.ledger) == (["declined", "no"], [])


def test_a_call_with_no_outcome_neither_stops_the_fork_nor_is_made_again(here, shop, imported):
    here.write("eager.py", "from shop_tools import *\ndef go(messages):\n    return charge_card('42', 499)")
    imported([message for message in samples.openai() if message["content"] != "charged"])
    fork = here.fork("--at", "5", "--agent", "eager:go", "--allow", "charge_card", code=3)
    assert (fork.step(4).status, here.world.ledger) == ("in_doubt", []) and "may have happened" in fork.held[0][
        "reason"
    ]


def test_planning_runs_no_code_and_goes_stale_with_it(here, shop):
    here.write("pack/__init__.py", "open('imported', 'w')")
    here.write("pack/inner/agent.py", "from ..words import go")
    here.write("pack/words.py", "def go(messages): return 1")
    caveats = here.caveats("--at", "2", "--result", "1", "--agent", "pack.inner.agent:go")
    assert {
        "imported_conversation",
        "no_checkpoint",
        "lasting_effects",
    } <= caveats.keys() and "not_executable" not in caveats
    here.edit("pack/words.py", "1", "2")
    assert "words.py has changed" in here.cli("apply", "../plan.json", "--yes", code=3).stderr
    assert not (here.folder / "imported").exists()


def handed(run, at, change=None):
    return propose(
        open_project(), run, make_spec(open_project(), run, at, change, ForkRules.of(agent="support:reply"))
    ).entry["args"][0]


def test_what_each_change_hands_over(shop, imported):
    whole = samples.openai()
    assert handed(shop, 3) == handed(shop, 4) == whole[:4]
    assert handed(shop, 3, Result("No.")) == [*whole[:4], {"role": "assistant", "content": "No."}]
    assert handed(shop, 2, Error(TimeoutError("slow")))[-1]["content"] == "Error: TimeoutError: slow"
    assert handed(shop, 1, System("Be brief.")) == [{"role": "system", "content": "Be brief."}, whole[1]]
    both = [*whole[:2], {**whole[2], "tool_calls": whole[2]["tool_calls"] + whole[4]["tool_calls"]}, whole[3], whole[5]]
    assert handed(imported(both), 2, Result({"a": 1})) == [*both[:3], {**both[3], "content": '{"a": 1}'}, both[4]]
    assert "HOME" not in json.dumps(handed(imported([{"role": "user", "content": "[REDACTED:HOME]"}, whole[-1]]), 1))


@pytest.mark.parametrize("name", samples.SAMPLES)
def test_every_format_hands_over_openai_messages(shop, imported, name):
    *_, asked, answer = handed(imported(samples.SAMPLES[name][1]), 4, Result("declined"))
    assert json.loads(asked["tool_calls"][0]["function"]["arguments"]) == samples.CHARGE
    assert answer == {"role": "tool", "tool_call_id": asked["tool_calls"][0]["id"], "content": "declined"}


@pytest.mark.parametrize(
    ("agent", "change", "said"),
    [
        ("support", None, "module:function"),
        ("nowhere:go", None, "no Python module"),
        ("support:nothing", None, "does not define"),
        ("support:reply", Args(order_id="7"), "other arguments"),
    ],
)
def test_what_cannot_be_continued_is_refused(shop, agent, change, said):
    with pytest.raises(RunopsyError, match=said):
        make_spec(open_project(), shop, 2, change, ForkRules.of(agent=agent))
