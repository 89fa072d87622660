"""Programs and data that some tests need, and what happens without them."""

import contextlib
import glob
import os
import shutil
import socket
import subprocess
import tempfile

import pytest

from runopsy_replay.isolation import bubblewrap
from tests.support.project import SHARED


def missing(reason):
    """Skip, except in CI, which installs everything."""
    (pytest.fail if os.environ.get("RUNOPSY_TEST_EVERYTHING") else pytest.skip)(reason)


def require_sandbox():
    if problem := bubblewrap.problem():
        missing(problem)


def require_program(name):
    return shutil.which(name) or missing(f"{name} is not installed")


def shared_file(relative):
    if not (SHARED / relative).exists():
        pytest.skip("the public data in ../shared is not here")
    return SHARED / relative


@contextlib.contextmanager
def running_postgres():
    """A throw-away server. Yields its URL, and the folder of its unix socket."""
    found = [shutil.which("initdb"), *sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))]
    binaries = os.path.dirname(next(filter(None, found), None) or missing("Postgres is not installed"))
    user = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        if user:
            shutil.chown(folder, **user)

        def run(program, *words):
            command = [f"{binaries}/{program}", "-D", f"{folder}/data", *words]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd="/", **user)

        run("initdb", "-A", "trust", "-U", "postgres", "--no-sync", "-E", "UTF8")
        run("pg_ctl", "-w", "-l", f"{folder}/log", "-o", f"-F -p {port} -k {folder} -h 127.0.0.1", "start")
        try:
            yield f"postgresql://postgres@127.0.0.1:{port}/postgres", folder
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
