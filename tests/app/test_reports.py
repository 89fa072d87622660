"""Experiments, searches and replays in a browser: found again, gone on with, and reported."""

import itertools
import re
import signal
import subprocess
import sys
import threading

from playwright.sync_api import expect

from tests.app.screens import approve, follow, press, sound
from tests.conversations.test_replaying import record
from tests.experiments.test_many_runs import AGENT

STOCK = """
@rr.tool(effect="read")
def stock():
    return "none"

@rr.agent
def main():
    assert stock() == "some"
"""
RATIONED = "python ration.py"


def ration(project, world, checks):
    """Makes each check wait for a ticket."""
    tickets = threading.Semaphore(checks)
    world.routes["/ticket"] = lambda handler: (tickets.acquire(timeout=100), handler.reply("go"))
    project.write(
        "ration.py",
        """
        import os, sys, urllib.request
        urllib.request.urlopen(os.environ["WORLD"] + "/ticket")
        sys.exit(b'"status":"failed"' in open("{RUNOPSY_STORE}/runs/{RUNOPSY_RUN}/journal.jsonl".format(**os.environ), "rb").read())
        """,
    )
    return tickets


def in_a_terminal(project, *words):
    argv = [sys.executable, "-m", "runopsy_replay", *words]
    return subprocess.Popen(argv, cwd=project.folder, env=project.env, stdout=subprocess.DEVNULL)


def test_a_stopped_experiment_is_found_again_after_a_restart(project, world, app, page):
    run, tickets = project.record(STOCK, code=1), ration(project, world, 3)
    page.goto(f"./runs/{run.id}/steps/1/fork")
    page.get_by_role("textbox", name="Result").fill("some")
    page.get_by_label("Measure it").check()
    page.get_by_label("Forks of each").fill("4")
    page.get_by_label("Check").fill(RATIONED)
    approve(page)
    expect(page.locator(".dot")).to_have_count(3)
    press(page, "Stop")
    expect(page.locator("#status")).to_have_text("stopped")
    app.restart(page)
    follow(page, "main")
    for said in ("stopped", "3 of 8 forks", '"none" → "some"', RATIONED):
        expect(page.locator("#reports")).to_contain_text(said)
    sound(page)
    page.get_by_text("At step 1").click()
    expect(page.locator(".dot")).to_have_count(3)
    sound(page)
    tickets.release(100)
    follow(page, "Go on")
    press(page, "Approve and go on")
    expect(page.locator("#status")).to_have_text("helps")
    assert sum(it.kind == "sample" for it in project.store.summaries()) == 8


def test_work_of_a_terminal_shows_as_it_stands(project, world, page):
    run = project.record(STOCK, code=1)
    for words, address, place in (
        (["blame", run.id, "--max-forks", "2"], f"./runs/{run.id}", "#reports"),
        (["replay", run.id], "./replays", "tbody"),
    ):
        tickets = ration(project, world, 0)
        asked = threading.Event()
        world.on_request = lambda handler, asked=asked: asked.set()
        with in_a_terminal(project, *words, "--check", RATIONED, "--yes") as working:
            assert asked.wait(60)
            page.goto(address)
            expect(page.locator(f"{place} .tag")).to_have_text(["running"])
            working.send_signal(signal.SIGINT)
        tickets.release(100)
        page.goto(f"./runs/{run.id}")
        expect(page.locator("#reports li", has_text="Go on…")).to_contain_text(RATIONED)
        sound(page)
        page.get_by_text("Go on…").click()
        press(page, "Approve and")
        expect(page.locator("#status")).to_have_text("inconclusive" if words[0] == "blame" else "finished")
    assert len(project.json("replay", "--list")) == 1

    project.plan("--at", 1, "--result", '"some"', "--samples", 1, "--check", "python absent.py", run=run.id)
    project.apply(code=None)
    page.goto(f"./runs/{run.id}")
    page.get_by_text("At step 1").click()
    expect(page.locator("main")).to_contain_text("The check could not run on any fork")
    sound(page)


def test_an_arm_is_counted_one_way_and_noise_shows_with_its_cost(project, world, page):
    turns = itertools.count()
    world.brain = lambda request: f"Sure (ticket {next(turns)})"
    record(project, "noisy")
    run = project.load()
    project.edit("agent.py", "desk.", "desk. Be firm.")
    page.goto("./replays")
    page.get_by_label("Use a live model").check()
    approve(page)
    expect(page.locator("details .tag")).to_have_text(["noise"])
    expect(page.locator("details[open]")).to_contain_text("without the edit")
    expect(page.locator(".facts")).to_contain_text(re.compile(r"Used \d+ tokens"))
    sound(page)
    assert "put down to noise" in project.cli("replay", "--show", "last").stdout

    answers = iter([200, 200])
    reply = {"choices": [{"message": {"role": "assistant", "content": "Yes"}}]}
    world.routes["/v1/chat/completions"] = lambda handler: handler.reply(reply, next(answers, 503))
    project.plan("--at", 1, "--system", "Be kind.", "--samples", 2, run=run.id)
    report = project.json("apply", "../plan.json", "--yes", "--jobs", 1, code=None)
    page.goto(f"./runs/{run.id}/plans/{report['id']}/outcome")
    expect(page.locator(".arm > .quiet")).to_have_text(["1 of 1 passed; 1 counted apart"] * 2)
    expect(page.get_by_text("With the change: 1 of 1 passed")).to_be_visible()
    sound(page)


def test_one_change_is_measured_on_the_ticked_runs(project, page):
    lost, curable = (project.record(AGENT, f"main({kind!r})", code=1) for kind in ("lost", "curable"))
    page.reload()
    for run in (lost, curable):
        page.get_by_label(f"Choose run {run.id[:8]}").check()
    press(page, "Measure a change")
    expect(page.locator("tbody .title")).to_have_text(["advice"])
    sound(page)
    follow(page, "advice")
    page.get_by_role("textbox", name="Result").fill("check first")
    page.get_by_label("Forks of each").fill("3")
    sound(page)
    press(page, "Review the plan")
    expect(page.locator(".other-run")).to_contain_text(f"{lost.id[:8]}, at step 1")
    sound(page)
    press(page, "Approve and run")
    rows = [curable.id[:8], "3 of 3", "0 of 3", "+100%", lost.id[:8], "0 of 3", "0 of 3", "0%"]
    expect(page.locator("#runs td")).to_have_text(rows, timeout=120_000)
    expect(page.locator("#status")).to_have_text("inconclusive")
    expect(page.get_by_text("Difference: +50% (0% to")).to_be_visible()
    sound(page)
    for run in (lost, curable):
        page.goto(f"./runs/{run.id}")
        expect(page.locator("#reports")).to_contain_text("At advice, in 2 runs")
