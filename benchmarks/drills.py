"""Twenty hosted drills at once, beside one alone: `python -m benchmarks.drills`.

Each has its own service and its own number to keep. One fills its memory and one its disk, and then the server is
killed with a last session running.
"""

import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from tests.support.drills import Server, alive, eventually

SESSIONS = 20
ASK_SERVICE = "python -c 'import urllib.request as u; print(u.urlopen(\"http://127.0.0.1:8080/settings\").read())'"
HOG = "python -c 'import time; kept = b\"x\" * 90_000_000; time.sleep(60)'"


def echo_seconds(shell):
    """How long a typed key takes to come back."""
    shell.delaybeforesend, times = None, []
    for _ in range(50):
        began = time.monotonic()
        shell.send("#")
        shell.expect_exact("#")
        times.append(time.monotonic() - began)
    shell.sendcontrol("u")
    return statistics.median(times)


def megabytes(server):
    return sum(process.memory_full_info().pss for process in alive(server.processes())) / 1e6


def repair(shell, number):
    assert shell.ask("cat mine /tmp/mine").split() == [str(number)] * 2
    assert f'"unit": {100 + number}' in shell.ask(ASK_SERVICE)
    shell.sendline(f"sed -i s/{100 + number}/1/ settings.json && restart-services; exit")
    return shell.finish()[0] == 0


def measure(server, pool):
    def begin(number):
        shell = server.create("stock-service", variant="wrong-unit").connect()
        shell.ask(f"echo {number} | tee mine /tmp/mine; sed -i s/12/{100 + number}/ settings.json; restart-services")
        return shell

    shells = [begin(0)]
    alone = echo_seconds(shells[0]), megabytes(server)
    shells += [begin(number) for number in range(1, SESSIONS)]
    together = echo_seconds(shells[0]), megabytes(server)
    assert "was killed" in shells[1].ask(f"{HOG}; sleep 1")
    assert "No space left" in shells[2].ask("head -c 20000000 /dev/zero > big")
    others = [number for number in range(SESSIONS) if number != 2]
    passed = sum(pool.map(lambda number: repair(shells[number], number), others))
    processes = server.processes()
    psutil.Process(server.process.pid).kill()
    eventually(lambda: not alive(processes), seconds=10)
    print(f"{passed} of the {len(others)} sessions with room on their disk kept their own state and passed.")
    print(f"After kill -9 of the server, none of the last session's {len(processes)} processes is left.")
    print(f"Echo of a key: {alone[0] * 1e3:.1f} ms alone, {together[0] / alone[0]:.1f}× that with {SESSIONS} open.")
    print(f"Memory: {alone[1]:.0f} MB for one, {together[1] / alone[1]:.1f}× that for {SESSIONS}.")


def main():
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(4) as pool:
        server = Server(Path(folder), dict(os.environ), "--max-memory", "80MB", "--max-disk", "10MB")
        try:
            measure(server, pool)
        finally:
            server.stop()


if __name__ == "__main__":
    main()
