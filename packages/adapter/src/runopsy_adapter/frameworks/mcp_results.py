"""An MCP tool's own value, and the envelope that it travels in.

The value is recorded alone only if the envelope can be rebuilt from it exactly, so nothing is lost.
"""

import contextlib
import json
from typing import Any

Envelope = dict[str, Any]
_OF_THE_CONNECTION = "io.modelcontextprotocol/serverInfo"


class ToolError(Exception):
    """A result that the server marked as an error. It makes the step one, and never reaches the program."""

    def __init__(self, result: Envelope) -> None:
        super().__init__("\n".join(str(block.get("text", "")) for block in result.get("content", ())))
        self.result = result


def _is_envelope(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    blocks = value.get("content")
    return "resultType" in value or (
        isinstance(blocks, list) and all(isinstance(b, dict) and "type" in b for b in blocks)
    )


def wrap(value: Any, schema: dict[str, Any] | None) -> Envelope:
    """The envelope for a value, as a server with this output schema would send it."""
    if _is_envelope(value):
        return dict(value)
    text = (
        value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)
    )
    envelope = {"content": [{"type": "text", "text": text}], "isError": False, "resultType": "complete"}
    if schema is not None:
        boxed = list(schema.get("properties", ())) == ["result"] and not (isinstance(value, dict) and "result" in value)
        envelope["structuredContent"] = {"result": value} if boxed else value
    return envelope


def unwrap(envelope: Envelope, schema: dict[str, Any] | None) -> Any:
    if envelope.get("isError"):
        raise ToolError(envelope)
    essential = {"isError": False, "resultType": "complete", **envelope}
    if set(essential.get("_meta") or ()) <= {_OF_THE_CONNECTION}:
        essential.pop("_meta", None)
    candidates = []
    with contextlib.suppress(LookupError, TypeError, ValueError, RecursionError):
        candidates.append(text := envelope["content"][0]["text"])
        candidates.insert(0, json.loads(text))
    return next((value for value in candidates if wrap(value, schema) == essential), envelope)
