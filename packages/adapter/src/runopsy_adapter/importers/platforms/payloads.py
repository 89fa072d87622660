"""A platform keeps what a client's function was given and returned. This finds the conversation in that."""

import contextlib
from typing import Any

from runopsy_adapter.wire.conversation import (
    INSTRUCTING,
    MALFORMED,
    ChatMessage,
    Json,
    embedded,
    first,
    merged,
    read_message,
    read_messages,
)

_HISTORIES = ("messages", "contents", "input", "prompt", "prompts", "kwargs", "args")
_PROMPTS = ("system", "instructions", "system_instruction", "systemInstruction")
_REPLIES = ("choices", "candidates", "generations", "output", "message", "messages", "completion")
_ALTERNATIVES = _REPLIES[:3]
_USAGES = ("usage_metadata", "usage", "token_usage", "tokenUsage")
_LANGCHAIN_ROLES = ("human", "ai", "system", "tool", "function")
_BLOCKS = ("text", "tool_use", "tool-call", "tool_call", "thinking", "image_url", "image")


def _plain_message(item: Any, role: str) -> Json:
    """Without LangChain's wrappings."""
    if isinstance(item, list) and len(item) == 2 and isinstance(item[0], str):
        return {"role": item[0], "content": item[1]}
    if not isinstance(item, dict):
        return {"role": role, "content": item}
    if "lc" in item and isinstance(item.get("kwargs"), dict):
        item = {**item["kwargs"], "type": item["id"][-1]}
    elif isinstance(item.get("data"), dict) and item.get("type") in _LANGCHAIN_ROLES:
        item = {**item["data"], "type": item["type"]}
    if (kind := str(item.get("type")).lower().partition("message")[0]) in _LANGCHAIN_ROLES:
        item = {**item, "type": kind}
    calls = item.get("tool_calls") or item.get("toolCalls") or (item.get("additional_kwargs") or {}).get("tool_calls")
    has_speaker = item.get("role") or item.get("type") not in (None, "message")
    return {**item, "tool_calls": calls, **({} if has_speaker else {"role": role})}


def _is_offer(item: Json) -> bool:
    """Langfuse lists the tools on offer as messages."""
    content = item.get("content")
    is_schema = isinstance(content, dict) and content.keys() & {"function", "input_schema", "parameters"}
    return item.get("role") == "tool" and not item.get("tool_call_id") and bool(is_schema)


def _history(given: Any) -> list[Any]:
    if isinstance(given, dict) and not given.keys() & {"role", "parts", "lc"}:
        return next((found for key in _HISTORIES if (found := _history(embedded(given.get(key))))), [])
    if not isinstance(given, list):
        return [given] if given else []
    is_batch = len(given) == 1 and isinstance(given[0], list) and not any(isinstance(it, str) for it in given[0])
    return given[0] if is_batch else given


def request(given: Any, returned: Any) -> list[ChatMessage]:
    items = (_plain_message(item, "user") for item in _history(given))
    messages = read_messages(item for item in items if not _is_offer(item))
    if not messages or messages[0].role in INSTRUCTING:
        return messages
    holders = [it for it in (given, returned) if isinstance(it, dict)]
    holders += [it[key] for it in holders for key in ("kwargs", "config") if isinstance(it.get(key), dict)]
    system = next((found for holder in holders if (found := first(holder, *_PROMPTS))), None)
    system = system.get("parts") if isinstance(system, dict) else system
    return read_messages([{"role": "system", "content": system}] if system else []) + messages


def _reply_items(returned: Any) -> list[Any]:
    if isinstance(returned, list):
        are_blocks = all(isinstance(it, dict) and it.get("type") in _BLOCKS for it in returned)
        return [{"content": returned}] if are_blocks else [it for item in returned for it in _reply_items(item)]
    if not isinstance(returned, dict):
        return [] if returned is None else [returned]
    if key := next((key for key in _REPLIES if returned.get(key) and "role" not in returned), None):
        return _reply_items(returned[key][0] if key in _ALTERNATIVES else returned[key])
    if isinstance(content := returned.get("content"), dict) and "parts" in content:
        return [content]
    if returned.keys() & {"role", "content", "parts", "tool_calls", "toolCalls", "lc", "type"}:
        return [{"content": returned.get("text"), **returned}]
    if "toolName" in returned:
        return [{"tool_calls": [returned]}]
    return [{"content": returned.get("text", returned)}]  # A completion, or structured output.


def reply(returned: Any) -> ChatMessage | None:
    items = [_plain_message(item, "assistant") for item in _reply_items(returned)]
    return merged(read_messages(items)) if items else None


def tool_message(returned: Any) -> ChatMessage | None:
    with contextlib.suppress(*MALFORMED):
        item = _plain_message(returned, "")
        if item.get("tool_call_id") and "tool" in (item.get("type"), item.get("role")):
            return read_message(item)[0]
    return None


def model_of(given: Any, returned: Any) -> Any:
    holders = [it for it in (given, returned) if isinstance(it, dict)]
    return next((name for it in holders if isinstance(name := first(it, "model", "modelId"), str)), None)


def usage_of(returned: Any) -> Json:
    with contextlib.suppress(*MALFORMED):
        messages = (_plain_message(item, "assistant") for item in _reply_items(returned))
        for holder in (returned, returned.get("llm_output") or {}, *messages):
            if isinstance(usage := first(holder, *_USAGES), dict):
                return usage
    return {}
