"""The sessions that people really have with Claude Code and Codex: interactive, unrecorded, and with hooks."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tests.agents.coding import CLIS, PROMPT
from tests.agents.sessions import INTERACTIVE, Script, items_of, session_file, type_into
from tests.agents.test_coding_agents import both, charge, given, record, status_in, user, verified
from tests.support.project import Project

__all__ = ["user"]

PROMPTS = ["Charge the card.", "Look the order up.", "Close the case."]
RULES = {"claude": "CLAUDE.md", "codex": "AGENTS.md"}


def write(cli, path, text):
    """With the agent's own tool for edits."""
    if cli.shell_tool == "Bash":
        return "Write", {"file_path": str(path), "content": f"{text}\n"}
    return "apply_patch", f"*** Begin Patch\n*** Add File: {path.name}\n+{text}\n*** End Patch"


def three_prompts(project, cli):
    moves = [
        [cli.shell(charge(project.world.url, 499)), write(cli, project.folder / "first.txt", "one"), "Charged."],
        [
            cli.shell("cat order.txt"),
            lambda said: cli.shell(f"echo {status_of(said)} > note.txt; ls > ls.txt"),
            "Seen.",
        ],
        [cli.shell("cp note.txt last.txt"), "Closed."],
    ]
    project.world.brain = script = Script(cli, dict(zip(PROMPTS, moves, strict=True)))
    return script


def status_of(said):
    return status_in(said.rpartition("order 42 is ")[2][:10])


def framing(request):
    return request.get("system"), request["tools"], json.dumps(items_of(request)[:2]).replace('"id"', "")[:3000]


def names(folder):
    return {path.name for path in folder.iterdir()} - {".git", ".runopsy"}


@both
def test_an_interactive_session_is_forked_in_its_second_prompt(user, name):
    project, cli = user(name), CLIS[name]
    script = three_prompts(project, cli)
    type_into(project, name, [PROMPTS[0], lambda: project.write("mine.txt", "by hand\n"), *PROMPTS[1:]])
    run, recorded = verified(project, project.load()), script.requests[4]
    assert not Path(project.env["HOME"], ".codex/packages").exists()  # Its shared server would have been copied there.

    script.requests.clear()
    fork = project.fork(*given(cli, "mislaid", "#2"), run=run.id)
    assert (fork.workspace / "note.txt").read_text() == "mislaid\n"
    assert (fork.workspace / "ls.txt").read_text().split() == [
        "first.txt",
        "ls.txt",
        "mine.txt",
        "note.txt",
        "order.txt",
    ]
    assert "last.txt" not in names(fork.workspace)
    assert [framing(request) for request in script.requests] == [framing(recorded)] * 2
    followed = project.fork(*given(cli, "mislaid", "#2"), "--follow-thread", run=run.id)
    assert ((followed.workspace / "last.txt").read_text(), len(project.world.ledger)) == ("mislaid\n", 1)
    script.requests.clear()
    second = [step.index for step in run.steps if PROMPTS[1] in json.dumps(step.args) and step.args.get("tools")]
    project.fork("--at", second[0], "--message", "Close the case.", "--system-append", "Be brief.", run=run.id)
    assert [("Be brief." in it, PROMPTS[1] in it) for it in map(json.dumps, script.requests)] == [(True, False)] * 2
    assert names(project.fork("--at", "1", run=run.id).workspace) == {"first.txt", "order.txt"}
    assert project.json("runs")[-1]["opening"] == PROMPTS[0]
    again = project.fork(*given(cli, "damaged", "#2"), run=followed.id)
    assert ((again.workspace / "note.txt").read_text(), "last.txt" in names(again.workspace)) == ("damaged\n", False)


@both
def test_a_session_that_nobody_recorded_is_forked_in_mid_turn(user, name):
    project, cli = user(name), CLIS[name]
    script = three_prompts(project, cli)
    project.write("draft.txt", "not committed\n")
    project.write(RULES[name], "Be kind.\n")
    type_into(project, name, PROMPTS, recorded=False)
    project.write(RULES[name], "Be new.\n")
    project.git("add", ".")
    project.git("commit", "-m", "Later")
    files = project.files()
    (run,) = project.json("import", session_file(project, name))["runs"]
    assert "rebuilt_workspace" in project.caveats(*given(cli, "mislaid", "#2"), run=run)

    script.requests.clear()
    fork = project.load(project.apply()["run"])
    assert (fork.workspace / "note.txt").read_text() == "mislaid\n"
    assert names(fork.workspace) == {"draft.txt", "first.txt", "ls.txt", "note.txt", "order.txt"}
    assert ["Be kind." in json.dumps(request) for request in script.requests] == [True, True]
    assert project.git("-C", fork.workspace, "log", "--format=%s") == "Begin"
    assert (len(script.requests), all(prompt in json.dumps(script.requests[0]) for prompt in PROMPTS[:2])) == (2, True)

    # From its start the model charges again, and is given the session's result.
    (project.folder.parent / "rules.md").write_text("Never charge twice.\n")
    script.requests.clear()
    whole = project.fork("--at", "1", "--file", f"{RULES[name]}=../rules.md", "--follow-thread", run=run)
    assert (whole.workspace / "last.txt").read_text() == "lost\n"
    assert [json.dumps(it).count("Never charge twice.") for it in script.requests] == [1] * 8
    assert (len(project.world.ledger), project.files()) == (1, files)
    project.cli("pack", run, "-o", "../session.repro")
    project.git("clone", ".", "../other")
    other = Project(project.folder.parent / "other", project.world)
    other.env = project.env
    (received,) = other.json("import", "../session.repro")["runs"]
    assert (other.fork(*given(cli, "damaged", "#2"), run=received).workspace / "first.txt").read_text() == "one\n"
    (project.folder / ".git").rename(project.folder.parent / "gone")
    assert "git repository" in project.caveats("--at", "1", run=run)["not_executable"]


def test_a_session_with_a_permission_a_refusal_and_a_fresh_start(user):
    project, cli = user("claude"), CLIS["claude"]
    moves = {
        "Clean up.": [cli.shell("touch permitted.txt"), cli.shell("touch refused.txt"), "Cleaned."],
        "Leave that.": [cli.shell("ls"), "Left."],
        PROMPT: noting(cli, cli.shell("ls > ls.txt")),
    }
    project.world.brain = script = Script(cli, moves)
    refusing = [("Clean up.", "proceed"), ("1", "refused.txt"), ("\x1b", ""), "Leave that."]
    argv = ["claude", "--permission-mode", "default", "--allowedTools", "Edit(note.txt)", "Edit(ls.txt)"]
    type_into(project, "claude", [*refusing, ("/clear", ""), PROMPT], argv=argv)
    run = verified(project, project.load())
    earlier = min(Path(project.env["HOME"]).glob(".claude/projects/*/*.jsonl"), key=lambda path: path.stat().st_mtime)
    (imported,) = project.json("import", earlier)["runs"]

    script.requests.clear()
    fork = project.fork(*given(cli, "mislaid", "#4"), run=run.id)
    assert (fork.workspace / "ls.txt").read_text().split() == ["ls.txt", "note.txt", "order.txt", "permitted.txt"]
    assert ["Clean up." in json.dumps(request) for request in script.requests] == [False] * 3
    script.requests.clear()
    fork = project.fork(*given(cli, "mislaid", "#3"), run=imported)
    assert names(fork.workspace) == {"order.txt", "permitted.txt"}
    assert [json.dumps(request).count("Leave that.") for request in script.requests] == [1]


@both
def test_a_session_that_the_user_compacted(user, name):
    project, cli = user(name), CLIS[name]
    script = Script(cli, {"Begin.": [cli.shell("touch first.txt"), "Begun."], PROMPT: noting(cli)})

    def brain(request):
        if not re.search("CHECKPOINT COMPACTION|detailed summary of the", json.dumps(items_of(request)[-2:])):
            return script(request)
        script.answered += 1
        return "<summary>IT HAS BEGUN</summary>"

    project.world.brain = brain
    argv = ["codex", "-s", "workspace-write"] if name == "codex" else None
    type_into(project, name, ["Begin.", "/compact", PROMPT], argv=argv, script=script)
    recorded = verified(project, project.load())
    (imported,) = project.json("import", session_file(project, name))["runs"]
    for run in (recorded.id, imported):
        script.requests.clear()
        fork = project.fork(*given(cli, "mislaid", "#2"), run=run)
        assert ((fork.workspace / "note.txt").read_text(), "first.txt" in names(fork.workspace)) == ("mislaid\n", True)
        said = [json.dumps(items_of(request)) for request in script.requests]
        assert [("IT HAS BEGUN" in it, "touch first.txt" in it, it.count(PROMPT)) for it in said] == [
            (True, False, 1)
        ] * 2


def test_codex_is_recorded_while_its_shared_server_runs(user):
    project, cli = user("codex"), CLIS["codex"]
    project.world.brain = Script(cli, {PROMPT: noting(cli)})
    try:
        type_into(project, "codex", [PROMPT], recorded=False, argv=INTERACTIVE["codex"])
        copied = Path(project.env["HOME"], ".codex/packages")
        assert copied.exists()
        type_into(project, "codex", [PROMPT])
        assert [step.name for step in project.load().steps if step.kind == "tool"] == [cli.shell_tool] * 2
    finally:
        project.run("codex", "app-server", "daemon", "stop")
        for updater in Path(project.env["HOME"]).glob(".codex/app-server-daemon/*-updater.pid"):
            os.kill(json.loads(updater.read_text())["pid"], signal.SIGTERM)
    shutil.rmtree(copied)


def test_prompts_over_stream_json_are_given_one_by_one(user):
    project, cli = user("claude"), CLIS["claude"]
    three_prompts(project, cli)
    streams = ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
    argv = [sys.executable, "-m", "runopsy_replay", "record", "--", "claude", "-p", *streams, *cli.argv[3:]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, cwd=project.folder, env=project.env, **pipes) as session:
        for prompt in PROMPTS:
            print(json.dumps({"type": "user", "message": {"role": "user", "content": prompt}}), file=session.stdin)
            session.stdin.flush()
            next(line for line in session.stdout if json.loads(line)["type"] == "result")
    run = verified(project, project.load())
    fork = project.fork(*given(cli, "mislaid", "#2"), "--follow-thread", run=run.id)
    assert ((fork.workspace / "last.txt").read_text(), len(project.world.ledger)) == ("mislaid\n", 1)
    results = [line["result"] for line in map(json.loads, fork.output.splitlines()) if line["type"] == "result"]
    assert results == ["Charged.", "Seen.", "Closed."]


def noting(cli, *more):
    return [cli.shell("cat order.txt"), lambda said: cli.shell(f"echo {status_of(said)} > note.txt"), *more, "Done."]


def test_hooks_a_background_task_and_an_outer_session_do_not_end_a_fork(user, tmp_path):
    project, cli = user("claude"), CLIS["claude"]
    world = project.world
    commands = {
        "SessionStart": "echo It is $(date +%N).",
        "PostToolUse": f"curl -s -d @- {world.url}/audit",
        "Stop": f"curl -s -d @- {world.url}/stopped; curl -s -d at=$(date +%N) {world.url}/chat",
    }
    hooks = {event: [{"hooks": [{"type": "command", "command": it}]}] for event, it in commands.items()}
    project.write(".claude/settings.json", json.dumps({"hooks": hooks}))
    background = ("Bash", {"command": "sleep 1", "run_in_background": True})
    script = Script(cli, {PROMPT: [background, cli.shell("true"), *noting(cli)]})
    # The task ends while the model thinks, which a replay does not wait for.
    world.brain, world.pause = script, 0.2
    run = verified(project, record(project, cli.argv))
    recorded, posts = script.requests[3], len(world.ledger)
    assert "<task-id>" in json.dumps(recorded)

    script.requests.clear()
    project.env |= {"CLAUDECODE": "1", "CLAUDE_CODE_CHILD_SESSION": "1", "CLAUDE_CODE_CHILD_NOTES_DIR": str(tmp_path)}
    project.plan(*given(cli, "mislaid", "#3"), run=run.id)
    applied = project.apply()
    assert (Path(applied["workspace"], "note.txt").read_text(), len(world.ledger)) == ("mislaid\n", posts)
    assert {framing(request) == framing(recorded) for request in script.requests} == {True}
    assert {json.dumps(request).count("<task-id>") for request in script.requests} == {1}
    assert [any(word in it for it in applied["differed"]) for word in ("hooks' output", "/stopped")] == [True, True]


@both
def test_a_linked_worktree(user, name):
    project, cli = user(name), CLIS[name]
    main, project.folder = project.folder, project.folder.parent / "linked"
    project.git("worktree", "add", project.folder, cwd=main)
    project.env["PWD"] = str(project.folder)
    commit = "git add -A; git -c user.name=A -c user.email=a@example.com commit -qm"
    ending = cli.shell(f"{commit} Second; git log --format=%s > log.txt; git show HEAD:note.txt >> log.txt")
    project.world.brain = Script(cli, {PROMPT: [cli.shell(f"touch a; {commit} First"), *noting(cli, ending)]})
    run, head = verified(project, record(project, cli.argv)), project.git("rev-parse", "HEAD")
    fork = project.fork(*given(cli, "mislaid", "#2"), run=run.id)
    assert (fork.workspace / "log.txt").read_text().split() == ["Second", "First", "Begin", "mislaid"]
    assert project.git("rev-parse", "HEAD") == head
    (imported,) = project.json("import", session_file(project, name))["runs"]
    fork = project.fork(*given(cli, "mislaid", "#2"), run=imported)
    assert (fork.workspace / "log.txt").read_text().split() == ["Second", "First", "Begin", "mislaid"]
