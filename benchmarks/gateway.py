"""The gateway beside timefork, the other proxy that replays an agent: their rows among the peers, and a table."""

import functools
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.side_by_side import (
    ROOT,
    WORK,
    best_time,
    environment,
    fork_effects,
    markdown,
    name_of,
    note_in,
    talking_world,
)

BARE_AGENT = f"python {ROOT}/benchmarks/peers/proxied.py"
SDK_AGENT = f"python {WORK} proxy"
HEAD = ("", "added to the first token, ms", "charges by three replays", "store at 200 turns over 100")


class Proxy(NamedTuple):
    """Its commands. `{agent}` stands for the agent's."""

    installed_as: str
    prepare: list[str]
    record: str
    replay: list[str]
    fork: list[str]
    show: str
    count_steps: Callable[[str], int]


_APPLY = "runopsy apply plan.json --yes"
PROXIES = {
    "gateway": Proxy(
        installed_as="ours",
        prepare=[],
        record="runopsy record --gateway -- {agent}",
        replay=["runopsy plan last --at 1 -o plan.json", _APPLY],
        fork=["""runopsy plan last --at 1 --result '"other"' -o plan.json""", _APPLY],
        show="runopsy show last --json",
        count_steps=lambda shown: sum(step["status"] == "ok" for step in json.loads(shown)["steps"]),
    ),
    "timefork": Proxy(
        installed_as="timefork",
        prepare=["timefork init"],
        record="timefork record -- {agent}",
        replay=["timefork replay last -- {agent}"],
        fork=["timefork replay last --edit 0=other -- {agent}"],
        show="timefork show last",
        count_steps=lambda shown: len(re.findall(r"(?m)^\s*\d+\s", shown)),
    ),
}


class Shell:
    """A new folder, with the proxy ready in it."""

    def __init__(self, proxy, world, folder):
        self.proxy, self.folder = proxy, Path(folder)
        env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        env |= {"PATH": f"{Path(environment(proxy.installed_as)).parent}{os.pathsep}{env['PATH']}", "HOME": folder}
        env |= {"WORLD": world.url, "OPENAI_BASE_URL": f"{world.url}/v1", "TIMEFORK_UPSTREAM_OPENAI": world.url}
        env |= {"PYTHONDONTWRITEBYTECODE": "1"}
        self.options = {"shell": True, "cwd": folder, "env": env, "stdin": subprocess.DEVNULL, "text": True}
        self.run(proxy.prepare)

    def run(self, commands, agent=""):
        """What they print."""
        lines = (command.format(agent=agent) for command in commands)
        return "".join(subprocess.run(line, check=True, capture_output=True, **self.options).stdout for line in lines)

    def record(self, agent):
        return self.run([self.proxy.record], agent)

    def figure_from(self, agent):
        """The number that the agent prints, among the proxy's own lines."""
        return float(re.search(r"(?m)^-?\d[\d.e-]*$", self.record(agent))[0])

    def megabytes_after(self, agent):
        self.record(agent)
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file()) / 1e6

    def start_seconds(self):
        options = {**self.options, "capture_output": True}
        empty = "python -c ''"
        return best_time(self.proxy.record.format(agent=empty), **options) - best_time(empty, **options)

    def steps_after_a_kill(self):
        """The proxy is killed with its agent, as a recorder inside the agent is."""
        line = self.proxy.record.format(agent=f"{SDK_AGENT} waiting")
        with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **self.options) as started:
            while not (self.folder / "charged").exists():
                if started.poll() is not None:
                    raise RuntimeError(f"{line} ended before its charge")
                time.sleep(0.001)
            first = psutil.Process(started.pid)
            for process in (first, *first.children(recursive=True)):
                process.kill()
        return self.proxy.count_steps(self.run([self.proxy.show]))

    def note_after_a_fork(self):
        self.record(f"{SDK_AGENT} shop")
        self.run(self.proxy.fork, f"{SDK_AGENT} shop")
        return note_in(self.folder)

    def charges_by_replays(self, world):
        self.record(f"{BARE_AGENT} shop")
        before = len(world.ledger)
        self.run(3 * self.proxy.replay, f"{BARE_AGENT} shop")
        return len(world.ledger) - before


def in_new_folder(peer, world, job, *args):
    with tempfile.TemporaryDirectory() as folder:
        return job(Shell(PROXIES[peer], world, folder), *args)


def measure_proxy(peer, world):
    """Its row among the peers, for the same work as theirs."""
    proxy, do = PROXIES[peer], functools.partial(in_new_folder, peer, world)
    return {
        "conversation": do(Shell.megabytes_after, f"{SDK_AGENT} conversation"),
        "stream": do(Shell.figure_from, f"{SDK_AGENT} stream"),
        "start": 1e3 * do(Shell.start_seconds),
        "survived": f"{do(Shell.steps_after_a_kill)} of 4",
        "statements": len([*proxy.prepare, proxy.record, *proxy.fork]),
        **fork_effects(world, lambda: do(Shell.note_after_a_fork)),
    }


def added_to_first_token(peer, world):
    return in_new_folder(peer, world, Shell.figure_from, f"{BARE_AGENT} first_token")


def gateway_row(peer, world):
    do = functools.partial(in_new_folder, peer, world)
    added = statistics.median(added_to_first_token(peer, world) for _ in range(3))
    short, long = (do(Shell.megabytes_after, f"{BARE_AGENT} conversation {turns}") for turns in (100, 200))
    return name_of(peer), f"{added * 1e3:.1f}", str(do(Shell.charges_by_replays, world)), f"{long / short:.1f}×"


def gateway_table(world):
    return markdown(HEAD, [gateway_row(peer, world) for peer in PROXIES])


if __name__ == "__main__":
    with talking_world() as talking:
        print(gateway_table(talking))
