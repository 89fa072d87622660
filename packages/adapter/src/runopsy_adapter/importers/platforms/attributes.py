"""Puts the attributes of Langfuse, LangSmith and MLflow in the terms of the common conventions."""

import contextlib
import json
from typing import Any

from runopsy_adapter.importers.platforms import payloads
from runopsy_adapter.importers.platforms.records import decoded, object_in
from runopsy_adapter.wire.conversation import Json, first

KIND, INPUT, OUTPUT = "platform.kind", "platform.input", "platform.output"
_KINDS = {"generation": "model", "llm": "model", "chat_model": "model", "tool": "tool"}
_LANGFUSE = "langfuse.observation."


def with_common_terms(fields: Json) -> Json:
    """What a span already says in a convention's terms stands."""
    if f"{_LANGFUSE}type" in fields:
        kind, given, returned, model, usage = (
            fields.get(_LANGFUSE + key) for key in ("type", "input", "output", "model.name", "usage_details")
        )
        if str(fields.get(f"{_LANGFUSE}level")).upper() == "ERROR":
            fields = {"error.type": fields.get(f"{_LANGFUSE}status_message") or "error", **fields}
    elif "langsmith.span.kind" in fields:
        kind, model = fields["langsmith.span.kind"], fields.get("langsmith.metadata.ls_model_name")
        given, returned = fields.get("gen_ai.prompt"), _unboxed(decoded(fields.get("gen_ai.completion")))
        usage = fields.get("langsmith.metadata.usage_metadata")
    elif "mlflow.spanType" in fields:
        kind, given, returned, model, usage = (
            _loaded(fields.get(f"mlflow.{key}"))
            for key in ("spanType", "spanInputs", "spanOutputs", "llm.model", "chat.tokenUsage")
        )
    else:
        return fields
    found = {KIND: _KINDS.get(str(kind).lower()), INPUT: decoded(given), OUTPUT: decoded(returned)}
    if found[KIND] == "model":
        found["gen_ai.request.model"] = model or payloads.model_of(found[INPUT], found[OUTPUT])
        counts = _counts(object_in(usage) or payloads.usage_of(found[OUTPUT]))
        found |= dict(zip(("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"), counts, strict=True))
    elif message := payloads.tool_message(found[OUTPUT]):
        # LangChain's tools return a message, and older SDKs give their spans no kind.
        found |= {KIND: "tool", OUTPUT: decoded(message.content), "gen_ai.tool.call.id": message.answers}
        found |= {"gen_ai.tool.name": message.name, "error.type": message.content if message.failed else None}
    return {key: value for key, value in found.items() if value is not None} | fields


def _unboxed(outputs: Any) -> Any:
    """LangSmith's outputs are always an object."""
    return decoded(outputs["output"]) if isinstance(outputs, dict) and outputs.keys() == {"output"} else outputs


def _loaded(value: Any) -> Any:
    """MLflow writes each attribute as JSON."""
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        return json.loads(value)
    return value


def _counts(usage: Json) -> tuple[Any, Any]:
    if "input" in usage:  # Langfuse counts each kind of token apart, as in `input_cache_read`.
        numbers = {key: count for key, count in usage.items() if isinstance(count, int)}
        read = sum(count for key, count in numbers.items() if "input" in key)
        return read, sum(count for key, count in numbers.items() if "output" in key)
    return (
        first(usage, "input_tokens", "prompt_tokens", "promptTokens", "prompt_token_count", "inputTokens"),
        first(
            usage, "output_tokens", "completion_tokens", "completionTokens", "candidates_token_count", "outputTokens"
        ),
    )
