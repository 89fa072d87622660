"""How long `runopsy runs` takes with a filter in a large store, against a plain list of 100 runs.

    python -m benchmarks.finding [RUNS]

Each command is a new process. They take turns, and the median of their processor time is reported.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from runopsy_core.store.journal import JournalWriter
from runopsy_core.store.runs import Store


def add_runs(store, numbers):
    """Each has a model step, a tool step and tags. The journals are written directly, which is quicker."""
    _ = store.key
    for number in numbers:
        folder = store.run_folder(f"{number:012x}")
        folder.mkdir(parents=True)
        said = f"Where is my order? It was a gadget{number}."
        request = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": said}]}
        reply = {"status": 200, "json": {"choices": [{"message": {"content": "It is on its way."}}]}}
        journal = JournalWriter(folder / "journal.jsonl")
        for event in (
            {"t": "run", "version": 1, "id": folder.name, "kind": "agent", "started": 1.79e9 + number, "title": "bot"},
            {"t": "tags", "v": {"user": f"u{number % 5000}"}, "inferred": False},
            {"t": "call", "i": 1, "k": "model", "n": "gpt-4o-mini", "args": request},
            {"t": "done", "i": 1, "s": "ok", "r": reply, "f": {"tokens": [100, 10]}},
            {"t": "call", "i": 2, "k": "tool", "n": "lookup_order", "args": {"order": number}},
            {"t": "done", "i": 2, "s": "ok", "r": {"status": "shipped"}},
            {"t": "end", "status": "ok" if number % 50 else "failed", "output": "It is on its way."},
        ):
            journal.append(event)
        journal.close()


def timed(store, *words):
    """The processor seconds that the command took, and how many runs it listed."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "runopsy_replay", "runs", "--store", store.path, "--json", *words]
    rows = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, len(rows)


def main(size=100_000):
    with tempfile.TemporaryDirectory() as folder:
        small, large = Store(Path(folder, "small")), Store(Path(folder, "large"))
        add_runs(small, range(100))
        add_runs(large, range(size))
        time.sleep(2)
        timed(small)
        print(f"Building the index of {size:,} runs: {timed(large, '--limit', '1')[0]:.0f} s", flush=True)
        cases = {
            "100 runs, no filter": (small,),
            "one user": (large, "--tag", "user=u17"),
            "failed, one tool, newest 100": (large, "--status", "failed", "--tool", "lookup_order", "--limit", "100"),
            "a rare word": (large, "--search", f"gadget{size // 2}"),
            "a word in every run, newest 100": (large, "--search", "order", "--limit", "100"),
            "one user, after a new run": (large, "--tag", "user=u17"),
        }
        results = {name: [] for name in cases}
        for turn in range(5):
            for name, case in cases.items():
                if "new run" in name:
                    add_runs(large, [size + turn])
                    os.utime(large.path / "runs", (time.time() - 5,) * 2)  # As if some seconds had passed since.
                results[name].append(timed(*case))
        base = statistics.median(seconds for seconds, _ in results["100 runs, no filter"])
        for name, found in results.items():
            seconds = statistics.median(seconds for seconds, _ in found)
            print(f"{name:34} {found[0][1]:4} rows  {seconds:.2f} s  {seconds / base:.2f}x", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
