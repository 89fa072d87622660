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


def kill_during(here, argv, rng, first_line):
    with subprocess.Popen(
        argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        lines = []
        while not lines or not lines[-1].startswith(first_line):
            lines.append(process.stdout.readline())
            assert lines[-1]
        time.sleep(rng.uniform(0, 0.02 if first_line == "began" else 0.4))
        os.killpg(process.pid, signal.SIGKILL)
        lines += process.stdout.readlines()
    deadline = time.monotonic() + 30
    while any(summary.status == "running" for summary in here.store.summaries()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return [
        [int(line.split()[1]) for line in lines if line.startswith(word) and line.endswith("\n")]
        for word in ("began", "finished")
    ]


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
    here.agent(SOURCE, call="main(10**6)")
    rng = random.Random(seed)
    for _ in range(40):
        began, finished = kill_during(here, [sys.executable, "agent.py"], rng, "began")
        check_survivor(rr.load(), began, finished)
    assert here.json("check")["ok"]


@pytest.mark.parametrize("seed", range(2))
def test_killed_during_apply(here, seed):
    here.agent(SOURCE.replace("range(steps)", 'range(steps if text == "recorded " else 10**6)'), call="main(1)")
    here.run(sys.executable, "agent.py")
    source, rng = rr.load(), random.Random(seed)
    for number in range(20):
        plan = rr.plan(source, 1, rr.Result("new "), allow="pay")
        (here.folder.parent / "plan.json").write_text(plan.model_dump_json())
        argv = [sys.executable, "-m", "runopsy_replay", "apply", "../plan.json", "--yes"]
        began, finished = kill_during(here, argv, rng, "began" if number % 2 else "Fork run")
        if began:
            check_survivor(rr.load(), began, finished)
            with pytest.raises(rr.Refused, match="already applied"):
                rr.execute(plan.approve())
    assert here.json("check")["ok"]
