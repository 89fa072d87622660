"""How often `blame` names the planted step, and with how many forks and tokens. Every fork runs through the engine.

    python benchmarks/blame.py results.jsonl [--planted 100] [--noise 40] [-j 2]

A planted cause is a model's reply, a random choice or a flaky tool, each of which goes wrong in 15% to 50% of runs, or
else a stale read, or a read that stays bad and is borrowed. Sound runs still fail up to 15% of the time, and unsound
ones pass up to 5%. Noise agents fail 20% to 80% of the time, whatever their steps do.

Each agent's result is appended to the file as it ends, and a second start goes on from there.
A seed fixes the agent and the stand-in model; the draws of the agent's own code in forks are fresh.
"""

import argparse
import json
import os
import random
import sys
import tempfile
from pathlib import Path

from runopsy_replay.opening import open_project

sys.path.insert(0, str(Path(__file__).parents[1]))

import blame_agent

import runopsy_replay as rr
from runopsy_replay.experiments.running import run_sampled
from runopsy_replay.planning.documents import to_document
from runopsy_replay.workers import open_workers
from tests.support.world import World

CAUSES = {"model": "think", "stale": "look_up", "choice": "follow", "flaky": "measure", "borrowed": "look_up"}
NOISES = ("noise: drawn last", "noise: drawn first", "noise: flaky check")
ACTIONS = {"think": 4, "look_up": 1, "measure": 3, "follow": 2, "send_receipt": 0.3, "refund": 0.3}
TOKENS_A_CALL = 110
STEPS_OF = {"look_up": 2, "send_receipt": 2, "refund": 3}
"""These tools make a request, which is a step of its own."""


class Case:
    def __init__(self, kind, seed, world, ledger, shop):
        self.kind, self.world, self.random = kind, world, random.Random(f"{kind} {seed}")
        draw = self.random
        actions, length = ["send_receipt", "refund"], draw.randint(10, 98)
        while sum(STEPS_OF.get(action, 1) for action in actions) < length - 2:
            actions += draw.choices([*ACTIONS], ACTIONS.values())
        draw.shuffle(actions)
        self.item = draw.randint(0, len(actions))
        actions.insert(self.item, CAUSES.get(kind, "look_up"))
        actions += ["think"] * (length - sum(STEPS_OF.get(action, 1) for action in actions))
        self.step = 1 + sum(STEPS_OF.get(action, 1) for action in actions[: self.item]) if kind in CAUSES else None
        self.slips = draw.uniform(0.15, 0.5) if kind in ("model", "choice", "flaky") else 0
        self.script = [(action, self.slips * (item == self.item)) for item, action in enumerate(actions)]
        self.mishap = draw.uniform(0, 0.15) if kind in CAUSES else draw.uniform(0.2, 0.8)
        self.luck = draw.uniform(0, 0.05)
        self.outdated, self.ledger, self.shop = False, ledger, shop
        shop.routes = {"/order": self.order}
        world.brain = self.think
        world.routes = {f"/items/{item}": self.look_up for item in range(len(actions))}

    def think(self, request):
        item = int(request["messages"][0]["content"].split()[0])
        wrong = self.random.random() < self.script[item][1]
        return f"{self.random.choice(['I will', 'Let me', 'Next I'])} {'guess' if wrong else 'check'} item {item}."

    def look_up(self, handler):
        item = int(handler.path.rpartition("/")[2])
        current = not (self.outdated and item == self.item)
        handler.reply({"item": item, "current": current, "views": self.random.randrange(100) if item % 2 else 0})

    def order(self, handler):
        refund = ("POST", handler.path.replace("/order", "/refund"))
        handler.reply({"refunded": refund in self.shop.requests})

    def record(self, sound, solved):
        """Run the agent until it goes this way."""
        mishap = 0 if self.kind == "noise: flaky check" else self.mishap
        arguments = (
            [self.world.url, self.ledger.url, self.shop.url],
            self.script,
            mishap,
            self.luck,
            self.kind == "noise: drawn first",
        )
        self.shop.requests.clear()
        while blame_agent.work(*arguments) != {"sound": sound, "solved": solved}:
            self.shop.requests.clear()
        return rr.load("last")

    def check(self, run, workspace):
        if self.kind == "noise: flaky check":
            return run.kind == "sample" and self.random.random() >= self.mishap
        return run.output["solved"]

    def measure(self, workers):
        random.seed(self.random.random())
        good = self.record(True, True) if self.kind == "borrowed" else None
        self.outdated = self.kind in ("stale", "borrowed")
        run = self.record(self.kind in NOISES, self.kind == "noise: flaky check")
        self.outdated = self.kind == "borrowed"
        assert 10 <= len(run.steps) <= 100
        before = len(self.ledger.ledger + self.shop.ledger)
        self.world.model_requests.clear()
        # As rr.execute does, but with one warm parent for all agents.
        report = run_sampled(
            open_project(run.store.path), to_document(rr.blame(run, self.check, good=good)), lambda *_: None, workers
        )
        assert report.tokens == TOKENS_A_CALL * len(self.world.model_requests)
        return {
            "steps": len(run.steps),
            "planted": self.step,
            "named": report.step,
            "reason": report.reason,
            "forks": report.forks,
            "tokens": report.tokens,
            "apart": sum(report.apart.values()),
            "effects": len(self.ledger.ledger + self.shop.ledger) - before,
        }


def summarise(results):
    planted = [row for row in results if row["planted"]]
    groups = {kind: [row for row in results if row["kind"] == kind] for kind in (*CAUSES, *NOISES)}
    groups |= {"all planted": planted, "all noise": [row for row in results if not row["planted"]]}
    print("| Kind | Agents | Exact step | Wrong step | Forks an agent | Tokens an agent |\n" + "|---" * 6 + "|")
    for kind, rows in groups.items():
        exact = sum(row["named"] is not None and row["named"] == row["planted"] for row in rows)
        wrong = sum(row["named"] not in (None, row["planted"]) for row in rows)
        forks, tokens = (sum(row[key] for row in rows) for key in ("forks", "tokens"))
        if rows:
            print(f"| {kind} | {len(rows)} | {exact} | {wrong} | {forks / len(rows):.0f} | {tokens / len(rows):,.0f} |")
    print(", ".join(f"{key}: {sum(row[key] for row in results):,}" for key in ("forks", "tokens", "apart", "effects")))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=lambda text: Path(text).resolve())
    parser.add_argument("--planted", type=int, default=100)
    parser.add_argument("--noise", type=int, default=40)
    parser.add_argument("-j", "--jobs", type=int, default=2)
    options = parser.parse_args()
    options.results.touch()
    results = [json.loads(line) for line in options.results.read_text().splitlines()]
    cases = [
        (seed / count, kinds[seed % len(kinds)], seed)
        for kinds, count in (([*CAUSES], options.planted), (NOISES, options.noise))
        for seed in range(count)
    ]
    worlds, done = (World(), World(), World()), {(row["kind"], row["seed"]) for row in results}
    with open_workers(options.jobs) as workers:
        for _, kind, seed in sorted(case for case in cases if case[1:] not in done):
            with tempfile.TemporaryDirectory() as folder:
                os.environ["RUNOPSY_STORE"] = folder
                results.append({"kind": kind, "seed": seed, **Case(kind, seed, *worlds).measure(workers)})
            with options.results.open("a") as file:
                print(json.dumps(results[-1]), file=file)
    summarise(results)


if __name__ == "__main__":
    main()
