"""200 recorded runs and a change that alters 10 and breaks 3: here, beside cold starts, and on a Dask cluster.

Run from the repository: python -m benchmarks.replay_suite [--sdk] [--cluster]
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.suites.desk import Cluster, change_desk, counts, items_kept, record_desk, start_replay, wait_until
from tests.support.project import Project
from tests.support.world import World

RUNS = 200
PAIRS = 5


def timed(action):
    began = time.monotonic()
    result = action()
    return time.monotonic() - began, result


def locally(project, isolation):
    def cold_starts():
        """The agent as its author starts it, for one run, with nothing of ours beyond its decorators."""
        command = (sys.executable, "-c", "import agent; agent.main.__wrapped__(0)")
        seconds = [timed(lambda: project.run(*command))[0] for _ in range(PAIRS)]
        project.world.ledger.clear()
        return seconds

    before = cold_starts()
    words = ("replay", "--json", "--dataset", "desk", "-j", 1, "--isolation", isolation)
    seconds, report = timed(lambda: json.loads(project.cli(*words, timeout=None).stdout))
    ledger = len(project.world.ledger)
    cold = sum(before + cold_starts()) / (2 * PAIRS)
    verify = timed(lambda: project.cli("verify", "last", "--isolation", isolation))[0]
    print(f"{isolation}: {counts(report)}, ledger {ledger}, {seconds / RUNS:.3f} s an item")
    print(f"  {seconds / RUNS / cold:.2f} of a cold start, {seconds / RUNS / verify:.2f} of `runopsy verify`")


def on_cluster(project, folder):
    cluster = Cluster(folder, project.env)
    try:
        doomed, _ = cluster.add_workers("one", "two")
        with start_replay(project, "--dataset", "desk", "--scheduler", cluster.address) as process:
            wait_until(lambda: items_kept(project) >= RUNS // 2 or process.poll() is not None, 600)
            doomed.kill()
            report = json.loads(process.communicate()[0])
        print(f"cluster, one of two workers killed: {counts(report)}, ledger {len(project.world.ledger)}")
        print("  errors:", Counter(item["error"] for item in report["items"] if item["error"]))
    finally:
        cluster.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sdk", action="store_true", help="the agent imports openai, as most do")
    parser.add_argument("--cluster", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"), World())
        record_desk(project, RUNS, "import openai\n" * options.sdk)
        project.cli("dataset", "add", "desk", "--all")
        change_desk(project, altered=range(5, RUNS, 20), broken=[7, 99, 150])
        if options.cluster:
            on_cluster(project, Path(folder, "cluster"))
        else:
            for isolation in ("sandbox", "guard"):
                locally(project, isolation)


if __name__ == "__main__":
    main()
