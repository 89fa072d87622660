"""A model step as text for reading: the same whatever the provider, and without the ids that are new in every run."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from runopsy_adapter import wire
from runopsy_adapter.wire.conversation import INSTRUCTING, ChatMessage, ToolCall
from runopsy_adapter.wire.shape import Reply
from runopsy_core.run.model import Step
from runopsy_replay.app.cards import readable, readable_result
from runopsy_replay.app.images import without_images
from runopsy_replay.finding.transcript import request_messages, text_of

_CONVERSATION_KEYS = ("messages", "input", "contents", "system", "instructions", "systemInstruction")


def _calls(calls: Iterable[ToolCall]) -> list[str]:
    return [f"calls {call.name} {json.dumps(call.arguments, ensure_ascii=False)}" for call in calls]


def said_in(message: ChatMessage) -> str:
    text = readable(text_of(message)) if message.role == "tool" else without_images(text_of(message))
    return "\n".join(filter(None, [text, *_calls(message.asks)]))


def _script(messages: Iterable[ChatMessage]) -> str:
    return "\n".join(f"[{message.role}] {said_in(message)}" for message in messages)


@dataclass
class ShownRequest:
    step: Step

    def __post_init__(self) -> None:
        is_readable = self.step.kind == "model" and isinstance(self.step.args_tree, dict)
        self.messages = request_messages(self.step) if is_readable else []

    @property
    def whole(self) -> str:
        return _script(self.messages)

    @property
    def system(self) -> str:
        return "\n".join(said_in(message) for message in self.messages if message.role in INSTRUCTING)

    @property
    def news(self) -> str:
        """What follows the model's own last words."""
        spoke = max((n for n, message in enumerate(self.messages) if message.role == "assistant"), default=-1)
        return _script(message for message in self.messages[spoke + 1 :] if message.role not in INSTRUCTING)

    @property
    def settings(self) -> str:
        """All but the messages."""
        args = self.step.args
        return readable(
            {key: it for key, it in args.items() if key not in _CONVERSATION_KEYS} if self.messages else args
        )

    @property
    def reply(self) -> str | None:
        if not self.step.has_result:
            return None
        reply = wire.read_reply(self.step.about, self.step.result_tree) if self.step.kind == "model" else Reply()
        return "\n".join(filter(None, [reply.text, *_calls(reply.tool_calls)])) or readable_result(self.step)
