"""Anthropic Messages."""

import base64
import json
from collections.abc import Container, Iterator
from typing import Any

from runopsy_adapter.wire.conversation import Json, ToolCall
from runopsy_adapter.wire.event_stream import is_event_stream, read_event_stream
from runopsy_adapter.wire.openai_chat import parse_arguments
from runopsy_adapter.wire.shape import Reply, RequestArgs, Shape, history, invented_id, provider_tools
from runopsy_core.values.trees import Tree

# The client runs these, or they only read.
_HARMLESS = (
    *("custom", "bash_", "text_editor_", "computer_", "browser_", "memory_", "wait_"),
    *("web_search_", "web_fetch_", "tool_search_", "advisor_"),
)


def _added_tools(blocks: Any) -> Iterator[Json]:
    """The tools that a message defines in mid-conversation."""
    for block in blocks if type(blocks) is list else ():
        if type(block) is dict and block.get("type") == "tool_addition":
            yield (block.get("tool") or {}).get("definition") or {}
        elif type(block) is dict and block.get("type") == "compaction":
            yield from _added_tools(block.get("tool_changes"))


def _content(documents: list[Any]) -> list[Json]:
    """A reply's blocks, as they would be without streaming."""
    blocks: dict[int, Json] = {}
    for document in documents:
        message = document.get("message") or document
        blocks |= {number: dict(block) for number, block in enumerate(message.get("content") or ())}
        if "content_block" in document:
            blocks[document["index"]] = dict(document["content_block"])
        elif document.get("type") == "content_block_delta":
            block, delta = blocks.setdefault(document["index"], {}), document["delta"]
            for key in delta.keys() & {"text", "partial_json", "thinking", "signature"}:
                block[key] = (block.get(key) or "") + delta[key]
    for block in blocks.values():
        if streamed := block.pop("partial_json", None):
            block["input"] = parse_arguments(streamed)
    return list(blocks.values())


class AnthropicMessages(Shape):
    name = "anthropic-messages"
    kept_fields = ("system", "tools")
    continues_once = True

    def fits(self, path: str, body: RequestArgs) -> bool:
        addressed = (path.endswith("/messages") and "model" in body) or "anthropic_version" in body
        return addressed and isinstance(body.get("messages"), list) and "max_tokens" in body

    def effect(self, args: RequestArgs) -> tuple[str, str]:
        added = [tool for message in history(args) for tool in _added_tools(message.get("content"))]
        types = [
            str(tool.get("type") or "custom") for tool in (*(args.get("tools") or ()), *added) if type(tool) is dict
        ]
        return provider_tools([*types, "mcp"] if args.get("mcp_servers") else types, _HARMLESS)

    def without_signatures(self, args: RequestArgs, stale: Container[str]) -> RequestArgs:
        def is_stale(block: Any) -> bool:
            signed = type(block) is dict and block.get("type") in ("thinking", "redacted_thinking")
            return signed and (block.get("signature") or block.get("data")) in stale

        messages = []
        for message in history(args):
            if type(blocks := message.get("content")) is list and any(map(is_stale, blocks)):
                message = {**message, "content": [block for block in blocks if not is_stale(block)]}
            if message.get("content") != []:
                messages.append(message)
        return {**args, "messages": messages}

    def previous(self, args: RequestArgs) -> str | None:
        return (args.get("thread") or {}).get("previous_message_id")

    def may_be_continued(self, args: RequestArgs) -> bool:
        return bool(args.get("thread"))

    def inlined(self, args: RequestArgs, earlier: RequestArgs, documents: list[Any]) -> RequestArgs:
        said = {"role": "assistant", "content": _content(documents)}
        thread = earlier.get("thread") or {"type": "create"}
        kept = {key: earlier[key] for key in self.kept_fields if key in earlier}
        return {**kept, **args, "thread": thread, "messages": [*history(earlier), said, *history(args)]}

    def documents(self, response: Tree) -> list[Any]:
        if is_event_stream(response):  # Bedrock wraps each event.
            return [json.loads(base64.b64decode(event["chunk"]["bytes"])) for event in read_event_stream(response)]
        return super().documents(response)

    def system(self, args: RequestArgs) -> Any:
        return args.get("system")

    def with_system(self, args: RequestArgs, text: str) -> RequestArgs:
        return {**args, "system": text}

    def read(self, documents: list[Any]) -> Reply:
        blocks = _content(documents)
        usage: Json = {}
        reply_id = None
        for document in documents:
            message = document.get("message") or document
            reply_id = reply_id or message.get("id")
            usage |= {key: count for key, count in (message.get("usage") or {}).items() if count is not None}
        uses = (block for block in blocks if block.get("type") == "tool_use")
        calls = tuple(ToolCall(use["id"], use["name"], parse_arguments(use.get("input"))) for use in uses)
        text = "".join(block.get("text", "") for block in blocks)
        counts = [count for key, count in usage.items() if key.endswith("input_tokens")]
        return Reply(text, calls, sum(counts) if counts else None, usage.get("output_tokens"), reply_id)

    def is_response(self, value: RequestArgs) -> bool:
        return value.get("type") == "message"

    def write(self, reply: Reply, args: RequestArgs) -> Any:
        text = [{"type": "text", "text": reply.text}] if reply.text or not reply.tool_calls else []
        uses = [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in reply.tool_calls]
        return {
            "id": invented_id("msg", args),
            "type": "message",
            "role": "assistant",
            "model": self.model(args),
            "content": text + uses,
            "stop_reason": "tool_use" if uses else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def write_events(self, reply: Reply, args: RequestArgs) -> list[tuple[str | None, Any]]:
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
