"""Finding runs, and reading long ones, in a browser."""

import shlex
import subprocess
import sys

from playwright.sync_api import expect

from runopsy_replay.finding.search import Filters, find_runs
from runopsy_replay.finding.words import find_words
from tests.app.screens import follow, plan_result, press, sound
from tests.app.test_loop import gate

LONG = """
@rr.tool(effect="read")
def read(number):
    if number == 1201:
        get("/wait")
    lines = {3: 0, 5: 150, 1130: 5000}.get(number)
    return number if lines is None else "hay hay\\n" * lines + "Needles\\n" + "hay hay\\n" * lines

@rr.agent
def main():
    for number in range(1, 1202):
        read(number)
"""
TAGGED = """
@rr.tool(effect="read")
def look(text):
    return json.dumps({"said": text})

@rr.agent
def main(user, text):
    rr.tag(user=user, shop="north")
    look(text[::-1])
    look("parcel")
    return "farewell"
"""


def test_a_long_run_stays_at_its_end_and_is_searched_read_whole_and_forked(project, world, page):
    opened = gate(world)
    project.agent(LONG)
    with subprocess.Popen([sys.executable, "agent.py"], cwd=project.folder, env=project.env):
        follow(page, "main")
        expect(page.locator("#step-1201")).to_contain_text("running")
        opened.set()
    expect(page.locator("#status")).to_have_text("ok")
    expect(page.locator("#step-1201")).to_be_visible()

    page.goto("./?search=needle")
    follow(page, "main")
    expect(page.locator("#hits h2")).to_contain_text("3 steps")
    sound(page)
    page.set_viewport_size({"width": 390, "height": 700})
    expect(page.get_by_role("searchbox")).to_be_in_viewport()
    for key, step in (("n", 3), ("n", 5), ("n", 1130), ("p", 5), ("n", 1130)):
        page.keyboard.press(key)
        expect(page.locator(f"#step-{step}[data-current] mark.found:visible")).to_be_in_viewport()
    sound(page)
    page.locator("#step-1130 .long > button").click()
    expect(page.locator("#step-1130 .long mark.found")).to_be_in_viewport()
    run = project.load()
    assert page.locator("#step-1130 .long > .text").text_content() == run.step(1130).result

    plan_result(page, run, 1130, "found")
    press(page, "Approve and run")
    expect(page.locator("#verdict")).to_contain_text("First difference at step 1130")


def test_words_that_find_a_run_are_found_inside_it(project):
    run = project.record(TAGGED, "main('u7', 'Refunded the Café bill, order_id 配送済み'[::-1])")
    for words in ("refunds", "cafe", "order-id", "配送", "parcels refunding", "farewell", "u7", "café?"):
        found = find_words(run, words)
        assert [row.id for row in find_runs(project.store, Filters(search=words))] == [run.id], words
        assert found.spellings and (found.hits or found.outside_steps), words
    assert [hit.step.index for hit in find_words(run, "parcels refunding").hits] == [1, 2]
    assert find_words(run, 'absent "(').hits == []


def test_ticks_and_filters_are_kept_and_a_link_from_elsewhere_leads_in(project, world, app, page):
    command = shlex.split(page.locator("#welcome pre").first.inner_text())
    assert command[:4] == ["runopsy", "record", "--store", str(project.store.path)]
    sound(page)
    runs = [project.record(TAGGED, f"main({user!r}, 'hello')") for user in ("ann", "bob")]
    page.reload()
    for user, run in zip(("ann", "bob"), runs, strict=True):
        page.get_by_role("searchbox").fill(user)
        expect(page.locator("tbody .id")).to_have_text([run.id[:8]])
        page.get_by_label(f"Choose run {run.id[:8]}").check()
    expect(page.locator("#ticked")).to_have_text("2 ticked, 1 not listed here")
    sound(page)
    press(page, "Compare")
    expect(page.locator("#sides a")).to_have_text([f"Run {run.id[:8]}" for run in runs])
    page.wait_for_load_state()
    page.locator(".crumbs a").first.click()
    follow(page, "user=bob")
    expect(page.locator("#command")).to_have_text("runopsy runs --search bob --tag user=bob")
    follow(page, "main")
    expect(page.locator("#hits")).to_contain_text("In the run's tags")
    follow(page, "shop=north")
    expect(page.locator("#command")).to_have_text("runopsy runs --search bob --tag user=bob --tag shop=north")

    link = f'<a href="{app.url}/runs/{runs[0].id}/steps/2">the step</a>'.encode()
    world.routes["/ticket"] = lambda handler: handler.stream([link], "text/html")
    for site in (world.url, world.url.replace("127.0.0.1", "localhost")):
        app.known.append(site)
        page.goto(f"{site}/ticket")
        follow(page, "the step")
        sound(page)
        follow(page, "Open this address")
        expect(page.locator("h1")).to_have_text("Step 2: look")
