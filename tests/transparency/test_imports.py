"""Our imports and the program's stay out of each other's way."""

import sys

import pytest

NAMESAKES = ("agents", "mcp", "wrapt", "zstandard", "sqlglot", "pathspec", "dotenv", "tomllib", "shlex")
USES_ITS_OWN = """
import importlib, sqlite3

@rr.tool(effect="read")
def look():
    return "long enough for the vault " * 20

@rr.agent(workspace=".")
def main():
    look()
    sqlite3.connect("../outside.db").execute("SELECT 1").fetchall()
    print(*(importlib.import_module(name).OWNER for name in NAMES))
"""


@pytest.mark.parametrize("by_command", [True, False])
def test_a_module_named_like_a_library_stays_the_users(project, by_command):
    for name in NAMESAKES:
        project.write("mcp/__init__.py" if name == "mcp" else f"{name}.py", "OWNER = 'user'")
    project.write(".gitignore", "*.log")
    project.write(".env", "A=1")
    project.write("runopsy.toml", "")
    project.agent(f"NAMES = {NAMESAKES}\n{USES_ITS_OWN}")
    recorder = [sys.executable, "-P", "-m", "runopsy_replay", "record", "--"] if by_command else []
    done = project.run(*recorder, sys.executable, "agent.py")
    assert done.stdout.split() == ["user"] * len(NAMESAKES)
    assert [
        line for line in done.stderr.splitlines() if not line.startswith(("runopsy: recorded", "runopsy: saw"))
    ] == []
    run = project.load()
    assert ([step.name for step in run.steps], run.gaps) == (["look", "SELECT"], [])
    project.run(sys.executable, "-P", "-m", "runopsy_replay", "verify", "last")


def test_threads_that_first_touch_sql_together_all_succeed(project):
    source = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
from runopsy_adapter.seams.sql.clock import at_moment
from runopsy_adapter.seams.sql.statements import classify_statement

sys.setswitchinterval(1e-5)
together = threading.Barrier(12)

def touch(number):
    dialect = ("sqlite", "postgres")[number % 2]
    together.wait()
    if number % 3 == 0:
        at_moment("SELECT now()", dialect, 0)
    return classify_statement(f"SELECT {number} FROM orders", dialect).name

print(*set(ThreadPoolExecutor(12).map(touch, range(12))))
"""
    assert project.run(sys.executable, "-c", source).stdout == "SELECT orders\n"


def test_a_program_in_another_environment_does_not_find_the_packages_beside_us(project, tmp_path):
    project.run("python", "-m", "venv", "--without-pip", tmp_path / "bare")
    program = """
import importlib.metadata, importlib.util, runopsy_replay as rr
rr.tool(lambda: 1, name="look")()
print(importlib.util.find_spec("flask"), list(importlib.metadata.distributions()))
"""
    assert project.cli("record", "--", tmp_path / "bare/bin/python", "-c", program).stdout == "None []\n"
    assert [step.name for step in project.load().steps] == ["look"]
    assert project.json("verify", "last")["status"] == "ok"
