"""Ollama's own chat API. It streams lines of JSON unless told not to, and its tool calls need have no id."""

import json
from typing import Any

from runopsy_adapter.wire.conversation import Json, ToolCall
from runopsy_adapter.wire.openai_chat import OpenAIChat, parse_arguments
from runopsy_adapter.wire.shape import Reply, RequestArgs
from runopsy_core.values.trees import Tree


class Ollama(OpenAIChat):
    name = "ollama"

    def fits(self, path: str, body: RequestArgs) -> bool:
        return path.endswith("/api/chat") and "model" in body and isinstance(body.get("messages"), list)

    def is_streamed(self, args: RequestArgs) -> bool:
        return args.get("stream") is not False

    def read(self, documents: list[Any]) -> Reply:
        messages = [document.get("message") or {} for document in documents]
        calls = tuple(
            ToolCall(
                call.get("id", ""), call["function"]["name"], parse_arguments(call["function"].get("arguments", {}))
            )
            for message in messages
            for call in message.get("tool_calls") or ()
        )
        last = documents[-1] if documents else {}
        text = "".join(message.get("content") or "" for message in messages)
        return Reply(text, calls, last.get("prompt_eval_count"), last.get("eval_count"))

    def plain_calls(self, documents: list[Any]) -> tuple[ToolCall, ...]:
        return self.read(documents).tool_calls

    def is_response(self, value: RequestArgs) -> bool:
        return "message" in value and "done" in value

    def write(self, reply: Reply, args: RequestArgs) -> Any:
        message: Json = {"role": "assistant", "content": reply.text}
        if reply.tool_calls:
            message["tool_calls"] = [
                {"function": {"name": it.name, "arguments": it.arguments}} for it in reply.tool_calls
            ]
        return {"model": self.model(args), "message": message, "done": True, "done_reason": "stop"}

    def stream(self, reply: Reply, args: RequestArgs) -> Tree:
        line = json.dumps(self.write(reply, args)) + "\n"
        return {"status": 200, "headers": {"content-type": "application/x-ndjson"}, "text": line}
