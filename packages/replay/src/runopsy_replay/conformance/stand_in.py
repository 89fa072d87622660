"""A shop and a scripted model on one loopback port. The model stands in for a hosted one, in any wire shape."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from runopsy_adapter import wire
from runopsy_adapter.wire.bodies import body_bytes

Move = str | list[tuple[str, dict[str, Any]]]
"""The final answer, or tool calls."""


class StandIn(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script: list[Move] = []
        self.prompts: list[str] = []
        self.charges: list[Any] = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def reply(self, prompt: str) -> Any:
        self.prompts.append(prompt)
        move = self.script.pop(0) if self.script else "The script has ended."
        # Some agents end by calling `final_answer` or `submit`, and some of those call their tools from code.
        if "final_answer" in prompt and isinstance(move, str):
            move = [("final_answer", {"answer": move})]
        elif '"submit"' in prompt and isinstance(move, str):
            move = [("submit", {"answer": move})]
        if isinstance(move, str):
            return move
        if "final_answer" in prompt and not json.loads(prompt).get("tools"):
            return "<code>\n" + "".join(f"print({name}(**{given!r}))\n" for name, given in move) + "</code>"
        turn = len(self.prompts)
        return {"tool_calls": [{"id": f"call_{turn}_{i}", "name": n, "arguments": a} for i, (n, a) in enumerate(move)]}


class _Handler(BaseHTTPRequestHandler):
    server: StandIn

    def do_GET(self) -> None:
        self._send(json.dumps({"status": "lost"} if self.path == "/orders/42" else None).encode())

    def do_POST(self) -> None:
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        body = json.loads(text)
        if shape := wire.recognise(self.path.partition("?")[0], body):
            args = {"url": self.server.url + self.path, **body}
            response = wire.as_response(self.server.reply(text), {"shape": shape.name}, args)
            return self._send(body_bytes(response), response["headers"]["content-type"])
        self.server.charges.append(body)
        return self._send(json.dumps({"receipt": len(self.server.charges)}).encode())

    def _send(self, body: bytes, kind: str = "application/json") -> None:
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
