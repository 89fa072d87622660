"""Gemini's generateContent, on the Gemini API and on Vertex AI. The model's name is in the URL."""

import re
from typing import Any

from runopsy_adapter.wire.conversation import Json, ToolCall
from runopsy_adapter.wire.shape import UNSIGNED, Reply, RequestArgs, Shape, provider_tools, total

_MODEL = re.compile(r"(?<=/)([^/:?]+)(?=(?::|%3A)(?:streamG|g)enerateContent(?:\?|$))")
# The client runs these, or they only read.
_HARMLESS = (
    "function",
    "google",
    "url",
    "retrieval",
    "fileSearch",
    "file_search",
    "computer",
    "tool_search",
    "toolSearch",
    "enterprise",
)
_SYSTEM_KEYS = ("systemInstruction", "system_instruction")


class Gemini(Shape):
    name = "gemini"

    def fits(self, path: str, body: RequestArgs) -> bool:
        return bool(_MODEL.search(path)) and "contents" in body

    def model(self, args: RequestArgs) -> str:
        return match[1] if (match := _MODEL.search(args.get("url", ""))) else "model"

    def effect(self, args: RequestArgs) -> tuple[str, str]:
        return provider_tools([kind for tool in args.get("tools") or () for kind in tool], _HARMLESS)

    def system(self, args: RequestArgs) -> Any:
        return next((args[key].get("parts") for key in _SYSTEM_KEYS if args.get(key)), None)

    def with_model(self, args: RequestArgs, name: str) -> RequestArgs:
        return {**args, "url": _MODEL.sub(lambda _: name.removeprefix("models/"), args["url"])}

    def with_system(self, args: RequestArgs, text: str) -> RequestArgs:
        kept = {key: value for key, value in args.items() if key not in _SYSTEM_KEYS}
        return {**kept, "systemInstruction": {"parts": [{"text": text}]}}

    def is_streamed(self, args: RequestArgs) -> bool:
        return "alt=sse" in args.get("url", "")

    def read(self, documents: list[Any]) -> Reply:
        # Without `alt=sse`, a stream is one JSON array.
        chunks = [chunk for document in documents for chunk in (document if isinstance(document, list) else [document])]
        contents = [candidate.get("content") or {} for chunk in chunks for candidate in chunk.get("candidates", ())[:1]]
        parts = [part for content in contents for part in content.get("parts", ())]
        calls = [part["functionCall"] for part in parts if "functionCall" in part]
        usage: Any = next((chunk["usageMetadata"] for chunk in reversed(chunks) if "usageMetadata" in chunk), {})
        return Reply(
            "".join(part.get("text", "") for part in parts if not part.get("thought")),
            tuple(ToolCall(call.get("id", ""), call["name"], call.get("args", {})) for call in calls),
            total(usage, "promptTokenCount", "toolUsePromptTokenCount"),
            total(usage, "candidatesTokenCount", "thoughtsTokenCount"),
        )

    def is_response(self, value: RequestArgs) -> bool:
        return "candidates" in value

    def write(self, reply: Reply, args: RequestArgs) -> Any:
        parts: list[Json] = [{"text": reply.text}] if reply.text or not reply.tool_calls else []
        for call in reply.tool_calls:
            parts.append({"functionCall": {"name": call.name, "args": call.arguments}, "thoughtSignature": UNSIGNED})
        document = {
            "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": 0, "candidatesTokenCount": 0, "totalTokenCount": 0},
            "modelVersion": self.model(args),
        }
        return [document] if "streamGenerate" in args.get("url", "") and not self.is_streamed(args) else document

    def write_events(self, reply: Reply, args: RequestArgs) -> list[tuple[str | None, Any]]:
        return [(None, self.write(reply, args))]
