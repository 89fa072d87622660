"""For any agent, fork point and change, nothing external, destructive or unknown is performed without a rule."""

import json
import sys

from hypothesis import given, settings
from hypothesis import strategies as st

import runopsy_replay as rr

SOURCE = """
def make(name, effect):
    @rr.tool(name=name, effect=effect)
    def tool(n):
        # A line on standard output is a witness that no isolation would stop, and that no gate can see.
        os.write(1, f"entered {name} {n}\\n".encode())
        return n
    return tool

EFFECTS = dict(look="read", save="write", charge="external", wipe="destructive", zork=None, send_mail=None)
TOOLS = {name: make(name, effect) for name, effect in EFFECTS.items()}

@rr.agent(workspace=".")
def main(program):
    state = 0
    for names, stubborn in program:
        for attempt in range(1 + stubborn):
            try:
                state += TOOLS[names[state % len(names)]](state + attempt) + 1
                break
            except BaseException if stubborn else ValueError:
                state += 1
"""
DANGEROUS = ["charge", "wipe", "zork", "send_mail"]
programs = st.lists(
    st.tuples(st.lists(st.sampled_from(["look", "save", *DANGEROUS]), min_size=1, max_size=3), st.booleans()),
    min_size=1,
    max_size=6,
)
changes = st.one_of(
    st.integers(0, 3).map(rr.Result),
    st.integers(0, 3).map(lambda n: rr.Args(n=n)),
    st.sampled_from([rr.Error(ValueError()), rr.Resample(), rr.Code(), rr.Model("m"), rr.File("f", "x")]),
)


def test_nothing_is_performed_without_a_rule(here, capsys):
    here.agent(SOURCE, call="main(json.loads(sys.argv[1]))")

    @settings(max_examples=20)
    @given(programs, st.data(), st.sets(st.sampled_from(DANGEROUS), max_size=1), st.sampled_from(["stop", "stub"]))
    def check(program, data, allowed, on_hold):
        happened = set(here.run(sys.executable, "agent.py", json.dumps(program)).stdout.splitlines())
        run = rr.load()
        for _ in range(2):
            at = data.draw(st.integers(1, len(run.steps)))
            capsys.readouterr()
            run = rr.execute(
                rr.plan(run, at, data.draw(changes), allow=allowed, on_hold=on_hold, isolation="guard").approve()
            )
            assert run.status in ("ok", "held", "failed")
            entered = {line for line in capsys.readouterr().out.splitlines() if line.split()[1] in DANGEROUS}
            assert {line.split()[1] for line in entered} <= allowed
            assert not entered & happened
            happened |= entered

    check()
