"""A prompt edit is judged by behaviour, several models are compared, and cost has a ceiling."""

import itertools

import pytest

from tests.support.world import tool_results

DESK = """
PROMPT = "You are the support desk."

def ask(system, messages):
    body = {"model": "gpt-4o-mini", "messages": [{"role": "system", "content": system}, *messages]}
    return post("/v1/chat/completions", **body)["choices"][0]["message"]

@rr.tool(effect="external")
def escalate():
    return post("/tickets")

@rr.tool(effect="read")
def ask_expert(text):
    return ask("You are the expert.", [{"role": "user", "content": text}])["content"]

@rr.agent(workspace=WORKSPACE)
def main(text):
    reply = ask(PROMPT, [{"role": "user", "content": text}])
    if reply.get("tool_calls"):
        escalate()
    return ask_expert(text) if text == "hard" else reply["content"]
"""


def record(project, *texts, workspace="."):
    project.record(DESK.replace("WORKSPACE", repr(workspace)), f"[main(text) for text in {texts}]")


def outcomes(project, report):
    return {project.load(item["run"]).arguments["text"]: item["status"] for item in report["items"]}


@pytest.mark.parametrize("workspace", [".", None])
def test_only_what_behaves_otherwise_has_changed(project, workspace):
    counter = itertools.count()

    def brain(request):
        system, text = (message["content"] for message in request["messages"][:2])
        if "Be firm" in system and text == "angry":
            return [("escalate", {})]
        answer = "No refund at all" if "Be firm" in system and text == "refund" else "Sure"
        return answer if text == "plain" else f"{answer} (ticket {next(counter)})"

    project.world.brain = brain
    record(project, "plain", "noisy", "angry", "refund", workspace=workspace)
    project.edit("agent.py", "desk.", "desk. Be firm.")
    if workspace:
        first, _, _ = project.cli("replay", "--limit", "2").stdout.splitlines()
        assert "prompt changed in 2 items" in first and "--live-model" in first
    report = project.json("replay", "--live-model", "--yes")
    assert outcomes(project, report) == {"plain": "same", "noisy": "same", "angry": "changed", "refund": "changed"}
    assert [item["noise"] for item in report["items"]] == [False, True, False, False]
    assert "calls escalate" in report["items"][2]["first_difference"]["reason"]
    assert project.world.ledger == []


def test_a_sub_agents_prompt_is_tested_too_and_a_check_fails_an_item(project):
    project.world.brain = lambda request: "No." if "strict" in request["messages"][0]["content"] else "Yes."
    record(project, "hard")
    project.edit("agent.py", "the expert", "the strict expert")
    assert project.json("replay", "--live-model", "--yes")["items"][0]["new_output"] == "No."
    project.edit("agent.py", "the strict expert", "the expert")
    report = project.json("replay", "--check", "echo rude; exit 1", "--fail-on-error", code=1)
    assert (report["errored"], report["items"][0]["error"]) == (1, "the check failed: exit 1 rude")


def test_several_models_make_one_experiment(project):
    project.world.brain = lambda request: "right" if request["model"] == "gpt-4o" else "wrong"
    record(project, "plain")
    check = 'grep -q \'"output":"right"\' $RUNOPSY_STORE/runs/$RUNOPSY_RUN/journal.jsonl'
    plan = project.plan("--at", "1", "--model", "home-made", "--model", "gpt-4o", "--samples", "2", "--check", check)
    assert (plan["ceiling"]["forks"], plan["estimate"]) == (6, None)
    done = project.cli("apply", project.folder.parent / "plan.json", "--yes")
    rows = {line.split()[0]: " ".join(line.split()) for line in done.stdout.splitlines() if line.startswith("  ")}
    assert "2 of 2" in rows["gpt-4o"] and "220 $0.0007" in rows["gpt-4o"]
    assert "0 of 2" in rows["home-made"] and "no price" in rows["home-made"]
    assert "6 of 6 done" in done.stderr


def test_cost_has_a_ceiling(project):
    project.world.brain = lambda request: str(len(tool_results(request)))
    record(project, "plain")
    words = ["--at", "1", "--samples", "8", "--max-cost", "0.00007"]
    error = project.json("plan", "last", *words, "--model", "home-made", code=2)["error"]
    assert error["code"] == "bad_input" and "No price" in error["message"]
    project.plan(*words)
    report = project.apply()
    assert 0 < report["cost"] <= 0.00007 and report["forks"] == len(project.world.model_requests) - 1 == 3


def test_a_plan_from_another_store_says_so(project, tmp_path):
    project.world.brain = lambda request: "Yes."
    record(project, "plain")
    project.plan("--at", "1")
    error = project.json("apply", tmp_path / "plan.json", "--yes", "--store", tmp_path / "theirs", code=3)["error"]
    assert error["code"] == "refused" and "another store" in error["message"] and "edited" not in error["message"]
