"""Runs `runopsy` in a new process that has its modules loaded already. Loading them is most of the suite's time."""

import atexit
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMANDS = ("plan", "apply", "verify", "show", "diff", "runs", "tools", "check", "replay", "pack", "repro", "blame")
"""The others, and any call with options of its own, start cold."""
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [__name__, "runopsy_replay.cli.main", "runopsy_replay.opening"]
    + [f"runopsy_replay.cli.{name}_command" for name in COMMANDS]
)


def run(words, folder, env, timeout):
    with tempfile.TemporaryDirectory() as outputs:
        process = _context.Process(target=_main, args=(words, folder, env, outputs))
        process.start()
        process.join(timeout)
        if process.exitcode is None:
            process.kill()
            raise subprocess.TimeoutExpired(words, timeout)
        return subprocess.CompletedProcess(words, process.exitcode, *(Path(outputs, n).read_text() for n in "12"))


def _main(words, folder, env, outputs):
    from runopsy_replay.cli.main import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    tempfile.tempdir = None
    sys.argv = ["runopsy", *words]
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number in (1, 2):
        os.dup2(os.open(f"{outputs}/{number}", os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    try:
        sys.exit(main(words))
    finally:
        atexit._run_exitfuncs()
