"""How often `blame` names a planted step when a real model runs the agent, and how often that model does from the log.

    python benchmarks/real_model.py results.jsonl [--planted 32] [--undecided 15] [--first-seed 0]

The agent follows a ticket through four records to a driver, and a grammar limits the model's answer to the names that
exist. A planted fault is a wrong name or a misleading sentence in one record, either for a while or for good, and
then blame is given a good run. A run counts as planted only if the model reached that record and followed it. Where no
step decides, the answer is lost at random, or the check is flaky or can never pass. The search was tuned on seeds from
1000 up. A whole start takes about half an hour.

A seed fixes the records and the fault. The model samples freely. A second start goes on from the results so far.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples/real_model"
sys.path.insert(0, str(EXAMPLE))

from agent import HOPS, choose  # noqa: E402
from depot import TICKET, Depot  # noqa: E402
from llama_server import serving  # noqa: E402
from model_file import MODEL  # noqa: E402

import runopsy_replay as rr  # noqa: E402
from runopsy_replay.experiments.guessing import INSTRUCTIONS, question_about  # noqa: E402

PLANTED = ("wrong, for a while", "misleading, for a while", "wrong, for good", "misleading, for good")
UNDECIDED = ("lost at random", "flaky check", "impossible")
MOST_RECORDINGS = 40


class Case:
    def __init__(self, kind, seed, depot):
        self.kind, self.depot, self.hop = kind, depot, seed // len(PLANTED) % len(HOPS)
        self.right = depot.route[-1]
        self.sound_runs = self.sound_passes = 0

    def record(self, wanted, loss=0):
        """Run the agent until it goes this way."""
        for _ in range(MOST_RECORDINGS):
            agent = [sys.executable, "agent.py", self.depot.url, TICKET, str(loss)]
            subprocess.run([sys.executable, "-m", "runopsy_replay", "record", "--", *agent], capture_output=True)
            run, booked = rr.load("last"), json.loads(self.depot.bookings[-1])["driver"]
            if not self.depot.spoiled:
                self.sound_runs += 1
                self.sound_passes += booked == self.right
            if wanted(run, booked):
                return run
        raise SystemExit(f"In {MOST_RECORDINGS} runs the agent never went as `{self.kind}` needs.")

    def planted(self):
        """The failed run, the step that read the spoiled record, and a good run if the record stays spoiled."""
        how, _, lasting = self.kind.partition(", ")
        good = self.record(lambda _, booked: booked == self.right) if lasting == "for good" else None
        (path, name), step = self.depot.spoil(self.hop, how), 2 * self.hop + 1

        def was_misled(run, booked):
            """It came that far on the right route, and then went where the record led. Else a slip is the cause."""
            following = run.step(step + 2)
            went_there = booked == name if following.name.endswith("/bookings") else following.name.endswith(f"/{name}")
            return booked != self.right and run.step(step).name.endswith(path) and went_there

        run = self.record(was_misled)
        if good is None:
            self.depot.spoiled.clear()
        return run, step, good

    def undecided(self):
        """A run in which every step went well."""
        loss = 0.5 if self.kind == "lost at random" else 0
        return self.record(lambda _, booked: booked == self.right and bool(loss) == was_lost(), loss), None, None

    def check(self, run, workspace):
        if self.kind == "flaky check" and (run.kind != "sample" or self.depot.random.random() < 0.5):
            return False
        return (workspace / "driver.txt").read_text().strip() == ("Zoe" if self.kind == "impossible" else self.right)

    def measure(self):
        run, step, good = self.planted() if self.kind in PLANTED else self.undecided()
        bookings = len(self.depot.bookings)
        report = rr.execute(rr.blame(run, self.check, good=good).approve(), jobs=1)
        return {
            "planted": step,
            "named": report.step,
            "read": read_from_log(run, ["none"]),
            "forced": read_from_log(run, []),
            "reason": report.reason,
            "forks": report.forks,
            "tokens": report.tokens,
            "apart": sum(report.apart.values()),
            "effects": len(self.depot.bookings) - bookings,
            "sound_runs": self.sound_runs,
            "sound_passes": self.sound_passes,
            "samples": [f"{it['arm']} {it['at']} {it['outcome']}" for it in report.samples],
        }


def was_lost():
    return not Path("driver.txt").read_text()


def read_from_log(run, other_answers):
    """What `--guess` asks. The grammar lets the model answer only with a step's number, or one of the others."""
    steps = [step.index for step in run.steps]
    messages = [
        {"role": "system", "content": f"{INSTRUCTIONS} If no step went wrong, reply none."},
        {"role": "user", "content": question_about(run, steps)},
    ]
    answer = choose(messages, [*map(str, steps), *other_answers], len(HOPS), temperature=0)
    return None if answer == "none" else int(answer)


def summarise(results):
    groups = {kind: [kind] for kind in (*PLANTED, *UNDECIDED)} | {"all planted": PLANTED, "all undecided": UNDECIDED}
    methods = {"named": "Blame", "read": "Reading", "forced": "Reading, made to choose"}
    heads = [f"{method}: {result}" for method in methods.values() for result in ("exact", "wrong")]
    print(f"| Kind | Runs | {' | '.join(heads)} | Forks | Tokens |\n{'|---' * 10}|")
    for name, kinds in groups.items():
        if not (rows := [row for row in results if row["kind"] in kinds]):
            continue
        cells = [name, len(rows)]
        for method in methods:
            cells.append(sum(row[method] == row["planted"] for row in rows) if kinds[0] in PLANTED else "-")
            cells.append(sum(row[method] not in (None, row["planted"]) for row in rows))
        cells += [f"{sum(row[key] for row in rows) / len(rows):,.0f}" for key in ("forks", "tokens")]
        print(f"| {' | '.join(map(str, cells))} |")
    totals = ("forks", "apart", "effects", "sound_runs", "sound_passes")
    print(", ".join(f"{key}: {sum(row[key] for row in results):,}" for key in totals))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=lambda text: Path(text).resolve())
    parser.add_argument("--planted", type=int, default=32)
    parser.add_argument("--undecided", type=int, default=15)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    options.results.touch()
    results = [json.loads(line) for line in options.results.read_text().splitlines()]
    cases = [
        (kinds[seed % len(kinds)], seed)
        for kinds, count in ((PLANTED, options.planted), (UNDECIDED, options.undecided))
        for seed in range(options.first_seed, options.first_seed + count)
    ]
    done = {(row["kind"], row["seed"]) for row in results}
    with serving(options.model, options.threads) as os.environ["MODEL_URL"]:
        for kind, seed in (case for case in cases if case not in done):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), Depot(f"{kind} {seed}") as depot:
                os.environ["RUNOPSY_STORE"] = f"{folder}/.runopsy"
                shutil.copy(EXAMPLE / "agent.py", folder)
                results.append({"kind": kind, "seed": seed, **Case(kind, seed, depot).measure()})
            with options.results.open("a") as file:
                print(json.dumps(results[-1]), file=file)
    summarise(results)


if __name__ == "__main__":
    main()
