"""Adds up the queue. It keeps its place in memory, and reads the queue from the start when it is restarted."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

state = {"position": 0, "total": 0, "error": None}


def work():
    for line in Path("queue.jsonl").read_text().splitlines()[state["position"] :]:
        try:
            state["total"] += json.loads(line)["cents"]
        except (ValueError, KeyError) as error:
            state["error"] = repr(error)
            break
        state["position"] += 1


class Worker(BaseHTTPRequestHandler):
    def do_GET(self):
        work()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(state).encode())

    def do_POST(self):
        work()
        state["position"] += self.path == "/skip"
        self.do_GET()


HTTPServer(("127.0.0.1", 8081), Worker).serve_forever()
