"""OpenAI Chat Completions, which most other providers speak too."""

import json
from typing import Any

from runopsy_adapter.wire.conversation import INSTRUCTING, Json, ToolCall
from runopsy_adapter.wire.shape import UNSIGNED, Reply, RequestArgs, Shape, history, provider_tools


def parse_arguments(text: Any) -> Any:
    """A tool call's arguments, which models sometimes write as broken JSON."""
    try:
        return json.loads(text or "{}") if isinstance(text, str) else text
    except (ValueError, RecursionError):
        return text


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
        text: list[str] = []
        usage: Json = {}
        calls: dict[int, dict[str, str]] = {}
        for document in documents:
            usage = document.get("usage") or usage
            for choice in (document.get("choices") or ())[:1]:
                message = choice.get("message") or choice.get("delta") or {}
                text.append(message.get("content") or "")
                for number, call in enumerate(message.get("tool_calls") or ()):
                    parts = calls.setdefault(call.get("index", number), {"id": "", "name": "", "arguments": ""})
                    function = call.get("function") or {}
                    parts["id"] = call.get("id") or parts["id"]
                    parts["name"] = function.get("name") or parts["name"]
                    parts["arguments"] += function.get("arguments") or ""
        tool_calls = tuple(ToolCall(c["id"], c["name"], parse_arguments(c["arguments"])) for c in calls.values())
        tokens_in, tokens_out = usage.get("prompt_tokens"), usage.get("completion_tokens")
        if tokens_in is not None and tokens_out is not None:
            # Some providers count thinking only in the total.
            tokens_out = max(tokens_out, (usage.get("total_tokens") or 0) - tokens_in)
        return Reply("".join(text), tool_calls, tokens_in, tokens_out)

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
