"""An MCP tool's value, and the envelope that holds it twice: as text, and as structured content."""

import contextlib
import json
from typing import Any

from runopsy_adapter.wire.conversation import embedded

Envelope = dict[str, Any]
_OF_THE_CONNECTION = "io.modelcontextprotocol/serverInfo"
_JSON_TYPES: dict[str, type | tuple[type, ...]] = {
    "string": str,
    "integer": int,
    "number": (int, float),
    "boolean": bool,
    "array": list,
    "object": dict,
}


def _is_envelope(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    blocks = value.get("content")
    return "resultType" in value or (
        isinstance(blocks, list) and all(isinstance(b, dict) and "type" in b for b in blocks)
    )


def _structured(value: Any, schema: dict[str, Any]) -> Any:
    """A server puts a value that is no object under its schema's one key."""
    fields = schema.get("properties") or {}
    if list(fields) == ["result"]:
        return value if isinstance(value, dict) and "result" in value else {"result": value}
    if len(fields) == 1 and not isinstance(value, dict):
        ((name, field),) = fields.items()
        is_text = isinstance(field, dict) and field.get("type") == "string"
        if is_text or not isinstance(embedded(value), dict):
            return {name: value}
    return embedded(value)


def wrap(value: Any, schema: dict[str, Any] | None) -> Envelope:
    """The envelope for a value, as a server with this output schema would send it."""
    if _is_envelope(value):
        return dict(value)
    text = (
        value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)
    )
    envelope = {"content": [{"type": "text", "text": text}], "isError": False, "resultType": "complete"}
    if schema is not None:
        envelope["structuredContent"] = _structured(value, schema)
    return envelope


def unwrap(envelope: Envelope, schema: dict[str, Any] | None) -> Any:
    essential = {"isError": False, "resultType": "complete", **envelope}
    if set(essential.get("_meta") or ()) <= {_OF_THE_CONNECTION}:
        essential.pop("_meta", None)
    candidates = []
    with contextlib.suppress(LookupError, TypeError, ValueError, RecursionError):
        candidates.append(text := envelope["content"][0]["text"])
        candidates.insert(0, json.loads(text))
    return next((value for value in candidates if wrap(value, schema) == essential), envelope)


def misfit(value: Any, schema: dict[str, Any]) -> str | None:
    """Why a client that checks a tool's output schema would reject this value, as far as its top level shows."""
    envelope = wrap(value, schema)
    if envelope.get("isError"):
        return None
    data, fields = envelope.get("structuredContent"), schema.get("properties") or {}
    if not isinstance(data, dict):
        return f"it returns an object with the keys {', '.join(fields)}" if schema.get("type") == "object" else None
    if missing := [name for name in schema.get("required", ()) if name not in data]:
        return f"its result must have the key {missing[0]!r}"
    for name, item in data.items():
        kind = fields[name].get("type") if isinstance(fields.get(name), dict) else None
        if isinstance(kind, str) and not isinstance(item, _JSON_TYPES.get(kind, object)):
            return f"the {name!r} of its result must be of the type {kind}"
    return None
