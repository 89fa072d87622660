"""The whole loop in a browser, against real forks. The ledger is counted at the server that keeps it."""

import json
import shlex
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
from playwright.sync_api import expect

from runopsy_replay.app.advice import with_controls
from tests.app.screens import accessible, plan_result, press, sound
from tests.support.project import SHOP

CHAT = """
import openai

@rr.tool(effect="read")
def lookup_order(order_id):
    return {"status": "lost"}

@rr.tool(effect="external")
def charge_card(order_id, cents):
    return post("/charges", order_id=order_id, cents=cents)

@rr.agent
def main():
    rr.tag(thread="t1", user="u7")
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Where is my parcel?"}]
    while (reply := openai.OpenAI().chat.completions.create(model="gpt-4o", messages=messages).choices[0].message).tool_calls:
        call = reply.tool_calls[0]
        result = globals()[call.function.name](**json.loads(call.function.arguments))
        messages += [reply.model_dump(exclude_none=True), {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}]
    return reply.content
"""
WAITING = """
@rr.tool(effect="read")
def first():
    return "recorded"

@rr.tool(effect="read")
def second(said):
    return get(f"/wait?said={said}")

@rr.agent
def main():
    print("said by the agent")
    return [said := first(), second(said)]
"""
FRAGILE = """
@rr.tool(effect="read")
def read(name):
    if name == "LAST":
        get("/last")
    return os.environ.get(name, "fine")

@rr.agent
def main():
    assert [read(name) for name in ("FIRST", "STOCK", "LAST")][1] == "fine", "no stock"
"""


def forks(project):
    return [summary for summary in project.store.summaries() if summary.kind == "fork"]


def gate(world):
    """Makes the agent's second step wait until the event is set."""
    opened = threading.Event()
    world.routes["/wait"] = lambda handler: (opened.wait(100), handler.reply("late"))
    return opened


def test_from_an_empty_store_to_a_compared_fork(project, world, page):
    expect(page.locator("#welcome")).to_contain_text("runopsy record")
    assert "token" not in page.url
    accessible(page)
    run = project.record(CHAT)
    expect(page.locator(f"#run-{run.id}")).to_contain_text("$0.0010")
    page.keyboard.type("/nowhere")
    expect(page.get_by_text("No run fits")).to_be_visible()
    page.get_by_role("searchbox").fill("parcel")
    expect(page.locator("#command")).to_have_text("runopsy runs --search parcel")
    accessible(page)
    for key in ("Escape", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".said.user .text")).to_have_text(["Where is my parcel?"])
    page.wait_for_load_state()
    accessible(page)
    page.keyboard.type("jjf")
    box = page.get_by_role("textbox", name="Result")
    assert json.loads(box.input_value()) == {"status": "lost"}
    box.fill("{not json")
    expect(page.locator("form .problem")).to_contain_text("not valid JSON")
    box.fill('{"status": "delivered"}')
    expect(page.locator("#command")).to_contain_text("delivered")
    typed = shlex.split(page.inner_text("#command"))[1:]
    accessible(page)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#caveats li")).to_have_text(
        [with_controls(it["message"]) for it in project.json(*typed)["caveats"]]
    )
    accessible(page)
    assert forks(project) == []
    press(page, "Approve and run")
    expect(page.locator("#endings td")).to_have_text(["Replaced.", "It was delivered."])
    expect(page.locator("#tree .edge")).to_contain_text('{"status": "lost"} → {"status": "delivered"}')
    accessible(page)
    page.keyboard.press("t")
    accessible(page)
    page.get_by_role("link", name="All that was sent").click()
    expect(page.locator("mark")).to_have_text(["lost", "delivered"])

    page.goto("./")
    for key in "jxjxc":
        page.keyboard.press(key)
    expect(page.locator("#sides a").first).to_have_text(f"Parent {run.id[:8]}")

    page.goto("./threads")
    page.get_by_role("link", name="t1").click()
    page.locator(".said.user").get_by_role("link", name="Edit and fork").click()
    expect(page.get_by_role("textbox", name="User's message")).to_have_value("Where is my parcel?")
    page.get_by_role("textbox", name="User's message").fill("Where is order 42?")
    press(page, "Review the plan")
    press(page, "Approve and run")
    expect(page.locator("#changes")).to_contain_text("Where is order 42?")
    assert world.model_requests[-1]["messages"][1]["content"] == "Where is order 42?"
    assert len(world.ledger) == 1


def test_a_hold_is_stubbed_or_after_a_second_confirmation_allowed_once(project, world, page):
    run = project.record(SHOP)
    page.goto(f"./runs/{run.id}")
    page.locator("summary", has_text="note.txt (added)").click()
    expect(page.locator("#step-2 .new")).to_have_text("lost")
    plan_result(page, run, 1, '{"status": "lost", "cents": 700}')
    press(page, "Approve and run")
    expect(page.locator("#hold mark")).to_have_text(["499", "700"])
    accessible(page)
    held = page.url
    press(page, "Stub it with the recorded result")
    press(page, "Approve and run")
    expect(page.locator("#sides .tag")).to_have_text(["held", "ok"])
    assert len(world.ledger) == 1

    page.goto(held)
    press(page, "Allow it once")
    expect(page.locator('tr[data-action="FOR REAL"]').first).to_contain_text("charge_card")
    expect(page.locator(".for-real")).to_contain_text('"cents": 700')
    press(page, "Approve and act for real")
    assert page.request.post(f"{page.url}/approve", data={}).status == 409
    assert (len(world.ledger), len(forks(project))) == (1, 2)
    page.get_by_label("I understand").check()
    accessible(page)
    press(page, "Approve and act for real")
    expect(page.locator("#changes")).to_contain_text("performed once")
    assert [json.loads(body)["cents"] for _, body in world.ledger] == [499, 700]


def test_a_fork_outlasts_its_tab_and_one_approval_runs_once(project, world, app, page):
    run = project.record(WAITING)
    opened = gate(world)
    plan_result(page, run, 1, "changed")
    plan, other = page.url, page.context.new_page()
    other.goto(plan)
    cookies = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}
    with httpx.Client(cookies=cookies, trust_env=False, timeout=60) as client, ThreadPoolExecutor(6) as pool:
        statuses = pool.map(lambda _: client.post(f"{plan}/approve", json={}).status_code, range(6))
        assert sorted(statuses) == [200, *[409] * 5]
    press(other, "Approve and run")
    expect(other.locator("#approval .problem")).to_contain_text("an approval is good once")
    page.close()
    other.goto("./")
    other.locator(".job").click()
    expect(other.locator("#pair-left-2")).to_contain_text("running")
    other.reload()
    expect(other.locator("#pair-left-1")).to_contain_text("changed")
    opened.set()
    expect(other.locator("#sides .tag")).to_have_text(["ok", "ok"])
    expect(other.locator("#printed")).to_contain_text("said by the agent")
    assert [project.load(fork.id).output for fork in forks(project)] == [["changed", "late"]]


def test_a_recording_fills_in_live_and_a_fork_can_be_stopped(project, world, app, page):
    opened = gate(world)
    project.agent(WAITING)
    with subprocess.Popen([sys.executable, "agent.py"], cwd=project.folder, env=project.env) as recording:
        page.get_by_role("link", name="main").click()
        expect(page.locator("#step-2")).to_contain_text("running")
        opened.set()
    assert recording.returncode == 0
    expect(page.locator("#status")).to_have_text("ok")
    expect(page.locator("#step-2")).to_contain_text("late")
    run, opened = project.load(), gate(world)
    for stop in (lambda: press(page, "Stop"), app.end):
        plan_result(page, run, 1, "changed")
        press(page, "Approve and run")
        expect(page.locator("#pair-left-2")).to_contain_text("running")
        stop()
        if app.process.returncode is None:
            expect(page.locator("#sides .tag")).to_have_text(["ok", "interrupted"])
    assert [fork.status for fork in forks(project)] == ["interrupted", "interrupted"]
    opened.set()


def test_samples_blame_and_a_suite_lead_to_their_runs(project, world, page):
    project.env["STOCK"] = "stale"
    run = project.record(FRAGILE, code=1)
    tickets = threading.Semaphore(3)
    world.routes["/last"] = lambda handler: (tickets.acquire(timeout=100), handler.reply({"path": "/last"}))
    page.goto(f"./runs/{run.id}")
    page.get_by_role("link", name="Find the cause").click()
    page.wait_for_url("**/blame")
    sound(page)
    press(page, "Review the plan")
    press(page, "Approve and run")
    expect(page.locator(".dot").first).to_be_visible()
    press(page, "Stop")
    expect(page.locator("#status")).to_have_text("stopped")
    tickets.release(1000)
    accessible(page)
    page.get_by_role("link", name="Go on").click()
    press(page, "Approve and go on")
    expect(page.locator("h1")).to_contain_text("step 2 (read) decided it", timeout=200_000)
    accessible(page)
    page.locator("#plot .chosen circle").click()
    expect(page.locator("#sides .tag")).to_have_text(["failed", "ok"])

    page.goto(f"./runs/{run.id}/steps/2/fork")
    page.get_by_role("textbox", name="Result").fill("fine")
    page.get_by_label("Measure it").check()
    page.get_by_label("Forks of each").fill("4")
    press(page, "Review the plan")
    press(page, "Approve and run")
    expect(page.locator("#status")).to_have_text("helps")
    page.locator('.dot[data-outcome="failed"]').first.click()
    expect(page.locator("#sides .tag")).to_have_text(["failed", "failed"])
    page.goto(f"./runs/{run.id}")
    expect(page.locator("#reports .tag")).to_have_text(["helps", "found"])

    project.edit("agent.py", '== "fine"', '== "stale"')
    page.goto("./replays")
    press(page, "Review the plan")
    press(page, "Approve and run")
    expect(page.locator("h1")).to_contain_text("0 same, 1 changed")
    accessible(page)
    page.locator(".dot").click()
    expect(page.locator("#sides .tag").first).to_have_text("failed")
    project.edit("agent.py", "def main():", "def main():\n    threading.Event().wait()")
    project.edit("agent.py", "import json,", "import threading, json,")
    page.goto("./replays")
    press(page, "Review the plan")
    press(page, "Approve and run")
    expect(page.locator("progress")).to_have_attribute("max", "1.0")
    press(page, "Stop")
    expect(page.locator("#command")).to_contain_text("--resume")
    project.cli("check")
