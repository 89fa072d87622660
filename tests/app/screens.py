"""What the browser tests do again and again."""

from axe_playwright_python.sync_playwright import Axe


def accessible(page):
    violations = Axe().run(page).response["violations"]
    serious = [it for it in violations if it["impact"] in ("serious", "critical")]
    assert not serious, [(it["id"], it["nodes"][0]["html"], it["nodes"][0]["failureSummary"]) for it in serious]


def press(page, name):
    page.get_by_role("button", name=name).click()


def plan_result(page, run, step, text):
    page.goto(f"./runs/{run.id}/steps/{step}/fork")
    page.get_by_role("textbox", name="Result").fill(text)
    press(page, "Review the plan")
    page.wait_for_url("**/plans/*")


def sound(page):
    """It is accessible, and fits a phone."""
    accessible(page)
    size = page.viewport_size
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.set_viewport_size(size)


def follow(page, name):
    page.get_by_role("link", name=name).click()
    page.wait_for_load_state()


def approve(page):
    press(page, "Review the plan")
    press(page, "Approve and run")
