"""`kill -9` at random moments. A witness outside the store says what had begun and what had finished."""

import os
import random
import signal
import subprocess
import sys
import time

import pytest

import runopsy_replay as rr

SOURCE = """
def witness(line):
    os.write(1, f"{line}\\n".encode())

@rr.tool(effect="external")
def pay(n, note):
    witness(f"began {n}")
    return note * n

@rr.tool(effect="read")
def note(): return "recorded "

@rr.agent(workspace=".")
def main(steps):
    text = note()
    for n in range(steps):
        pay(n, text)
        witness(f"finished {n}")
"""
AGAIN_AND_AGAIN = """
import os, sys

def again_and_again(work):
    # Each line of input starts a process to kill, which has paid for its imports already.
    for _ in sys.stdin:
        if not os.fork():
            os.setsid()
            print(os.getpid(), flush=True)
            work()
            os._exit(1)
        os.wait()
        print("dead", flush=True)
"""
APPLYING = """
import runopsy_replay.cli.apply_command
from runopsy_replay.cli.main import main as cli

again_and_again(lambda: cli(["apply", "../plan.json", "--yes"]))
"""


def start(script):
    return subprocess.Popen([sys.executable, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def read_until(stream, text):
    lines = []
    while not lines or text not in lines[-1]:
        lines.append(stream.readline())
        assert lines[-1] and ("dead" not in lines[-1] or text == "dead"), lines
    return lines


def kill_during(here, parent, rng, first_line):
    print(file=parent.stdin, flush=True)
    victim = int(parent.stdout.readline())
    try:
        lines = read_until(parent.stdout, first_line)
        time.sleep(rng.uniform(0, 0.02 if first_line == "began" else 0.4))
    finally:
        os.killpg(victim, signal.SIGKILL)
    lines += read_until(parent.stdout, "dead")[:-1]
    deadline = time.monotonic() + 30
    while any(summary.status == "running" for summary in here.store.summaries()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return [[int(line.split()[1]) for line in lines if line.startswith(word)] for word in ("began", "finished")]


def check_survivor(run, began, finished):
    steps = {step.args["n"]: step for step in run.steps if step.name == "pay"}
    assert (run.status, run.gaps) == ("interrupted", [])
    assert all(steps[n].status == "ok" for n in finished)
    assert all(steps[n].status in ("ok", "in_doubt") for n in began)
    assert all(step.status != "ok" or step.result == step.args["note"] * n for n, step in steps.items())
    if run.steps:
        assert rr.plan(run, at=1, isolation="guard").steps


@pytest.mark.parametrize("seed", range(4))
def test_killed_while_recording(here, seed):
    here.agent(SOURCE + AGAIN_AND_AGAIN, call="main(0); again_and_again(lambda: main(10**6))")
    rng = random.Random(seed)
    with start("agent.py") as parent:
        for _ in range(40):
            began, finished = kill_during(here, parent, rng, "began")
            check_survivor(rr.load(), began, finished)
    assert here.json("check")["ok"]


@pytest.mark.parametrize("seed", range(2))
def test_killed_during_apply(here, seed):
    here.agent(SOURCE.replace("range(steps)", 'range(steps if text == "recorded " else 10**6)'), call="main(1)")
    here.run(sys.executable, "agent.py")
    source, rng = rr.load(), random.Random(seed)
    with start(here.write("../apply.py", AGAIN_AND_AGAIN + APPLYING)) as parent:
        for number in range(20):
            plan = rr.plan(source, 1, rr.Result(f"new {number} "), allow="pay")
            (here.folder.parent / "plan.json").write_text(plan.model_dump_json())
            began, finished = kill_during(here, parent, rng, "began" if number % 2 else "Fork run")
            if began:
                check_survivor(rr.load(), began, finished)
                with pytest.raises(rr.Refused, match="already applied"):
                    rr.execute(plan.approve())
    assert here.json("check")["ok"]
