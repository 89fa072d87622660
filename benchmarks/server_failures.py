"""Failures of signed-in requests on real servers: does each bundle reproduce, and pass after its fix?

Six bugs run on each stack of `servers/`, under gunicorn (two workers, preloaded) or uvicorn. The bundles are replayed
with the servers stopped and another secret key. Needs Postgres and Redis. Arguments choose stacks by a word of theirs.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from pathlib import Path

import redis
import requests
from werkzeug.security import generate_password_hash

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.servers.bugs import FIXES
from runopsy_replay.bundles import archive
from runopsy_replay.bundles.reproducing import Reproducer
from tests.sql.databases import Database, new_postgres
from tests.support.programs import running_postgres

STACKS = [
    ("django", "psycopg2", "db"),
    ("django", "psycopg", "signed_cookies"),
    ("django", "sqlite3", "db"),
    ("fastapi", "asyncpg", "jwt"),
    ("fastapi", "sqlalchemy+asyncpg", "cookie"),
    ("fastapi", "aiosqlite", "password"),
    ("fastapi", "sqlalchemy+aiosqlite", "jwt"),
    ("flask", "psycopg2", "cookie"),
    ("flask", "sqlalchemy+psycopg2", "token"),
]
EMAIL, PASSWORD, KEY = "maria.okafor@example.org", "correct horse 9", "9f2c1e7ab04d4c55a1e3b7d90c6f8e21"
SCHEMA = """
create table people (id integer primary key, email text unique, hashed text);
create table orders (id integer primary key, user_id int references people, cents int, note text, made timestamp);
create table lines (id integer primary key, order_id integer references orders, cents integer);
create table visits (user_id integer primary key, n integer);
create table coupons (code text primary key);
insert into people values (1, '{email}', '{hashed}'), (2, 'other@example.org', 'none');
insert into orders values (1, 1, 499, null, '2025-01-02 03:04:05'), (2, 1, 0, '', null), (3, 2, 5, 'not-ours', null);
insert into lines values (1, 1, 499);
insert into visits values (1, 2);
insert into coupons values ('WELCOME');
"""


@contextlib.contextmanager
def listening(command, **options):
    """Runs a server on a free port, which stands for `PORT` in its command."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([word.replace("PORT", str(port)) for word in command], **options) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield port
        finally:
            server.terminate()


def capture(stack, home, database, cache_port):
    """Returns every secret that the server and the client knew."""
    framework, driver, sign_in = stack
    hashed = generate_password_hash(PASSWORD)
    database.script(SCHEMA.format(email=EMAIL, hashed=hashed))
    env = {**os.environ, "DATABASE": database.address, "DRIVER": driver, "SIGN_IN": sign_in, "SECRET_KEY": KEY}
    env |= {"CACHE": f"redis://127.0.0.1:{cache_port}", "PYTHONDONTWRITEBYTECODE": "1", "HOME": str(home.parent)}
    if framework == "django":
        subprocess.run([sys.executable, "on_django.py", EMAIL, PASSWORD], cwd=home, env=env, check=True)
    server = "uvicorn --port PORT" if framework == "fastapi" else "gunicorn -w 2 --preload -b 127.0.0.1:PORT"
    command = [sys.executable, "-m", *server.split(), f"on_{framework}:app"]
    with open(home.parent / "log", "w") as log, listening(command, cwd=home, env=env, stdout=log, stderr=log) as port:
        client, url = requests.Session(), f"http://127.0.0.1:{port}"
        client.headers["connection"] = "close"
        token = client.post(f"{url}/login", json={"email": EMAIL, "password": PASSWORD}).json()["token"]
        client.headers.update({"x-csrftoken": token} if framework == "django" else {"authorization": f"Bearer {token}"})
        client.auth = (EMAIL, PASSWORD) if sign_in == "password" else None
        for name in FIXES:
            assert client.post(f"{url}/bugs/{name}", json={"order": 2, "coupon": "WELCOME"}).status_code == 500, name
        deadline = time.monotonic() + 60
        while len(list(home.glob("bundles/*.repro"))) < len(FIXES) and time.monotonic() < deadline:
            time.sleep(0.2)
    return [KEY, PASSWORD, EMAIL, hashed[-40:], token[-20:], "not-ours", *(it.value[-20:] for it in client.cookies)]


def judge(stack, home, secrets, totals):
    source = (home / "bugs.py").read_text()
    with Reproducer(home) as bench:
        for path in sorted(home.glob("bundles/*.repro")):
            bundle = archive.read(path)
            name = bundle.run.entry["kwargs"]["path"].rpartition("/")[2]
            with zipfile.ZipFile(path) as members:
                text = b"".join(map(members.read, members.namelist())).decode()
            leaked = [secret for secret in secrets if secret in text]
            before = bench.reproduce(bundle)
            (home / "bugs.py").write_text(source.replace(*FIXES[name], 1))
            after = bench.reproduce(bundle)
            (home / "bugs.py").write_text(source)
            is_good = (before.verdict, after.verdict) == ("reproduced", "passed")
            totals.update(good=is_good, untouched_passed=before.verdict == "passed", leaked=bool(leaked))
            detail = "" if is_good else f"\n    {before.reason}\n    {after.reason}"
            print(*stack, name, before.verdict, after.verdict, *leaked, detail, flush=True)


def main():
    stacks = [stack for stack in STACKS if not sys.argv[1:] or {*stack} & {*sys.argv[1:]}]
    totals, quiet = Counter(), {"stdout": subprocess.DEVNULL}
    cache = ["redis-server", "--bind", "127.0.0.1", "--port", "PORT", "--save", ""]
    with running_postgres() as (postgres, _), listening(cache, **quiet) as cache_port:
        redis.Redis("127.0.0.1", cache_port).set("basket:1", '{"items": []}')
        for stack in stacks:
            with tempfile.TemporaryDirectory(prefix="servers-") as folder:
                home = shutil.copytree(Path(__file__).with_name("servers"), Path(folder, "shop"))
                on_file = "sqlite" in stack[1]
                database = Database("sqlite", f"{folder}/shop.db") if on_file else new_postgres(postgres)
                secrets = capture(stack, home, database, cache_port)
                database.remove()
                os.environ["DATABASE"] = database.address
                judge(stack, home, secrets, totals)
    print(f"{totals['good']} of {len(stacks) * len(FIXES)} reproduce, and pass after their fix")
    print(f"{totals['untouched_passed']} pass with the code untouched; {totals['leaked']} hold a secret")


if __name__ == "__main__":
    main()
