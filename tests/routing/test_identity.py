"""When the router takes two calls for one, and what it lets a connection or a child do."""

import pytest

from runopsy_adapter.calls import Call, Grant
from runopsy_core.run.model import Gap
from runopsy_replay.effects.policy import Policy
from runopsy_replay.routing.routes import Connection, Hold, Perform, Reuse, Stub
from runopsy_replay.routing.stand_ins import describe_nearest
from runopsy_replay.routing.wire_results import aimed, is_settled
from tests.routing.replays import RESULT, Replay, add_step, call_of, new_run, recording, spec_of
from tests.routing.test_routes import GET, POST, past_the_fork_step, replay

SECRET = "sk-" + "a1B2" * 12


def paying(parts=None, key="k", **args):
    return Call("tool", "pay", args, "external", parts and {"implicit": {"key": key, "parts": parts}})


def test_calls_are_found_in_any_order_and_each_once():
    run, made = past_the_fork_step(*(paying(n=n) for n in (1, 2, 2, 3)))
    assert [made.make(paying(n=n)).step.index for n in (3, 2, 1, 2)] == [5, 3, 2, 4]
    assert made.make(paying(n=2)).duplicate[:2] == (run.id, 3)


@pytest.mark.parametrize("recorded", [f"key {SECRET}", "key [REDACTED]", "key [REDACTED:TOKEN]"])
def test_a_secret_does_not_make_a_call_new(recorded):
    _, made = past_the_fork_step(paying(n="other"), paying(n=recorded), allow=["pay"])
    assert made.make(paying(n=f"key {SECRET}")).step.index == 3
    assert isinstance(made.make(paying(n=f"lock {SECRET}")), Perform)
    assert made.make(paying(n=f"key {SECRET}")).duplicate.step == 3


def test_a_secret_in_a_path_does_not_make_a_request_new():
    def hook(token):
        return Call("http", f"POST shop/{token}", {"method": "POST", "url": f"http://shop/{token}"}, "external", None)

    _, made = past_the_fork_step(hook("[REDACTED]"), allow=["POST *"])
    assert isinstance(made.make(hook(SECRET)), Reuse)


def test_an_object_is_part_of_a_call():
    _, made = past_the_fork_step(paying({"self/shop": "a"}), paying({"self/shop": "b"}), allow=["pay"])
    assert describe_nearest(made.playhead, paying({"self/shop": "c"}))["difference"] == "self.shop is not what it was"
    assert made.make(paying({"self/shop": "b"})).step.index == 3
    assert [type(made.make(paying({"self/shop": name}))) for name in "cdac"] == [Perform, Perform, Reuse, Hold]


def test_a_call_that_cannot_be_compared_is_held():
    unread = paying({"self/stream": "?generator"})
    _, made = past_the_fork_step(unread, allow=["pay"])
    assert "not compared" in describe_nearest(made.playhead, unread)["difference"]
    assert isinstance(made.make(unread), Hold)
    _, made = past_the_fork_step(paying({"self/a": "1"}, "old"), allow=["pay"])
    assert isinstance(made.make(paying({"self/a": "2"}, "new")), Hold)


@pytest.mark.parametrize(("added", "expected"), [([0], Reuse), ([], Hold), ([0, 1], Hold)])
def test_a_cart_is_the_same_only_after_the_same_calls(added, expected):
    def adding(n):
        return Call("tool", "add", {"n": n}, "external", None)

    fills, checkout = {"f": {"altered": {"items": "state"}}}, paying({"self/items": "full"})
    _, made = past_the_fork_step((adding(0), fills), checkout, (adding(1), fills))
    for n in added:
        made.make(adding(n))
    assert isinstance(made.make(paying({"self/items": "empty"})), expected)


def test_another_forks_effect_counts_as_made_and_spends_the_way_on():
    run = recording("look", ("pay", {"s": "held"}))
    other = new_run("other", run)
    add_step(other, call_of("pay")), add_step(other, call_of("look", 1))
    for forks, expected in (([], Perform), ([other], Reuse)):
        made = replay(run, 2, repeat=[2])
        made.playhead.learn_of(forks)
        made.make("look")
        assert isinstance(made.make("pay"), expected)
    assert isinstance(made.make(call_of("look", 1)), Perform)


def test_after_lost_calls_only_reads_and_the_parts_of_an_allowed_call_are_performed():
    run, made = past_the_fork_step(allow=["pay"])
    run.gaps.append(Gap("the disk was full", cause="lost_calls"))
    assert isinstance(made.make(GET), Perform)
    assert isinstance(made.make(POST, None, Grant("allowed", passes_on=True)), Perform)
    assert "perhaps a duplicate" in made.make("pay").decision.reason


def test_a_childs_request_is_new_only_if_its_command_is():
    _, made = past_the_fork_step(call_of("bash", 1), allow=[POST])
    assert isinstance(made.make(POST, child_of=call_of("bash", 0)), Perform)
    assert made.make(call_of(POST, 1), child_of=call_of("bash", 1)).duplicate[:3] == ("run", 2, False)


def mcp(tool):
    about = {"mcp_tool": tool, "endpoint": "POST shop/mcp"}
    return Call("http", f"mcp {tool}", {"method": "POST", "url": "http://shop/mcp", "json": tool}, "unknown", about)


@pytest.mark.parametrize("name", ["pay_bill", "mcp pay_bill", "mcp__shop__pay_bill", "POST shop/mcp"])
def test_a_rule_may_give_an_mcp_tool_any_of_its_names(name):
    for rules, expected in (({}, Hold), ({"allow": [name]}, Perform), ({"stubs": {name: 1}}, Stub)):
        route = past_the_fork_step(**rules)[1].make(mcp("pay_bill"), wire_tool="mcp__shop__pay_bill")
        assert isinstance(route, expected)


def test_the_policy_judges_an_mcp_tool_and_its_endpoint_only_makes_it_harsher():
    def effect(tool, **policy):
        return past_the_fork_step(policy=Policy(**policy))[1].router.verdicts.of(mcp(tool)).effect

    assert (effect("get_bill"), effect("pay_bill"), effect("write_file")) == ("read", "external", "unknown")
    assert effect("pay_bill", tools={"pay_bill": "read"}) == "read"
    assert effect("pay_bill", endpoints={"POST shop/mcp": "read"}) == "external"
    assert effect("get_bill", endpoints={"POST shop/mcp": "external"}) == "external"


@pytest.mark.parametrize(
    ("connection", "stopped", "reason"),
    [
        (Connection("a:1", "it", Grant("allowed", network=True)), False, "for a call that may run"),
        (Connection("a:1", "it", Grant("read", network=True), True), False, "for a call that may run"),
        (Connection("a:1", "it", Grant("read", network=True), False, True), False, "only --allow-host opens"),
        (Connection("a:1", "it", Grant("confined"), True, True), False, "only --allow-host opens"),
        (Connection("open:1", "it"), False, "would repeat the past"),
        (Connection("open:1", "it", is_past_fork_step=True), True, "would repeat the past"),
        (Connection("open:1", "it", is_past_fork_step=True), False, "the plan opens this host"),
    ],
)
def test_a_connection(connection, stopped, reason):
    route = replay(recording("look"), 1, allow_hosts=["open:1"]).router.route_connection(connection, stopped=stopped)
    is_open = reason.startswith(("for", "the"))
    assert (type(route), route.decision.reason.endswith(reason)) == (Perform if is_open else Hold, True)
    assert route.decision.grant.network if is_open else route.cause == "escape"


def test_new_arguments_meet_the_gate_and_stay_in_a_fork_of_the_fork():
    run = recording(paying(n=1, to="ada"), paying(n=2, to="ada"))
    route = replay(run, 1, {"kind": "args", "value": {"n": 2}}).make(paying(n=1, to="ada"))
    assert (route.step.index, route.altered.new_args, route.altered.call.args) == (2, {"n": 2}, {"n": 2, "to": "ada"})
    fork = recording((paying(n=2, to="ada"), {"asked": {"n": 1, "to": "ada"}, "s": "held"}))
    route = replay(fork, 1, {"kind": "args", "value": {"to": "bo"}}).make(paying(n=1, to="ada"))
    assert (type(route), route.altered.call.args) == (Hold, {"n": 2, "to": "bo"})


def test_a_wire_result_is_changed_in_the_request_that_carries_it():
    seen = Call("tool", "fetch", {}, None, {"call_id": "c", "place": 0})
    run = recording("gpt", (seen, {"f": {"heard_by": 4}}), (POST, {"p": 2}), call_of("gpt", 1))
    spec = aimed(run, spec_of(run, 2, RESULT))
    assert (spec.at, spec.changes, spec.wire_change) == (4, [{"kind": "args", "value": {}}], (2, RESULT))
    assert aimed(run, spec_of(run, 2, {"kind": "args", "value": {}})).wire_change is None
    assert aimed(run, spec_of(run, 1, repeat=[2])).rules.repeat == [2, 3]
    assert [is_settled(run.step(2), spec_of(run, at)) for at in (3, 4, None)] == [False, True, True]
    assert isinstance(Replay(run, spec).make("gpt"), Reuse)
