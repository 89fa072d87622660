"""Three promises, seen from outside, for generated programs. `RUNOPSY_TEST_PROGRAMS` sets how many of each."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

from tests.support.project import PRELUDE, Project
from tests.verdicts.generated import ENDINGS, PARTS, Program

PROGRAMS = int(os.environ.get("RUNOPSY_TEST_PROGRAMS", "2"))
# Between them these hold every part, however few programs are tried.
FAMILIES = [(list(PARTS)[start::3], ending) for start, ending in enumerate(ENDINGS)]


def observe(project, *command):
    """All that the world sees of one execution."""
    project.world.requests.clear()
    project.world.ledger.clear()
    done = project.run(*command, code=None)
    return done.stdout, done.returncode, project.files(), project.world.requests[:], project.world.ledger[:]


@pytest.mark.parametrize(("family", "ending"), FAMILIES, ids=list(ENDINGS))
def test_recording_changes_nothing_forks_repeat_nothing_and_verify_misses_nothing(tmp_path, world, family, ending):
    @seed(15)
    @settings(max_examples=PROGRAMS, phases=[Phase.generate])
    @given(st.data())
    def check(data):
        parts = family + data.draw(st.lists(st.sampled_from(list(PARTS)), max_size=4))
        program = Program([*data.draw(st.permutations(parts)), ending], data.draw(st.integers(0, 50)))
        plain, recorded = (Project(Path(tempfile.mkdtemp(dir=tmp_path), "project"), world) for _ in range(2))
        for project in (plain, recorded):
            project.write("agent.py", PRELUDE + program.source())

        expected = observe(plain, "python", "agent.py")
        assert observe(recorded, "runopsy", "record", "--", "python", "agent.py") == expected
        run, ledger = recorded.load(), world.ledger[:]
        assert recorded.json("verify", run.id)["status"] == "ok"

        at = data.draw(st.sampled_from([step.index for step in run.steps if not step.parent]))
        result = "[]" if run.step(at).kind == "sql" else "7"
        change = data.draw(st.sampled_from([("--result", result), ("--resample",), ("--error", "TimeoutError: slow")]))
        recorded.fork("--at", at, *change, *data.draw(st.sampled_from([(), ("--on-hold", "stub")])), code=None)
        assert world.ledger == ledger

        mutated = data.draw(st.sampled_from(range(len(program.pieces))))
        recorded.write("agent.py", PRELUDE + program.source(mutated))
        assert recorded.json("verify", run.id, code=None)["status"] != "ok"
        assert world.ledger == ledger

    check()
