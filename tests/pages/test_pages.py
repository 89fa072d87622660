import json
import re
import stat

from playwright.sync_api import expect

from tests.support.project import SHOP

MARKUP = "</script><!--<script>alert(1)</script><img src=x onerror=alert(2)>{{ 7*7 }}"
HOSTILE = f"""
@rr.tool(effect="read", name="<b>fetch</b>")
def fetch():
    return {MARKUP!r} + "\\x1b[31mred\\x07\\u202e"

@rr.agent(workspace=".")
def main():
    text = fetch()
    Path("<i>.txt").write_text(text[:70])
    return text
"""
CHAT = """
import openai

@rr.tool(effect="read")
def lookup_order(order_id):
    return {"status": "lost"}

@rr.agent
def main():
    messages = [{"role": "user", "content": "Where is it?"}]
    ask = lambda: openai.OpenAI().chat.completions.create(model="m", messages=messages).choices[0].message
    reply = ask()
    messages.append(reply.model_dump(exclude_none=True))
    messages.append({"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": lookup_order("42")["status"]})
    return ask().content
"""


def page_of(project, *words, code=0):
    path = project.folder.parent / f"{words[0]}.html"
    project.cli(*words, "--html", path, code=code)
    return path


def test_markup_and_escapes_show_as_text_on_every_page(project, visit):
    run = project.record(HOSTILE)
    change = ("--at", 1, "--result", json.dumps("<h1>new</h1>"))
    fork = project.fork(*change)
    for words in (("show", run.id), ("plan", run.id, *change), ("diff", fork.id)):
        page = visit(page_of(project, *words))
        assert MARKUP + r"\x1b[31mred\x07\u202e" in page.inner_text("#detail")
        assert "<b>fetch</b>" in page.inner_text("#list")
        assert (page.locator("img").count(), page.locator("h1").count(), page.locator("script").count()) == (0, 1, 2)


def test_a_plan_leads_with_its_caveats_and_gives_each_action_a_reason(project, visit):
    project.record(SHOP)
    words = ("plan", "last", "--at", 1, "--result", '{"status": "delivered"}')
    plan = project.json(*words)
    page = visit(page_of(project, *words))
    assert page.locator("#caveats li").all_text_contents() == [caveat["message"] for caveat in plan["caveats"]]
    assert page.locator("#caveats").bounding_box()["y"] < page.locator("#list").bounding_box()["y"]
    assert page.locator(".row .tag").all_text_contents() == [step["action"] for step in plan["steps"]]
    assert page.locator(".row .quiet").all_text_contents() == [step["reason"] for step in plan["steps"]]
    expect(page.locator("#detail")).to_contain_text("Recorded result")


def test_a_fork_is_shown_beside_its_parent_with_files_holds_and_the_tree(project, visit):
    run = project.record(SHOP)
    fork = project.fork("--at", 1, "--result", '{"status": "delivered"}')
    held = project.fork("--at", 1, "--result", '{"status": "lost", "cents": 1}', run=run.id, code=3)
    page = visit(page_of(project, "diff", fork.id))
    assert page.locator("#tree code").all_text_contents() == [run.id, fork.id, held.id]
    note = page.locator("#sections .card", has_text="note.txt")
    assert note.locator("td").all_text_contents() == ["lost", "delivered"]
    page = visit(page_of(project, "diff", held.id))
    expect(page.locator("#caveats li").first).to_contain_text("Held, not performed: charge_card")


def test_a_model_step_shows_only_the_messages_that_are_new_and_marks_what_differs(project, visit):
    project.record(CHAT)
    project.fork("--at", 2, "--result", '{"status": "delivered"}')
    page = visit(page_of(project, "diff", "last"))
    page.keyboard.press("n")
    messages = page.locator("#detail table").first
    assert messages.locator("mark").all_text_contents() == ["lost", "delivered"]
    assert "Where is it?" not in messages.inner_text()


def test_ten_thousand_steps_by_keyboard_with_few_rows_in_the_document(project, visit):
    project.record(
        """
        @rr.tool(effect="read")
        def read(number):
            if number == 7000:
                raise ValueError("broken")
            return "line\\n" * 100 + "Needle" if number == 9000 else number

        @rr.agent
        def main():
            for number in range(1, 10_001):
                try:
                    read(number)
                except ValueError:
                    pass
        """
    )
    page = visit(page_of(project, "show", "last"))
    selected = page.locator('.row[aria-selected="true"] .number')
    for key, number in ((None, 7000), ("End", 10_000), ("k", 9999), ("p", 7000), ("Home", 1), ("ArrowDown", 2)):
        if key:
            page.keyboard.press(key)
        expect(selected).to_have_text(str(number))
        expect(selected).to_be_in_viewport()
        assert page.locator(".row").count() < 100
    page.keyboard.type("/needle")
    expect(page.locator(".row .number")).to_have_text(["9000"])
    page.fill("#search", "#123")
    expect(page.locator(".row .number")).to_have_text(["123"])
    page.fill("#search", "nowhere")
    expect(page.locator("#detail")).to_have_text("Nothing matches.")
    page.keyboard.press("Escape")
    expect(page.locator("#count")).to_have_text("10,000 of 10,000")
    page.evaluate("document.getElementById('list').scrollTop = document.querySelector('.row').offsetHeight * 5000")
    expect(page.locator("#row-5003")).to_be_in_viewport()


def test_an_empty_run_follows_the_system_theme_until_switched(project, visit):
    project.record("@rr.agent\ndef main(): pass")
    path = page_of(project, "show", "last")
    light, dark = (visit(path, color_scheme=scheme) for scheme in ("light", "dark"))
    colour = "getComputedStyle(document.body).backgroundColor"
    assert light.evaluate(colour) != dark.evaluate(colour)
    light.keyboard.type("jnt")
    assert light.evaluate(colour) == dark.evaluate(colour)


def test_a_hashes_only_run_has_a_page_without_its_values(project, visit):
    project.agent(SHOP)
    project.cli("record", "--hashes-only", "--", "python", "agent.py")
    path = page_of(project, "show", "last")
    assert "charge_card" in visit(path).inner_text("#list")
    assert '\\"lost\\"' not in path.read_text()


def test_view_opens_a_private_page_that_goes_with_its_run(project):
    run = project.record(SHOP)
    opener = project.write("browser", '#!/bin/sh\necho "$1" > opened\n')
    opener.chmod(0o755)
    project.env["BROWSER"] = str(opener)
    assert project.json("view", "last")["opened"]
    page = project.store.run_folder(run.id) / "page.html"
    assert (project.folder / "opened").read_text().strip() == page.as_uri()
    assert stat.S_IMODE(page.stat().st_mode) == 0o600
    project.cli("check")
    project.cli("rm", run.id)
    assert not page.exists()


def test_a_page_that_cannot_be_written_is_refused_before_the_work(project):
    for place in (".", "missing/page.html"):
        done = project.cli("show", "last", "--html", place, code=2)
        assert "folder" in done.stderr and "Traceback" not in done.stderr


FRAGILE = """
@rr.tool(effect="read")
def read(name):
    return os.environ.get(name, "fine")

@rr.agent
def main():
    answers = [read(name) for name in ("FIRST", "STOCK", "THIRD", "LAST")]
    assert answers[1] == "fine", "<b>no stock</b>"
"""


def test_blame_and_experiment_pages_plot_their_intervals(project, visit):
    project.env["STOCK"] = "stale"
    run = project.record(FRAGILE, code=1)
    del project.env["STOCK"]
    page = visit(page_of(project, "blame", run.id, "--yes"))
    expect(page.locator("h1")).to_contain_text("step 2 (read) decided it")
    assert page.locator("#tree").count() == 0, "samples are not forks"
    page.keyboard.press("End")
    page.locator("#plot .chosen circle").first.click()
    expect(page.locator("#detail")).to_contain_text("Confirmation on fresh samples")
    project.plan("--at", 2, "--result", '"fine"', "--samples", 2, run=run.id)
    page = visit(page_of(project, "apply", "../plan.json", "--yes"))
    assert (page.locator("#plot .estimate").count(), page.locator(".row").count()) == (2, 4)
    expect(visit(page_of(project, "show", run.id)).get_by_text("Error: AssertionError")).to_be_in_viewport()


def test_a_replay_page_opens_at_the_item_that_broke(project, visit):
    project.record(FRAGILE)
    project.edit("agent.py", '== "fine"', '== "other"')
    page = visit(page_of(project, "replay"))
    expect(page.locator("h1")).to_contain_text("0 same, 0 changed, 1 errored")
    expect(page.locator("#detail")).to_contain_text("<b>no stock</b>")


def test_a_step_that_acts_for_real_is_the_loudest_row(project, visit):
    project.record(SHOP)
    for rule in (("--allow", "charge_card"), ("--repeat", 3)):
        page = visit(page_of(project, "plan", "last", "--at", 1, *rule))
        page.check("#notable")
        expect(page.locator('.row[aria-selected="true"]')).to_contain_text("FOR REALcharge_card")
        expect(page.locator(".for-real")).to_contain_text("charge_card")
        page.set_viewport_size({"width": 390, "height": 700})
        expect(page.locator('.row[aria-selected="true"]')).to_be_in_viewport()
        assert page.locator(".row .quiet").evaluate_all("all => all.every(it => it.scrollHeight <= it.clientHeight)")


def test_a_hold_comes_with_its_difference_and_the_way_on(project, visit):
    project.record(SHOP)
    held = project.fork("--at", 1, "--result", '{"status": "lost", "cents": 700}', code=3)
    pages = [visit(page_of(project, command, held.id)).inner_text("main") for command in ("show", "diff")]
    for text in (*pages, project.cli("show", held.id).stdout):
        assert "499 -> 700" in text and f"runopsy plan {held.id} --at 3 --result-from" in text


def test_search_marks_a_word_and_finds_one_in_the_cut_middle(project, visit):
    project.record(
        """
        @rr.tool(effect="read")
        def read(word):
            return "hay\\n" * 9000 + word[::-1] + "\\nhay" * 9000 + " Last"

        @rr.agent
        def main():
            read("rehto"), read("eldeen")
        """
    )
    page = visit(page_of(project, "show", "last"))
    page.fill("#search", "needle")
    expect(page.locator(".row .number")).to_have_text(["2"])
    expect(page.locator("#detail")).to_contain_text("In the part that this page leaves out: needle")
    page.fill("#search", "last")
    expect(page.locator("#detail mark.found")).to_be_in_viewport()


def test_a_removed_step_does_not_pass_for_a_step_of_the_fork(project, visit):
    project.record(SHOP)
    project.fork("--at", 1, "--result", '{"status": "delivered"}')
    expect(visit(page_of(project, "diff", "last")).locator(".row .number")).to_have_text(["1", "2", "was 3", "was 4"])


def test_blame_counts_no_sample_twice(project, visit):
    project.env["STOCK"] = "stale"
    run = project.record(FRAGILE, code=1)
    del project.env["STOCK"]
    report = project.json("blame", run.id, "--yes", "--html", path := project.folder.parent / "blame.html")
    searched = sum(it["purpose"] == "search" and (it["arm"], it["at"]) == ("live", 2) for it in report["samples"])
    confirmed = report["confirmation"]["treatment"]["samples"]
    page = visit(path)
    counts = re.findall(r"Run again from here: \d+ of (\d+)", page.inner_text("#detail"))
    assert counts in ([str(confirmed), str(searched)], [str(confirmed)])
    expect(page.locator("#plot .chosen title")).to_contain_text("on fresh samples")
