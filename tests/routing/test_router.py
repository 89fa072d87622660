"""The router, against generated runs in memory. Nothing here starts a process or touches a store."""

from collections import Counter
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from runopsy_adapter.calls import Call
from runopsy_core.run.model import Header, Step
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.runs import Run, Store
from runopsy_core.store.vault import Vault
from runopsy_replay.effects.classification import classify_tool, gather_facts
from runopsy_replay.effects.gate import Rules
from runopsy_replay.effects.policy import Policy
from runopsy_replay.planning.host_state import HostState
from runopsy_replay.planning.planner import make_plan
from runopsy_replay.routing.playhead import Playhead
from runopsy_replay.routing.router import Router
from runopsy_replay.routing.routes import Diverge, Give, Hold, Perform, Reuse, Stub
from runopsy_replay.routing.spec import ReplaySpec

NOWHERE = Path("/nonexistent")
COMMANDS = ["ls", "./build.sh", "git push"]
KINDS = {
    "look": ("tool", "read", None),
    "note": ("tool", "write", None),
    "pay": ("tool", "external", None),
    "wipe": ("tool", "destructive", None),
    "frob": ("tool", None, None),
    "bash": ("tool", None, {"shell": "command"}),
    "gpt": ("model", "read", {"shape": "openai-chat"}),
    "GET shop/a": ("http", "read", None),
    "POST shop/a": ("http", "external", None),
}
OUTSIDE = {"pay", "wipe", "frob", "POST shop/a"}
NAMES = list(KINDS)
REDACTOR = Redactor()


def call_of(name, variant):
    kind, effect, about = KINDS[name]
    args = {"command": COMMANDS[variant]} if name == "bash" else {"n": variant}
    return Call(
        kind,
        name,
        {"method": name[:4].strip(), "url": "http://shop/a", **args} if kind == "http" else args,
        effect,
        about,
    )


def generate(dice):
    """A recording, a spec, and the calls of a program that may stray from the recording."""
    run = Run(Store(NOWHERE), Header(id="run", kind="agent", started=0.0), Vault(NOWHERE))
    run.status, program = "ok", []
    for index in range(1, dice.randint(1, 9) + 1):
        call = call_of(dice.choice(NAMES), dice.randrange(3))
        parent = None
        if run.steps and run.steps[-1].kind == "tool" and call.kind != "tool" and dice.random() < 0.4:
            parent = index - 1
        after = parent or max((step.index for step in run.steps if not step.parent), default=0)
        status = dice.choice(["ok"] * 6 + ["error", "in_doubt"])
        fields = {"i": index, "k": call.kind, "n": call.name, "args": call.args, "e": call.effect, "m": call.about}
        run.steps.append(Step(**fields, vault=run.vault, s=status, p=parent, a=after, r=index, t0=index, t1=index))
    for step in (step for step in run.steps if not step.parent):
        program.append((Call(step.kind, step.name, step.args_tree, step.declared, step.about), step))
        if dice.random() < 0.15:
            program.append((call_of(dice.choice(NAMES), dice.randrange(3)), None))
    at = dice.randint(1, len(run.steps))
    rules = Rules(
        allow=dice.sample(NAMES, dice.randrange(3)),
        confine=dice.sample(NAMES[:6], dice.randrange(2)),
        stubs=dict.fromkeys(dice.sample(NAMES, dice.randrange(2)), 0),
        repeat=[dice.randint(at, len(run.steps))] if dice.random() < 0.2 else [],
        on_hold=dice.choice(["stop", "stub"]),
    )
    facts = gather_facts(run, Policy(), rules.allow)
    spec = ReplaySpec(
        run=run.id,
        at=at,
        isolation=dice.choice(["sandbox", "guard"]),
        changes=[dice.choice([{"kind": "result", "value": 0}, {"kind": "resample", "value": None}])],
        rules=rules,
        effects={name: classify_tool(tool, Policy()) for name, tool in facts.items()},
    )
    return run, spec, facts, program


def play(run, spec, program):
    """Each call with its recorded step, its context and its route. The program swallows every stop."""
    router, playhead = Router(run, spec, has_copy=True), Playhead(run, spec, REDACTOR, lambda *_: False)

    def make(call, step, parent, inside):
        context = playhead.context(call, parent, inside)
        route = router.route(call, context)
        assert router.route(call, context) == route, "asking changes nothing"
        yield call, step, context, route
        playhead.follow(route)
        if isinstance(route, Diverge) or (isinstance(route, Hold) and not route.goes_on):
            playhead.stop = {"reason": "stopped"}
        if isinstance(route, Perform) and step:
            for child in run.children.get(step.index, ()):
                inner = Call(child.kind, child.name, child.args_tree, child.declared, child.about)
                yield from make(inner, child, route.counterpart and route.counterpart.index, route.decision.grant)

    for call, step in program:
        yield from make(call, step, 0, None)


def is_as_planned(row, route):
    if isinstance(route, Reuse):
        return row.action == "reuse" or "the same call gets its recorded result" in row.reason
    if isinstance(route, Give):
        return row.action == "change"
    promises_reuse = "the same call gets its recorded result" in row.reason
    return row.action == route.decision.action and not (promises_reuse and isinstance(route, Perform))


def is_made_twice(run, step):
    return sum((it.name, it.args_tree) == (step.name, step.args_tree) for it in run.steps) > 1


def test_what_the_router_promises():
    seen = Counter()

    @settings(max_examples=2500)
    @given(st.randoms(use_true_random=True))
    def check(dice):
        run, spec, facts, program = generate(dice)
        rows = {row.index: row for row in make_plan(run, spec, facts, HostState(files=0)).steps}
        used, stopped, strayed = [], False, False
        seen["runs"] += 1
        for call, step, context, route in play(run, spec, program):
            seen[type(route)] += 1
            strayed = strayed or step is None
            if stopped:
                assert isinstance(route, Hold) and not route.goes_on, "after a hold nothing passes"
                continue
            if isinstance(route, Perform) and route.decision.grant.level != "reentered":
                recorded = context.recorded
                assert not (recorded and recorded.index < spec.at and recorded.has_result), (
                    "the prefix is not performed"
                )
                acts = call.name in OUTSIDE or call.args.get("command") == "git push"
                if acts and route.decision.action != "confine":
                    inside_allowed = context.inside and context.inside.level == "allowed"
                    assert call.name in spec.rules.allow or route.repeats or inside_allowed, "an effect needs a rule"
            if isinstance(route, Reuse):
                assert route.step not in used, "a recorded result is used once"
                assert (route.step.name, route.step.args_tree) == (call.name, call.args)
                used += [route.step, *run.descendants(route.step)]
            # Two identical calls can trade places, as can one that the program did not make before.
            has_double = step and any(is_made_twice(run, it) for it in (step, *run.enclosing(step)))
            if not (strayed or has_double or isinstance(route, Diverge)):
                assert is_as_planned(rows[step.index], route), (rows[step.index], route)
                seen["rows"] += 1
            stopped = isinstance(route, Diverge) or (isinstance(route, Hold) and not route.goes_on)

    check()
    assert seen["runs"] >= 2000
    assert min(seen[kind] for kind in (Reuse, Give, Perform, Stub, Hold, Diverge, "rows")) > 100
