"""A failed agent run, moved away from its database and servers: how often it reproduces, and how far it shrinks.

Run from the repository: `python -m benchmarks.bundles [TIMES]`.
"""

import collections
import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.bundles.shop import FIX, record_failure
from tests.support.project import Project
from tests.support.world import World


def main(times):
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        world = World()
        server, laptop = Project(Path(first, "shop"), world), Project(Path(second, "copy"), world)
        record_failure(server, rows=500)
        world.stop()
        shutil.copytree(server.folder, laptop.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".runopsy"))
        shutil.rmtree(first)

        def verdict():
            return laptop.json("repro", "bug.repro", "--yes", code=None)["verdict"]

        print("before the fix:", dict(collections.Counter(verdict() for _ in range(times))), flush=True)
        shrunk = json.loads(laptop.cli("shrink", "bug.repro", "--yes", "--json", timeout=None).stdout)
        sizes = [(laptop.folder / name).stat().st_size for name in ("bug.repro", "bug.min.repro")]
        print("shrunk:", shrunk, "bytes:", sizes, flush=True)
        laptop.edit("agent.py", *FIX)
        print("after the fix:", verdict())


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
