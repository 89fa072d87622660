"""The gateway beside timefork, the other proxy that replays an agent. `make bench` prints this table too."""

import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.side_by_side import ROOT, environment, markdown, talking_world

CLIENT = ROOT / "benchmarks/peers/proxied.py"
HEAD = ("", "added to the first token, ms", "charges by three replays", "MB at 100 turns", "MB at 200 turns")
_FORK = "runopsy plan {run} --at 1 -o plan.json && runopsy apply plan.json --yes"


def measure(peer, world):
    python = environment(peer)
    env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    env |= {"PATH": f"{Path(python).parent}{os.pathsep}{env['PATH']}", "WORLD": world.url}
    env |= {"OPENAI_BASE_URL": f"{world.url}/v1", "TIMEFORK_UPSTREAM_OPENAI": world.url}
    record = "runopsy record --gateway --" if peer == "ours" else "timefork init >&2; timefork record --"

    def shell(folder, command):
        options = {"env": env | {"HOME": folder}, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(command, shell=True, cwd=folder, check=True, **options).stdout

    def first_token():
        with tempfile.TemporaryDirectory() as folder:
            lines = shell(folder, f"{record} python {CLIENT} first_token").splitlines()
        return next(json.loads(line)[0] for line in lines if line.startswith("["))

    def megabytes(turns):
        with tempfile.TemporaryDirectory() as folder:
            shell(folder, f"{record} python {CLIENT} conversation {turns}")
            return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()) / 1e6

    with tempfile.TemporaryDirectory() as folder:
        shell(folder, f"{record} python {CLIENT} shop")
        before = len(world.ledger)
        for _ in range(3):
            shell(
                folder, _FORK.format(run="last") if peer == "ours" else f"timefork replay last -- python {CLIENT} shop"
            )
        charges = len(world.ledger) - before
    added = statistics.median(first_token() for _ in range(3))
    return f"{added * 1e3:.1f}", str(charges), f"{megabytes(100):.2f}", f"{megabytes(200):.2f}"


def gateway_table(world):
    names = {"ours": "**runopsy-replay**", "timefork": "timefork 0.3.3"}
    return markdown(HEAD, [(name, *measure(peer, world)) for peer, name in names.items()])


if __name__ == "__main__":
    with talking_world() as talking:
        print(gateway_table(talking))
