"""A support desk with many recorded runs, and a code change that alters some and breaks others."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

DESK = """
@rr.tool(effect="read")
def lookup_order(number):
    return {"cents": 100 + number}

@rr.tool(effect="external")
def refund(number, cents):
    return post("/refunds", number=number, cents=cents)

@rr.agent(workspace=".")
def main(number):
    cents = lookup_order(number)["cents"]
    # CHANGE
    refund(number, cents)
    return f"refunded {cents}"
"""


def record_desk(project, runs, imports=""):
    project.agent(imports + DESK, f"[main(number) for number in range({runs})]")
    project.run(sys.executable, "agent.py")
    project.world.ledger.clear()


def change_desk(project, altered, broken):
    project.edit("agent.py", "# CHANGE", f"cents += number in {list(altered)}; 1 / (number not in {list(broken)})")


def counts(document):
    return document["same"], document["changed"], document["errored"]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def start_replay(project, *words):
    command = [sys.executable, "-m", "runopsy_replay", "replay", "--json", *words]
    return subprocess.Popen(
        command, cwd=project.folder, env=project.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def items_kept(project):
    return sum(path.read_bytes().count(b'"t":"item"') for path in project.store.path.glob("replays/*/journal.jsonl"))


class Cluster:
    """A real `dask scheduler` and its worker processes, each in a folder of its own, on loopback."""

    def __init__(self, folder, env):
        self.folder, self.env, self.processes = folder, env, []
        file = folder / "scheduler.json"
        quiet = ("--dashboard-address", "127.0.0.1:0", "--no-dashboard", "--host", "127.0.0.1")
        self._quiet = quiet
        self._start("scheduler", "scheduler", *quiet, "--port", "0", "--scheduler-file", str(file))
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def _start(self, name, *words):
        (self.folder / name).mkdir(parents=True)
        with open(self.folder / f"{name}.log", "w") as log:
            command = [sys.executable, "-m", "dask", *words]
            options = {"cwd": self.folder / name, "env": self.env, "start_new_session": True}
            self.processes.append(subprocess.Popen(command, stdout=log, stderr=log, **options))
        return self.processes[-1]

    def add_workers(self, *names):
        options = ("--nthreads", "1", "--no-nanny", "--local-directory", ".", *self._quiet)
        workers = [self._start(name, "worker", self.address, *options) for name in names]
        wait_until(lambda: all("Registered to" in (self.folder / f"{name}.log").read_text() for name in names))
        return workers

    def close(self):
        for process in self.processes:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.wait()
