"""The router, against generated runs in memory."""

from collections import Counter
from typing import NamedTuple

from hypothesis import given, settings
from hypothesis import strategies as st

from runopsy_adapter.calls import Call
from runopsy_replay.effects.classification import gather_facts
from runopsy_replay.planning.host_state import HostState
from runopsy_replay.planning.planner import make_plan
from runopsy_replay.routing.routes import Diverge, Give, Hold, Perform, Reuse, Stub
from runopsy_replay.routing.wire_results import aimed
from tests.routing.replays import KINDS, RESAMPLE, RESULT, Replay, add_step, again, call_of, new_run, spec_of

OUTSIDE = {"pay", "wipe", "frob", "POST shop/a"}
NAMES = list(KINDS)
REQUESTS = NAMES[6:]
TOKENS_A_CALL = 10


class Made(NamedTuple):
    call: Call
    step: object
    """None for a call that the recording does not have."""
    wire_tool: str | None = None


def any_call(dice, names):
    name = dice.choice(names)
    lacks_a_secret = name in REQUESTS[1:] and dice.random() < 0.1
    return call_of(name, dice.randrange(3), **({"placeholder": "its header"} if lacks_a_secret else {}))


def record(dice, run, names):
    for _ in range(dice.randint(1, 9)):
        call, last = any_call(dice, names), run.steps[-1] if run.steps else None
        parent = last.index if last and last.kind == "tool" and call.kind != "tool" and dice.random() < 0.4 else None
        if last and last.kind == "model" and not last.parent and call.kind == "http" and dice.random() < 0.6:
            seen = Call("tool", "fetch", {}, None, {"call_id": f"c{last.index}", "place": 0})
            parent = add_step(run, seen).index
        add_step(run, call, s=dice.choice(["ok"] * 6 + ["error", "in_doubt"]), p=parent)
    return run


def generate(dice):
    """A recording that may have an ancestor, a spec, and the calls of a program that may stray from the recording."""
    gateway = dice.random() < 0.25
    names = REQUESTS if gateway else NAMES
    ancestor = record(dice, new_run("ancestor", gateway=gateway), names) if dice.random() < 0.3 else None
    run, program = record(dice, new_run(parent=ancestor, gateway=gateway), names), []
    calls = [step for step in run.steps if not step.is_wire]
    for step in (step for step in calls if not run.caller_of(step)):
        program.append(Made(again(step), step, "fetch" if step.parent else None))
        if dice.random() < 0.15:
            program.append(Made(any_call(dice, names), None))
    if ancestor:
        program += [Made(again(step), None) for step in ancestor.steps if not step.is_wire and dice.random() < 0.5]
    at = dice.choice(calls).index
    spec = spec_of(
        run,
        at,
        dice.choice([RESULT, RESAMPLE]),
        "sandbox" if gateway else dice.choice(["sandbox", "guard"]),
        allow=dice.sample([*NAMES, "fetch"], dice.randrange(3)),
        confine=dice.sample(NAMES[:6], dice.randrange(2)),
        stubs=dict.fromkeys(dice.sample(NAMES, dice.randrange(2)), 0),
        repeat=[dice.choice([it.index for it in calls if it.index >= at])] if dice.random() < 0.2 else [],
        on_hold=dice.choice(["stop", "stub"]),
        max_tokens=TOKENS_A_CALL if dice.random() < 0.3 else None,
    )
    return run, spec, program


def play(run, spec, program):
    """Each call with its recorded step, its context and its route. The program swallows every stop."""
    replay = Replay(run, aimed(run, spec))

    def make(made, parent, inside):
        route = replay.make(made.call, parent, inside, wire_tool=made.wire_tool)
        yield made, replay.context, route
        if isinstance(route, Perform):
            replay.playhead.tokens += TOKENS_A_CALL * (made.call.kind == "model")
            for child in run.children.get(made.step.index, ()) if made.step else ():
                outer = route.counterpart and route.counterpart.index
                yield from make(Made(again(child), child), outer, route.decision.grant)

    for made in program:
        yield from make(made, 0, None)


def is_as_planned(row, route):
    if "until the fork has acted there" in row.reason and isinstance(route, Perform):
        return route.decision.grant.level in ("read", "allowed")
    if isinstance(route, Reuse):
        return row.action == "reuse" or "the same call gets its recorded result" in row.reason
    if isinstance(route, Give):
        return row.action == "change"
    promises_reuse = "the same call gets its recorded result" in row.reason
    return row.action == route.decision.action and not (promises_reuse and isinstance(route, Perform))


def times_made(run, call):
    steps = (step for member in run.lineage for step in member.steps)
    return sum((step.name, step.args_tree) == (call.name, call.args) for step in steps)


def check_performed(run, spec, made, context, route, times_asked):
    call, recorded, rules = made.call, context.recorded, spec.rules
    assert not (recorded and recorded.index < spec.at and recorded.has_result), "the prefix is not performed"
    assert "placeholder" not in (call.about or {}), "a placeholder is never sent"
    if call.kind == "model" and rules.max_tokens and not route.repeats:
        assert context.tokens < rules.max_tokens, "a ceiling holds"
    if (call.name in OUTSIDE or call.args.get("command") == "git push") and route.decision.action != "confine":
        inside_allowed = context.inside and context.inside.level == "allowed"
        has_rule = call.name in rules.allow or made.wire_tool in rules.allow or inside_allowed
        assert has_rule or route.repeats, "an effect needs a rule"
        if not (route.repeats or rules.repeat):
            assert not times_made(run, call) or (inside_allowed and times_asked > times_made(run, call)), (
                "what an ancestor did is not done again"
            )


def test_what_the_router_promises():
    seen = Counter()

    @settings(max_examples=3000)
    @given(st.randoms(use_true_random=True))
    def check(dice):
        run, spec, program = generate(dice)
        facts = gather_facts(run, spec.policy, spec.rules.allow)
        rows = {row.index: row for row in make_plan(run, spec, facts, HostState(files=0)).steps}
        used, asked, stopped, strayed = [], Counter(), False, False
        seen["runs"] += 1
        for made, context, route in play(run, spec, program):
            call, step = made.call, made.step
            seen[type(route)] += 1
            asked[call.name, str(call.args)] += 1
            strayed = strayed or step is None
            if stopped:
                assert isinstance(route, Hold) and not route.goes_on, "after a hold nothing passes"
                continue
            if isinstance(route, Perform) and route.decision.grant.level != "reentered":
                check_performed(run, spec, made, context, route, asked[call.name, str(call.args)])
            if isinstance(route, Reuse | Give):
                inner = route.run.descendants(route.step) if isinstance(route, Reuse) else []
                assert route.step not in used or call.name == "GET shop/a", "a recorded result is used once"
                assert (route.step.name, route.step.args_tree) == (call.name, call.args)
                used += [route.step, *inner]
                asked.update((it.name, str(it.args_tree)) for it in inner)
            is_over_ceiling = isinstance(route, Hold) and route.cause == "ceiling"
            # Two identical calls can trade places, as can one that the program did not make before.
            has_double = step and any(times_made(run, again(it)) > 1 for it in (step, *run.enclosing(step)))
            if not (strayed or has_double or is_over_ceiling or isinstance(route, Diverge)):
                assert is_as_planned(rows[step.index], route), (rows[step.index], route)
                seen["rows"] += 1
            stopped = isinstance(route, Diverge) or (isinstance(route, Hold) and not route.goes_on)
            seen.update(
                ancestor=isinstance(route, Reuse) and route.run is not run,
                wire=bool(made.wire_tool),
                ceiling=is_over_ceiling,
                placeholder=isinstance(route, Hold) and "placeholder" in route.decision.reason,
                gateway=run.header.gateway,
            )

    check()
    assert seen["runs"] >= 2000
    assert min(seen[kind] for kind in (Reuse, Give, Perform, Stub, Hold, Diverge, "rows")) > 100
    assert min(seen[kind] for kind in ("ancestor", "wire", "ceiling", "placeholder", "gateway")) > 20, seen
