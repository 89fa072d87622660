"""`make bench`: prints the tables of docs/performance.md. Name peers to run only those."""

import sys
import tempfile

from benchmarks.gateway import gateway_table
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
)


def target_rows(world, peers):
    python = environment("ours")

    def cost(job, size):
        with tempfile.TemporaryDirectory() as folder:
            return run_python(python, world, folder, ROOT / "benchmarks/own_costs.py", job, size)

    def row(work, found, target, met, growth=None):
        return work, found, target, "yes" if met else "**no**", "-" if growth is None else f"{growth:.1f}×"

    (call, floor), (many, _) = cost("tool_call", 20_000), cost("tool_call", 200_000)
    fastest = min(
        (found["tool_call"] for peer, found in peers.items() if peer != "ours" and found["tool_call"]), default=0
    )
    met = call <= 7 * floor and peers["ours"]["tool_call"] < fastest
    yield row(
        "a small `read` call",
        f"{call * 1e6:.1f} µs, {call / floor:.1f}× the floor",
        "below every peer; 7× two orjson lines",
        met,
        10 * many / call,
    )

    (recorded, plain), (late, _) = cost("model_call", 200), cost("model_call", 2000)
    found = f"{recorded / plain - 1:+.0%} ({recorded * 1e3:.1f} ms against {plain * 1e3:.1f})"
    yield row("a model call at turn 200", found, "+10%", recorded <= 1.1 * plain, late / recorded)

    finding, whole = cost("wire_tools", 200)
    found = f"{finding / (whole - finding):+.1%} ({finding * 1e3:.2f} ms)"
    yield row("finding a tool on the wire at turn 200", found, "+2%", finding <= 0.02 * (whole - finding))

    recorded, plain = cost("first_token", 0)
    yield row("first streamed token", f"{(recorded - plain) * 1e3:+.1f} ms", "+2 ms", recorded - plain <= 0.002)

    small, double, large = (cost("store", turns) for turns in (200, 400, 2000))
    found = f"{small:.2f} MB; {double / small:.2f}× at 400"
    yield row("store after 200 turns", found, "0.6 MB; 2.2×", small <= 0.6 and double <= 2.2 * small, large / small)

    short, long, memory = cost("plan", 10_000)
    with tempfile.TemporaryDirectory() as folder:
        theirs = run_python(
            environment("runopsy"), world, folder, "-c", "import with_runopsy as p; print(p.planning_seconds(10_000))"
        )
    found = f"{short:.2f} s, {theirs / short:.0f}× faster; 100,000 in {long:.1f} s and {memory:.0f} MB"
    met = theirs >= 30 * short and long <= 12 * short and memory < 500
    yield row("load and plan 10,000 steps", found, "30× faster than runopsy; 12× that, 500 MB", met, long / short)

    (ours, git), (more, _) = cost("checkpoint", 10_000), cost("checkpoint", 100_000)
    yield row(
        "checkpoint of 10,000 files",
        f"{ours * 1e3:.0f} ms; git {git * 1e3:.0f} ms",
        "no slower than git",
        ours <= git,
        more / ours,
    )

    (forked, cold), (longer, _) = cost("fork", 1000), cost("fork", 10_000)
    found = f"cold start ({cold:.2f} s) + {forked - cold:.2f} s"
    yield row(
        "`apply` to the first live call, 1,000 steps",
        found,
        "cold start + 0.5 s",
        forked <= cold + 0.5,
        longer / forked,
    )

    programs = ("", "import runopsy_replay as rr; rr.tool(lambda: 1)", "from pydantic import BaseModel")
    bare, ours, pydantic = (best_time([python, "-c", program], 15) for program in programs)
    ratio = (ours - bare) / (pydantic - bare)
    yield row("import and a first decorator", f"{ratio:.2f}× pydantic's `BaseModel`", "1.5×", ratio <= 1.5)


def main():
    with talking_world() as world:
        peers = {peer: measure(peer, world) for peer in sys.argv[1:] or PEERS}
        print(peer_table(peers), end="\n\n", flush=True)
        if "ours" in peers:
            print(gateway_table(world), end="\n\n", flush=True)
            print(markdown(("work", "measured", "target", "met", "at 10× the size"), target_rows(world, peers)))


if __name__ == "__main__":
    main()
