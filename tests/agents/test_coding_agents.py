"""The real coding agents, through the gateway, against a scripted model."""

import json

import pytest

from tests.agents import coding
from tests.agents.coding import CLIS, KEY
from tests.support.project import stored_bytes
from tests.support.world import tool_results


@pytest.fixture
def user(project, bare_env):
    """Gives a project in which an agent is ready to run."""

    def set_up(name):
        project.env = bare_env(coding.install()) | {"PWD": str(project.folder)}
        CLIS[name].set_up(project, project.world.url)
        project.write("order.txt", "order 42 is lost\n")
        if name == "ai-sdk":
            project.write("agent.mjs", coding.AI_SDK_PROGRAM)
            (project.folder.parent / "node_modules").symlink_to(coding.FOLDER / "node_modules")
            project.env["NODE_PATH"] = str(coding.FOLDER / "node_modules")
        project.git("init")
        project.git("add", ".")
        project.git("commit", "-m", "Begin")
        return project

    return set_up


def aside(request):
    """The answer to a request that has no tools: a title, or Gemini CLI's choice of model."""
    return '{"complexity_reasoning": "easy", "complexity_score": 1}' if "contents" in request else "Order 42"


def status_in(results):
    return next(status for status in ("damaged", "mislaid", "lost") if status in json.dumps(results))


def charge(url, cents):
    return f"curl -s -X POST -d cents={cents} {url}/charges"


def shop(cli, url):
    def brain(request):
        results = tool_results(request)
        if not any(tool for tool in request.get("tools", ()) if tool):
            return aside(request)
        if not results:
            return [cli.shell("cat order.txt; date +%N")]
        status = status_in(results[0])
        moves = [f"echo {status} > note.txt", charge(url, 999 if status == "damaged" else 499)]
        return [cli.shell(moves[len(results) - 1])] if len(results) < 3 else f"It was {status}."

    return brain


def record(project, argv):
    project.cli("record", "--", *argv)
    return project.load()


def given(cli, status, at=""):
    return "--at", cli.shell_tool + at, "--result", json.dumps(f"order 42 is {status}")


@pytest.mark.parametrize("name", CLIS)
def test_record_verify_fork_and_hold(user, name, cell):
    project, cli = user(name), CLIS[name]
    world = project.world
    world.brain = shop(cli, world.url)
    run, files = record(project, cli.argv), project.files()
    assert [step.name for step in run.steps if step.kind == "tool"] == [cli.shell_tool] * 3
    before = len(world.requests)
    assert project.json("verify", run.id)["status"] == "ok"
    assert len(world.requests) == before

    fork = project.fork(*given(cli, "mislaid"), run=run.id)
    assert (fork.status, (fork.workspace / "note.txt").read_text()) == ("ok", "mislaid\n")
    assert status_in(tool_results([it for it in world.model_requests if tool_results(it)][-1])[0]) == "mislaid"
    assert [step.source for step in fork.steps if step.name.endswith("/charges")] == ["reused"]
    assert project.fork(*given(cli, "damaged"), run=run.id, code=3).held[0]["name"].endswith("/charges")
    assert (len(world.ledger), project.files()) == (1, files)
    assert KEY.encode() not in stored_bytes(project.store.path)
    cell(f"{cli.package} {coding.PINS[cli.package]}", "Through the gateway", "yes")
