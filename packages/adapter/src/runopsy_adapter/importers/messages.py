"""OpenAI and Anthropic message lists, bare or inside tau-bench results."""

from typing import Any

from runopsy_adapter import wire
from runopsy_adapter.importers.trace import ImportedStep, Trace
from runopsy_adapter.wire.openai_chat import parse_arguments


def _conversation(item: Any) -> list[dict[str, Any]] | None:
    messages = item.get("traj", item.get("messages")) if isinstance(item, dict) else item
    fits = isinstance(messages, list) and messages and all(isinstance(m, dict) and "role" in m for m in messages)
    return messages if fits else None


def read(document: Any, title: str) -> list[Trace] | None:
    """The runs in a document; None if it is not of this format."""
    items = [document] if _conversation(document) or not isinstance(document, list) else document
    if not items or not all(map(_conversation, items)):
        return None
    return [_trace(item, title) for item in items]


def _trace(item: Any, title: str) -> Trace:
    wrapper = item if isinstance(item, dict) else {}
    messages = _conversation(item) or []
    trace = Trace(f"{title} task {wrapper['task_id']}" if "task_id" in wrapper else title, source=item)
    if isinstance(wrapper.get("reward"), int | float):
        trace.status = "ok" if wrapper["reward"] >= 1 else "failed"
    # Ids repeat in real files, so a result answers the latest reply's first unanswered call with its id.
    waiting: list[tuple[Any, ImportedStep]] = []
    for number, message in enumerate(messages):
        if message["role"] == "assistant":
            reply = wire.read_reply(None, message)
            asks = {"asks": [call.name for call in reply.tool_calls]} if reply.tool_calls else None
            name = str(wrapper.get("model", "model"))
            trace.steps.append(ImportedStep("model", name, {"messages": messages[:number]}, message, "ok", seen=asks))
            trace.output = reply.text or trace.output
            calls = [(call.id, ImportedStep("tool", call.name, _by_name(call.arguments))) for call in reply.tool_calls]
            trace.steps += [step for _, step in calls]
            waiting = calls + waiting
        for call_id, result, failed in _results(message):
            found = next((pair for pair in waiting if call_id in (pair[0], None)), None)
            if found is None:
                trace.gaps.append(f"message {number + 1} answers a tool call that the file does not hold")
            else:
                waiting.remove(found)
                found[1].result, found[1].status = result, "error" if failed else "ok"
    return trace


def _by_name(arguments: Any) -> Any:
    arguments = parse_arguments(arguments)
    return arguments if isinstance(arguments, dict) else {"input": arguments}


def _results(message: dict[str, Any]) -> list[tuple[Any, Any, bool]]:
    content = message.get("content")
    if message["role"] == "tool":
        return [(message.get("tool_call_id"), content, isinstance(content, str) and content.startswith("Error:"))]
    blocks = [b for b in content if isinstance(b, dict)] if isinstance(content, list) else []
    return [
        (b.get("tool_use_id"), b.get("content"), bool(b.get("is_error")))
        for b in blocks
        if b.get("type") == "tool_result"
    ]
