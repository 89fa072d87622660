"""What one OpenTelemetry span says, under the GenAI, OpenInference and OpenLLMetry conventions."""

import base64
import re
from typing import Any

from runopsy_adapter.importers.platforms import payloads
from runopsy_adapter.importers.platforms.attributes import INPUT, KIND, OUTPUT, with_common_terms
from runopsy_adapter.importers.trace import NOT_KEPT, Tokens
from runopsy_adapter.wire.conversation import (
    MAX_NESTING,
    ChatMessage,
    Json,
    by_name,
    embedded,
    first,
    merged,
    read_messages,
)

_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content", "completion")
_WRAPPERS = re.compile(r"(?<![^.])(?:message|message_content|tool_call)\.")
_ADK = "gcp.vertex.agent."
_ARGUMENTS = ("gen_ai.tool.call.arguments", f"{_ADK}tool_call_args", "tool_arguments", "ai.toolCall.args")
_RESULTS = ("gen_ai.tool.call.result", f"{_ADK}tool_response", "tool_response", "ai.toolCall.result")


def _value(wrapped: Any) -> Any:
    if not isinstance(wrapped, dict):
        return wrapped
    value: Any
    kind, value = next(iter(wrapped.items()), ("", None))
    if kind.startswith("array"):
        return [_value(item) for item in value.get("values") or ()]
    if kind.startswith("kvlist"):
        return _pairs(value.get("values"))
    if kind.startswith("bytes"):
        return base64.b64decode(value).decode(errors="replace")
    return int(value) if kind.startswith("int") else value


def _pairs(attributes: Any) -> Json:
    if isinstance(attributes, dict):
        return attributes
    return {pair["key"]: _value(pair.get("value")) for pair in attributes or ()}


def attributes_of(span: Json) -> Json:
    """A span's attributes, and those of the event that some libraries put a call's content in."""
    found: Json = {}
    for event in span.get("events") or ():
        name, fields = str(event.get("name")), _pairs(event.get("attributes"))
        if name == "gen_ai.choice" or re.fullmatch(r"gen_ai\.\w+\.message", name):
            found.setdefault("events", []).append({"event.name": name, **fields})
        elif name.startswith("gen_ai.") or name == "exception":
            found |= fields
    return with_common_terms(found | _pairs(span.get("attributes")))


def kind_of(fields: Json) -> str | None:
    """`model`, `tool`, or None for a span that is neither."""
    if KIND in fields:
        return str(fields[KIND])
    operation = fields.get("gen_ai.operation.name")
    kind = str(first(fields, "openinference.span.kind", "traceloop.span.kind") or "").lower()
    if operation == "execute_tool" or kind == "tool" or "ai.toolCall.name" in fields:
        return "tool"
    if kind == "llm" or operation in _MODEL_OPERATIONS or fields.get("llm.request.type") in _MODEL_OPERATIONS:
        return "model"
    if operation or kind or "llm.request.type" in fields:
        return None
    return "tool" if "gen_ai.tool.name" in fields else "model" if "gen_ai.request.model" in fields else None


def error_of(span: Json, fields: Json) -> str | None:
    status = span.get("status") or {}
    if (
        str(first(status, "code", "status_code")).upper() in ("2", "STATUS_CODE_ERROR", "ERROR")
        or "error.type" in fields
    ):
        return str(status.get("message") or first(fields, "exception.message", "error.type") or "error")
    return None


def tool_name(span: Json, fields: Json) -> str:
    name = first(fields, "gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
    return str(name or str(span.get("name")).removeprefix("execute_tool "))


def call_id(fields: Json) -> str | None:
    found = first(fields, "gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
    return str(found) if found else None


def tool_arguments(fields: Json) -> Json | None:
    given = first(fields, *_ARGUMENTS, "input.value", "traceloop.entity.input", INPUT)
    if given is None:
        return None
    arguments = by_name(given)
    # Instrumentation that wraps a Python call records it as args and kwargs.
    if arguments.get("args") == [] and isinstance(arguments.get("kwargs"), dict):
        return dict(arguments["kwargs"])
    return arguments


def tool_result(fields: Json) -> Any:
    if (result := first(fields, *_RESULTS, "traceloop.entity.output")) is not None:
        return embedded(result)
    result = fields.get("output.value", fields.get(OUTPUT, NOT_KEPT))
    return embedded(result) if fields.get("output.mime_type") == "application/json" else result


def model_name(fields: Json) -> Any:
    return first(fields, "gen_ai.request.model", "llm.model_name", "gen_ai.response.model")


def tokens(fields: Json) -> Tokens:
    return Tokens(
        first(fields, "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
        first(fields, "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    )


def _listed(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if node and all(key.isdecimal() for key in node):
        return [_listed(node[key]) for key in sorted(node, key=int)]
    return {key: _listed(item) for key, item in node.items()}


def _unflattened(fields: Json, prefix: str, role: str) -> list[Json]:
    """The messages that keys such as `PREFIX.0.tool_calls.1.name` spell out."""
    root: Json = {}
    for key, value in fields.items():
        if key.startswith(prefix) and key[len(prefix) : len(prefix) + 1].isdecimal():
            *path, last = _WRAPPERS.sub("", key.removeprefix(prefix)).split(".", MAX_NESTING // 4)
            node = root
            for part in path:
                node = node.setdefault(part, {})
            node[last] = value
    return [{"role": role, "content": item.get("contents"), **item} for item in _listed(root) or ()]


def _object(fields: Json, *keys: str) -> Json:
    found = embedded(first(fields, *keys))
    return found if isinstance(found, dict) else {}


def _list(fields: Json, *keys: str) -> list[Any]:
    found = embedded(first(fields, *keys))
    return [embedded(item) for item in found] if isinstance(found, list) else []


def _event_message(event: Json) -> Json:
    name = event["event.name"]
    message = embedded(event.get("message", event))
    message = message if isinstance(message, dict) else {"content": message}
    role = "assistant" if name == "gen_ai.choice" else name.split(".")[1]
    return {"role": role, "tool_call_id": message.get("id"), **message}


def _payloads(fields: Json) -> tuple[Any, Any]:
    """What the client's function was given and returned. Text in OpenInference's keys may be a mere summary."""
    return fields.get(INPUT, _object(fields, "input.value") or None), fields.get(
        OUTPUT, _object(fields, "output.value") or None
    )


def request(fields: Json) -> list[ChatMessage]:
    adk = _object(fields, f"{_ADK}llm_request")
    events = [event for event in _list(fields, "events") if event["event.name"] != "gen_ai.choice"]
    messages = read_messages(
        _list(fields, "gen_ai.input.messages", "gen_ai.prompt", "ai.prompt.messages")
        or _unflattened(fields, "llm.input_messages.", "user")
        or _unflattened(fields, "gen_ai.prompt.", "user")
        or list(map(_event_message, events))
        or [{"role": "user", **content} for content in adk.get("contents") or ()]
    ) or payloads.request(*_payloads(fields))
    system = embedded(fields.get("gen_ai.system_instructions")) or adk.get("config", {}).get("system_instruction")
    if system and not any(message.role == "system" for message in messages[:1]):
        return read_messages([{"role": "system", "content": system}]) + messages
    return messages


def reply(fields: Json) -> ChatMessage | None:
    adk = _object(fields, f"{_ADK}llm_response").get("content")
    events = [event for event in _list(fields, "events") if event["event.name"] == "gen_ai.choice"]
    vercel = {"content": fields.get("ai.response.text"), "tool_calls": fields.get("ai.response.toolCalls")}
    messages = (
        _list(fields, "gen_ai.output.messages", "gen_ai.completion")
        or _unflattened(fields, "llm.output_messages.", "assistant")
        or _unflattened(fields, "gen_ai.completion.", "assistant")
        or list(map(_event_message, events))
        or [found for found in (adk, any(vercel.values()) and vercel) if found]
    )
    return (
        merged(read_messages({**message, "role": "assistant"} for message in messages))
        if messages
        else payloads.reply(_payloads(fields)[1])
    )
