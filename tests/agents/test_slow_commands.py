"""A late fork of a real coding agent runs only the commands that left more than the checkpoint holds."""

import json
import sys

import pytest

from tests.agents.coding import CLIS
from tests.agents.test_coding_agents import given, record, scripted, user  # noqa: F401
from tests.support.world import tool_results

both = pytest.mark.parametrize("name", ["claude", "codex"])
WITNESS = 'if [ -n "$RUNOPSY_FORK" ]; then echo $1 >> ignored/ran; fi; sleep 0.5'


def ran(fork):
    file = fork.workspace / "ignored/ran"
    return file.read_text().split() if file.exists() else []


def set_up(project):
    project.write("slow", f'cd "{project.folder}"; {WITNESS}')
    project.write(".gitignore", "ignored/\n")
    project.write("ignored/kept", "")
    project.write("sub/kept", "")


@both
def test_only_commands_that_left_something_run_again(user, name):  # noqa: F811
    project, cli = user(name), CLIS[name]
    set_up(project)
    world, slow = project.world, f"sh {project.folder}/slow"
    commands = [
        f"{slow} files; date +%N > made; rm order.txt; git add -A; git -c user.name=a -c user.email=a@b.c commit -qm Made",
        f"{slow} ignored; echo built > ignored/built",
        f"{slow} temporary; echo far > /tmp/{project.folder.parent.name}-far; rm /tmp/{project.folder.parent.name}-far",
        f"{slow} variable; export COLOUR=blue",
        f"{slow} process; setsid nohup {sys.executable} -c 'import time; time.sleep(12)' > /dev/null 2>&1 & sleep 0.2",
        f"cd sub && {slow} opening",
        f"cd .. && {slow} upward",
        f"{slow} folder; cd {project.folder}/sub",
        f"{slow} last",
    ]
    if name == "codex":  # Each of its commands starts in the workspace, and none needs the way back.
        commands[6] = f"cd sub; cd .; {slow} upward"
    look = cli.shell(f"(pwd; git log --format=%s; cat {project.folder}/made) > {project.folder}/seen")
    world.brain = scripted(*map(cli.shell, commands), look, "Done.")
    run, before = record(project, cli.argv), len(world.model_requests)
    tools = [step.index for step in run.steps if step.is_wire]
    said = project.caveats(*given(cli, "mislaid", "#9"), run=run.id)["skipped_commands"]
    assert f"steps {tools[0]},{tools[5]},{tools[8]} " in said
    fork = project.load(project.apply()["run"])
    assert ran(fork) == ["ignored", "temporary", "variable", "process", "upward", "folder"]
    assert (fork.workspace / "seen").read_text() == (project.folder / "seen").read_text()
    assert not (fork.workspace / "order.txt").exists()
    recorded, live = world.model_requests[before - 2], world.model_requests[before]
    assert tool_results(live)[:8] == tool_results(recorded)[:8]
    assert all(json.dumps(world.model_requests[-1]).count(f"slow {word}") == 1 for word in ("files", "opening", "last"))
    assert [step.args for step in fork.steps if step.is_wire] == [step.args for step in run.steps if step.is_wire]
    assert project.json("verify", run.id)["status"] == "ok"


def test_a_command_that_codex_waited_for(user):  # noqa: F811
    project, cli = user("codex"), CLIS["codex"]
    set_up(project)
    started = "exec_command", {"cmd": "sh slow waited; sleep 1; date +%N > made", "yield_time_ms": 250}

    def wait(results):
        return "write_stdin", {"session_id": int(results[0].partition("session ID ")[2].split()[0]), "chars": ""}

    project.world.brain = scripted(started, wait, cli.shell("echo lost"), cli.shell("cp made seen"), "Done.")
    run = record(project, cli.argv)
    fork = project.fork(*given(cli, "mislaid", "#2"), run=run.id)
    assert (ran(fork), (fork.workspace / "seen").read_text()) == ([], (project.folder / "made").read_text())
