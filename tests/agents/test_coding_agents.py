"""The real coding agents, through the gateway, against a scripted model."""

import base64
import json
import re
from pathlib import Path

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


both = pytest.mark.parametrize("name", ["claude", "codex"])


def last_said(world):
    return json.dumps([request for request in world.model_requests if request.get("tools")][-1])


def verified(project, run):
    before = len(project.world.requests)
    assert project.json("verify", run.id)["status"] == "ok"
    assert [it for it in project.world.requests[before:] if it[0] == "POST"] == []
    return run


def scripted(*moves):
    """Makes each move in turn. A move may be a function of the results so far."""

    def brain(request):
        results = tool_results(request)
        move = moves[min(len(results), len(moves) - 1)] if request.get("tools") else "A title"
        move = move(results) if callable(move) else move
        return move if isinstance(move, str) else [move]

    return brain


@both
def test_step_40_of_50(user, name):
    project, cli = user(name), CLIS[name]
    world, moves = project.world, [cli.shell(f"date +{n}:%N >> log.txt; ls -l") for n in range(50)]
    moves[10] = cli.shell(charge(world.url, 499))
    world.brain = scripted(*moves, "Done.")
    run, before = record(project, cli.argv), len(world.model_requests)
    fork = project.fork(*given(cli, "mislaid", "#40"), run=run.id)
    recorded, forked = ((it / "log.txt").read_text().split() for it in (project.folder, fork.workspace))
    assert (recorded[:39] == forked[:39], recorded[39] == forked[39], len(forked)) == (True, False, 49)
    sent = [tool_results(request) for request in world.model_requests[before - 1 :]]
    assert (len(sent), sent[-1][:39], sent[-1][39]) == (12, sent[0][:39], "order 42 is mislaid")
    assert len(world.ledger) == 1


@both
def test_a_file_that_was_read_before_the_fork_step_is_edited(user, name):
    project, cli = user(name), CLIS[name]
    path = str(project.folder / "order.txt")

    def edit(results):
        status = status_in(results[1])
        if name == "claude":
            return "Edit", {"file_path": path, "old_string": "is lost", "new_string": f"was {status}"}
        return (
            "apply_patch",
            f"*** Begin Patch\n*** Update File: order.txt\n@@\n-order 42 is lost\n+order 42 was {status}\n*** End Patch",
        )

    read = ("Read", {"file_path": path}) if name == "claude" else cli.shell("cat order.txt")
    project.world.brain = scripted(read, cli.shell("echo lost"), edit, "Done.")
    run = verified(project, record(project, cli.argv + ["--model", "claude-sonnet-4-5"] * (name == "claude")))
    fork = project.fork(*given(cli, "mislaid", "#1" if name == "claude" else "#2"), run=run.id)
    assert (fork.workspace / "order.txt").read_text() == "order 42 was mislaid\n"


@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "qwen", "opencode"])
def test_a_later_day(user, name):
    project, cli = user(name), CLIS[name]
    world = project.world
    world.brain = shop(cli, world.url)
    project.env["TZ"] = "Etc/GMT+12"
    run, dates = record(project, cli.argv), re.compile(r"20\d\d-\d\d-\d\d|\w+ \d+,? 20\d\d")
    recorded = set(dates.findall(last_said(world)))
    project.env["TZ"] = "Etc/GMT-14"  # 26 hours on.
    assert project.fork(*given(cli, "mislaid"), run=run.id).status == "ok"
    assert set(dates.findall(last_said(world))) == recorded
    project.run(*cli.argv)
    assert set(dates.findall(last_said(world))) != recorded


@both
def test_a_login_in_the_agents_own_file(user, name):
    project, cli = user(name), CLIS[name]
    world, home, keys = project.world, Path(project.env["HOME"]), []
    if name == "claude":
        login = {"accessToken": f"sk-ant-oat01-{KEY}", "refreshToken": f"sk-ant-ort01-{KEY}", "expiresAt": 4e12}
        (home / ".claude").mkdir()
        (home / ".claude/.credentials.json").write_text(
            json.dumps({"claudeAiOauth": login | {"scopes": ["user:inference"]}})
        )
    else:
        (home / ".codex/auth.json").write_text(json.dumps({"OPENAI_API_KEY": KEY}))
        (home / ".codex/config.toml").write_text(f'openai_base_url = "{world.url}/v1"\n{coding.CODEX_SETTINGS}')
    project.env = {key: value for key, value in project.env.items() if value != KEY}
    world.on_request = lambda handler: keys.append(handler.headers["authorization"])
    search = cli.shell("(env; cat ~/.claude/.cred* ~/.codex/auth.json /proc/*/environ) 2>&1 | base64 -w0 > found.txt")
    world.brain = scripted(
        cli.shell("cat order.txt"), lambda results: search if "mislaid" in str(results) else "Done.", "Done."
    )
    run = verified(project, record(project, cli.argv))
    keys.clear()
    found = base64.b64decode((project.fork(*given(cli, "mislaid"), run=run.id).workspace / "found.txt").read_text())
    assert b"runopsyplaceholder" in found
    assert KEY.encode() not in found + stored_bytes(project.store.path)
    assert [KEY in key for key in keys] == [True, True]


@both
def test_after_a_compaction(user, name):
    project, cli = user(name), CLIS[name]
    world = project.world

    def brain(request):
        said, results = json.dumps(request.get("messages") or request["input"]), tool_results(request)
        if re.search("CONTEXT CHECKPOINT COMPACTION|detailed summary of the conversation", said):
            return "<summary>THE CARD IS CHARGED</summary>"
        if "THE CARD IS CHARGED" not in said:
            request["reported_tokens"] = 990_000 if len(results) == 2 else 100
            return [cli.shell([charge(world.url, 499), "date +%N", "echo $$"][len(results)])]
        if "note.txt" in said:
            return "Done."
        return [cli.shell(f"echo {status_in(results[-1])} > note.txt" if "order 42 is" in said else "cat order.txt")]

    world.brain = brain
    run = verified(project, record(project, cli.argv))
    assert "THE CARD IS CHARGED" in last_said(world)
    fork = project.fork(*given(cli, "mislaid", "#4"), run=run.id)
    assert ((fork.workspace / "note.txt").read_text(), len(world.ledger)) == ("mislaid\n", 1)


@both
def test_after_a_sub_agent(user, name):
    project, cli = user(name), CLIS[name]
    world, task = project.world, "Charge the card, as the desk asked."
    if name == "claude":
        delegating = [
            (
                "Agent",
                {
                    "description": "Charge",
                    "prompt": task,
                    "subagent_type": "general-purpose",
                    "run_in_background": False,
                },
            )
        ]
    else:
        delegating = [
            ("multi_agent_v1/spawn_agent", {"message": task}),
            lambda results: ("multi_agent_v1/wait_agent", {"targets": [json.loads(results[0])["agent_id"]]}),
        ]
    main = scripted(
        *delegating,
        cli.shell("cat order.txt"),
        lambda results: cli.shell(f"echo {status_in(results[-1])} > note.txt"),
        "Done.",
    )
    helper = scripted(cli.shell(charge(world.url, 499)), "Charged.")
    world.brain = lambda request: (main if coding.PROMPT in json.dumps(request) else helper)(request)
    run = verified(project, record(project, cli.argv))
    assert len(world.ledger) == 1
    fork = project.fork(*given(cli, "mislaid", "#2"), run=run.id)
    assert ((fork.workspace / "note.txt").read_text(), len(world.ledger)) == ("mislaid\n", 1)


@both
def test_blame_finds_a_planted_reply(user, name):
    project, cli = user(name), CLIS[name]
    slips = ["echo found > note.txt"]

    def note(results):
        return cli.shell(slips.pop() if slips else "echo lost > note.txt")

    project.world.brain = scripted(cli.shell("cat order.txt"), note, cli.shell("ls"), "Done.")
    run = record(project, cli.argv)
    assert project.json("blame", run.id, "--check", "grep -q lost note.txt", "--yes")["step"] == 3


def test_codex_finds_its_running_command_again(user):
    project, cli = user("codex"), CLIS["codex"]

    def typing(text):
        return lambda results: (
            "write_stdin",
            {"session_id": int(re.search(r"session ID (\d+)", results[0])[1]), "chars": text(results) + "\n"},
        )

    waiting = ("exec_command", {"cmd": "read a; read b; echo $a $b > note.txt", "tty": True, "yield_time_ms": 300})
    project.world.brain = scripted(
        waiting,
        typing(lambda _: "order"),
        cli.shell("cat order.txt"),
        typing(lambda results: status_in(results[2])),
        "Done.",
    )
    fork = project.fork(*given(cli, "mislaid", "#2"), run=record(project, cli.argv).id)
    assert (fork.workspace / "note.txt").read_text() == "order mislaid\n"


@both
def test_a_longer_prompt_another_model_and_a_scenario(user, name):
    project, cli = user(name), CLIS[name]
    world = project.world
    world.brain = shop(cli, world.url)
    run = record(project, cli.argv)
    project.fork("--at", "3", "--system-append", "Never guess.", "--model", "other", run=run.id)
    assert [("Never guess." in json.dumps(it), it["model"]) for it in world.model_requests[4:]] == [(True, "other")] * 3
    world.brain = scripted(cli.shell("echo solved > answer.txt"), "Done.")
    project.write("drill/workspace/README", "")
    project.write(
        "drill/scenario.toml", 'task = "Solve it."\nverify = "test -f answer.txt"\nsolution = "touch answer.txt"'
    )
    words = ["$RUNOPSY_TASK" if word == coding.PROMPT else word for word in cli.argv] + ["--skip-git-repo-check"] * (
        name == "codex"
    )
    host = world.url.removeprefix("http://")
    project.cli(
        "scenario", "run", "drill", "--agent", " ".join(words), "--allow-host", host, "--yes", "-o", "result.jsonl"
    )
    result = json.loads((project.folder / "result.jsonl").read_text())
    assert (result["outcome"], [step["kind"] for step in result["transcript"]]) == (
        "passed",
        ["model", "tool", "model"],
    )


@both
def test_its_own_sandbox_and_temporary_folder_do_not_get_in_the_way(user, name, tmp_path):
    project, cli = user(name), CLIS[name]
    (tmp_path / "temporary").mkdir()
    project.env["TMPDIR"] = str(tmp_path / "temporary")
    project.world.brain = scripted(
        cli.shell("cat order.txt"), lambda results: cli.shell(f"echo {status_in(results[0])} > note.txt"), "Done."
    )
    run = record(project, ["workspace-write" if word == "danger-full-access" else word for word in cli.argv])
    assert (project.fork(*given(cli, "mislaid"), run=run.id).workspace / "note.txt").read_text() == "mislaid\n"
