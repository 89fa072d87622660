"""How often an experiment gives a verdict on a change that does nothing. Every fork runs through the engine.

python benchmarks/blame_no_change.py [EXPERIMENTS] [SAMPLES]
"""

import os
import random
import sys
import tempfile
from collections import Counter

import runopsy_replay as rr
from runopsy_replay.experiments.running import run_sampled
from runopsy_replay.opening import open_project
from runopsy_replay.planning.documents import to_document
from runopsy_replay.workers import open_workers


@rr.tool(effect="read")
def greeting():
    return "hello"


@rr.agent
def toss():
    greeting()
    return random.random() < 0.5


def main(experiments=100, samples=8):
    verdicts, forks = Counter(), 0
    with open_workers() as workers, tempfile.TemporaryDirectory() as folder:
        os.environ["RUNOPSY_STORE"] = folder
        toss()
        run = rr.load("last")
        for _ in range(experiments):
            plan = rr.experiment(
                run, 1, rr.Result("hi"), samples=samples, check=lambda fork, workspace: fork.output, stop_early=True
            )
            report = run_sampled(open_project(run.store.path), to_document(plan), lambda *_: None, workers)
            verdicts[report.verdict] += 1
            forks += report.treatment.samples + report.control.samples
    print(dict(verdicts), f"{forks:,} forks judged")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
