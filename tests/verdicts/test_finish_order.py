"""Calls that raced are answered in the order in which they finished."""

import pytest

QUOTES = """
import asyncio
from concurrent.futures import ThreadPoolExecutor, as_completed

DELAYS = {"slow": 0.45, "middle": 0.25, "fast": 0.05}

@rr.tool(effect="read")
def get_quote(vendor):
    time.sleep(DELAYS[vendor])
    return vendor

@rr.tool(effect="read")
async def await_quote(vendor):
    await asyncio.sleep(DELAYS[vendor])
    return vendor

@rr.tool(effect="read")
def rank(vendors):
    return vendors

@rr.agent
def threads():
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(get_quote, vendor) for vendor in DELAYS]
        order = [job.result() for job in as_completed(jobs)]
    return rank(order), order

@rr.agent
async def tasks():
    jobs = [asyncio.create_task(await_quote(vendor)) for vendor in DELAYS]
    order = [await job for job in asyncio.as_completed(jobs)]
    return rank(order), order
"""
ORDER = ["fast", "middle", "slow"]


@pytest.mark.parametrize("call", ["threads()", "asyncio.run(tasks())"])
def test_a_fork_and_its_fork_see_the_recorded_order(project, call):
    assert project.record(QUOTES, call).output == [ORDER, ORDER]
    for result in ("one", "two"):
        assert project.fork("--at", "4", "--result", f'["{result}"]').output == [[result], ORDER]


def test_code_that_no_longer_races_does_not_wait_for_ever(project):
    project.record(QUOTES, "threads()")
    project.edit("agent.py", "ThreadPoolExecutor(3)", "ThreadPoolExecutor(1)")
    assert project.json("verify", "last", code=1)["divergence"]["name"] == "rank"
