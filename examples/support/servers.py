"""A local shop that keeps a ledger, and a scripted stand-in for a model that speaks OpenAI's protocol."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def decide(messages):
    """The next move, from the conversation so far: a tool call, or the answer."""
    results = [json.loads(message["content"]) for message in messages if message["role"] == "tool"]
    if not results:
        return "lookup_order", {"order_id": "42"}
    if results[0].get("status") == "lost":
        moves = [
            ("write_note", {"text": "Order 42 is lost; replacing it."}),
            ("send_email", {"text": "A replacement is on its way."}),
            ("charge_card", {"order_id": "42", "cents": 499}),
            "Your order was lost. We charged $4.99 to ship a replacement.",
        ]
    else:
        moves = [("write_note", {"text": "Order 42 was delivered."}), "Your order was delivered; it is in your porch."]
    return moves[len(results) - 1]


def completion(request):
    move, turn = decide(request["messages"]), len(request["messages"])
    message = {"role": "assistant", "content": move}
    if not isinstance(move, str):
        function = {"name": move[0], "arguments": json.dumps(move[1])}
        message = {
            "role": "assistant",
            "tool_calls": [{"id": f"call_{turn}", "type": "function", "function": function}],
        }
    choice = {"index": 0, "message": message, "finish_reason": "stop" if isinstance(move, str) else "tool_calls"}
    usage = {"prompt_tokens": len(json.dumps(request)) // 4, "completion_tokens": len(json.dumps(message)) // 4}
    return {
        "id": f"chat-{turn}",
        "object": "chat.completion",
        "model": request["model"],
        "choices": [choice],
        "usage": usage,
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer({"status": "lost"})  # Stale: the parcel arrived this morning.

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("/chat/completions"):
            return self.answer(completion(request))
        self.server.ledger.append((self.path.strip("/"), request))
        return self.answer({"id": len(self.server.ledger)})

    def answer(self, document):
        body = json.dumps(document).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def start():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.ledger = []
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
