"""OpenAI Responses."""

import json
from collections.abc import Container, Iterator
from typing import Any

from runopsy_adapter.wire.conversation import CALL_ITEMS, INSTRUCTING, Json, ToolCall, read_message
from runopsy_adapter.wire.openai_chat import parse_arguments
from runopsy_adapter.wire.shape import Reply, RequestArgs, Shape, at_api_root, history, invented_id, provider_tools

# The client runs these, or they only read.
_HARMLESS = (
    "function",
    "custom",
    "namespace",
    "web_search",
    "file_search",
    "tool_search",
    "computer",
    "local_shell",
    "apply_patch",
    "clock",
    "video_read",
    "programmatic_tool_calling",
)
_NAMED_CALLS = ("function_call", "custom_tool_call")


def _tool_types(tools: Any) -> Iterator[str]:
    for tool in tools or ():
        if isinstance(tool, dict):
            is_local = (
                tool.get("type") == "shell" and (tool.get("environment") or {"type": "local"}).get("type") == "local"
            )
            yield "local_shell" if is_local else str(tool.get("type"))
            yield from _tool_types(tool.get("tools"))


def _last(documents: list[Any]) -> Any:
    return next((d.get("response", d) for d in reversed(documents) if "response" in d or "output" in d), {})


def _output(documents: list[Any]) -> list[Json]:
    streamed = [document["item"] for document in documents if document.get("type") == "response.output_item.done"]
    return _last(documents).get("output") or streamed


def _client_calls(items: list[Json], kinds: Container[str]) -> tuple[ToolCall, ...]:
    """A call that the provider ran has its output in the same reply."""
    answered = {item.get("call_id") for item in items if str(item.get("type")).endswith("_output")}
    return tuple(
        ToolCall(item.get("call_id") or "", item["name"], parse_arguments(item.get("arguments", item.get("input"))))
        if item["type"] in _NAMED_CALLS
        else read_message(item)[0].asks[0]
        for item in items
        if item.get("type") in kinds and item.get("execution") != "server" and item.get("call_id", "") not in answered
    )


class OpenAIResponses(Shape):
    name = "openai-responses"

    def fits(self, path: str, body: RequestArgs) -> bool:
        return path.endswith("/responses") and "model" in body and bool(body.keys() & {"input", "prompt"})

    def effect(self, args: RequestArgs) -> tuple[str, str]:
        if args.get("conversation"):
            return "external", "it appends to a conversation that the provider keeps"
        if stored := next((key for key in ("prompt", "agent_reference", "agent") if args.get(key)), None):
            return "unknown", f"its `{stored}` is kept by the provider, and may hold tools that the provider runs"
        types = list(_tool_types(args.get("tools")))
        for item in history(args):
            if "tools" in item and item.get("type") != "mcp_list_tools":
                types += _tool_types(item["tools"])
            elif item.get("type") == "mcp_approval_response":
                types.append("mcp")
        return provider_tools(types, _HARMLESS)

    def is_certain(self, endpoint: str, args: RequestArgs) -> bool:
        return at_api_root(endpoint, "/responses") or bool(args.keys() & {"tools", "instructions", "reasoning"})

    def previous(self, args: RequestArgs) -> str | None:
        return args.get("previous_response_id")

    def may_be_continued(self, args: RequestArgs) -> bool:
        return args.get("store") is not False

    def inlined(self, args: RequestArgs, earlier: RequestArgs, documents: list[Any]) -> RequestArgs:
        said = [{key: value for key, value in item.items() if key != "id"} for item in _output(documents)]
        said = [item for item in said if item.get("type") != "reasoning"]
        rest = {key: value for key, value in args.items() if key != "previous_response_id"}
        chain = {"previous_response_id": self.previous(earlier)} if self.previous(earlier) else {}
        return {**rest, **chain, "input": [*history(earlier), *said, *history(args)]}

    def without_signatures(self, args: RequestArgs, stale: Container[str]) -> RequestArgs:
        """A provider looks an item up by its id, and has never seen those of a reply that we wrote."""
        items = args.get("input")
        if not isinstance(items, list) or not any("_changed" in str(item.get("id")) for item in items):
            return args
        kept = [{key: it for key, it in item.items() if key != "id" or "_changed" not in str(it)} for item in items]
        return {**args, "input": kept}

    def system(self, args: RequestArgs) -> Any:
        return args.get("instructions")

    def with_system(self, args: RequestArgs, text: str) -> RequestArgs:
        items = args.get("input")
        if (
            not args.get("instructions")
            and isinstance(items, list)
            and items[:1]
            and items[0].get("role") in INSTRUCTING
        ):
            return {**args, "input": [{**items[0], "content": text}, *items[1:]]}
        return {**args, "instructions": text}

    def read(self, documents: list[Any]) -> Reply:
        last, items = _last(documents), _output(documents)
        parts = [part for item in items if item.get("type") == "message" for part in item.get("content") or ()]
        calls = _client_calls(items, CALL_ITEMS)
        usage = last.get("usage") or {}
        text = "".join(part.get("text", "") for part in parts)
        return Reply(text, calls, usage.get("input_tokens"), usage.get("output_tokens"), last.get("id"))

    def plain_calls(self, documents: list[Any]) -> tuple[ToolCall, ...]:
        return _client_calls(_output(documents), _NAMED_CALLS)

    def is_response(self, value: RequestArgs) -> bool:
        return isinstance(value.get("output"), list)

    def write(self, reply: Reply, args: RequestArgs) -> Any:
        said = {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}
        message = {"type": "message", "id": "msg_changed", "role": "assistant", "content": [said]}
        calls = [_call_item(call, args) for call in reply.tool_calls]
        items: list[Json] = [*([message] if reply.text or not calls else []), *calls]
        return {
            "id": invented_id("resp", args),
            "object": "response",
            "created_at": 0,
            "model": self.model(args),
            "status": "completed",
            "output": [{**item, "status": "completed"} for item in items],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                **dict.fromkeys(("input_tokens", "output_tokens", "total_tokens"), 0),
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        }

    def write_events(self, reply: Reply, args: RequestArgs) -> list[tuple[str | None, Any]]:
        whole = self.write(reply, args)
        events: list[tuple[str, Json]] = [("created", {"response": {**whole, "status": "in_progress", "output": []}})]
        for index, item in enumerate(whole["output"]):
            place = {"output_index": index, "item_id": item["id"]}
            if item["type"] == "message":
                part, place = item["content"][0], {**place, "content_index": 0, "logprobs": []}
                empty: Json = {"content": []}
                inner = [
                    ("content_part.added", {**place, "part": {**part, "text": ""}}),
                    ("output_text.delta", {**place, "delta": part["text"]}),
                    ("output_text.done", {**place, "text": part["text"]}),
                    ("content_part.done", {**place, "part": part}),
                ]
            elif item["type"] == "custom_tool_call":
                empty, inner = {"input": ""}, [("custom_tool_call_input.delta", {**place, "delta": item["input"]})]
            else:
                empty = {"arguments": ""}
                inner = [
                    ("function_call_arguments.delta", {**place, "delta": item["arguments"]}),
                    ("function_call_arguments.done", {**place, "name": item["name"], "arguments": item["arguments"]}),
                ]
            events += [("output_item.added", {"output_index": index, "item": {**item, **empty}}), *inner]
            events.append(("output_item.done", {"output_index": index, "item": item}))
        events.append(("completed", {"response": whole}))
        return [
            (f"response.{name}", {"type": f"response.{name}", "sequence_number": number, **data})
            for number, (name, data) in enumerate(events)
        ]


def _call_item(call: ToolCall, args: RequestArgs) -> Json:
    """A tool that the request declares as `custom` takes free text, such as a patch."""
    item = {"id": f"fc_changed_{call.id}", "call_id": call.id, "name": call.name}
    if any(tool.get("type") == "custom" and tool.get("name") == call.name for tool in args.get("tools") or ()):
        text = call.arguments.get("input", "") if isinstance(call.arguments, dict) else call.arguments
        return {"type": "custom_tool_call", **item, "input": text}
    return {"type": "function_call", **item, "arguments": json.dumps(call.arguments)}
