"""Bedrock's Converse. The model's name is in the URL."""

import json
import re
from collections.abc import Container
from typing import Any
from urllib.parse import unquote

from runopsy_adapter.wire.conversation import Json, ToolCall
from runopsy_adapter.wire.event_stream import is_event_stream, read_event_stream, write_event_stream
from runopsy_adapter.wire.openai_chat import parse_arguments
from runopsy_adapter.wire.shape import Reply, RequestArgs, Shape, history, provider_tools, total
from runopsy_core.values.trees import Tree

_ROUTE = re.compile(r"/model/(.+)/converse(-stream)?(?:\?|$)")
_USAGE = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}


class Bedrock(Shape):
    name = "bedrock-converse"

    def fits(self, path: str, body: RequestArgs) -> bool:
        return bool(_ROUTE.search(path)) and isinstance(body.get("messages"), list)

    def model(self, args: RequestArgs) -> str:
        return unquote(found[1]) if (found := _ROUTE.search(args.get("url", ""))) else "model"

    def effect(self, args: RequestArgs) -> tuple[str, str]:
        tools = (args.get("toolConfig") or {}).get("tools") or ()
        return provider_tools(
            [tool["systemTool"]["name"] for tool in tools if "systemTool" in tool], ("nova_grounding",)
        )

    def system(self, args: RequestArgs) -> Any:
        return args.get("system")

    def with_system(self, args: RequestArgs, text: str) -> RequestArgs:
        return {**args, "system": [{"text": text}]}

    def without_signatures(self, args: RequestArgs, stale: Container[str]) -> RequestArgs:
        def is_stale(block: Json) -> bool:
            return block.get("reasoningContent", {}).get("reasoningText", {}).get("signature", "") in stale

        messages = [
            {**it, "content": [block for block in it["content"] if not is_stale(block)]} for it in history(args)
        ]
        return {**args, "messages": [message for message in messages if message["content"]]}

    def is_streamed(self, args: RequestArgs) -> bool:
        return "/converse-stream" in args.get("url", "")

    def documents(self, response: Tree) -> list[Any]:
        return list(read_event_stream(response)) if is_event_stream(response) else super().documents(response)

    def read(self, documents: list[Any]) -> Reply:
        blocks: dict[int, Json] = {}
        usage: Json = {}
        for document in documents:
            usage = document.get("metadata", document).get("usage") or usage
            blocks |= dict(enumerate(document.get("output", {}).get("message", {}).get("content", ())))
            if started := document.get("contentBlockStart"):
                blocks[started["contentBlockIndex"]] = started["start"]
            elif piece := document.get("contentBlockDelta"):
                block = blocks.setdefault(piece["contentBlockIndex"], {})
                block["text"] = block.get("text", "") + piece["delta"].get("text", "")
                block["json"] = block.get("json", "") + piece["delta"].get("toolUse", {}).get("input", "")
        calls = tuple(
            ToolCall(use["toolUseId"], use["name"], parse_arguments(use.get("input", block.get("json", ""))))
            for block in blocks.values()
            if (use := block.get("toolUse")) and use.get("type") != "server_tool_use"
        )
        tokens_in = total(usage, "inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
        return Reply(
            "".join(block.get("text", "") for block in blocks.values()), calls, tokens_in, usage.get("outputTokens")
        )

    def is_response(self, value: RequestArgs) -> bool:
        return "output" in value

    def write(self, reply: Reply, args: RequestArgs) -> Any:
        content: list[Json] = [{"text": reply.text}] if reply.text or not reply.tool_calls else []
        content += [
            {"toolUse": {"toolUseId": it.id, "name": it.name, "input": it.arguments}} for it in reply.tool_calls
        ]
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "tool_use" if reply.tool_calls else "end_turn",
            "usage": _USAGE,
            "metrics": {"latencyMs": 0},
        }

    def stream(self, reply: Reply, args: RequestArgs) -> Tree:
        whole = self.write(reply, args)
        events: list[tuple[str, Json]] = [("messageStart", {"role": "assistant"})]
        for index, block in enumerate(whole["output"]["message"]["content"]):
            place, delta = {"contentBlockIndex": index}, block
            if use := block.get("toolUse"):
                start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
                events.append(("contentBlockStart", {**place, "start": start}))
                delta = {"toolUse": {"input": json.dumps(use["input"])}}
            events += [("contentBlockDelta", {**place, "delta": delta}), ("contentBlockStop", place)]
        events.append(("messageStop", {"stopReason": whole["stopReason"]}))
        return write_event_stream([*events, ("metadata", {"usage": _USAGE, "metrics": whole["metrics"]})])
