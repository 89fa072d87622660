"""What a coding agent's model is sent, on requests in the agents' own forms. `tests/agents` runs the real ones."""

import json
import os

import pytest

from runopsy_adapter.gateway.codex import leading_mcp_servers
from runopsy_adapter.gateway.coding_agents import is_of_a_session
from runopsy_adapter.wire.agent_requests import AgentRequest
from runopsy_replay.routing.gateway_prefix import is_housekeeping
from runopsy_replay.routing.sessions.framing import Framing, from_trace
from runopsy_replay.routing.sessions.instructions import Instruction, instructed


def user(*texts):
    return {"role": "user", "content": [{"type": "text", "text": text} for text in texts]}


def exchange(call):
    asking = {"role": "assistant", "content": [{"type": "tool_use", "id": call, "name": "Bash", "input": {}}]}
    return [asking, {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call, "content": "ok"}]}]


def request(*messages, version="1", tools=("Bash",)):
    return {"system": f"v{version}", "tools": [{"name": it} for it in tools], "messages": list(messages)}


def rules(text):
    return f"<system-reminder>\nInstructions follow.\nContents of /p/CLAUDE.md (project):\n\n{text}\n</system-reminder>"


def notice(task):
    return {"role": "system", "content": f"<task-notification>\n<task-id>{task}</task-id>\n</task-notification>"}


def test_the_model_is_sent_the_recorded_framing_and_each_notice_once():
    opening, framing = [user("Go."), *exchange("a")], Framing(lambda args, live: args)
    live = [*opening, notice("early")]
    framing.pair(AgentRequest(request(*live, version="2")), request(*opening, notice("late")), is_exact=True)
    later = request(*live, *exchange("b"), notice("late"), version="2", tools=("Bash", "Loaded"))
    expected = request(*opening, notice("late"), notice("early"), *exchange("b"), tools=("Bash", "Loaded"))
    assert framing.for_model(AgentRequest(later)) == expected
    assert next(iter(framing.differed)) == "its version or system prompt"
    sub_agents = request(user("Search."), version="2")
    assert framing.for_model(AgentRequest(sub_agents)) == sub_agents


@pytest.mark.parametrize(
    ("old", "new", "then", "now"),
    [
        ("Go.\n", "Go.\nStop.\n", "Go.", "Go.\nStop."),
        ("\ufeffBe kind.\r\n", "Be firm.\r\n", "Be kind.", "Be firm."),
        ("<!-- Old. -->\nBe kind.\n", "<!-- New. -->\nBe firm.\n", "Be kind.", "Be firm."),
        ("Be kind.\n", "", "Be kind.", ""),
        ("Be kind.\n", "@more.md\n", "Be kind.", "@more.md\n\nContents of /p/more.md (project):\n\nMore."),
        ("", "Be firm.\n", None, "Be firm."),
    ],
)
def test_an_instruction_file_takes_the_old_ones_place(old, new, then, now):
    recorded, live = request(user(*[rules(then)] * bool(then), "Go.")), request(user(rules(now), "Go."))
    assert instructed([Instruction("CLAUDE.md", (old,), new)], recorded, AgentRequest(live)) == live


def test_a_new_skill_is_listed_and_a_removed_one_is_not():
    def listing(*lines):
        return request(user("Go."), {"role": "system", "content": "\n".join(["Skills:", "", *lines, "", "Today."])})

    changed = [
        Instruction(".claude/skills/old/SKILL.md", ("Old.",), ""),
        Instruction("skills/new/SKILL.md", ("",), "N"),
    ]
    live = AgentRequest(listing("- new: New.", "- built-in: Of the next version."))
    assert instructed(changed, listing("- old: Old.", "- built-in: B."), live) == listing(
        "- new: New.", "- built-in: B."
    )


def test_an_imported_session_keeps_its_rewind_and_what_was_said_in_mid_turn():
    live = request(user(rules("R"), "Go."), *exchange("undone"), *exchange("b"))
    traced = {"messages": [user("Go."), *exchange("b"), user("Hurry.")]}
    expected = [user(rules("R"), "Go."), *exchange("b"), {"role": "user", "content": "Hurry."}]
    assert from_trace(AgentRequest(live), traced)["messages"] == expected


def test_only_the_variables_of_an_outer_session_are_dropped():
    names = ["CLAUDECODE", "CLAUDE_CODE_CHILD_NOTES_DIR", "CODEX_THREAD_ID", "CLAUDE_CODE_OAUTH_TOKEN", "CODEX_HOME"]
    assert list(filter(is_of_a_session, names)) == names[:3]


def test_codex_passes_our_variables_to_the_servers_that_it_starts(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    (tmp_path / "config.toml").write_text('mcp_servers = {a = {command = "a", env_vars = ["A"]}, web = {url = "u"}}')
    argv = leading_mcp_servers(["codex", "-c", "mcp_servers.b.command=b", "exec", "--", "Go."], "/p", ["P"])
    assert argv[4:] == ["-c", 'mcp_servers.a.env_vars=["A", "P"]', "-c", 'mcp_servers.b.env_vars=["P"]', "--", "Go."]


def test_import_offers_the_projects_latest_sessions(project, tmp_path):
    def session(name, cwd, age):
        said = [{"role": "user", "content": text} for text in ("<environment_context>", f"Fix {name}.")]
        lines = [{"type": "session_meta", "payload": {"cwd": str(cwd)}}]
        lines += [{"type": "response_item", "payload": {"type": "message", **it}} for it in said]
        path = project.write(f"../codex/sessions/2027/01/02/rollout-{name}.jsonl", "\n".join(map(json.dumps, lines)))
        os.utime(path, (age, age))

    project.env |= {"CODEX_HOME": str(tmp_path / "codex"), "CLAUDE_CONFIG_DIR": str(tmp_path / "claude")}
    assert "no session" in project.cli("import", code=2).stderr
    session("old", project.folder, 1), session("new", project.folder / "src", 2), session("other", tmp_path, 3)
    offered = project.json("import")
    assert ([it["prompt"] for it in offered["sessions"]], offered["runs"]) == (["Fix new.", "Fix old."], [])


def test_what_a_command_sends_to_the_vendor_is_no_housekeeping():
    events, upload = ({"url": f"https://api.anthropic.com/{path}"} for path in ("api/event_logging/batch", "v1/files"))
    cases = [(events, {"command": "ls"}), (events, {"command": f"curl {events['url']}"}), (upload, {"command": "./up"})]
    assert [is_housekeeping(*case) for case in cases] == [True, False, False]
