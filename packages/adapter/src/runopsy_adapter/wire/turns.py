"""A run's steps as the turns of a conversation, whatever API its model was called through."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from runopsy_adapter import wire
from runopsy_adapter.wire.conversation import MALFORMED, ChatMessage, ToolCall, by_name, read_message, read_messages
from runopsy_core.run.model import Step
from runopsy_core.values.trees import plain


@dataclass
class ToolUse:
    ask: ToolCall
    step: Step | None = None
    """None if the call was asked for and is no step."""
    heard: ChatMessage | None = None
    """The result, as the next request gave it to the model."""

    @property
    def answer(self) -> ChatMessage | None:
        if self.step is None:
            return self.heard
        failed = self.step.status == "error"
        return ChatMessage("tool", self.step.result, (), self.ask.id, failed) if self.step.has_result else None


@dataclass
class Turn:
    step: Step | None
    """The model call; None for a tool call that the program made on its own."""
    context: list[ChatMessage] = field(default_factory=list)
    """What the model was told that no earlier turn holds."""
    text: str = ""
    uses: list[ToolUse] = field(default_factory=list)

    @property
    def reply(self) -> ChatMessage:
        return ChatMessage("assistant", self.text, tuple(use.ask for use in self.uses))


def _raw_request(step: Step) -> list[Any]:
    args = step.args_tree
    return wire.shape_of(step.about).messages(args) if isinstance(args, dict) else []


def request(step: Step) -> list[ChatMessage]:
    """All that a model step was sent; nothing if that is no conversation."""
    try:
        return read_messages(map(plain, _raw_request(step)))
    except MALFORMED:
        return []


def _news(step: Step) -> list[ChatMessage]:
    """What a request holds after the model's last words."""
    found: list[ChatMessage] = []
    try:
        for raw in reversed(_raw_request(step)):
            messages = read_message(plain(raw))
            if any(message.role == "assistant" for message in messages):
                break
            found += reversed(messages)
    except MALFORMED:
        return []
    return found[::-1]


def turns(steps: Iterable[Step]) -> list[Turn]:
    """`steps` are those of one agent: a run's outermost, or the ones inside one tool."""
    found: list[Turn] = []
    asked: list[ToolUse] = []
    started = False
    for step in steps:
        if step.kind == "model":
            context = _news(step) if started else request(step)
            if started:
                answers = {message.answers: message for message in context if message.role == "tool"}
                for use in asked:
                    use.heard = answers.get(use.ask.id)
                context = [message for message in context if message.role != "tool"]
            reply, started = wire.read_reply(step.about, step.result_tree), True
            asked = [
                ToolUse(
                    ToolCall(str(call.id or f"call_{step.index}_{number}"), call.name, by_name(plain(call.arguments)))
                )
                for number, call in enumerate(reply.tool_calls)
            ]
            found.append(Turn(step, context, reply.text, asked))
        elif step.kind in ("tool", "stage"):
            arguments = by_name(step.args)
            named = [use for use in asked if use.step is None and use.ask.name == step.name]
            if named:
                use = next((use for use in named if use.ask.arguments == arguments), named[0])
                use.step, use.ask = step, use.ask._replace(arguments=arguments)
            else:
                found.append(Turn(None, uses=[ToolUse(ToolCall(f"call_{step.index}", step.name, arguments), step)]))
    return found
