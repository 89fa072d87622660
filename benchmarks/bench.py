"""`make bench`: prints the tables of docs/performance.md. Name peers, `proxies` or targets to run only those."""

import functools
import statistics
import sys
import tempfile

from benchmarks import forks, server_overhead
from benchmarks.gateway import PROXIES, added_to_first_token, gateway_table, measure_proxy
from benchmarks.side_by_side import (
    PEERS,
    ROOT,
    best_time,
    environment,
    markdown,
    measure,
    peer_table,
    run_python,
    talking_world,
    tool_call_costs,
)


class Targets:
    """Each public method measures one piece of work, and adds its rows."""

    def __init__(self, world):
        self.world, self.rows, self.growth = world, [], []

    def _run(self, peer, *words):
        with tempfile.TemporaryDirectory() as folder:
            return run_python(environment(peer), self.world, folder, *words)

    def _cost(self, job, size):
        return self._run("ours", ROOT / "benchmarks/own_costs.py", job, size)

    def _add(self, work, form, found, *, most=None, least=None):
        """`form` formats the figure and its target. A figure without a target only gives the scale."""
        target = met = "-"
        if most is not None:
            target, met = f"at most {form.format(most)}", "yes" if found <= most else "**no**"
        elif least is not None:
            target, met = f"at least {form.format(least)}", "yes" if found >= least else "**no**"
        self.rows.append((work, form.format(found), target, met))

    def _grew(self, work, factor):
        self.growth.append((work, f"{factor:.1f}×"))

    def tool_call(self):
        (call, floor), (many, _) = self._cost("tool_call", 20_000), self._cost("tool_call", 200_000)
        self._add("a small `read` call", "{:.1f} µs", call * 1e6)
        self._add("that call, over appending two orjson lines", "{:.1f}×", call / floor, most=7)
        turns = [[tool_call_costs(peer, self.world) for peer in ("ours", "tracefork")] for _ in range(3)]
        for key, work in (("tool_call", "over tracefork's"), ("stored", "until it is stored, over tracefork's")):
            ours, theirs = (min(found[key] for found in column) for column in zip(*turns, strict=True))
            self._add(f"that call, {work}", "{:.2f}×", ours / theirs, most=1)
        method, function = self._cost("method_call", 20_000)
        self._add("that call as a method, over the function", "{:.1f}×", method / function)
        self._grew("20,000 tool calls", 10 * many / call)

    def model_call(self):
        (recorded, plain), (late, _) = self._cost("model_call", 200), self._cost("model_call", 2000)
        self._add("added to a model call at turn 200", "{:.1f} ms", (recorded - plain) * 1e3)
        self._add("that, as a share of the unrecorded call", "{:.1%}", recorded / plain - 1, most=0.1)
        self._grew("a model call at turn 200", late / recorded)

    def wire_tools(self):
        finding, whole = self._cost("wire_tools", 200)
        self._add("added by finding a tool on the wire at turn 200", "{:.1%}", finding / (whole - finding), most=0.02)

    def first_token(self):
        recorded, plain = self._cost("first_token", 0)
        self._add("added to the first streamed token", "{:.1f} ms", (recorded - plain) * 1e3, most=2)

    def store(self):
        small, double, large = (self._cost("store", turns) for turns in (200, 400, 2000))
        self._add("the store after 200 turns", "{:.2f} MB", small, most=0.6)
        self._add("the store after 400 turns, over that", "{:.2f}×", double / small, most=2.2)
        self._grew("the store after 200 turns", large / small)

    def plan(self):
        short, long, memory = self._cost("plan", 10_000)
        theirs = self._run("runopsy", "-c", "import with_runopsy as p; print(p.planning_seconds(10_000))")
        self._add("loading and planning 10,000 steps", "{:.2f} s", short)
        self._add("runopsy's time for that, over ours", "{:.0f}×", theirs / short, least=30)
        self._add("loading and planning 100,000 steps, over 10,000", "{:.1f}×", long / short, most=12)
        self._add("memory for 100,000 steps", "{:.0f} MB", memory, most=500)

    def checkpoint(self):
        ours, git, our_work, gits_work = self._cost("checkpoint", 10_000)
        self._add("a step that changes one of 10,000 files, with its checkpoint", "{:.0f} ms", ours * 1e3)
        self._add("that, over git's time", "{:.2f}×", ours / git, most=1)
        self._add("that, over git's, in processor time", "{:.2f}×", our_work / gits_work, most=1)
        self._grew("a checkpoint of 10,000 files", self._cost("checkpoint", 100_000)[0] / ours)

    def fork(self):
        (forked, cold), (longer, _) = self._cost("fork", 1000), self._cost("fork", 10_000)
        self._add("the agent's own cold start", "{:.2f} s", cold)
        self._add("added to that by `apply`, up to a live call after 1,000 steps", "{:.2f} s", forked - cold, most=0.5)
        self._grew("`apply`, up to a live call after 1,000 steps", longer / forked)

    def server(self):
        plain, recorded, growth = server_overhead.measure()
        self._add("added to a server's request that calls no model", "{:.1%}", recorded / plain - 1, most=0.05)
        self._add("the server's growth over 10,000 of them", "{:.2f} MB", growth / 1e6, most=1)

    def workspace(self):
        for files, isolation, most in ((10_000, "sandbox", 0.5), (10_000, "guard", 0.5), (100_000, "sandbox", None)):
            found, work = forks.workspace(files, isolation), f"{files:,} files under `{isolation}`"
            self._add(f"added to a fork by {work}, over `git worktree add`", "{:.2f}×", found["ratio"], most=most)
            self._add("added to the store by that fork", "{:.1f} MB", found["megabytes"], most=most and 2)

    def slow_commands(self):
        for agent in ("claude", "codex"):
            work = f"`{agent}` up to a live request at step 40, over its commands' minute"
            self._add(work, "{:.2f}×", forks.slow_commands(agent)["ratio"], most=0.1)

    def long_prefix(self):
        for seam, client in (("python", "httpx"), ("python", "urllib"), ("gateway", "httpx")):
            work = f"a fork at turn 1,000, over the unrecorded program ({seam}, {client})"
            self._add(work, "{:.2f}×", forks.long_prefix(seam, client)["ratio"], most=1)

    def gateway_token(self):
        turns = [[added_to_first_token(peer, self.world) for peer in ("gateway", "timefork")] for _ in range(3)]
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        self._add("added to the first token by the gateway, over timefork", "{:.2f}×", ours / theirs, most=0.5)

    def importing(self):
        programs = ("", "import runopsy_replay as rr; rr.tool(lambda: 1)", "from pydantic import BaseModel")
        bare, ours, pydantic = (best_time([environment("ours"), "-c", program], 15) for program in programs)
        work = "import and a first decorator, over importing pydantic's `BaseModel`"
        self._add(work, "{:.2f}×", (ours - bare) / (pydantic - bare), most=1.5)


def main():
    measures = dict.fromkeys(PEERS, measure) | dict.fromkeys(PROXIES, measure_proxy)
    works = [name for name in vars(Targets) if not name.startswith("_")]
    known = [*measures, "proxies", *works]
    if not set(chosen := sys.argv[1:] or known) <= set(known):
        sys.exit(f"Name any of: {', '.join(known)}.")
    show = functools.partial(print, end="\n\n", flush=True)
    with talking_world() as world:
        if peers := {peer: measures[peer](peer, world) for peer in chosen if peer in measures}:
            show(peer_table(peers))
        if "proxies" in chosen:
            show(gateway_table(world))
        targets = Targets(world)
        for work in filter(works.__contains__, chosen):
            getattr(targets, work)()
        if targets.rows:
            show(markdown(("work", "measured", "target", "met"), targets.rows))
        if targets.growth:
            show(markdown(("work", "cost at ten times the size"), targets.growth))


if __name__ == "__main__":
    main()
