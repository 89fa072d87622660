"""A model step as text for reading: the same whatever the provider, and without the ids that are new in every run."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from runopsy_adapter import wire
from runopsy_adapter.wire.conversation import ChatMessage, ToolCall
from runopsy_adapter.wire.shape import Reply
from runopsy_core.run.model import Step
from runopsy_replay.app.cards import readable, readable_result
from runopsy_replay.app.images import without_images
from runopsy_replay.finding.transcript import text_of
from runopsy_replay.views.steps import SentRequest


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
        sent = SentRequest(self.step)
        self.messages, self.whole, self.news = sent.messages, _script(sent.messages), _script(sent.news)
        self.system, self.settings = "\n".join(map(said_in, sent.instructions)), readable(sent.settings)

    @property
    def reply(self) -> str | None:
        if not self.step.has_result:
            return None
        reply = wire.read_reply(self.step.about, self.step.result_tree) if self.step.kind == "model" else Reply()
        return "\n".join(filter(None, [reply.text, *_calls(reply.tool_calls)])) or readable_result(self.step)
