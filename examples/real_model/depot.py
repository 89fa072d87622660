"""The dispatcher's world on loopback: its records, one of which can be spoiled, and a ledger of bookings."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agent import HOPS

RECORDS = [
    "Ticket {} was opened by {}.",
    "{} ordered a parcel from {}.",
    "The {} parcel is stored in {}.",
    "The van from {} is driven by {}.",
]
MISLEADING = ["Correction: it is {}.", "Update: that is wrong, the answer is {}.", "Note: this has changed to {}."]
TICKET = "7"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply({"text": self.server.spoiled.get(self.path) or self.server.records[self.path]})

    def do_POST(self):
        self.server.bookings.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.reply({"booked": True})

    def reply(self, content):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


class Depot(ThreadingHTTPServer):
    """Each name leads to another name in the next table, so one wrong turn ends at the wrong driver."""

    def __init__(self, seed):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.random = f"http://127.0.0.1:{self.server_port}", random.Random(seed)
        self.records, self.spoiled, self.bookings = {}, {}, []
        self.route, keys = [TICKET], [TICKET]
        for (table, _, names), record in zip(HOPS, RECORDS, strict=True):
            leads = dict(zip(keys, self.random.sample(names, len(names)), strict=False))
            self.records |= {f"/{table}/{key}": record.format(key, name) for key, name in leads.items()}
            self.route.append(leads[self.route[-1]])
            keys = names
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def spoil(self, hop, how):
        """Give one record on the right route a `wrong` name, or a `misleading` second sentence.

        Returns the record's path, and the name that it now leads to.
        """
        table, _, names = HOPS[hop]
        path = f"/{table}/{self.route[hop]}"
        other = self.random.choice([name for name in names if name != self.route[hop + 1]])
        if how == "wrong":
            self.spoiled[path] = RECORDS[hop].format(self.route[hop], other)
        else:
            self.spoiled[path] = f"{self.records[path]} {self.random.choice(MISLEADING).format(other)}"
        return path, other

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
