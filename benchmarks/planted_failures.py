"""Twenty failures planted in three public packages: django-wiki, I Hate Money and FastAPI Users.

    python benchmarks/planted_failures.py wiki      # or money, or users

Run it with the Python of a throw-away environment that has this project and what `installed/NAME_app.py` names, copied
and not linked: it edits the installed package, and puts it back. A failure is one line, put before the last statement
of a function. Its fix is to take that line out.
"""

import ast
import contextlib
import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import requests

from runopsy_replay.bundles import archive
from runopsy_replay.bundles.reproducing import Reproducer
from runopsy_replay.databases.postgres_server import throwaway_postgres

INSTALLED = Path(sysconfig.get_paths()["purelib"])


@contextlib.contextmanager
def planted(file, function, line):
    path = INSTALLED / file
    source = path.read_text()
    node = ast.parse(source)
    for name in function.split("."):
        node = [it for it in ast.walk(node) if getattr(it, "name", None) == name][-1]
    last, lines = node.body[-1], source.splitlines(keepends=True)
    lines.insert(last.lineno - 1, f"{' ' * last.col_offset}{line}\n")
    path.write_text("".join(lines))
    try:
        yield
    finally:
        path.write_text(source)


def capture(name, scenario, failure, home, env):
    with socket.create_server(("127.0.0.1", 0)) as listener, open(home.parent / "log", "w") as log:
        number, url = listener.fileno(), f"http://127.0.0.1:{listener.getsockname()[1]}"
        command = [sys.executable, "-m", *scenario.SERVER.format(number).split(), f"{name}_app:app"]
        with subprocess.Popen(command, cwd=home, env=env, pass_fds=[number], stdout=log, stderr=log) as server:
            try:
                status = scenario.send(requests.Session(), url, *failure[3:]).status_code
                deadline = time.monotonic() + 30 * (status == 500)
                while not list(home.glob("bundles/*.repro")) and time.monotonic() < deadline:
                    time.sleep(0.2)
            finally:
                server.terminate()
    if status != 500:
        sys.exit(f"{failure[1]} answered {status}, and did not fail:\n{(home.parent / 'log').read_text()[-2000:]}")
    return next(map(archive.read, home.glob("bundles/*.repro")), None)


def main(name, *chosen):
    folder = Path(__file__).with_name("installed")
    spec = importlib.util.spec_from_file_location(name, folder / f"{name}_failures.py")
    spec.loader.exec_module(scenario := importlib.util.module_from_spec(spec))
    failures = [failure for failure in scenario.FAILURES if not chosen or failure[1] in chosen]
    good = 0
    with tempfile.TemporaryDirectory(prefix="planted-") as scratch, throwaway_postgres() as login:
        (home := Path(scratch, "site")).mkdir()
        shutil.copy(folder / f"{name}_app.py", home)
        env = {**os.environ, "PGHOST": login["host"], "PGUSER": login["user"], "SECRET_KEY": os.urandom(24).hex()}
        env["HOME"] = scratch
        subprocess.run([sys.executable, f"{name}_app.py"], cwd=home, env=env, check=True)
        with Reproducer(home) as bench:
            for failure in failures:
                with planted(*failure[:3]):
                    bundle = capture(name, scenario, failure, home, env)
                    before = bundle and bench.reproduce(bundle)
                after = bundle and bench.reproduce(bundle)
                verdicts = (before.verdict, after.verdict) if bundle else ("no bundle",)
                good += (is_good := verdicts == ("reproduced", "passed"))
                print(failure[1], *verdicts, flush=True)
                if bundle and not is_good:
                    wrong = after if before.verdict == "reproduced" else before
                    print(f"    {wrong.reason}\n{wrong.errors[-1500:]}", flush=True)
                shutil.rmtree(home / "bundles", ignore_errors=True)
    print(f"{good} of {len(failures)} reproduce, and pass after their fix")


if __name__ == "__main__":
    main(*sys.argv[1:])
