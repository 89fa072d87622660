"""What tail capture adds to a healthy request that makes three queries and one HTTP call.

    python benchmarks/capture_overhead.py [ROUNDS] [UPSTREAM_MS...]
    DRIVER=asyncpg python benchmarks/capture_overhead.py    # or psycopg2, aiosqlite, redis; the default is psycopg

Two uvicorn servers run one FastAPI application on one Postgres. One has the middleware; the other never
imports runopsy. They take requests in turn, so that both meet the same noise.
"""

import contextlib
import http.client
import importlib
import os
import socket
import sqlite3
import statistics
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DRIVER = os.environ.get("DRIVER", "psycopg")
ORDERS = [(number, number % 100, number, "new", "2025-01-02 03:04:05+00") for number in range(1, 1001)]
SCHEMA = """CREATE TABLE orders (id int PRIMARY KEY, customer int, cents int, status text, made timestamptz);
CREATE INDEX by_customer ON orders (customer)"""


async def connect(stack):
    """A function from a statement and its one parameter to rows. Redis is asked for a hash each time."""
    library, address = importlib.import_module(DRIVER), os.environ["DATABASE"]
    if DRIVER == "asyncpg":
        database = await library.connect(
            **dict(pair.replace("dbname", "database").split("=") for pair in address.split())
        )
        return lambda sql, value: database.fetch(sql.replace("%s", "$1"), value)
    if DRIVER == "aiosqlite":
        database = await stack.enter_async_context(library.connect(os.environ["FILE"]))
        return lambda sql, value: database.execute_fetchall(sql.replace("%s", "?"), [value])
    if DRIVER == "redis":
        database = library.Redis(unix_socket_path=os.environ["FILE"])
        database.hset("order", mapping=dict(enumerate(ORDERS[0])))
    else:
        database = library.connect(address)
        database.autocommit = True

    async def rows(sql, value):
        if DRIVER == "redis":
            return [list(database.hgetall("order").values())]
        with database.cursor() as cursor:
            cursor.execute(sql, [value])
            return cursor.fetchall()

    return rows


def create_app():
    import httpx
    from fastapi import FastAPI

    @contextlib.asynccontextmanager
    async def lifespan(app):
        async with contextlib.AsyncExitStack() as stack:
            app.state.rows = await connect(stack)
            yield

    app, outside = FastAPI(lifespan=lifespan), httpx.Client(verify=False)
    if os.environ["CAPTURE"]:
        import runopsy_replay as rr

        app.add_middleware(rr.CaptureASGI, capture=rr.Capture(os.environ["CAPTURE"]))

    @app.get("/cpu")
    async def cpu():
        return time.process_time()

    @app.get("/orders/{number}")
    async def order(number: int):
        (row,) = await app.state.rows("SELECT * FROM orders WHERE id = %s", number)
        others = await app.state.rows("SELECT id, cents FROM orders WHERE customer = %s LIMIT 5", row[1])
        (total,) = await app.state.rows("SELECT sum(cents) FROM orders WHERE customer = %s", row[1])
        found = {"order": list(row), "others": list(map(list, others)), "total": list(total)}
        return {**found, "rate": outside.get(os.environ["UPSTREAM"]).json()}

    return app


class Upstream(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, wbufsize, delay = "HTTP/1.1", True, -1, 0.0

    def do_GET(self):
        time.sleep(self.delay)
        self.send_response(200)
        self.send_header("Content-Length", "13")
        self.end_headers()
        self.wfile.write(b'{"rate":1.25}')

    def log_message(self, *args):
        pass


def start(stack, env):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "--factory", "capture_overhead:create_app", "--no-access-log"]
        command += ["--log-level", "warning", "--timeout-keep-alive", "600", "--fd", str(listener.fileno())]
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = subprocess.Popen(
            command, cwd=os.path.dirname(os.path.abspath(__file__)), env=env, pass_fds=[listener.fileno()]
        )
        stack.callback(server.wait)
        stack.callback(server.terminate)
        return stack.enter_context(contextlib.closing(http.client.HTTPConnection(*listener.getsockname())))


def get(connection, path):
    connection.request("GET", path)
    response = connection.getresponse()
    assert response.status == 200
    return response.read()


def measure(servers, rounds):
    times, before = ([], []), [float(get(server, "/cpu")) for server in servers]
    for number in range(rounds):
        for side in (0, 1) if number % 2 else (1, 0):
            began = time.perf_counter()
            get(servers[side], f"/orders/{number % 1000 + 1}")
            times[side].append(time.perf_counter() - began)
    spent = [(float(get(server, "/cpu")) - start) / rounds for server, start in zip(servers, before, strict=True)]
    return {"median latency": [statistics.median(side) for side in times], "server CPU": spent}


def main(rounds="1000", *delays):
    import tempfile

    import psycopg

    from runopsy_replay.databases.postgres_server import throwaway_postgres

    with contextlib.ExitStack() as stack:
        address = psycopg.conninfo.make_conninfo(**stack.enter_context(throwaway_postgres()))
        with psycopg.connect(address) as database:
            database.execute(SCHEMA).executemany("INSERT INTO orders VALUES (%s, %s, %s, %s, %s)", ORDERS)
        upstream = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Upstream))
        threading.Thread(target=upstream.serve_forever, daemon=True).start()
        env = {**os.environ, "DATABASE": address, "UPSTREAM": f"http://127.0.0.1:{upstream.server_port}/rate"}
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        env["FILE"] = f"{folder}/data"
        if DRIVER == "redis":
            command = ["redis-server", "--port", "0", "--unixsocket", env["FILE"], "--save", ""]
            stack.callback(stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL)).terminate)
        else:
            with contextlib.closing(sqlite3.connect(env["FILE"])) as file, file:
                file.executescript(SCHEMA).executemany("INSERT INTO orders VALUES (?, ?, ?, ?, ?)", ORDERS)
        servers = [start(stack, {**env, "CAPTURE": to}) for to in ("", folder)]
        measure(servers, 50)
        for delay in delays or ("0", "5", "10", "50"):
            Upstream.delay = float(delay) / 1000
            for what, (plain, captured) in measure(servers, int(rounds)).items():
                figures = f"{plain * 1000:.2f} ms -> {captured * 1000:.2f} ms ({captured / plain - 1:+.1%})"
                print(f"upstream {delay} ms, {what}: {figures}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
