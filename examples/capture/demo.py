"""Captures a failure on a "server", and reproduces it in another folder with the database and servers gone.

python examples/capture/demo.py fastapi|flask|agent [REPEATS]
"""

import contextlib
import datetime
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import requests

TODAY = datetime.date.today()
DATA = f"""
CREATE TABLE customers (id integer PRIMARY KEY, name text NOT NULL, email text UNIQUE);
CREATE TABLE invoices (id integer PRIMARY KEY, customer_id integer REFERENCES customers, cents integer,
                       currency text, due date, instalments integer, cancelled boolean);
INSERT INTO customers VALUES (1, 'Example One', 'one@example.com'), (2, 'Example Two', 'two@example.com');
INSERT INTO invoices VALUES (1, 1, 500, 'EUR', '{TODAY}', 1, false), (2, 2, 700, 'XTS', '2020-01-01', 0, false),
                            (3, 2, 900, 'XTS', '{TODAY}', 0, true), (4, 2, 300, 'XTS', '{TODAY}', 3, false);
"""


class Rates(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"EUR": {"volatile": False}, "XTS": {"volatile": True}}).encode())

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def database(kind, folder):
    if kind != "fastapi":
        with contextlib.closing(sqlite3.connect(folder / "live.db")) as connection:
            connection.executescript(DATA)
        yield str(folder / "live.db")
        return
    import psycopg

    from runopsy_replay.databases.postgres_server import throwaway_postgres

    with throwaway_postgres() as login:
        with psycopg.connect(**login) as connection:
            connection.execute(DATA)
        yield psycopg.conninfo.make_conninfo(**login)


def serve_and_fail(kind, folder, env):
    if kind == "agent":
        for customer in ("1", "2"):
            done = subprocess.run(
                [sys.executable, "invoices_agent.py", customer], cwd=folder, env=env, capture_output=True
            )
            print(f"customer {customer}: exit {done.returncode}")
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = ["uvicorn", "invoices_fastapi:app"] if kind == "fastapi" else ["flask", "--app", "invoices_flask", "run"]
    with open(folder / "log", "w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", *words, "--port", str(port)], cwd=folder, env=env, stdout=log, stderr=log
        )
    try:
        wait_until(lambda: is_listening(port), folder)
        for customer in (1, 2):
            print(
                f"customer {customer}:", requests.get(f"http://127.0.0.1:{port}/customers/{customer}/owed").status_code
            )
        wait_until(lambda: list(folder.glob("bundles/*.repro")), folder)
    finally:
        server.terminate()
        server.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, folder):
    deadline = time.monotonic() + 90
    while not condition():
        if time.monotonic() > deadline:
            sys.exit((folder / "log").read_text())
        time.sleep(0.1)


def repro(folder):
    command = [sys.executable, "-m", "runopsy_replay", "repro", "failure.repro", "--yes", "--json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    result = json.loads(done.stdout or "{}")
    if result.get("verdict") not in ("reproduced", "passed"):
        sys.exit(done.stdout + done.stderr)
    return result["verdict"]


def main(kind="flask", repeats="1"):
    source = Path(__file__).with_name(f"invoices_{kind}.py")
    with tempfile.TemporaryDirectory() as top:
        server, laptop = Path(top, "server"), Path(top, "laptop")
        for folder in (server, laptop):
            folder.mkdir()
            shutil.copy(source, folder)
        with ThreadingHTTPServer(("127.0.0.1", 0), Rates) as rates, database(kind, server) as address:
            threading.Thread(target=rates.serve_forever, daemon=True).start()
            variables = {"DATABASE_URL": address, "RATES_URL": f"http://127.0.0.1:{rates.server_port}"}
            serve_and_fail(kind, server, {**os.environ, **variables})
            rates.shutdown()
        (bundle,) = server.glob("bundles/*.repro")
        shutil.move(bundle, laptop / "failure.repro")
        shutil.rmtree(server)

        verdicts = [repro(laptop) for _ in range(int(repeats))]
        print(f"before the fix: reproduced {verdicts.count('reproduced')} of {repeats}")
        # The fix reads a column that the captured query never did.
        code = laptop / source.name
        code.write_text(code.read_text().replace("invoices WHERE", "invoices WHERE NOT cancelled AND"))
        print("after the fix:", repro(laptop))


if __name__ == "__main__":
    main(*sys.argv[1:])
