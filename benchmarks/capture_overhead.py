"""What tail capture adds to a healthy request that makes three queries and one HTTP call.

    python benchmarks/capture_overhead.py [ROUNDS] [UPSTREAM_MS...]

Two uvicorn servers run one FastAPI application on one Postgres. One has the middleware; the other never
imports runopsy. They take requests in turn, so that both meet the same noise.
"""

import contextlib
import http.client
import os
import socket
import statistics
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def create_app():
    import httpx
    import psycopg
    from fastapi import FastAPI

    app, outside = FastAPI(), httpx.Client(verify=False)
    database = psycopg.connect(os.environ["DATABASE"], autocommit=True)
    if os.environ["CAPTURE"]:
        import runopsy_replay as rr

        app.add_middleware(rr.CaptureASGI, capture=rr.Capture(os.environ["CAPTURE"]))

    @app.get("/cpu")
    async def cpu():
        return time.process_time()

    @app.get("/orders/{number}")
    def order(number: int):
        row = database.execute("SELECT * FROM orders WHERE id = %s", [number]).fetchone()
        others = database.execute("SELECT id, cents FROM orders WHERE customer = %s LIMIT 5", [row[1]]).fetchall()
        total = database.execute("SELECT sum(cents) FROM orders WHERE customer = %s", [row[1]]).fetchone()
        return {"order": row, "others": others, "total": total, "rate": outside.get(os.environ["UPSTREAM"]).json()}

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
            database.execute(
                "CREATE TABLE orders AS SELECT id, id % 100 AS customer, id AS cents, 'new' AS status, now() AS made"
                " FROM generate_series(1, 1000) id; CREATE INDEX ON orders (id); CREATE INDEX ON orders (customer)"
            )
        upstream = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Upstream))
        threading.Thread(target=upstream.serve_forever, daemon=True).start()
        env = {**os.environ, "DATABASE": address, "UPSTREAM": f"http://127.0.0.1:{upstream.server_port}/rate"}
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        servers = [start(stack, {**env, "CAPTURE": to}) for to in ("", folder)]
        measure(servers, 50)
        for delay in delays or ("0", "5", "10", "50"):
            Upstream.delay = float(delay) / 1000
            for what, (plain, captured) in measure(servers, int(rounds)).items():
                figures = f"{plain * 1000:.2f} ms -> {captured * 1000:.2f} ms ({captured / plain - 1:+.1%})"
                print(f"upstream {delay} ms, {what}: {figures}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
