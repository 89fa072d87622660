"""How often an experiment gives a verdict on a change that does nothing. Every fork runs through the engine.

python -m benchmarks.blame_no_change [EXPERIMENTS] [SAMPLES]
"""

import json
import os
import random
import sys
import tempfile
import urllib.request
from collections import Counter

import runopsy_replay as rr
from runopsy_replay.experiments.running import run_sampled
from runopsy_replay.opening import open_project
from runopsy_replay.planning.documents import to_document
from runopsy_replay.workers import open_workers
from tests.support.world import World


@rr.tool(effect="read")
def greeting():
    return "hello"


@rr.agent
def toss(url):
    """It refunds an order that it finds unrefunded, and then succeeds by chance."""
    greeting()
    if json.load(urllib.request.urlopen(f"{url}/order"))["refunded"]:
        return False
    urllib.request.urlopen(f"{url}/refunds", b"{}").read()
    return random.random() < 0.5


def main(experiments=100, samples=8):
    verdicts, forks = Counter(), 0
    with open_workers() as workers, tempfile.TemporaryDirectory() as folder:
        os.environ["RUNOPSY_STORE"] = folder
        world = World()
        world.routes["/order"] = lambda handler: handler.reply({"refunded": bool(world.ledger)})
        toss(world.url)
        run = rr.load("last")
        for _ in range(experiments):
            plan = rr.experiment(
                run, 1, rr.Result("hi"), samples=samples, check=lambda fork, workspace: fork.output, stop_early=True
            )
            report = run_sampled(open_project(run.store.path), to_document(plan), lambda *_: None, workers)
            verdicts[report.verdict] += 1
            forks += report.treatment.samples + report.control.samples
    print(dict(verdicts), f"{forks:,} forks judged, {len(world.ledger) - 1} effects repeated")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
