"""MCP over plain HTTP, as the gateway or an HTTP seam sees it: JSON-RPC messages that are posted to one endpoint."""

import re
from collections.abc import Mapping
from typing import Any

import orjson

from runopsy_adapter.wire import bodies
from runopsy_core.values.trees import Tree, plain

SESSION = "mcp-session-id"
SETTING_UP = ("initialize", "logging/setLevel", "resources/subscribe", "resources/unsubscribe")
"""What a server must have been told before a live call, even if a replay answered it."""
READS = frozenset(
    {
        *SETTING_UP,
        *("server/discover", "ping", "tools/list", "prompts/list", "prompts/get", "completion/complete"),
        *("resources/list", "resources/templates/list", "resources/read", "subscriptions/listen"),
        *("tasks/get", "tasks/list", "tasks/result"),
    }
)
_DATA = re.compile(r"^(data: ?)(\{.*\})(?=\r?$)", re.MULTILINE)


def method_of(message: Any) -> str | None:
    """None unless it is a message of MCP's. Other protocols use JSON-RPC too."""
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        return None
    method, params = message.get("method"), message.get("params")
    if method == "tools/call":
        return method if isinstance(params, dict) and isinstance(params.get("name"), str) else None
    return method if isinstance(method, str) and (method in READS or method.startswith("notifications/")) else None


def identity_of(message: dict[str, Tree]) -> dict[str, Tree]:
    """Without what counts the connection's messages, and what the client says of its own version."""
    params = message.get("params")
    left_out = ("_meta", "clientInfo", "capabilities") if message["method"] == "initialize" else ("_meta",)
    kept = {key: value for key, value in params.items() if key not in left_out} if isinstance(params, dict) else {}
    return {"jsonrpc": "2.0", "method": message["method"], "params": kept}


def message_for(identity: Tree, sent: dict[str, Tree]) -> dict[str, Tree]:
    """The message that was sent, with the parameters of a change."""
    return {**sent, "params": {**(sent.get("params") or {}), **plain(identity).get("params", {})}}


def result_in(response: Tree) -> dict[str, Any]:
    results = (it.get("result") for it in bodies.documents(response) if isinstance(it, dict))
    return next((result for result in results if isinstance(result, dict)), {})


def _is_reply(message: Any) -> bool:
    return isinstance(message, dict) and "method" not in message and ("result" in message or "error" in message)


def addressed_to(response: dict[str, Tree], message: Mapping[str, Tree]) -> dict[str, Tree]:
    """A stored response, with the id of the caller's message."""

    def readdressed(line: re.Match[str]) -> str:
        event = bodies.parse_json(line[2].encode())
        return line[1] + orjson.dumps(event | {"id": message["id"]}).decode() if _is_reply(event) else line[0]

    if "id" in message and _is_reply(response.get("json")):
        return response | {"json": response["json"] | {"id": message["id"]}}
    if "id" in message and isinstance(response.get("text"), str):
        whole = {key: value for key, value in response.items() if key != "chunks"}
        if _is_reply(reply := bodies.parse_json(response["text"].encode())):
            return whole | {"text": orjson.dumps(reply | {"id": message["id"]}).decode()}
        return whole | {"text": _DATA.sub(readdressed, response["text"])}
    return response


def as_reply(value: Any) -> dict[str, Any]:
    """A user's result for a tool, as its server would send it."""
    if _is_reply(value) and "jsonrpc" in value:
        return dict(value)
    if not (isinstance(value, dict) and isinstance(value.get("content"), list)):
        text = value if isinstance(value, str) else orjson.dumps(value).decode()
        structured = value if isinstance(value, dict) else {"result": value}
        value = {"content": [{"type": "text", "text": text}], "structuredContent": structured, "isError": False}
    return {"jsonrpc": "2.0", "id": None, "result": value}


class Sessions:
    """A replay answers the handshake from the recording, so a live call needs a session that its server knows."""

    def __init__(self) -> None:
        self._handshakes: dict[str, bytes] = {}
        self._live: dict[tuple[str, str], str] = {}

    def served_handshake(self, url: str, body: bytes) -> None:
        self._handshakes[url] = body

    def made_handshake(self, url: str) -> None:
        self._handshakes.pop(url, None)

    def live_id(self, url: str, headers: dict[str, str], *, begins: bool) -> str | None:
        """The id to send in place of the recorded one. Without `begins`, no session is begun for it."""
        if (recorded := headers.get(SESSION)) is None:
            return None
        if (url, recorded) not in self._live and begins and url in self._handshakes:
            self._live[url, recorded] = _begin(url, headers, self._handshakes[url]) or recorded
        return self._live.get((url, recorded))


def _begin(url: str, given: dict[str, str], handshake: bytes) -> str | None:
    import urllib.request

    of_one_message = (SESSION, "content-length", "content-encoding", "transfer-encoding", "mcp-method", "mcp-name")
    headers = {name: value for name, value in given.items() if name not in of_one_message}
    headers |= {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    with urllib.request.urlopen(urllib.request.Request(url, handshake, headers), timeout=60) as response:
        session: str | None = response.headers.get(SESSION)
    ready = b'{"jsonrpc":"2.0","method":"notifications/initialized"}'
    headers |= {SESSION: session} if session else {}
    urllib.request.urlopen(urllib.request.Request(url, ready, headers), timeout=60).close()
    return session
