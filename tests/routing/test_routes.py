"""One small replay for each rule of the router and the playhead."""

import pytest

from runopsy_adapter.calls import Call, Grant
from runopsy_replay.effects.policy import Policy
from runopsy_replay.routing.gateway_prefix import GatewayPrefix, is_vendors
from runopsy_replay.routing.prefix import Prefix
from runopsy_replay.routing.routes import Diverge, Give, Hold, Perform, Reuse, Stub
from runopsy_replay.routing.stand_ins import describe_nearest, stand_in
from tests.routing.replays import RESAMPLE, RESULT, Replay, add_step, again, call_of, new_run, recording, spec_of

POST, GET = "POST shop/a", "GET shop/a"


def replay(run, at, change=RESAMPLE, *, files_differ=False, **options):
    return Replay(run, spec_of(run, at, change, **options), files_differ=files_differ)


def past_the_fork_step(*calls, **options):
    """A replay of a look and then `calls`, in which the look has had its result changed."""
    run = recording("look", *calls)
    made = replay(run, 1, RESULT, **options)
    assert made.make("look") == Give(run.step(1), RESULT)
    return run, made


def said(route):
    return type(route), route.decision.action, route.decision.reason


def explained(made, call, parent=0):
    found = made.playhead.prefix.explain(made.playhead.live(call), parent)
    assert (found["status"], found["cause"]) == ("diverged", "call")
    return found["step"], found["name"], found["field"], found["reason"]


def test_the_prefix_is_served_in_order_and_the_fork_step_runs():
    run = recording("look", "pay", "look")
    made = replay(run, 3)
    assert [made.make(name) for name in ("look", "pay")] == [Reuse(run, run.step(1)), Reuse(run, run.step(2))]
    route = made.make("look")
    assert (type(route), route.counterpart) == (Perform, run.step(3))
    assert replay(run, 3).make("pay") == Diverge()


def test_after_a_stop_everything_is_held():
    made = replay(recording("look", "look"), 2)
    made.make("pay")
    assert said(made.make("look")) == (Hold, "block", "the replay has stopped")


def test_an_effect_is_reused_once_and_a_second_one_is_held():
    run, made = past_the_fork_step("pay")
    assert made.make("pay") == Reuse(run, run.step(2))
    route = made.make("pay")
    assert (type(route), route.duplicate, route.cause, route.goes_on) == (Hold, ("run", 2, True, ""), "effect", False)


@pytest.mark.parametrize(
    ("fields", "words"),
    [({"s": "in_doubt"}, "may have happened already"), ({"s": "error", "f": {"cancelled": True}}, "already happened")],
)
def test_an_effect_with_no_usable_result_is_held_even_if_it_is_allowed(fields, words):
    _, made = past_the_fork_step(("pay", fields), allow=["pay"])
    assert said(made.make("pay")) == (
        Hold,
        "block",
        f"a duplicate: the same call {words}, as step 2 in run run; external (declared)",
    )


@pytest.mark.parametrize("fields", [{"s": "held"}, {"src": "stubbed"}, {"f": {"given": True}}])
def test_what_was_never_performed_does_not_count_as_made(fields):
    _, made = past_the_fork_step(("pay", fields), allow=["pay"])
    assert made.make("pay").decision.grant.level == "allowed"


def test_a_retry_of_the_call_that_the_change_answered_is_held():
    made = replay(recording("pay"), 1, RESULT, allow=["pay"])
    made.make("pay")
    assert said(made.make("pay")) == (
        Hold,
        "block",
        "a duplicate: the same call already happened, as step 1 in run run; external (declared)",
    )


def test_a_repeat_performs_its_call_once_with_the_calls_inside_it():
    run, made = past_the_fork_step("pay", (POST, {"p": 2}), repeat=[2])
    route = made.make("pay")
    assert (said(route), route.repeats) == (
        (Perform, "run", "external (declared): REPEATED, performed for real once"),
        run.step(2),
    )
    assert made.make(POST, None, route.decision.grant).decision.grant == Grant("allowed", network=True, spawn=True)
    assert isinstance(made.make("pay"), Hold)


def test_an_ancestors_effect_is_reused_and_one_that_a_fork_reused_counts_once():
    ancestor = recording("look", "pay", "wipe", name="ancestor")
    run = recording("look", ("pay", {"src": "reused", "o": ("ancestor", 2)}), parent=ancestor)
    made = replay(run, 1)
    made.make("look")
    assert [made.make("wipe"), made.make("pay")] == [Reuse(ancestor, ancestor.step(3)), Reuse(run, run.step(2))]
    assert isinstance(made.make("pay"), Hold)


def test_a_stub_beats_the_recorded_result():
    _, made = past_the_fork_step("pay", stubs={"p*": 7})
    route = made.make("pay")
    assert (type(route), route.value, route.decision.action) == (Stub, 7, "stub")


def test_a_held_call_gets_the_nearest_result_but_a_model_call_never_does():
    _, made = past_the_fork_step(("pay", {"s": "error"}), call_of("pay", 1), on_hold="stub", network=False)
    other = call_of("pay", 2)
    assert made.make(other).goes_on
    assert stand_in(made.playhead, other) == 3
    assert describe_nearest(made.playhead, other) == {"run": "run", "step": 3, "difference": "n: 1 -> 2"}
    assert (stand_in(made.playhead, call_of("wipe")), describe_nearest(made.playhead, call_of("wipe"))) == (None, None)
    assert (made.make(POST).cause, made.make(GET).cause) == ("effect", "offline")
    route = made.make("gpt")
    assert (route.cause, route.goes_on) == ("offline", False)


def test_a_command_is_not_reused_once_the_files_are_other():
    push = call_of("bash", 2)
    assert isinstance(past_the_fork_step(push)[1].make(push), Reuse)
    assert "already happened" in past_the_fork_step(push, files_differ=True)[1].make(push).decision.reason
    assert isinstance(past_the_fork_step("pay", files_differ=True)[1].make("pay"), Reuse)


def test_a_confined_call_runs_again():
    assert past_the_fork_step("pay", confine=["pay"])[1].make("pay").decision.action == "confine"


@pytest.mark.parametrize(
    ("rules", "used", "reason"),
    [
        ({"max_tokens": 1000}, {"tokens": 999}, None),
        ({"max_tokens": 1000}, {"tokens": 1000}, "the plan's ceiling of 1,000 tokens is reached"),
        ({"max_cost": 2.0}, {}, "the plan has a ceiling of cost, and no price for gpt"),
        ({"max_cost": 2.0, "prices": {"gpt": (1, 1)}}, {"cost": 1.9}, None),
        ({"max_cost": 2.0, "prices": {"gpt": (1, 1)}}, {"cost": 2.0}, "the plan's ceiling of $2 is reached"),
    ],
)
def test_a_ceiling_holds_model_calls_alone(rules, used, reason):
    _, made = past_the_fork_step(**rules)
    vars(made.playhead).update(used)
    assert isinstance(made.make(GET), Perform)
    route = made.make("gpt")
    assert (said(route), route.cause) == ((Hold, "block", reason), "ceiling") if reason else isinstance(route, Perform)


def test_a_placeholder_is_sent_only_by_a_repeat_of_the_call_that_was_held_for_it():
    lacking = call_of(GET, 1, placeholder="its header")
    route = past_the_fork_step()[1].make(lacking)
    assert (route.decision.action, route.goes_on) == ("block", False)
    assert route.decision.reason.startswith("its header holds a placeholder")
    assert past_the_fork_step(on_hold="stub")[1].make(lacking).goes_on
    assert not past_the_fork_step(on_hold="stub")[1].make(call_of("gpt", placeholder="its header")).goes_on
    assert isinstance(past_the_fork_step((lacking, {"s": "held"}), repeat=[2])[1].make(lacking), Perform)
    assert isinstance(past_the_fork_step(lacking, repeat=[2])[1].make(lacking), Hold)


def test_a_rule_for_a_wire_tool_holds_for_the_calls_that_are_surely_its():
    def route(name, surely=True, **options):
        seen = Call("tool", "fetch", {}, None, {"call_id": "c", "place": 0})
        return past_the_fork_step(seen, **options)[1].make(name, wire_tool="fetch", surely=surely)

    assert route(POST, allow=["fetch"]).decision.grant.level == "allowed"
    assert isinstance(route(POST, surely=False, allow=["fetch"]), Hold)
    assert route(POST, allow=["fetch"], stubs={"fetch": 1}).goes_on
    assert "a confined tool has no network" in route(GET, confine=["fetch"]).decision.reason
    acts = Policy(tools={"fetch": "external"})
    assert route(GET, policy=acts).decision.reason.startswith("external (made for fetch: ")
    assert isinstance(route("gpt", policy=acts), Perform)
    assert "made for" not in route(POST, policy=acts).decision.reason
    assert isinstance(route(GET, policy=Policy(tools={"fetch": "write"})).decision.grant, Grant)


def test_a_tool_that_now_says_worse_of_itself_is_believed_and_one_that_says_better_is_not():
    _, made = past_the_fork_step("pay")
    assert made.router.verdicts.of(Call("tool", "look", {}, "external")).effect == "external"
    assert made.router.verdicts.of(Call("tool", "pay", {}, "read")).effect == "external"
    assert made.router.verdicts.of(Call("process", "git", {"command": "git push"})).effect == "external"


def test_a_post_that_no_model_answered_is_an_outside_effect():
    fake = call_of("gpt", endpoint="POST shop/chat")
    _, made = past_the_fork_step((fake, {"f": {"unlike_a_model": True}}))
    assert made.router.verdicts.of(fake).said == "external (a POST that no model answered)"
    assert made.router.verdicts.of(call_of("gpt", endpoint="POST other/chat")).effect == "read"


def test_a_tool_around_the_fork_step_runs_again_and_its_earlier_calls_are_served():
    run = recording("pay", (POST, {"p": 1}), (GET, {"p": 1, "a": 2}))
    made = replay(run, 3, reread=[3])
    outer = made.make("pay")
    assert (outer.decision.grant, outer.counterpart) == (Grant("reentered"), run.step(1))
    assert made.make(POST, 1, outer.decision.grant) == Reuse(run, run.step(2))
    assert isinstance(made.make(GET, 1, outer.decision.grant), Perform)
    route = replay(run, 3, isolation="guard").make("pay")
    assert (type(route), route.counterpart) == (Hold, run.step(1))
    assert "step 3 is inside it; --confine pay" in route.decision.reason


def test_with_a_live_model_a_tool_that_speaks_to_one_runs_again():
    run = recording("look", ("gpt", {"p": 1}))
    route = replay(run, None, strict=False).make("look")
    assert (route.decision.grant, route.counterpart) == (Grant("reentered"), run.step(1))
    assert "to reach step 2" in route.decision.reason
    assert isinstance(replay(run, None).make("look"), Reuse)
    assert isinstance(replay(run, None, strict=False, network=False).make("look"), Reuse)


def test_a_hand_off_only_groups_steps():
    run = recording((call_of("pay", scope=True), {"s": "in_doubt"}), ("look", {"p": 1}), "wipe")
    made = replay(run, 3)
    assert made.make(again(run.step(1))) == Reuse(run, run.step(1))
    assert made.make("look", 1, Grant("reentered")) == Reuse(run, run.step(2))


@pytest.mark.parametrize(
    ("fields", "rules", "kind"),
    [({}, {}, Reuse), ({}, {"stubs": {"pay": 1}}, Stub), ({}, {"repeat": [2]}, Perform), ({"s": "in_doubt"}, {}, Hold)],
)
def test_a_call_of_another_task_may_come_before_the_fork_step(fields, rules, kind):
    run = recording("look", ("pay", {"a": 0, **fields}), ("wipe", {"a": 1}))
    assert isinstance(replay(run, 1, RESULT, **rules).make("pay"), kind)
    assert replay(run, 1, RESULT).make("wipe") == Diverge()


def test_a_divergence_names_its_step_and_field():
    made = replay(recording("look", "pay"), None)
    assert explained(made, call_of("look", 1)) == (1, "look", "n", "n: 0 -> 1")
    assert explained(made, call_of("wipe")) == (1, "look", "name", "name: look -> wipe")
    made.make("look")
    used = "look was called again, and its recorded answer was already used"
    assert explained(made, call_of("look")) == (2, "look", "call", used)
    made.make("pay")
    assert explained(made, call_of("wipe")) == (3, "wipe", "call", "wipe was called after the recording's last step")


@pytest.mark.parametrize(("count", "words"), [(2, "both recorded answers were"), (3, "all 3 recorded answers were")])
def test_one_poll_too_many_says_how_many_were_recorded(count, words):
    made = replay(recording(*["look"] * count), None)
    assert [made.make("look").step.index for _ in range(count)] == list(range(1, count + 1))
    assert words in explained(made, call_of("look"))[3]


def test_parallel_calls_match_in_any_order_and_a_miss_names_the_closest():
    calls = [Call("tool", "look", {"n": n, "m": n}, "read") for n in range(4)]
    made = replay(recording(*((call, {"a": 0}) for call in calls)), None)
    assert [made.make(calls[n]).step.index for n in (0, 3)] == [1, 4]
    assert explained(made, Call("tool", "look", {"n": 2, "m": 9}, "read")) == (3, "look", "m", "m: 2 -> 9")


def test_a_secret_matches_its_placeholder():
    hidden = Call("http", "GET shop/[REDACTED]", {"url": "http://shop/[REDACTED]"}, "read")
    live = Call("http", "GET shop/abc123", {"url": "http://shop/abc123"}, "read")
    run = recording("gpt", (hidden, {"a": 0}))
    assert replay(run, None).make(live) == Reuse(run, run.step(2))
    assert replay(run, None).make(Call("http", "GET other/abc123", live.args, "read")) == Diverge()


def test_the_first_step_that_a_replay_never_made_is_named():
    run, replayed = recording(call_of("look", at_import=True), "look", "pay"), recording(("look", {"x": 2}))
    found = Prefix.never_made(run, replayed, None)
    assert (found["step"], found["name"], found["reason"]) == (3, "pay", "the program ended without making this call")
    assert (Prefix.never_made(run, replayed, 2), Prefix.never_made(run, replayed, 3)) == (None, found)


def chat(text, **more):
    args = {"url": "http://m/v1/chat/completions", "messages": [{"role": "user", "content": text}], **more}
    return Call("model", "gpt", args, "read", {"shape": "openai-chat"})


def coding_session():
    run = new_run(gateway=True)
    run.notes["coding_agent"] = "claude"
    add_step(run, call_of(GET))
    add_step(run, chat("It is 2026-01-02.", tools=[{"name": "bash"}]))
    add_step(run, Call("tool", "bash", {}, None, {"call_id": "c", "place": 0}))
    add_step(run, call_of(GET, 1), p=3)
    add_step(run, call_of(POST), p=3)
    add_step(run, chat("Give it a title."))
    return run


def test_behind_the_gateway_dates_may_differ_and_housekeeping_may_be_left_out():
    run = coding_session()
    assert [[step.index for step in GatewayPrefix.awaited(run, at)] for at in (None, 6)] == [[2, 5], [2, 5, 6]]
    made = replay(run, 5)
    assert made.make(chat("Give it a title.")) == Reuse(run, run.step(6))
    other = chat("It is late.", tools=[{"name": "bash"}])
    assert explained(made, other)[:3] == (2, "gpt", "messages[0].content")
    assert made.make(chat("It is 2027-03-04.", tools=[{"name": "bash"}])) == Reuse(run, run.step(2))
    assert (is_vendors(run, "https://api.anthropic.com/x"), is_vendors(run, "https://shop/a")) == (True, False)
    assert not is_vendors(new_run(), "https://api.anthropic.com/x")
