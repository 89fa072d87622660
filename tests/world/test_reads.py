"""Which answer a read gets after the fork step."""

import itertools

import pytest

import runopsy_replay as rr
from runopsy_adapter.calls import Call
from runopsy_replay.routing.routes import Perform, Reuse
from tests.routing.replays import RESULT, Replay, call_of, recording, spec_of

READ, ACT = "GET shop/a", "POST shop/a"
ELSEWHERE = Call("http", "POST mail/a", {"method": "POST", "url": "http://mail/a"}, "external", None)
NEW_READ, NEW_ACT = call_of(READ, 1), call_of(ACT, 1)


def answers(recorded, calls, **rules):
    """For each read of a fork at step 1: the step that answered it, or `live`; with `!` if it saw a later world."""
    run = recording("look", *recorded)
    replay, found = Replay(run, spec_of(run, 1, RESULT, **rules)), []
    for call in ("look", *calls):
        route = replay.make(call)
        if call in (READ, NEW_READ):
            assert isinstance(route, Reuse | Perform)
            found.append(f"{route.step.index if isinstance(route, Reuse) else 'live'}{'!' * bool(route.confound)}")
    return " ".join(found)


@pytest.mark.parametrize(
    ("recorded", "calls", "expected"),
    [
        ([READ, READ], [READ] * 3, "2 3 3"),
        ([READ, ACT, READ], [READ, READ, ACT, READ], "2 2 4"),
        ([READ, READ, ACT, READ], [ACT, READ], "5"),
        ([READ, ELSEWHERE, READ], [READ, READ, ELSEWHERE, READ], "2 2 4"),
        ([ACT, READ], [READ], "3!"),
        ([ELSEWHERE, READ], [READ], "3"),
        ([READ, ACT], [ACT, READ], "live"),
        ([READ, ACT], [NEW_READ, ACT, NEW_READ], "live! live"),
        ([READ, ELSEWHERE], [NEW_READ], "live"),
        ([ACT, NEW_ACT, READ], [NEW_ACT, ACT, READ, NEW_READ], "4! live!"),
        ([(READ, {"r": "[REDACTED]"}), ACT], [READ], "live!"),
        ([(READ, {"s": "in_doubt"})], [READ], "live"),
        ([(ACT, {"t1": 9}), READ], [READ, ACT], "3"),
    ],
)
def test_the_answer_of_the_forks_own_point_in_time(recorded, calls, expected):
    assert answers(recorded, calls) == expected


def test_todays_answer():
    assert answers([READ, ACT], [READ], live=["GET shop/*"]) == "live"
    assert answers([READ, ACT], [READ], reread=[2]) == "live!"
    assert answers([READ], [READ, NEW_ACT, READ], allow=[ACT]) == "2 live"


REFUNDS = """
@rr.tool(effect="read")
def policy():
    return "refund"

@rr.tool(effect="read")
def lookup_order(number):
    return get(f"/order?number={number}")

@rr.agent
def main():
    order = lookup_order(43 if policy() == "another" else 42)
    if not order["refunded"]:
        post("/refunds")
    return order
"""


@pytest.fixture
def refunded(here):
    world, views = here.world, itertools.count()
    world.routes["/order"] = lambda handler: handler.reply({"refunded": bool(world.ledger), "views": next(views)})
    return here.record(REFUNDS)


def test_a_read_inside_a_tool_is_reused_and_the_plan_says_so(here, refunded):
    plan = here.plan("--at", 1, "--result", '"be polite"')
    assert [step["action"] for step in plan["steps"]] == ["change", "run", "reuse", "block"]
    applied = here.apply()
    assert (applied["output"], applied["confounds"]) == ({"refunded": False, "views": 0}, [])
    assert [step.source for step in here.load().steps] == ["changed", "live", "reused", "reused"]
    today = here.fork("--at", 1, "--result", '"x"', "--live", "lookup_*", run=refunded.id)
    assert (today.output["refunded"], today.confounds, len(here.world.ledger)) == (True, [], 1)


def test_a_new_read_of_a_later_world_is_a_confound_everywhere(here, refunded):
    here.plan("--at", 1, "--result", '"another"')
    assert (
        "saw a later world" in here.cli("apply", here.folder.parent / "plan.json", "--yes").stdout.split("Confounds")[1]
    )
    assert [(it["code"], it["step"]) for it in here.json("show", "last")["confounds"]] == [("later_world", 3)]
    assert here.fork("--at", "lookup_order", "--result", '{"refunded": true}').confounds == []
    report = rr.execute(rr.experiment(refunded, 1, rr.Result("another"), samples=2).approve())
    assert (report.treatment.apart, report.control.passed) == ({"later_world": 2}, 2)
    assert "--live 'GET 127.0.0.1:" in report.notes[1]


def test_blame_does_not_ask_a_read_again_where_the_run_later_acted(here, refunded):
    before = len(here.world.requests)
    report = rr.execute(rr.blame(refunded, lambda run, _: run.output["refunded"], max_forks=12).approve())
    assert (report.step, here.world.requests[before:]) == (None, [])
    assert "could not tell whether step 2" in report.reason


def test_a_replay_asks_only_the_reads_that_live_names(here, refunded):
    assert rr.replay(refunded).same == 1
    assert rr.replay(refunded, live="lookup_order", yes=True).changed == 1
    assert len(here.world.ledger) == 1
