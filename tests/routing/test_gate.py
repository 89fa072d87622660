"""The gate's rules as a table: each row is a situation, and the whole decision that it must get."""

import pytest

from runopsy_adapter.calls import Grant
from runopsy_replay.effects import gate
from runopsy_replay.effects.gate import Confinement, Decision, Rules
from runopsy_replay.effects.verdict import Verdict

SANDBOX, GUARD, NO_COPY = Confinement("sandbox", True), Confinement("guard", True), Confinement("sandbox", False)
ALLOWED = Grant("allowed", network=True, spawn=True, passes_on=True)
ALLOWED_REQUEST = ALLOWED._replace(passes_on=False)
IN_A_COPY = "in a copy of the workspace, no network"
FOR_REAL, OFFLINE = "ALLOWED, and performed for real", "this replay is offline"
CONFINED, CONFINED_COMMAND = Grant("confined"), Grant("confined", spawn=True)


def declared(effect):
    return Verdict(effect, "why", "declared")


def command(effect, confinable=True):
    return Verdict(effect, "why", "command", confinable)


# kind, verdict, site, rules, the grant of the call around it -> action, the end of the reason, grant
ROWS = [
    ("tool", declared("read"), SANDBOX, {}, None, "run", None, Grant("read")),
    ("stage", declared("read"), SANDBOX, {}, None, "run", None, Grant("read")),
    ("http", declared("read"), SANDBOX, {}, None, "run", None, Grant("read", network=True)),
    ("process", command("read"), GUARD, {}, None, "run", None, Grant("read", spawn=True)),
    ("tool", declared("write"), SANDBOX, {}, None, "confine", IN_A_COPY, CONFINED),
    ("tool", declared("write"), GUARD, {}, None, "confine", IN_A_COPY, CONFINED),
    ("tool", declared("write"), NO_COPY, {}, None, "ask", "there is no copy of the workspace to confine it to", None),
    ("tool", declared("external"), SANDBOX, {}, None, "block", None, None),
    ("tool", declared("destructive"), SANDBOX, {}, None, "block", None, None),
    ("tool", declared("unknown"), SANDBOX, {}, None, "ask", None, None),
    ("tool", command("destructive"), SANDBOX, {}, None, "confine", IN_A_COPY, CONFINED_COMMAND),
    ("tool", command("destructive"), GUARD, {}, None, "block", None, None),
    ("tool", command("write"), GUARD, {}, None, "ask", "a child process cannot be confined without the sandbox", None),
    ("tool", command("external", False), SANDBOX, {}, None, "block", None, None),
    ("process", command("external", False), SANDBOX, {}, None, "block", None, None),
    ("process", command("read", False), SANDBOX, {}, None, "run", None, Grant("read", spawn=True)),
    ("process", command("read", False), SANDBOX, {"allow_hosts": ["a:1"]}, None, "run", None, Grant("read", spawn=True)),
    ("process", command("read", False), GUARD, {}, None, "run", None, Grant("read", spawn=True)),
    ("tool", declared("external"), SANDBOX, {"allow": ["i*"]}, None, "run", FOR_REAL, ALLOWED),
    ("http", declared("external"), SANDBOX, {"allow": ["it"]}, None, "run", FOR_REAL, ALLOWED_REQUEST),
    ("model", declared("external"), SANDBOX, {"allow": ["it"]}, None, "run", FOR_REAL, ALLOWED_REQUEST),
    ("http", declared("external"), SANDBOX, {}, ALLOWED, "run", FOR_REAL, ALLOWED_REQUEST),
    ("http", declared("external"), SANDBOX, {}, ALLOWED_REQUEST, "block", None, None),
    ("tool", declared("external"), SANDBOX, {"allow": ["it"], "stubs": {"it": 1}}, None, "stub", "gets the result that the plan gives", None),
    ("tool", declared("external"), SANDBOX, {"confine": ["it"]}, None, "confine", f"confined by the plan, {IN_A_COPY}", CONFINED),
    ("tool", command("external"), SANDBOX, {"confine": ["it"]}, None, "confine", f"confined by the plan, {IN_A_COPY}", CONFINED_COMMAND),
    ("tool", command("external"), GUARD, {"confine": ["it"]}, None, "confine", f"confined by the plan, {IN_A_COPY}", CONFINED),
    ("http", declared("external"), SANDBOX, {"confine": ["it"]}, None, "block", None, None),
    ("http", declared("read"), SANDBOX, {}, CONFINED, "block", "a confined tool has no network", None),
    ("model", declared("read"), SANDBOX, {}, CONFINED, "block", "a confined tool has no network", None),
    ("tool", declared("read"), SANDBOX, {}, CONFINED, "run", None, Grant("read")),
    ("http", declared("read"), SANDBOX, {"network": False, "allow": ["it"]}, None, "block", OFFLINE, None),
    ("sql", declared("write"), SANDBOX, {"network": False}, None, "confine", IN_A_COPY, CONFINED),
    ("tool", declared("read"), SANDBOX, {"network": False}, None, "run", None, Grant("read")),
    ("tool", declared("read"), SANDBOX, {"tools": False}, None, "block", OFFLINE, None),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "verdict", "site", "rules", "inside", "action", "said", "grant"), ROWS)
def test_each_situation_gets_its_decision(kind, verdict, site, rules, inside, action, said, grant):
    reason = f"{verdict.effect} (why)" + (f": {said}" if said else "")
    expected = Decision(action, reason, grant, offline=said == OFFLINE)
    assert gate.decide(Rules(**rules), site, kind, "it", verdict, inside) == expected


def test_a_model_call_is_just_live():
    expected = Decision("run", "live", Grant("read", network=True))
    assert gate.decide(Rules(), SANDBOX, "model", "gpt", declared("read")) == expected


@pytest.mark.parametrize(
    ("effect", "site", "rules", "is_entered"),
    [
        ("external", SANDBOX, {}, True),
        ("external", GUARD, {}, False),
        ("destructive", GUARD, {}, False),
        ("unknown", GUARD, {}, True),
        ("external", GUARD, {"confine": ["it"]}, True),
        ("external", GUARD, {"allow": ["it"]}, True),
    ],
)
def test_the_body_of_a_tool_that_acts_runs_again_only_behind_the_sandbox_or_a_rule(effect, site, rules, is_entered):
    entered = f"{effect} (why): its body runs again to reach step 3; each call inside meets the gate"
    refused = f"{effect} (why): step 3 is inside it; --confine it lets its body run again"
    expected = Decision("confine", entered, Grant("reentered")) if is_entered else Decision("block", refused)
    assert gate.decide_reentry(Rules(**rules), site, "it", declared(effect), 3) == expected


def test_a_call_costs_its_tokens_at_its_models_price():
    rules = Rules(prices={"gpt": (0.5, 2.0)})
    assert (rules.cost("gpt", [4, 3]), rules.cost("gpt", []), rules.cost("other", [4, 3])) == (8.0, 0, 0)
