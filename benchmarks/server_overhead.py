"""What `runopsy record` adds to a server's requests that call no model: time, and memory after many of them.

    python -m benchmarks.server_overhead [REQUESTS]

Two uvicorn servers run one FastAPI application, and one of them is recorded. They take requests in turn, so that both
meet the same noise.
"""

import contextlib
import http.client
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

APPLICATION = """
from fastapi import FastAPI

app = FastAPI()

@app.get("/orders/{number}")
def order(number: int):
    return {"number": number, "status": "new"}
"""


@contextlib.contextmanager
def serving(folder, *before):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    argv = [*before, sys.executable, "-m", "uvicorn", "app:app", "--port", str(port), "--no-access-log"]
    environment = {**os.environ, "HOME": f"{folder}/home"}
    with subprocess.Popen(
        argv, cwd=folder, env=environment, stderr=subprocess.DEVNULL, start_new_session=True
    ) as server:
        try:
            connection = http.client.HTTPConnection("127.0.0.1", port)
            while server.poll() is None and connection.sock is None:
                with contextlib.suppress(ConnectionRefusedError):
                    time.sleep(0.1)
                    connection.connect()
            yield connection, psutil.Process(server.pid)
        finally:
            os.killpg(server.pid, signal.SIGINT)


def timed(connection):
    began = time.perf_counter()
    connection.request("GET", "/orders/42")
    connection.getresponse().read()
    return time.perf_counter() - began


def measure(requests=10_000):
    """The median seconds of a plain request and of a recorded one, and the bytes that the recorded server grew by."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "app.py").write_text(APPLICATION)
        recording = (sys.executable, "-m", "runopsy_replay", "record", "--")
        with serving(folder, *recording) as (recorded, command), serving(folder) as (plain, _):

            def rounds(count):
                return [(timed(plain), timed(recorded)) for _ in range(count)]

            def memory():
                return sum(process.memory_info().rss for process in (command, *command.children()))

            rounds(500)
            before, times = memory(), rounds(requests)
            return *map(statistics.median, zip(*times, strict=True)), memory() - before


if __name__ == "__main__":
    plain, recorded, growth = measure(*map(int, sys.argv[1:]))
    print(f"{plain * 1e6:.0f} µs plain, {recorded / plain - 1:+.1%} recorded, and {growth / 1e6:+.2f} MB of memory")
