"""A fork's files have the times that they had, and history that is not kept is a gap."""

import os

BUILD = """
import subprocess

@rr.tool(effect="write")
def build():
    time.sleep(0.02)
    Path("out").write_text("built")
    os.utime("touched", (1_800_000_000, 1_800_000_000))

@rr.tool(effect="read")
def lookup():
    return "a"

@rr.tool(effect="read")
def list_times():
    return {name: os.stat(name).st_mtime_ns for name in ("old", "touched", "source", "out")}

@rr.tool(shell="command")
def bash(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout

@rr.agent(workspace=".")
def main():
    Path("source").write_text("code")
    build()
    lookup()
    return list_times()

@rr.agent(workspace=".")
def read_history():
    return bash("git log --format=%s")
"""


def test_a_fork_and_its_fork_see_the_recorded_times(project):
    for name in ("old", "touched"):
        os.utime(project.write(name, name), (1_700_000_000, 1_700_000_000))
    run = project.record(BUILD)
    assert run.output["old"] == 1_700_000_000 * 10**9
    for result in ('"b"', '"c"'):
        fork = project.fork("--at", "2", "--result", result)
        assert (fork.steps[-1].source, fork.output) == ("live", run.output)


def test_a_linked_worktree_is_a_gap_where_a_clone_is_none(project):
    project.git("init")
    project.git("commit", "--allow-empty", "-m", "start")
    assert not project.record(BUILD, "read_history()").gaps
    project.git("worktree", "add", project.folder.parent / "second")
    project.folder = project.folder.parent / "second"
    assert "linked git worktree" in project.record(BUILD, "read_history()").gaps[0].why
    assert "linked git worktree" in project.caveats("--at", "1")["trace_gaps"]
