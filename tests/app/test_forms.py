"""The forms, and the ways on from a fork, in a browser."""

import json

import pytest
from playwright.sync_api import expect

from runopsy_replay.app.advice import with_controls
from tests.app.screens import approve, follow, plan_result, press, sound
from tests.app.test_loop import CHAT
from tests.support.project import SHOP
from tests.world.test_reads import REFUNDS

TWICE = """
@rr.tool(effect="read")
def attempts():
    return 1

@rr.tool(effect="external")
def charge_card(cents):
    return post("/charges", cents=cents)

@rr.agent
def main():
    for _ in range(attempts()):
        charge_card(499)
"""


def test_a_hold_says_who_made_its_call(project, world, page):
    plan_result(page, project.record(SHOP), 1, '{"status": "lost", "cents": 700}')
    press(page, "Approve and run")
    expect(page.locator("#hold")).to_be_visible()
    held, address = project.load(), page.url
    paying = project.fork("--at", 3, "--repeat", 3, run=held.id)
    press(page, "Allow it once")
    expect(page.locator("#notice")).to_contain_text(f"Run {paying.id[:8]} has made this call already")
    page.goto(address)
    expect(page.locator("#made")).to_contain_text(f"has since been made by fork {paying.id[:8]}, as step 3")
    expect(page.get_by_role("button", name="Allow it once")).to_have_count(0)
    sound(page)
    press(page, "Go on with that fork's result")
    press(page, "Approve and run")
    expect(page.locator("#sides .tag")).to_have_text(["held", "ok"])
    assert (project.load().output, len(world.ledger)) == ({"id": 2}, 2)

    run = project.record(TWICE)
    page.goto(f"./compare?run={project.fork('--at', 1, '--result', 2, code=3).id}")
    expect(page.locator("#made")).to_contain_text(f"already made by run {run.id[:8]}, as step 2")
    expect(page.locator("#made")).to_contain_text("would be a second charge_card")
    expect(page.locator("#hold .compared")).to_have_count(0)
    expect(page.locator("#verdict")).to_contain_text("Neither run has an output.")
    sound(page)


def test_the_form_holds_what_was_recorded_and_plans_what_it_says(project, page):
    run = project.record(CHAT)
    form, box, code = (
        f"./runs/{run.id}/steps/2/fork",
        page.get_by_role("textbox", name="Result"),
        page.get_by_label("Use today's code"),
    )
    problem = page.locator("form .problem")
    page.goto(form)
    box.fill('{ "status":   "lost" }')
    for kind in ("Result", "Arguments", "User's message", "System prompt", "Add to prompt", "Model"):
        page.get_by_role("radio", name=kind, exact=True).check()
        with page.expect_response(lambda it: it.status == 400):
            press(page, "Review the plan")
        expect(problem).to_contain_text("the same as the recording")
    page.get_by_role("radio", name="Result").check()
    box.fill('"first"')
    code.check()
    page.get_by_label("Measure it").check()
    page.get_by_label("Forks of each").fill("")
    press(page, "Review the plan")
    expect(problem).to_contain_text("how many forks")
    sound(page)
    page.get_by_label("Measure it").uncheck()
    press(page, "Review the plan")
    expect(page.locator("#caveats")).to_contain_text("“Measure it” with 8 forks adds a control")
    first = page.url

    page.goto(form)
    assert (json.loads(box.input_value()), code.is_checked()) == ({"status": "lost"}, False)
    expect(page.locator("#restored")).to_be_hidden()
    box.fill('"second"')
    press(page, "Review the plan")
    page.wait_for_url("**/plans/*")
    page.go_back()
    expect(box).to_have_value('"second"')
    page.goto(first)
    follow(page, "Change the plan")
    expect(box).to_have_value('"first"')
    expect(code).to_be_checked()
    expect(page.locator("#restored")).to_be_visible()
    sound(page)
    press(page, "Start afresh")
    expect(code).not_to_be_checked()


@pytest.mark.parametrize(
    ("advice", "shown"),
    [
        ("--good RUN borrows; --max-forks raises it.", "“A run that passed” borrows; “Most forks” raises it."),
        ("Give `good` a run, or add --live-model.", "Give “A run that passed” a run, or add “Use a live model”."),
        ("See `runopsy replay --check x`, --checkpoints or --stub.", None),
    ],
)
def test_advice_names_the_control_where_there_is_one(advice, shown):
    assert with_controls(advice) == (shown or advice)


def test_a_confound_stands_beside_the_result_and_todays_answer_can_be_asked_for(project, world, page):
    world.routes["/order"] = lambda handler: handler.reply({"refunded": bool(world.ledger)})
    run = project.record(REFUNDS)
    plan_result(page, run, 1, "another")
    press(page, "Approve and run")
    expect(page.locator("#confounds")).to_contain_text("saw a later world")
    sound(page)
    follow(page, "accept today's answer")
    sound(page)
    approve(page)
    expect(page.locator("#verdict")).to_be_visible()
    assert (project.load().status, project.load().confounds) == ("ok", [])

    page.goto(f"./runs/{run.id}/steps/1/fork")
    page.get_by_role("textbox", name="Result").fill("be polite")
    page.get_by_text("Give a read today's answer").click()
    page.get_by_label("Today's answer for").fill("lookup_*")
    approve(page)
    expect(page.locator("#endings td")).to_have_text(["refunded: false", "refunded: true"])
    page.goto("./replays")
    page.get_by_label("Today's answer for").fill("lookup_order")
    approve(page)
    expect(page.locator("h1")).to_contain_text("1 changed")
    assert len(world.ledger) == 1


def test_a_forks_files_are_taken_as_a_branch_a_folder_or_a_patch(project, page):
    project.agent(SHOP)
    for words in (
        ["init"],
        ["config", "user.name", "T"],
        ["config", "user.email", "t@example.com"],
        ["add", "."],
        ["commit", "-m", "Begin"],
    ):
        project.git(*words)
    plan_result(page, project.record(SHOP), 1, '{"status": "found"}')
    press(page, "Approve and run")
    follow(page, "Take its files")
    page.get_by_role("textbox", name="Branch").fill("tried")
    press(page, "Take the files")
    expect(page.locator(".done")).to_contain_text("Made the branch tried")
    sound(page)
    assert (project.git("show", "tried:note.txt"), (project.folder / "note.txt").read_text()) == ("found", "lost")
    press(page, "Take the files")
    expect(page.locator("form .problem")).to_contain_text("tried")
    page.get_by_label("A new folder").check()
    press(page, "Take the files")
    expect(page.locator(".done")).to_contain_text("Wrote the files")
    assert (project.folder.parent / f"fork-{project.load().id[:8]}/note.txt").read_text() == "found"
    with page.expect_download() as download:
        page.get_by_role("link", name="Download a patch").click()
    project.git("apply", download.value.path())
    assert (project.folder / "note.txt").read_text() == "found"


def test_an_imported_trace_is_forked_with_its_program(project, world, page):
    project.cli("export", project.record(CHAT).id, "--format", "otlp", "-o", "../trace.json")
    project.cli("import", "../trace.json")
    page.goto(f"./runs/{project.load().id}/steps/2/fork")
    page.get_by_role("textbox", name="Result").fill('{"status": "delivered"}')
    press(page, "Review the plan")
    expect(page.locator("#caveats")).to_contain_text("give yours with “Your program”")
    follow(page, "Change the plan")
    page.get_by_label("Your program").fill("python agent.py")
    sound(page)
    approve(page)
    expect(page.locator("#sides .tag").last).to_have_text("ok")
    assert "delivered" in world.model_requests[-1]["messages"][-1]["content"]
    assert len(world.ledger) == 1
