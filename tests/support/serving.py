"""A server or a worker under `runopsy record`, left running while a test is its client."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(is_true, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := is_true()):
        assert time.monotonic() < deadline, f"never saw {what}"
        time.sleep(0.05)
    return found


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(project, *argv, port=None):
    """Yields the process, whose `log` is the file that it prints to. It is ended as Ctrl-C would."""
    log = project.folder.parent / f"log-{time.monotonic_ns()}"
    with open(log, "w") as output:
        options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, "start_new_session": True}
        process = subprocess.Popen(list(map(str, argv)), cwd=project.folder, env=project.env, **options)
    process.log = log
    try:
        if port:
            wait_until(lambda: process.poll() is not None or is_listening(port), "the server listen")
        yield process
    finally:
        for number, seconds in ((signal.SIGINT, 15), (signal.SIGKILL, 5)):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(seconds)
        print(log.read_text()[-3000:])


def recording(project, *argv, port=None):
    return running(project, sys.executable, "-m", "runopsy_replay", "record", "--", *argv, port=port)


def own_runs(project, count):
    """The runs of requests and jobs, oldest first, once this many have ended."""

    def ended():
        found = [
            run
            for run in project.store.summaries()
            if run.kind == "agent" or (run.title.startswith("POST /") and not run.parent)
        ]
        return len(found) >= count and all(run.status != "running" for run in found) and found

    return [project.load(run.id) for run in reversed(wait_until(ended, f"{count} finished runs"))]
