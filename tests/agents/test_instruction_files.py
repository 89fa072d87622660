"""For a coding agent, today's code is its instruction files. Its task stays as it was recorded."""

import json
from pathlib import Path

import pytest

from tests.agents.coding import PROMPT
from tests.agents.sessions import Script
from tests.agents.test_coding_agents import CLIS, both, given, last_said, record, shop, user
from tests.agents.test_sessions import RULES, noting

__all__ = ["user"]


def test_verify_takes_todays_instructions_and_the_recorded_task(user):
    project, cli = user("claude"), CLIS["claude"]
    project.write("CLAUDE.md", "Be kind.\n")
    project.world.brain = shop(cli, project.world.url)
    run = record(project, cli.argv)
    project.write("order.txt", "order 42 is damaged\n")
    assert project.json("verify", run.id)["status"] == "ok"
    project.write("CLAUDE.md", "Be firm.\n")
    assert "firm" in project.json("verify", run.id, code=1)["divergence"]["reason"]


SKILL = "---\nname: ship\ndescription: {}\n---\n{}\n"


@both
def test_a_changed_instruction_file_is_in_every_live_request(user, name):
    project, cli = user(name), CLIS[name]
    rules, own = RULES[name], Path(project.env["HOME"], f".{name}", RULES[name])
    skill = f"{'.claude' if name == 'claude' else '.agents'}/skills/ship/SKILL.md"
    project.write(rules, "<!-- For people. -->\nBe kind.\n")
    project.write(skill, SKILL.format("Ships orders.", "Use the van."))
    project.write(own, "Sign as Ann.\n")
    load = ("Skill", {"skill": "ship"}) if name == "claude" else cli.shell(f"cat {skill}")
    project.world.brain = script = Script(cli, {PROMPT: [load, *noting(cli)]})
    run = record(project, cli.argv + ["--allowedTools", "Skill"] * (name == "claude"))

    def told(*texts):
        """How often each text is in each live request."""
        counts = [[json.dumps(request).count(text) for text in texts] for request in script.requests]
        script.requests.clear()
        return counts

    assert told("Be kind.", "Use the van.", "Sign as Ann.")[-1] == [1, 1, 1]
    new = {rules: "Be kind.\nBe firm.\n", skill: SKILL.format("Sends parcels.", "Use the bike."), own: "Sign as Bo.\n"}
    sources = {path: project.write(f"../new-{number}", text) for number, (path, text) in enumerate(new.items())}
    project.fork("--at", "5", *(f"--file={path}={source}" for path, source in sources.items()), run=run.id)
    words = ("Be kind.", "Be firm.", "Use the bike.", "Sign as Bo.", "Use the van.", "Ships orders.", "Sign as Ann.")
    assert (told(*words), own.read_text()) == ([[1, 1, 1, 1, 0, 0, 0]] * 2, "Sign as Ann.\n")

    for path, text in new.items():
        project.write(path, text)
    project.fork("--at", "5", "--code", run=run.id)
    assert told(*words) == [[1, 1, 1, 1, 0, 0, 0]] * 2
    project.cli("replay", run.id, "--live-model", "--yes", code=None)
    assert told("Be firm.", "Sign as Bo.", "Sign as Ann.") == [[1, 1, 0]] * 4


@pytest.mark.parametrize(("name", "rules"), [("gemini", "GEMINI.md"), ("opencode", "AGENTS.md"), ("qwen", "QWEN.md")])
def test_it_reaches_the_model_of_the_other_agents_too(user, name, rules):
    project, cli = user(name), CLIS[name]
    project.write(rules, "Be kind.\n")
    project.world.brain = shop(cli, project.world.url)
    run = record(project, cli.argv)
    project.fork(*given(cli, "mislaid"), "--file", f"{rules}={project.write('../new.md', 'Be firm.')}", run=run.id)
    assert [last_said(project.world).count(text) for text in ("Be firm.", "Be kind.")] == [1, 0]
