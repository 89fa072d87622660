"""Each job in a store of 100 runs and in a large one, from the command line, Python, MCP and the app.

    python -m benchmarks.commands [RUNS]

The two stores take turns. A command is a new process, and is timed by its processor time, as are the calls from Python
and MCP's tools. The app's pages are timed by the clock. The index is built beforehand.
"""

import contextlib
import http.cookiejar
import subprocess
import sys
import time
import urllib.request

import anyio

import runopsy_replay as rr
from benchmarks.finding import add_runs
from benchmarks.forks import EDITOR, PYTHON, RUNOPSY, scratch_project
from benchmarks.side_by_side import markdown
from runopsy_core.store.runs import Store
from runopsy_replay.jobs.board import Board
from runopsy_replay.mcp_server.server import build
from runopsy_replay.opening import open_project

COMMANDS = (
    "record -- PYTHON agent.py",
    "runs --limit 20",
    "show last",
    "show RUN",
    "tools RUN",
    "plan RUN --at 1 -o ../plan.json",
    "apply ../plan.json --yes",
    "diff last",
    "diff last --patch",
    "take last --into ../takenROUND",
    "verify RUN",
    "view RUN --no-open",
    "export RUN",
    "pack RUN --no-self-check -o ../runROUND.repro",
    "rm last",
)
WHOLE_STORE = ("doctor", "gc")
"""These must look at every run."""


def spent(function, clock=time.process_time):
    began = clock()
    function()
    return clock() - began


def from_inside(store, run):
    """Seconds for each job of Python, MCP and the app."""
    jobs = {
        "Python: `rr.runs(limit=20)`": lambda: rr.runs(limit=20, store=store.path),
        "Python: `rr.load()`": lambda: rr.load(store=store.path),
        "Python: `rr.plan`": lambda: rr.plan(store.load(run), at=1),
    }
    with Board(open_project(store.path)) as board:
        server = build(board, None)
        for tool, given in (("list_runs", {}), ("show_run", {"run": "last"}), ("plan_fork", {"run": run, "at": "1"})):
            jobs[f"MCP: `{tool}`"] = lambda tool=tool, given=given: anyio.run(server.call_tool, tool, given)
        found = {name: min(spent(job) for _ in range(3)) for name, job in jobs.items()}
    argv = [*RUNOPSY, "ui", "--no-open", "--store", store.path]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as app:
        try:
            cookies = urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar())
            browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), cookies)
            top = browser.open(app.stdout.readline().strip()).url.partition("?")[0].rstrip("/")
            for page, path in (("the list", "/"), ("a run", f"/runs/{run}")):
                times = (spent(lambda path=path: browser.open(top + path).read(), time.perf_counter) for _ in range(5))
                found[f"app: {page}"] = min(times)
        finally:
            app.terminate()
    return found


def main(size=20_000):
    with contextlib.ExitStack() as stack:
        places, columns = [], ({}, {})
        for count in (100, size):
            folder, timed = stack.enter_context(scratch_project())
            (folder / "agent.py").write_text(EDITOR)
            add_runs(store := Store(folder / ".runopsy"), range(count))
            timed(*RUNOPSY, "record", "--", PYTHON, "agent.py")
            timed(*RUNOPSY, "runs", "--limit", "1")
            places.append((store, store.resolve("last"), timed))
        for turn, commands in enumerate((COMMANDS, (*COMMANDS, *WHOLE_STORE))):
            for command in commands:
                for (_, run, timed), column in zip(places, columns, strict=True):
                    line = command.replace("RUN", run).replace("ROUND", str(turn)).replace("PYTHON", PYTHON)
                    name = "`{}`".format(command.split(" -o ")[0].split(" ../")[0].split(" -- ")[0])
                    column[name] = min(timed(*RUNOPSY, *line.split()).processor, column.get(name, 1e9))
        for (store, run, _), column in zip(places, columns, strict=True):
            with contextlib.chdir(store.path.parent):
                column |= from_inside(store, run)
    rows = [(name, *(f"{column[name] * 1e3:,.0f}" for column in columns)) for name in columns[0]]
    print(markdown(("job", "ms among 100 runs", f"ms among {size:,}"), rows))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
