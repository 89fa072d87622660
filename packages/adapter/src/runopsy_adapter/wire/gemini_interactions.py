"""Gemini's Interactions API, in which a conversation is a list of steps."""

from typing import Any

from runopsy_adapter.wire.conversation import Json, ToolCall
from runopsy_adapter.wire.openai_chat import parse_arguments
from runopsy_adapter.wire.shape import Reply, RequestArgs, Shape, at_api_root, invented_id, provider_tools, total

# The client runs these, or they only read.
_HARMLESS = ("function", "google_", "url_context", "retrieval", "file_search", "tool_search", "computer_use")


def _steps(args: RequestArgs) -> list[Json]:
    """`input` is steps, or the contents of one step of the user's."""
    given = args.get("input") or []
    items = (
        [{"type": "text", "text": given}] if isinstance(given, str) else given if isinstance(given, list) else [given]
    )
    are_contents = items and items[0].get("type") in ("text", "image", "audio", "video", "document")
    return [{"type": "user_input", "content": items}] if are_contents else items


class GeminiInteractions(Shape):
    name = "gemini-interactions"

    def fits(self, path: str, body: RequestArgs) -> bool:
        return path.endswith("/interactions") and "input" in body and bool(body.keys() & {"model", "agent"})

    def is_certain(self, endpoint: str, args: RequestArgs) -> bool:
        return at_api_root(endpoint, "(/projects/[^/]+/locations/[^/]+)?/interactions")

    def effect(self, args: RequestArgs) -> tuple[str, str]:
        if kept := next((key for key in ("agent", "environment", "webhook_config") if args.get(key)), None):
            return "unknown", f"the provider acts on its `{kept}` by itself"
        return provider_tools([str(tool.get("type")) for tool in args.get("tools") or ()], _HARMLESS)

    def system(self, args: RequestArgs) -> Any:
        return args.get("system_instruction")

    def with_system(self, args: RequestArgs, text: str) -> RequestArgs:
        return {**args, "system_instruction": text}

    def previous(self, args: RequestArgs) -> str | None:
        return args.get("previous_interaction_id")

    def may_be_continued(self, args: RequestArgs) -> bool:
        return args.get("store") is not False

    def inlined(self, args: RequestArgs, earlier: RequestArgs, documents: list[Any]) -> RequestArgs:
        rest = {key: value for key, value in args.items() if key != "previous_interaction_id"}
        chain = {"previous_interaction_id": self.previous(earlier)} if self.previous(earlier) else {}
        said = self.write(self.read(documents), args)["steps"]
        return {**rest, **chain, "input": [*_steps(earlier), *said, *_steps(args)]}

    def read(self, documents: list[Any]) -> Reply:
        steps: dict[int, Json] = {}
        whole: Json = {}
        for document in documents:
            if document.get("event_type") == "step.start":
                steps[document["index"]] = dict(document["step"])
            elif document.get("event_type") == "step.delta":
                step, delta = steps.setdefault(document["index"], {}), document["delta"]
                step["text"] = step.get("text", "") + (delta.get("text", "") if delta.get("type") == "text" else "")
                step["json"] = step.get("json", "") + (delta.get("arguments") or "")
            else:
                whole |= document.get("interaction", document)
        said = list(steps.values()) or whole.get("steps") or []
        outputs = [step for step in said if step.get("type") == "model_output"]
        text = "".join(part.get("text", "") for step in outputs for part in (*(step.get("content") or ()), step))
        calls = tuple(
            ToolCall(step.get("id", ""), step["name"], parse_arguments(step.get("json") or step.get("arguments", {})))
            for step in said
            if step.get("type") == "function_call"
        )
        usage = whole.get("usage") or {}
        tokens_out = total(usage, "total_output_tokens", "total_thought_tokens")
        return Reply(
            text, calls, total(usage, "total_input_tokens", "total_tool_use_tokens"), tokens_out, whole.get("id")
        )

    def is_response(self, value: RequestArgs) -> bool:
        return "steps" in value

    def write(self, reply: Reply, args: RequestArgs) -> Any:
        steps: list[Json] = []
        if reply.text or not reply.tool_calls:
            steps.append({"type": "model_output", "content": [{"type": "text", "text": reply.text}]})
        steps += [
            {"type": "function_call", "id": it.id, "name": it.name, "arguments": it.arguments}
            for it in reply.tool_calls
        ]
        status = "requires_action" if reply.tool_calls else "completed"
        return {"id": invented_id("interaction", args), "model": self.model(args), "status": status, "steps": steps}
