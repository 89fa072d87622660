"""How much memory capture holds with 200 requests in flight, seen from outside: `python benchmarks/capture_memory.py`.

Each request makes queries and HTTP calls, far more than the cap lets us keep, and then waits for the others.
The figure is the server's resident memory at that moment, less that of the same server without capture.
"""

import asyncio
import contextlib
import gc
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

REQUESTS, CAP = 200, 16 << 20
WORKLOADS = {"many small calls": (60, 1, 10), "few large calls": (4, 500, 100_000)}
"""Rounds in a request; rows of each query; bytes of each reply."""


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


async def serve(database_url, upstream, folder, rounds, rows):
    """Prints how far memory has grown when every request has made its calls."""
    import httpx
    import psycopg

    import runopsy_replay as rr

    database, outside = psycopg.connect(database_url, autocommit=True), httpx.Client(verify=False)
    sizes = []

    async def app(scope, receive, send):
        for number in range(int(rounds)):
            database.execute("SELECT n, md5(n::text) FROM generate_series(%s::int, %s) n", [number, number + int(rows)])
            outside.get(upstream)
        if await scope["together"].wait() == 0:
            sizes.append(resident_bytes())
        await scope["together"].wait()

    capture = rr.Capture(folder or tempfile.gettempdir(), max_process_bytes=CAP)
    served = rr.CaptureASGI(app, capture) if folder else app
    for count in (1, REQUESTS):
        scope = {"type": "http", "together": asyncio.Barrier(count)}
        await asyncio.gather(*(served(scope, None, None) for _ in range(count)))
    print(sizes[1] - sizes[0], capture.budget.peak)


def main():
    import psycopg

    from runopsy_replay.databases.postgres_server import throwaway_postgres
    from tests.support.world import World

    with contextlib.ExitStack() as stack:
        address, world = psycopg.conninfo.make_conninfo(**stack.enter_context(throwaway_postgres())), World()
        stack.callback(world.stop)
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        for name, (rounds, rows, size) in WORKLOADS.items():
            world.reads["/reply"] = "x" * size
            commands = (
                [sys.executable, __file__, address, f"{world.url}/reply", to, rounds, rows] for to in ("", folder)
            )
            (plain, _), (captured, counted) = (
                map(int, subprocess.check_output(list(map(str, command))).split()) for command in commands
            )
            print(
                f"{name}: {(captured - plain) / 2**20:.1f} MiB more, counted as {counted / 2**20:.1f}; cap {CAP >> 20}"
            )


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:])) if sys.argv[1:] else main()
