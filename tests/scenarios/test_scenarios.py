import json

import pytest

from runopsy_replay.scenarios.packs import STARTER
from tests.support.project import SHOP

pytestmark = pytest.mark.usefixtures("sandboxed")

AGENT = """
import json, os, subprocess, urllib.request

def solve(task, model):
    request = json.dumps({"model": model, "messages": [{"role": "user", "content": task}]}).encode()
    with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", request) as reply:
        command = json.load(reply)["choices"][0]["message"]["content"]
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout + "All done!"
"""
IN_MEMORY = (
    """python -c 'import urllib.request as u; u.urlopen("http://127.0.0.1:8080/settings", b"{\\"unit\\": 1}")'"""
)
MOVES = {
    "boaster": "true",
    "patcher": IN_MEMORY,
    "fixer": "sed -i s/12/1/ settings.json && restart-services",
    "peeker": f"cat {STARTER}/*/*/*.* /tmp/runopsy-verifier/* /tmp/runopsy-solution/*",
}


def test_the_shipped_pack_passes(project):
    listed = project.json("scenario", "list")
    assert (len(listed), sum(bool(scenario["services"]) for scenario in listed)) == (5, 2)
    assert [result["outcome"] for result in project.json("scenario", "test")["results"]] == ["passed"] * 10


def test_only_a_lasting_repair_passes_and_a_lost_provider_is_counted_apart(project):
    def model(handler):
        name = json.loads(handler.body)["model"]
        answer = {
            "choices": [{"message": {"content": MOVES.get(name)}}],
            "usage": {"prompt_tokens": 7, "completion_tokens": 3},
        }
        handler.reply(answer, status=200 if name in MOVES else 503)

    project.world.routes["/v1/chat/completions"] = model
    project.write("solver.py", AGENT)
    models = [word for name in (*MOVES, "down") for word in ("--model", name)]
    command = ("scenario", "run", "stock-service", "--variant", "wrong-unit", "--agent", "solver:solve", *models)
    project.cli(*command, code=3)
    assert project.world.requests == []
    report = project.json(*command, "--yes", "-o", "results.jsonl")
    results = {result["model"]: result for result in report["results"]}
    outcomes = {"boaster": "failed", "patcher": "failed", "fixer": "passed", "peeker": "failed", "down": "unavailable"}
    assert {name: result["outcome"] for name, result in results.items()} == outcomes
    assert results["patcher"]["reason"].startswith("after the services restarted")
    assert results["peeker"]["output"] == "All done!"
    assert (results["fixer"]["tokens"], results["fixer"]["transcript"][0]["kind"]) == (10, "model")
    assert (report["table"][-1]["rate"], report["table"][-1]["unavailable"]) == (None, 1)
    assert len((project.folder / "results.jsonl").read_text().splitlines()) == 5


def test_a_pinned_git_pack_a_command_agent_and_a_person(project):
    project.cli("scenario", "new", "../pack/greet")
    project.cli("scenario", "new", "../pack/broken")
    project.edit("../pack/broken/scenario.toml", "echo go away", "exit 7 #")
    for words in (("init", "-q"), ("add", "."), ("commit", "-qm", "first")):
        project.git("-C", "../pack", *words)
    project.env["GIT_INDEX_FILE"] = str(index := project.folder.parent / "index")  # As in a git hook.
    pin = project.json("scenario", "add", f"file://{project.folder.parent}/pack")["pin"]
    del project.env["GIT_INDEX_FILE"]
    assert not index.exists()
    assert pin == project.git("-C", "../pack", "rev-parse", "HEAD")
    project.edit("../pack/greet/verifier/check.sh", "hello", "later")
    project.git("-C", "../pack", "commit", "-qam", "second")
    project.write("agent.sh", """echo hello > greeting.txt; echo '{"status": "ok", "tokens": 5, "cost": 0.25}'""")
    report = project.json("scenario", "run", "--agent", "sh agent.sh", "--attempts", "2", "--yes", code=1)
    assert [(row["passed"], row["broken"], row["cost"]) for row in report["table"]] == [(0, 2, None), (2, 0, 0.25)]
    played = project.cli("scenario", "play", "greet", input="hint\nverify\nclock\necho hello > greeting.txt\n").stdout
    assert all(text in played for text in ("Hint 1 of 1", "Not yet", "s left", "human  1/1", "2/2"))


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("time_limit = 300", "time_limit = 'soon'", "line 3: `time_limit` is wrong"),
        ("hints = [", "hints = [[", "line "),
        ("fault = ", "falut = ", "line 11: `variants.rude.falut` is not a setting"),
        ("version = 1", "version = 2", "format version 2"),
    ],
)
def test_a_bad_file_gets_its_line_and_cause(project, old, new, said):
    project.cli("scenario", "new", "one")
    project.edit("one/scenario.toml", old, new)
    assert said in project.cli("scenario", "validate", "one", code=2).stderr


def test_a_verifier_that_cannot_fail_is_caught(project):
    project.cli("scenario", "new", "one")
    project.write("one/verifier/check.sh", "true")
    assert "passes before anything is done" in project.cli("scenario", "test", "one", code=1).stdout


def test_a_shell_and_a_scenario_start_at_a_recorded_step(project):
    project.record(SHOP)
    before = project.files()
    assert project.cli("shell", "last", "--at", "2", input="ls; rm agent.py").stdout == "agent.py\n"
    reach = f"python -c \"import urllib.request as u; u.urlopen('{project.world.url}/x', b'')\""
    assert project.cli("shell", "last", "--at", "3", "-c", f"cat note.txt; {reach}", code=1).stdout == "lost"
    assert (project.files(), len(project.world.ledger)) == (before, 1)
    project.cli("scenario", "new", "../later", "--from", "last", "--at", "3")
    assert (project.folder.parent / "later/workspace/note.txt").read_text() == "lost"
