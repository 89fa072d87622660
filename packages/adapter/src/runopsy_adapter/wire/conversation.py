"""Any provider's or framework's message, in one form. Seams, importers and exporters all read it so."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

Json = dict[str, Any]
"""An object in another program's format."""
MALFORMED = (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError)
"""What reading a record raises when it is not as its format says."""

MAX_NESTING = 80
"""Below what a store keeps, to leave room for the message around a value."""
INSTRUCTING = ("system", "developer")
"""The roles of a system prompt."""
_ROLES = {
    "model": "assistant",
    "ai": "assistant",
    "human": "user",
    "function": "tool",
    "user_input": "user",
    "model_output": "assistant",
    "system_input": "system",
}
_CALL_BLOCKS = ("tool_use", "tool_call", "tool-call", "server_tool_use", "mcp_tool_use")
CALL_ITEMS = (
    "function_call",
    "custom_tool_call",
    "local_shell_call",
    "shell_call",
    "tool_search_call",
    "apply_patch_call",
    "computer_call",
)
"""The Responses API's items that ask the client to run a tool."""
_UNSAID = ("thinking", "redacted_thinking", "reasoning", "thought")


class ToolCall(NamedTuple):
    """A tool call, as a model asked for it."""

    id: str | None
    name: str
    arguments: Any


class ChatMessage(NamedTuple):
    role: str
    content: Any = None
    asks: tuple[ToolCall, ...] = ()
    answers: str | None = None
    """In a tool's message: the id of the call."""
    failed: bool = False
    name: str | None = None
    """In a tool's message that may have no id: the tool."""


def is_too_deep(value: Any) -> bool:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(MAX_NESTING):
        level = [x for box in level for x in (box.values() if type(box) is dict else box) if type(x) in (dict, list)]
        if not level:
            return False
    return True


def embedded(text: Any) -> Any:
    """The object or list that a string holds as JSON; anything else as it is."""
    if not (isinstance(text, str) and text.lstrip()[:1] in ("{", "[")):
        return text
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return text if is_too_deep(value) else value


def first(record: Json, *keys: str) -> Any:
    return next((record[key] for key in keys if record.get(key) is not None), None)


def by_name(arguments: Any) -> Json:
    """Arguments as an object. Free text, such as a patch, is the argument `input`."""
    arguments = embedded(arguments)
    return arguments if isinstance(arguments, dict) else {} if arguments in (None, "") else {"input": arguments}


def _id(record: Json, *keys: str) -> str | None:
    found = first(record, *keys)
    return None if found in (None, "") else str(found)


def read_ask(call: Json) -> ToolCall:
    inner = first(call, "function", "custom")
    fields = inner if isinstance(inner, dict) else call
    name = inner if isinstance(inner, str) else first(fields, "name", "function_name", "toolName")
    if not isinstance(name, str):
        raise KeyError("name")
    arguments = first(fields, "arguments", "input", "args", "action", "operation")
    arguments = {"actions": fields["actions"]} if arguments is None and "actions" in fields else arguments
    return ToolCall(_id(call, "call_id", "tool_call_id", "toolCallId", "toolUseId", "id"), name, by_name(arguments))


def _block_text(block: Any) -> str | None:
    if isinstance(block, dict):
        block = block.get("content") if block.get("type") == "text" and "text" not in block else block.get("text")
    return block if isinstance(block, str) else None


def joined(content: Any) -> Any:
    """A list of text blocks as one text; anything else as it is."""
    blocks = isinstance(content, list) and content and all(isinstance(b, dict) and "type" in b for b in content)
    texts = [_block_text(block) for block in content] if blocks else [None]
    return content if None in texts else "\n".join(map(str, texts))


def as_text(value: Any) -> str:
    """A result as a model would read it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def read_answer(block: Json) -> ChatMessage | None:
    kind = str(block.get("type"))
    if gemini := first(block, "functionResponse", "function_response"):
        return ChatMessage("tool", gemini.get("response"), answers=_id(gemini, "id"), name=gemini.get("name"))
    if bedrock := block.get("toolResult"):
        parts = [part.get("text", part.get("json", part)) for part in bedrock.get("content", ())]
        content = parts[0] if len(parts) == 1 else parts
        return ChatMessage("tool", content, (), _id(bedrock, "toolUseId"), bedrock.get("status") == "error")
    if kind.endswith(("tool_result", "tool-result", "tool_call_response")):
        result = joined(first(block, "content", "response", "result", "output"))
        return ChatMessage(
            "tool", result, (), _id(block, "tool_use_id", "toolCallId", "id"), bool(block.get("is_error"))
        )
    return None


def read_message(item: Json) -> list[ChatMessage]:
    """One message can be several: Anthropic and Gemini put tools' results inside a user's."""
    kind = str(item.get("type") or "")
    if kind in CALL_ITEMS:
        return [ChatMessage("assistant", None, (read_ask({"name": kind.removesuffix("_call"), **item}),))]
    if kind.endswith(("_call_output", "_search_output", "function_result")):
        result = joined(first(item, "output", "tools", "result"))
        failed = bool(item.get("is_error")) or item.get("status") == "failed"
        return [ChatMessage("tool", result, (), _id(item, "call_id", "id"), failed)]
    if kind in _UNSAID or ("role" not in item and kind.endswith("_call")):
        return []
    if item.get("object") == "response":
        return [merged(read_messages(item["output"]))]
    role = (item.get("role") or ("user" if "parts" in item else item["type"])).strip().lower()
    role, content = _ROLES.get(role, role), first(item, "content", "parts")
    blocks = content if isinstance(content, list) else [content] if content else []
    answers = {n: found for n, block in enumerate(blocks) if isinstance(block, dict) and (found := read_answer(block))}
    if role == "tool" and not answers:
        error, content = item.get("error"), joined(content)
        failed = error or item.get("is_error") or item.get("status") == "error"
        failed = failed or (isinstance(content, str) and content.startswith("Error:"))
        content = content or (error.get("message") if isinstance(error, dict) else content)
        return [
            ChatMessage("tool", content, (), _id(item, "tool_call_id"), bool(failed), first(item, "tool_name", "name"))
        ]
    asks = [read_ask(call) for call in embedded(item.get("tool_calls")) or filter(None, [item.get("function_call")])]
    listed = {ask.id for ask in asks}
    texts, images = [], []
    for number, block in enumerate(blocks):
        fields = block if isinstance(block, dict) else {}
        if (
            call := fields
            if fields.get("type") in _CALL_BLOCKS
            else first(fields, "functionCall", "function_call", "toolUse")
        ):
            asks += [ask for ask in [read_ask(call)] if ask.id not in listed]
        elif number in answers or fields.get("type") in _UNSAID or fields.get("thought") is True:
            continue
        elif fields.get("type") == "image_url" and role == "user":
            images.append(block)
        elif (text := _block_text(block)) is not None:
            texts.append(text)
        else:
            texts.append(f"[{fields['type']}]" if "type" in fields else as_text(block))
    text = "\n".join(texts)
    if role == "assistant":
        return [ChatMessage(role, text, tuple(asks)), *answers.values()]
    own = ChatMessage(role, [{"type": "text", "text": text}, *images] if images else text)
    is_only_results = answers and not (texts or images)
    return list(answers.values()) if is_only_results else [*answers.values(), own]


def read_messages(items: Iterable[Json]) -> list[ChatMessage]:
    found: list[ChatMessage] = []
    for item in items:
        for message in read_message(item):
            # The Responses API lists the calls of one reply as items of their own.
            if item.get("type") in CALL_ITEMS and found and found[-1].role == "assistant":
                message = merged([found.pop(), message])
            found.append(message)
    return found


def merged(parts: list[ChatMessage]) -> ChatMessage:
    """The pieces of one reply, as one."""
    own = [part for part in parts if part.role == "assistant"]
    text = "\n".join(part.content for part in own if part.content)
    return ChatMessage("assistant", text, tuple(ask for part in own for ask in part.asks))


def write_message(message: ChatMessage) -> Json:
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.answers or "", "content": as_text(message.content)}
    if not message.asks:
        return {"role": message.role, "content": message.content or ""}
    calls = [
        {"id": ask.id or "", "type": "function", "function": {"name": ask.name, "arguments": as_text(ask.arguments)}}
        for ask in message.asks
    ]
    return {"role": message.role, "content": message.content or None, "tool_calls": calls}
