"""Serves app.py, holds 50 conversations with it at once, and opens a shell beside their recordings.

    python examples/conversations/week.py

The model and the shop are a scripted stand-in on loopback, which lasts until the shell ends.
"""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

CUSTOMERS = 50


def next_message(messages):
    system, last = messages[0]["content"], messages[-1]
    asked = [message["content"] for message in messages if message["role"] == "user"]
    called = [call["function"]["name"] for message in messages for call in message.get("tool_calls", ())]
    item = re.search(r"[Mm]y (\w+)", asked[0])
    if "billing" in system:
        return {"content": "It goes back to the card."}
    if last["role"] == "user" and len(asked) > 1:
        return {"content": f"You are welcome. That was about your {item[1]}."}
    if "broken" in asked[0] and not called:
        return _calling("issue_refund", item=item[1])
    if "ask_billing" not in called:
        return _calling("ask_billing", question="How is money paid back?")
    if "broken" in asked[0]:
        return {"content": f"Refunded. It takes {re.search(r'take (.+ days)', system)[1]}."}
    return {"content": f"Your {item[1]} is on its way."}


def _calling(name, **arguments):
    call = {"id": f"call_{name}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"content": None, "tool_calls": [call]}


class StandIn(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/refunds":
            self.server.ledger.append(request)
            reply = {"refund": len(self.server.ledger)}
        else:
            self.server.model_requests.append(request)
            message = {"role": "assistant", **next_message(request["messages"])}
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            usage = {"prompt_tokens": 200, "completion_tokens": 20, "total_tokens": 220}
            reply = {"id": "1", "model": request["model"], "choices": [choice], "usage": usage}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *args):
        pass


class World(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), StandIn)
        self.ledger, self.model_requests = [], []
        url = f"http://127.0.0.1:{self.server_port}"
        self.env = {"SHOP_URL": url, "OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "none"}


@contextlib.contextmanager
def stand_in():
    with World() as world:
        threading.Thread(target=world.serve_forever, daemon=True).start()
        yield world
        world.shutdown()


def converse(client, number):
    first = "My kettle arrived broken." if number == 17 else f"Where is my parcel{number}?"
    for text in (first, "Thanks."):
        client.post("/chat", json={"user": f"u{number}", "thread": f"t{number}", "text": text}).raise_for_status()


def record_week(folder, env):
    shutil.copy(Path(__file__).with_name("app.py"), folder)
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        command = [sys.executable, "-m", "uvicorn", "app:app", "--fd", str(listener.fileno()), "--log-level", "error"]
        server = subprocess.Popen(command, cwd=folder, env=env, pass_fds=[listener.fileno()])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        with httpx.Client(base_url=url, timeout=200) as client, ThreadPoolExecutor(CUSTOMERS) as customers:
            list(customers.map(lambda number: converse(client, number), range(CUSTOMERS)))
    finally:
        server.terminate()
        server.wait()


if __name__ == "__main__":
    with stand_in() as world:
        folder = tempfile.mkdtemp(prefix="support-bot-")
        env = {**os.environ, **world.env, "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
        record_week(folder, env)
        print(f"{CUSTOMERS} conversations are recorded in {folder}. Follow docs/complaint.md here; `exit` ends it.")
        subprocess.run(["sh"], cwd=folder, env=env, check=False)
        print(f"Refunds that reached the shop: {len(world.ledger)}")
