import json
import os
import sys

import pytest

from runopsy_core.files.scratch import scratch_of
from runopsy_core.maintenance import size_of

AGENT = """
import subprocess

@rr.tool(shell="command")
def bash(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout

@rr.agent(workspace=".")
def main():
    return bash("echo recorded > note")
"""
LISTING = "find . | sort | xargs stat -c '%n %a %F %h' | md5sum; cat src/*/* | md5sum"


def large(project):
    for number in range(450):
        project.write(f"src/{number % 5}/{number}", f"{number:09}\n" * 500)
    return project.record(AGENT)


def running(project, run, command):
    return project.fork("--at", "1", "--args", json.dumps({"command": command}), run=run.id)


def spares_of(project):
    return [it for it in scratch_of("spare*") if os.path.realpath(it / "store") == str(project.store.path)]


def test_what_one_fork_does_to_its_files_never_reaches_the_next(project, sandboxed):
    run = large(project)
    first = running(project, run, LISTING)
    size = size_of(project.store.path)
    rough = running(
        project,
        run,
        "cp -p src/0/0 ref; printf X | dd of=src/0/0 conv=notrunc; touch -r ref src/0/0; chmod 755 src/0/5;"
        "ln src/0/10 twin; rm src/0/15; mkdir src/0/15 empty; rm -r src/1; ln -s 0 src/1; chmod 500 src/3;"
        f'{sys.executable} -c \'import os; os.rename("src/2", "moved")\'',
    )
    assert (rough.workspace / "src/0/0").read_text()[:3] == "X00"
    assert len(os.listdir(rough.workspace / "moved")) == 90
    assert len(spares_of(project)) == 1
    assert running(project, run, LISTING).output == first.output
    assert (first.workspace / "src/0/0").read_text() == "000000000\n" * 500
    assert size_of(project.store.path) - size < 600_000  # The folder that was moved has 450 kB.


def test_editing_checking_and_removing_one_forks_files(project, sandboxed):
    run = large(project)
    one, other = (running(project, run, f"echo {it} > note") for it in "ab")
    original = (project.folder / "src/0/0").read_text()
    assert not (one.workspace / "src/0/0").stat().st_mode & 0o222
    (one.workspace / "note").write_text("edited")
    project.run("sed", "-i", "s/0/1/", one.workspace / "src/0/0")
    project.cli("take", one.id, "--into", taken := project.folder.parent / "taken")
    (taken / "src/0/0").write_text("mine")
    check = "echo checked >> src/0/0 && rm -r src/1 && test $(wc -l < src/0/0) = 501"
    project.plan("--at", "1", "--samples", "2", "--check", check, run=run.id)
    samples = project.apply()["samples"]
    assert {sample["outcome"] for sample in samples} == {"passed"}
    project.cli("rm", one.id)
    for fork in (other, project.load(samples[0]["run"])):
        assert ((fork.workspace / "src/0/0").read_text(), len(os.listdir(fork.workspace / "src/1"))) == (original, 90)
    assert (other.workspace / "note").read_text() == "b\n"
    project.cli("check")
    project.cli("gc")
    assert (spares_of(project), list(project.store.path.glob("shared/*")), other.workspace) == ([], [], None)


def test_a_shared_file_that_was_forced_open_is_named_and_never_used_again(project, sandboxed):
    run = large(project)
    (shared := running(project, run, "true").workspace / "src/0/0").chmod(0o644)
    shared.write_text("forced")
    assert "share" in project.cli("check", code=1).stdout
    later = running(project, run, "head -1 src/0/0")
    assert (later.output, (later.workspace / "src/0/0").read_text()[:3]) == ("000000000\n", "000")


@pytest.mark.parametrize(
    ("command", "outcome"),
    [("echo 2 > value.py; mkdir out; echo > out/made", "passed"), ("echo 2 > value.py", "failed")],
)
def test_a_check_sees_ignored_folders_and_the_forks_own_code(project, sandboxed, command, outcome):
    project.write(".gitignore", "data/\nout/\n.venv/\n")
    project.write("data/expected", "2\n")
    project.run(sys.executable, "-m", "venv", "--without-pip", ".venv")
    run = project.record(AGENT.replace("echo recorded > note", "echo 1 > value.py; mkdir out; echo > out/made"))
    # As an editable install does, it reaches the code by the project's own path.
    project.write("checks/later.py", "import helper")
    project.write("checks/helper.py", "")
    check = f".venv/bin/python {project.folder}/checks/later.py && cmp data/expected {project.folder}/value.py && test -f out/made"
    project.plan(
        "--at", "1", "--args", json.dumps({"command": command}), "--samples", "1", "--check", check, run=run.id
    )
    outcomes = {sample["arm"]: sample["outcome"] for sample in project.apply(code=None)["samples"]}
    assert outcomes == {"treatment": outcome, "control": "failed"}
    assert (project.folder / "value.py").read_text() == "1\n"
