"""A verdict tries today's version of what git tracks, and names the edits that it could not try."""

AGENT = """
RATE = 2

@rr.tool(effect="read")
def price():
    return RATE * int(Path("rates.csv").read_text())

def main():
    post("/notes", text=Path("prompt.md").read_text(), price=price())
"""


def record(project, *tracked):
    project.agent(AGENT)
    project.write("prompt.md", "Be kind.")
    project.write("rates.csv", "5")
    project.git("init")
    project.git("add", "agent.py", *tracked)
    project.cli("record", "--", "python", "agent.py")
    return project.load().id


def left_out(project, run):
    return [part["what"] for part in project.json("verify", run, code=2)["not_compared"]]


def test_a_tracked_prompt_is_tested_as_code_is_and_a_plain_fork_keeps_the_recorded_one(project):
    run = record(project, "prompt.md")
    project.cli("dataset", "add", "kept", run)
    project.write("prompt.md", "Be firm.")
    assert project.json("verify", run, code=1)["divergence"]["field"] == "json.text"
    assert project.json("replay", "--dataset", "kept")["changed"] == 1
    assert "prompt.md" in project.caveats("--at", 1, "--result", "10", run=run)["code_changed"]
    assert project.apply()["status"] == "ok"
    assert project.fork("--at", 1, "--code", run=run, code=3).steps[-1].args["json"]["text"] == "Be firm."


def test_an_edit_that_was_not_tried_is_named(project):
    run = record(project, "rates.csv")
    project.write("prompt.md", "Be firm.")
    assert left_out(project, run) == ["the file prompt.md, which differs today and is not in git"]
    project.write("prompt.md", "Be kind.")
    project.write("rates.csv", "6")
    project.edit("agent.py", "RATE = 2", "RATE = 3")
    assert left_out(project, run) == ["what the edit of RATE, rates.csv does inside price, which a replay does not run"]


def test_our_own_files_are_no_input_of_the_run(project):
    project.write("runopsy.toml", "[replay]\n")
    project.cli("plan", record(project), "--at", 1, "--result", "1", "-o", "plan.json")
    run = record(project)
    project.cli("plan", run, "--at", 1, "--result", "2", "-o", "plan.json")
    project.write("runopsy.toml", "[replay]\nvaries = []")
    assert project.json("verify", run)["status"] == "ok"


def test_without_a_workspace_git_shows_that_a_tool_was_edited(project):
    source = "RATE = 2\n@rr.tool(effect='read')\ndef price():\n    return RATE\n"
    run = project.record(source + "@rr.agent(workspace=None)\ndef main():\n    return price()").id
    project.git("init")
    project.git("add", "agent.py")
    project.git("commit", "-m", "Begin")
    project.edit("agent.py", "RATE = 2", "RATE = 3")
    assert left_out(project, run) == ["what the edit of RATE does inside price, which a replay does not run"]
