"""What `record` itself shows, to the program and to the user."""

import sys

from tests.support import programs

TWINS = """
import psutil

print([parent.pid for parent in psutil.Process().parents() if "billing_agent.py" in " ".join(parent.cmdline())])
"""


def test_none_of_our_processes_looks_like_the_program(project):
    programs.require_sandbox()
    project.write("billing_agent.py", TWINS)
    assert project.cli("record", "--", sys.executable, "billing_agent.py", input="").stdout == "[]\n"
    assert project.json("verify", "last")["status"] == "ok"


def test_another_release_in_the_programs_environment_is_named(project):
    project.write("old/runopsy_adapter/__init__.py", "")
    project.write("old/runopsy_replay/__init__.py", '__version__ = "0.2.0"')
    project.write("start.sh", "PYTHONPATH=$PYTHONPATH:old exec python -c \"import os; os.system('touch acted')\"")
    said = project.cli("record", "--", "sh", "start.sh", code=2).stderr
    assert "it has runopsy-replay 0.2.0, and the `runopsy` command is" in said.splitlines()[0]
    assert not (project.folder / "acted").exists()
