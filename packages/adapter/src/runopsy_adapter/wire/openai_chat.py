"""OpenAI Chat Completions, which most other providers speak too."""

import json
from collections.abc import Iterable
from typing import Any

from runopsy_adapter.wire.conversation import INSTRUCTING, Json, ToolCall, as_text
from runopsy_adapter.wire.shape import UNSIGNED, Reply, RequestArgs, Shape, history, provider_tools


def parse_arguments(text: Any) -> Any:
    """A tool call's arguments, which models sometimes write as broken JSON."""
    try:
        return json.loads(text or "{}") if isinstance(text, str) else text
    except (ValueError, RecursionError):
        return text


def _messages(documents: list[Any]) -> list[Json]:
    """The first choice: whole, or in its streamed pieces."""
    choices = (choice for document in documents for choice in (document.get("choices") or ())[:1])
    return [choice.get("message") or choice.get("delta") or {} for choice in choices if not choice.get("index")]


def _text(content: Any) -> str:
    """Some reasoning models send a list of blocks."""
    if isinstance(content, list):
        return "".join(block.get("text") or "" for block in content if block.get("type") == "text")
    return content or ""


def _calls(pieces: Iterable[tuple[int, Json]]) -> tuple[ToolCall, ...]:
    """Some servers give parallel calls one index, so a piece with a name and another id begins a call."""
    calls: list[dict[str, str]] = []
    latest: dict[int, dict[str, str]] = {}
    for index, piece in pieces:
        function = piece.get("function") or piece.get("custom") or {}
        arguments = function.get("arguments") or function.get("input") or ""
        parts = latest.get(index)
        if parts is None or (function.get("name") and _is_another_call(parts, piece.get("id"), arguments)):
            calls.append(parts := {"id": "", "name": "", "arguments": ""})
            latest[index] = parts
        parts["id"] = parts["id"] or piece.get("id") or ""
        parts["name"] = function.get("name") or parts["name"]
        parts["arguments"] += as_text(arguments)
    return tuple(ToolCall(call["id"], call["name"], parse_arguments(call["arguments"])) for call in calls)


def _is_another_call(parts: dict[str, str], call_id: str | None, arguments: Any) -> bool:
    if call_id and parts["id"] and call_id != parts["id"]:
        return True
    return bool(arguments and parts["arguments"]) and isinstance(parse_arguments(parts["arguments"]), dict)


def _pieces(message: Json) -> list[tuple[int, Json]]:
    older = [{"function": message["function_call"]}] if message.get("function_call") else []
    return [(call.get("index", number), call) for number, call in enumerate(message.get("tool_calls") or older)]


class OpenAIChat(Shape):
    name = "openai-chat"

    def fits(self, path: str, body: RequestArgs) -> bool:
        return path.endswith("/chat/completions") and isinstance(body.get("messages"), list)

    def effect(self, args: RequestArgs) -> tuple[str, str]:
        types = [str(tool.get("type", "function")) for tool in args.get("tools") or () if isinstance(tool, dict)]
        return provider_tools(types, ("function", "custom", "web_search"))

    def with_system(self, args: RequestArgs, text: str) -> RequestArgs:
        messages = history(args)
        present = bool(messages) and messages[0].get("role") in INSTRUCTING
        first = {**(messages[0] if present else {"role": "system"}), "content": text}
        return {**args, "messages": [first, *messages[present:]]}

    def read(self, documents: list[Any]) -> Reply:
        messages = _messages(documents)
        usage: Json = next((document["usage"] for document in reversed(documents) if document.get("usage")), {})
        text = [_text(message.get("content")) for message in messages]
        tool_calls = _calls(piece for message in messages for piece in _pieces(message))
        tokens_in, tokens_out = usage.get("prompt_tokens"), usage.get("completion_tokens")
        if tokens_in is not None and tokens_out is not None:
            # Some providers count thinking only in the total.
            tokens_out = max(tokens_out, (usage.get("total_tokens") or 0) - tokens_in)
        return Reply("".join(text), tool_calls, tokens_in, tokens_out)

    def plain_calls(self, documents: list[Any]) -> tuple[ToolCall, ...]:
        messages = _messages(documents)
        if any(isinstance(message.get("content") or "", list) for message in messages):
            return ()
        by_index: dict[int, ToolCall] = {}
        for index, piece in (piece for message in messages if message.get("tool_calls") for piece in _pieces(message)):
            call, function = by_index.get(index, ToolCall("", "", "")), piece.get("function") or {}
            arguments = call.arguments + (function.get("arguments") or "")
            by_index[index] = ToolCall(piece.get("id") or call.id, function.get("name") or call.name, arguments)
        return tuple(call._replace(arguments=parse_arguments(call.arguments)) for call in by_index.values())

    def is_response(self, value: RequestArgs) -> bool:
        return "choices" in value

    def write(self, reply: Reply, args: RequestArgs) -> Any:
        message: Json = {"role": "assistant", "content": reply.text or (None if reply.tool_calls else "")}
        if reply.tool_calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
                }
                for call in reply.tool_calls
            ]
        for call in message.get("tool_calls", ()) if "gemini" in self.model(args) else ():
            call["extra_content"] = {"google": {"thought_signature": UNSIGNED}}
        return {
            "id": "chatcmpl-changed",
            "object": "chat.completion",
            "created": 0,
            "model": self.model(args),
            "choices": [
                {"index": 0, "message": message, "finish_reason": "tool_calls" if reply.tool_calls else "stop"}
            ],
            "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        }

    def write_events(self, reply: Reply, args: RequestArgs) -> list[tuple[str | None, Any]]:
        whole = {**self.write(reply, args), "object": "chat.completion.chunk"}
        choice = whole["choices"][0]
        # One call to a chunk, as the provider sends them: some clients read only the first.
        calls = [
            {"tool_calls": [{**call, "index": n}]} for n, call in enumerate(choice["message"].get("tool_calls", ()))
        ]
        deltas = [{**choice["message"], **(calls[0] if calls else {})}, *calls[1:]]
        parts = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        last = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
        return [
            *((None, {**whole, "choices": [part], "usage": None}) for part in parts),
            (None, {**whole, "choices": [last]}),
            (None, "[DONE]"),
        ]
