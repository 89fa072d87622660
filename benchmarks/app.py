"""Times the app in Chromium: a run of 10,000 steps beside one of 100, and a list of 100,000 runs beside one of 100.

python -m benchmarks.app [--runs 100000]

Each figure is the median time from asking for the address to the page's `load` event. The sizes take turns, and
every run is opened for the first time. The index is built beforehand, as the first `runopsy runs` builds it.
"""

import argparse
import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

import runopsy_replay as rr
from benchmarks.reader import reader
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.runs import Store
from runopsy_replay.finding.search import Filters, find_runs

ROUNDS = 9


def index(folder):
    time.sleep(2.1)  # Until then, the index does not trust the folder's time.
    find_runs(Store(folder), Filters(limit=1))


@contextlib.contextmanager
def tab_on(browser, store):
    argv = [sys.executable, "-m", "runopsy_replay", "ui", "--no-open", "--store", store]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            page = browser.new_page(base_url=address.partition("?")[0], viewport={"width": 1280, "height": 800})
            page.goto(address, timeout=0)
            yield page
            page.close()
        finally:
            server.terminate()


def opening(page, path, shown, count):
    page.goto("about:blank")
    page.goto(f".{path}")
    assert page.locator(shown).count() == count
    page.wait_for_function("performance.getEntriesByType('navigation')[0].duration")
    took = page.evaluate("performance.getEntriesByType('navigation')[0].duration")
    page.goto("about:blank")  # A list would go on asking for news.
    return took


def compare(what, sizes, rounds):
    small, large = (statistics.median(times) for times in zip(*rounds[1:], strict=True))
    print(f"{what}: {small:.0f} ms at {sizes[0]:,}, {large:.0f} ms at {sizes[1]:,}; ratio {large / small:.2f}")


def long_runs(browser, folder):
    os.environ["RUNOPSY_STORE"], sizes, pairs = str(folder), (100, 10_000), []
    for _ in range(ROUNDS + 1):
        pairs.append([(reader(size), rr.load("last").id)[1] for size in sizes])
    index(folder)
    with tab_on(browser, folder) as page:
        compare("steps", sizes, [[opening(page, f"/runs/{run}", ".step", 100) for run in pair] for pair in pairs])


def long_lists(browser, folder, sizes):
    for size in sizes:
        store, redactor = Store(folder / str(size)), Redactor()
        for number in range(size):
            with contextlib.closing(store.create_run("agent", redactor, title=f"ticket {number}")) as writer:
                writer.end("ok", output="done")
        index(store.path)
    with tab_on(browser, folder / str(sizes[0])) as few, tab_on(browser, folder / str(sizes[1])) as many:
        rounds = [[opening(page, "/", "tbody tr", 50) for page in (few, many)] for _ in range(ROUNDS + 1)]
        compare("runs", sizes, rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000, help="0 leaves the list out")
    most = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        flags = ["--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-component-update"]
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        long_runs(chromium, Path(scratch, "steps"))
        if most:
            long_lists(chromium, Path(scratch), (100, most))
