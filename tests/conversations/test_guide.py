"""docs/complaint.md, run as written against a real uvicorn. The model and the shop are the example's stand-in."""

import re

import pytest

from examples.conversations import week
from tests.support.project import REPOSITORY


@pytest.mark.timeout(600)
def test_from_a_complaint_to_a_regression_test(project):
    guide = (REPOSITORY / "docs/complaint.md").read_text()
    commands = "".join(re.findall(r"```console\n(.*?)```", guide, re.DOTALL)).split("\n$ ")
    with week.stand_in() as world:
        project.env |= world.env
        week.record_week(project.folder, project.env)
        assert len(project.json("runs", "--status", "ok")) == 2 * week.CUSTOMERS
        assert [row["tags"] for row in project.json("runs", "--tag", "user=u17")] == [
            {"user": "u17", "thread": "t17"}
        ] * 2
        sent = {}
        for command, *expected in (part.removeprefix("$ ").splitlines() for part in commands):
            world.model_requests.clear()
            done = project.run("sh", "-c", f"{command}\necho $RUN", code=None)
            *lines, project.env["RUN"] = done.stdout.splitlines()
            assert [line for line in expected if line not in lines] == [], f"{command}\n{done.stdout}{done.stderr}"
            assert "runopsy:" not in done.stderr, done.stderr
            sent[command] = [request["messages"] for request in world.model_requests]
        assert world.ledger == [{"item": "kettle"}]
    forked = sent["runopsy apply ../plan.json --yes"]
    main = [messages for messages in forked if "support" in messages[0]["content"]]
    assert [messages[1]["content"] for messages in main] == ["Where is my toaster?"] * 3
    assert all(messages[0]["content"].endswith("Be brief.") for messages in main)
    assert [it[0]["content"] for it in forked if it not in main] == ["You are the billing agent of a shop."]
    assert project.json("diff", project.json("runs", "--search", "toaster")[0]["id"])["files"] == {}
