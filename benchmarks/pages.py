"""Draws a run of 10,000 steps and one of 100, and times their pages in Chromium.

python -m benchmarks.pages
"""

import os
import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

import runopsy_replay as rr
from benchmarks.reader import reader
from runopsy_replay.pages.timelines import run_page

QUIET = "gpu quic background-networking component-update sync"
SCROLL = """() => {
  const list = document.getElementById("list");
  for (let i = 0; i < 100; i++) {
    list.scrollTop = list.scrollHeight / 4 + 25 * i;
    list.onscroll();
    list.firstChild.lastChild.offsetTop;
  }
}"""


def measure(browser, folder, steps):
    reader(steps)
    run, began = rr.load("last"), time.process_time()
    path = folder / f"{steps}.html"
    path.write_text(run_page(run), encoding="utf-8")
    print(f"{steps:,} steps: {time.process_time() - began:.2f} s to write {path.stat().st_size / 1e6:.2f} MB")
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def spent():
        return next(
            m["value"] for m in session.send("Performance.getMetrics")["metrics"] if m["name"] == "TaskDuration"
        )

    for name, action, times in (
        ("open", lambda: page.goto(path.as_uri()), 1),
        ("a frame of scrolling", lambda: page.evaluate(SCROLL), 100),
        ("first search", lambda: page.fill("#search", "row 77 "), 1),
    ):
        before = spent()
        action()
        print(f"  {name}: {(spent() - before) * 1000 / times:.1f} ms of main-thread CPU")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        os.environ["RUNOPSY_STORE"] = f"{scratch}/store"
        flags = ["--no-first-run", *(f"--disable-{name}" for name in QUIET.split())]
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        for size in (100, 10_000):
            measure(chromium, Path(scratch), size)
