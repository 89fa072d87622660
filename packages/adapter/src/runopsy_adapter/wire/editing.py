"""Finds a tool's result in any provider's request, and puts another in its place."""

import itertools
from typing import Any, NamedTuple

from runopsy_adapter.wire.conversation import MALFORMED, ChatMessage, Json, ToolCall, as_text, read_answer, read_message
from runopsy_adapter.wire.shape import RequestArgs, history, history_key
from runopsy_core.errors import RunopsyError

_CONTENT_KEYS = ("content", "output", "result", "response", "is_error", "status", "tools")
_TYPED_OUTPUTS = ("shell_call_output", "apply_patch_call_output", "computer_call_output", "tool_search_output")
_WRAPPERS = ("functionResponse", "function_response", "toolResult")


class Answered(NamedTuple):
    """A tool's result in a request."""

    call: ToolCall | None
    """None where the provider keeps the history, so that the request does not hold the call."""
    result: ChatMessage
    item: int
    block: int | None
    """None where the whole item is the result."""


def _blocks_key(item: Json) -> str:
    return "parts" if "parts" in item else "content"


def _blocks(item: Json) -> list[Any]:
    blocks = item.get(_blocks_key(item))
    return blocks if isinstance(blocks, list) else []


def _read(item: Json) -> list[ChatMessage]:
    try:
        return read_message(item)
    except MALFORMED:
        return []  # An item of a kind that we do not know is neither a result nor a user's message.


def find_results(args: RequestArgs) -> list[Answered]:
    """A result with no id answers the oldest open call of its name."""
    found: list[Answered] = []
    waiting: list[ToolCall] = []
    for number, item in enumerate(history(args)):
        messages = _read(item)
        waiting += [call for message in messages for call in message.asks]
        results = [message for message in messages if message.role == "tool"]
        places = [place for place, block in enumerate(_blocks(item)) if isinstance(block, dict) and read_answer(block)]
        for result, block in itertools.zip_longest(results, places):
            fitting = (
                call for call in waiting if call.id == result.answers and (call.id or result.name in (None, call.name))
            )
            if call := next(fitting, None):
                waiting.remove(call)
            found.append(Answered(call, result, number, block))
    return found


def newest_results(args: RequestArgs, wanted: int) -> list[Answered]:
    """The results at the end of a request. It takes no longer as the conversation grows.

    Some programs put each call right before its result, so this looks back past up to `wanted` of the model's turns.
    """
    items = args.get(history_key(args))
    start = len(items) if isinstance(items, list) else 0
    while isinstance(items, list) and start and wanted:
        start -= 1
        ends_turn = is_the_models(items[start]) and not (start and is_the_models(items[start - 1]))
        wanted -= ends_turn
    found = find_results({"messages": items[start:]}) if isinstance(items, list) else []
    return [answered._replace(item=answered.item + start) for answered in found]


def is_the_models(item: Json) -> bool:
    return item.get("role") in ("assistant", "model") or str(item.get("type")).endswith(("_call", "model_output"))


def holder_of(args: RequestArgs, item: int, block: int | None) -> Json:
    """The item, or the block of one, that holds a result."""
    found = history(args)[item]
    return found if block is None else _blocks(found)[block]


def with_holder(args: RequestArgs, answered: Answered, holder: Json) -> RequestArgs:
    items = history(args)
    if answered.block is None:
        items[answered.item] = holder
    else:
        item = items[answered.item]
        blocks = list(_blocks(item))
        blocks[answered.block] = holder
        items[answered.item] = {**item, _blocks_key(item): blocks}
    return {**args, history_key(args): items}


def with_content_of(holder: Json, other: Json) -> Json:
    """A holder that keeps its own ids and cache marks, and says what another does."""
    merged = {key: value for key, value in holder.items() if key not in _CONTENT_KEYS}
    for key, value in other.items():
        if key in _CONTENT_KEYS:
            merged[key] = value
        elif key in _WRAPPERS and key in holder:
            merged[key] = with_content_of(holder[key], value)
    return merged


def _typed_output(kind: str, content: Any, failed: bool) -> Json:
    """The provider rejects bare text as the result of its own kinds of tool."""
    if kind == "apply_patch_call_output":
        return {"output": as_text(content), "status": "failed" if failed else "completed"}
    if kind == "shell_call_output":
        ran = {"stdout": "", "stderr": "", "outcome": {"type": "exit", "exit_code": int(failed)}}
        parts = content if isinstance(content, list) and all(isinstance(it, dict) for it in content) else [content]
        said = "stderr" if failed else "stdout"
        return {
            "output": [
                ran | (it if isinstance(it, dict) and it.keys() <= ran.keys() else {said: as_text(it)}) for it in parts
            ]
        }
    if kind == "tool_search_output" and isinstance(content, list):
        return {"tools": content}
    if kind == "computer_call_output" and isinstance(content, dict) and content.keys() & {"image_url", "file_id"}:
        return {"output": {"type": "computer_screenshot", **content}}
    form = "a list of tools" if kind == "tool_search_output" else 'a screenshot, as in {"image_url": "data:..."}'
    raise RunopsyError(f"The provider takes only {form} as the result of this tool; give one.")


def _holding(holder: Json, content: Any, failed: bool) -> Json:
    for key in ("functionResponse", "function_response"):
        if key in holder:
            response = content if isinstance(content, dict) else {"error" if failed else "result": content}
            return {**holder, key: {**holder[key], "response": response}}
    if bedrock := holder.get("toolResult"):
        status = {"status": "error" if failed else "success"} if failed or "status" in bedrock else {}
        return {**holder, "toolResult": {**bedrock, "content": [{"text": as_text(content)}], **status}}
    if (kind := holder.get("type")) in _TYPED_OUTPUTS:
        return {**holder, **_typed_output(kind, content, failed)}
    changed = {**holder, next((key for key in ("output", "result") if key in holder), "content"): as_text(content)}
    if holder.get("type") in ("tool_result", "function_result") and (failed or "is_error" in holder):
        changed["is_error"] = failed
    return changed


def with_result(args: RequestArgs, answered: Answered, content: Any, *, failed: bool = False) -> RequestArgs:
    return with_holder(args, answered, _holding(holder_of(args, answered.item, answered.block), content, failed))
