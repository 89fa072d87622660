"""What a user's type checker makes of the public names."""

import sys

from tests.support.project import REPOSITORY

PROGRAM = """
import runopsy_replay as rr

reveal_type(rr.execute(rr.plan("last", 1).approve()))
reveal_type(rr.execute(rr.experiment("last", 1).approve()).treatment.rate)
reveal_type(rr.execute(rr.blame("last").approve()).step)
rr.no_such_name
"""


def test_execute_has_the_type_of_its_plan_and_a_misspelt_name_fails(project):
    path = project.write("user.py", PROGRAM)
    printed = project.run(sys.executable, "-m", "mypy", path, cwd=REPOSITORY, code=1).stdout.replace("builtins.", "")
    for said in (
        '"runopsy_core.store.runs.Run"',
        '"float | None"',
        '"int | None"',
        'no attribute "no_such_name"',
        "1 error",
    ):
        assert said in printed
