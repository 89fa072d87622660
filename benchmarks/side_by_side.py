"""The same work through us and through each peer, each in an environment of its own."""

import ast
import contextlib
import functools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.world import World

ROOT = Path(__file__).parents[1]
ENVIRONMENTS = Path(os.environ.get("BENCH_ENVIRONMENTS", ROOT / ".bench"))
WORK = ROOT / "benchmarks/peers/work.py"
PEERS = {
    "ours": ("runopsy_replay", [str(ROOT), "openai"]),
    "runopsy": ("runopsy_replay", ["runopsy==0.1.9", "openai"]),
    "tracefork": ("tracefork", ["tracefork==1.0.0"]),
    "kinescope": ("kinescope", ["kinescope==0.0.2", "openai<3"]),  # It makes classic httpx clients.
    "retrial": ("retrial", ["retrial==0.3.0", "openai"]),
    "agent_vcr": ("agent_vcr", ["ai-agent-vcr==1.5.4", "openai"]),
    "vcrpy": ("vcr", ["vcrpy==9.4.2", "openai"]),
    "langgraph": ("langgraph.func", ["langgraph", "langgraph-checkpoint-sqlite", "openai"]),
    "dbos": ("dbos", ["dbos==3.9.0", "openai"]),
}
PROXIES = {"timefork": ("timefork", ["timefork==0.3.3", "openai"])}
COLUMNS = {
    "tool_call": "µs a tool call",
    "stored": "µs until it is stored",
    "conversation": "MB at 200 turns",
    "stream": "first token, ms",
    "start": "start, ms",
    "survived": "calls kept after `kill -9`",
    "charges": "charges by a fork",
    "changed": "fork changed the folder",
    "statements": "statements to record and fork",
}


def name_of(peer):
    ours = {"ours": "**runopsy-replay**", "gateway": "**runopsy-replay**, as a proxy"}
    return ours.get(peer) or (PEERS | PROXIES)[peer][1][0].replace("==", " ")


@functools.cache
def environment(peer):
    """Two peers need Python 3.12, so all get the same one: BENCH_PYTHON, or any 3.12 or later."""
    folder, uv = ENVIRONMENTS / peer, [sys.executable, "-m", "uv", "-q"]
    wanted, installed = (PEERS | PROXIES)[peer][1], folder / "ready"
    if not installed.exists():
        subprocess.run([*uv, "venv", "--clear", "-p", os.environ.get("BENCH_PYTHON", ">=3.12"), folder], check=True)
    fresh = ["--reinstall-package", "runopsy-replay"] * (peer == "ours")
    if fresh or not installed.exists() or installed.read_text() != " ".join(wanted):
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "-p", folder, *fresh, *wanted], check=True)
    installed.write_text(" ".join(wanted))
    return str(folder / "bin/python")


@contextlib.contextmanager
def talking_world():
    """Replies are 1.1 kB of unique text. A request that says `slowly` is streamed over a tenth of a second."""
    world, rng = World(), random.Random(1)

    def brain(request):
        world.model_requests.clear()
        if "Use tools." in str(request["messages"][0]):
            world.pause = 0
            return [("read_page", {"number": len(request["messages"])})]
        world.pause = 0.02 * ("slowly" in str(request["messages"][0]))
        return " ".join(
            "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(4 if world.pause else 160)
        )

    world.brain = brain
    yield world
    world.stop()


def best_time(argv, rounds=7, **options):
    def once():
        began = time.perf_counter()
        subprocess.run(argv, check=True, **options)
        return time.perf_counter() - began

    return min(once() for _ in range(rounds))


def run_python(python, world, folder, *words):
    env = {
        **os.environ,
        "WORLD": world.url,
        "PYTHONPATH": str(ROOT / "benchmarks/peers"),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    done = subprocess.run(
        [python, *map(str, words)],
        cwd=folder,
        env=env,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        timeout=900,
    )
    if done.returncode > 0:
        raise RuntimeError(f"{words} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1]) if done.stdout and not done.returncode else None


def jobs(peer, world, *names):
    """Do jobs of `work.py` in one new folder. Returns the last one's result, and the note that is left there."""
    with tempfile.TemporaryDirectory() as folder:
        results = [run_python(environment(peer), world, folder, WORK, peer, name) for name in names]
        return results[-1], note_in(folder)


def note_in(folder):
    note = Path(folder, "note.txt")
    return note.exists() and note.read_text()


def tool_call_costs(peer, world):
    """Microseconds for a call; and with its share of what the calls add to ending the recording."""
    busy, idle = jobs(peer, world, "tool_call")[0], jobs(peer, world, "no_tool_call")[0]
    later = max(0, busy["ending"] - idle["ending"]) / busy["calls"]
    return {"tool_call": 1e6 * busy["each"], "stored": 1e6 * (busy["each"] + later)}


def fork_effects(world, record_and_fork):
    """What the fork did beyond the recording. `record_and_fork` returns the note that it left."""
    said, brain = [], world.brain
    world.ledger.clear()
    world.brain = lambda request: said.append(brain(request)) or said[-1]
    note = record_and_fork()
    world.brain = brain
    return {"charges": len(world.ledger) - 1, "changed": note != f"{said[0][:20]}lost"}


def measure(peer, world):
    python, source = environment(peer), (ROOT / f"benchmarks/peers/with_{peer}.py").read_text()
    functions = {node.name: node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)}
    # Importing our package alone loads nothing, so the first decorator is counted with it.
    start = f"import {PEERS[peer][0]}" + "; runopsy_replay.tool(len)" * (peer == "ours")
    row = {
        "conversation": jobs(peer, world, "conversation")[0],
        "stream": jobs(peer, world, "stream")[0],
        "start": 1e3 * (best_time([python, "-c", start]) - best_time([python, "-c", ""])),
        "survived": jobs(peer, world, "killed", "survived")[0],
    }
    if "CALLS" in source:
        row |= tool_call_costs(peer, world)
    if "record_and_fork" in functions:
        row |= fork_effects(world, lambda: jobs(peer, world, "fork")[1]) | {"statements": statements(functions)}
    return row


def statements(functions):
    """Statements and decorators in `record_and_fork` and the functions of its module that it uses."""
    used, waiting = set(), ["record_and_fork"]
    while waiting:
        used.add(name := waiting.pop())
        waiting += {
            node.id for node in ast.walk(functions[name]) if isinstance(node, ast.Name)
        } & functions.keys() - used
    nodes = [node for name in used for node in ast.walk(functions[name])]
    return sum(isinstance(node, ast.stmt) + len(getattr(node, "decorator_list", ())) for node in nodes) - 1


def markdown(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def peer_table(results):
    def cell(value):
        if value is None or isinstance(value, bool | str):
            return {None: "-", True: "yes", False: "no"}.get(value, value)
        return f"{value:,.0f}" if isinstance(value, int) or value >= 10 else f"{value:.2g}"

    rows = [(name_of(peer), *(cell(row.get(key)) for key in COLUMNS)) for peer, row in results.items()]
    return markdown(("", *COLUMNS.values()), rows)
