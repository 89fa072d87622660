"""A throw-away Postgres from the installed binaries, which listens only on a socket in a private folder."""

import contextlib
import glob
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from typing import Any

from runopsy_adapter.objects.arguments import Keywords
from runopsy_core.errors import RunopsyError
from runopsy_core.files.scratch import make_scratch
from runopsy_core.processes.running import run_process, start_process

_PLACES = ["/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/opt/homebrew/opt/postgresql*/bin"]
_PLACES += ["/usr/local/opt/postgresql*/bin"]
_WATCH = """
"$0" -D data -F -h "" -k "$PWD" -p 5432 -c shared_buffers=16MB >log 2>&1 &
read _; kill -QUIT $!; wait; rm -rf "$PWD"
"""
"""The server ends, and its folder goes, when our end of the pipe closes: also if we are killed."""


def find_binaries() -> str:
    installed = sorted(path for place in _PLACES for path in glob.glob(f"{place}/initdb"))
    found = shutil.which("initdb") or (installed[-1] if installed else None)
    if found is None:
        raise RunopsyError(
            "These rows need Postgres, and no initdb is installed; install it, or give the URL of an empty database."
        )
    return os.path.dirname(os.path.realpath(found))


@contextlib.contextmanager
def throwaway_postgres() -> Iterator[dict[str, str]]:
    """How to connect to an empty database, as an owner who is no superuser."""
    binaries = find_binaries()
    folder = str(make_scratch("postgres"))
    options: Keywords = {"cwd": folder, "env": {"PATH": os.defpath, "LC_ALL": "C"}}
    try:
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        create = [f"{binaries}/initdb", "-D", "data", "-A", "trust", "-U", "postgres", "--no-sync", "-E", "UTF8"]
        if (made := run_process(create, capture_errors=True, **options)).exit_code:
            raise RunopsyError(f"initdb failed ({made.stderr.strip()}); give the URL of an empty database instead.")
        watch = ["sh", "-c", _WATCH, f"{binaries}/postgres"]
        with start_process(watch, stdin=subprocess.PIPE, **options):
            login = {"host": folder, "port": "5432", "dbname": "postgres"}
            with _connect_when_ready({**login, "user": "postgres"}) as admin:
                admin.execute("CREATE ROLE scratch LOGIN; ALTER DATABASE postgres OWNER TO scratch")
                admin.execute("ALTER SCHEMA public OWNER TO scratch")
            yield {**login, "user": "scratch"}
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _connect_when_ready(login: Keywords) -> Any:
    import psycopg

    deadline = time.monotonic() + 60
    while True:
        try:
            return psycopg.connect(**login, autocommit=True)
        except psycopg.OperationalError as error:
            if time.monotonic() > deadline:
                raise RunopsyError(f"Postgres did not start ({error}); give the URL of an empty database.") from None
            time.sleep(0.03)
