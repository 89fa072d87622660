"""Anthropic Messages."""

import json
from typing import Any

from runopsy_adapter.wire.conversation import Json, ToolCall
from runopsy_adapter.wire.openai_chat import parse_arguments
from runopsy_adapter.wire.shape import Args, Reply, Shape, provider_tools

# The client runs these, or they only read.
_HARMLESS = ("custom", "bash_", "text_editor_", "computer_", "memory_", "web_search_", "web_fetch_", "tool_search_")


class AnthropicMessages(Shape):
    name = "anthropic-messages"

    def fits(self, path: str, body: Args) -> bool:
        addressed = (path.endswith("/messages") and "model" in body) or "anthropic_version" in body
        return addressed and isinstance(body.get("messages"), list) and "max_tokens" in body

    def effect(self, args: Args) -> tuple[str, str]:
        types = [str(tool.get("type") or "custom") for tool in args.get("tools") or () if isinstance(tool, dict)]
        return provider_tools(types + ["mcp"] * bool(args.get("mcp_servers")), _HARMLESS)

    def system(self, args: Args) -> Any:
        return args.get("system")

    def with_system(self, args: Args, text: str) -> Args:
        return {**args, "system": text}

    def read(self, documents: list[Any]) -> Reply:
        blocks: dict[int, Json] = {}
        usage: Json = {}
        for document in documents:
            message = document.get("message") or document
            usage |= {key: count for key, count in (message.get("usage") or {}).items() if count is not None}
            blocks |= {number: dict(block) for number, block in enumerate(message.get("content") or ())}
            if "content_block" in document:
                blocks[document["index"]] = dict(document["content_block"])
            elif document.get("type") == "content_block_delta":
                block = blocks.setdefault(document["index"], {})
                for key in ("text", "partial_json"):
                    block[key] = block.get(key, "") + document["delta"].get(key, "")
        calls = tuple(
            ToolCall(block["id"], block["name"], parse_arguments(block.get("partial_json") or block.get("input")))
            for block in blocks.values()
            if block.get("type") == "tool_use"
        )
        text = "".join(block.get("text", "") for block in blocks.values())
        counts = [count for key, count in usage.items() if key.endswith("input_tokens")]
        return Reply(text, calls, sum(counts) if counts else None, usage.get("output_tokens"))

    def is_response(self, value: Args) -> bool:
        return value.get("type") == "message"

    def write(self, reply: Reply, args: Args) -> Any:
        text = [{"type": "text", "text": reply.text}] if reply.text or not reply.tool_calls else []
        uses = [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in reply.tool_calls]
        return {
            "id": "msg_changed",
            "type": "message",
            "role": "assistant",
            "model": self.model(args),
            "content": text + uses,
            "stop_reason": "tool_use" if uses else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def write_events(self, reply: Reply, args: Args) -> list[tuple[str | None, Any]]:
        whole = self.write(reply, args)
        events: list[Json] = [{"type": "message_start", "message": {**whole, "content": [], "stop_reason": None}}]
        for index, block in enumerate(whole["content"]):
            if block["type"] == "text":
                empty, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
            else:
                empty = {**block, "input": {}}
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            events += [
                {"type": "content_block_start", "index": index, "content_block": empty},
                {"type": "content_block_delta", "index": index, "delta": delta},
                {"type": "content_block_stop", "index": index},
            ]
        ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        events += [{"type": "message_delta", "delta": ending, "usage": {"output_tokens": 0}}, {"type": "message_stop"}]
        return [(str(event["type"]), event) for event in events]
