"""What is said of a step. The terminal, the pages, the app and MCP each draw it in their own way."""

from collections.abc import Iterable
from typing import Any

from runopsy_adapter import wire
from runopsy_adapter.wire.conversation import INSTRUCTING, ChatMessage
from runopsy_core.run.model import Step
from runopsy_core.values.trees import plain, preview, tag_of
from runopsy_replay.comparing.comparison import comparable_result
from runopsy_replay.finding.transcript import request_messages, text_of
from runopsy_replay.planning.result_words import show_result
from runopsy_replay.text.amounts import counted
from runopsy_replay.views.outcome import hold_difference

_CONVERSATION_KEYS = ("messages", "input", "contents", "system", "instructions", "systemInstruction")
_SOURCES = {
    "changed": "the fork's change applies here",
    "stubbed": "not performed: it got a stand-in result",
    "confined": "ran in the fork's copy of the workspace, with no network",
}


def step_state(step: Step) -> str:
    return step.source if step.status == "ok" else step.status


def stands_out(step: Step) -> bool:
    return step.status != "ok" or step.source in ("changed", "stubbed")


def _tokens(step: Step) -> str:
    return "{:,} + {:,} tokens".format(*counts) if (counts := step.facts.get("tokens")) else ""


def step_reason(step: Step) -> str:
    """Why it was or was not performed; empty for a call that simply ran."""
    if held := step.facts.get("held"):
        return f"held, not performed: {held}{hold_difference(step)}"
    if step.status == "in_doubt":
        return "it began and its outcome is unknown: it may have happened"
    if step.source == "reused":
        origin = f" step {step.origin[1]} of run {step.origin[0][:8]}" if step.origin else " the recording"
        return f"not performed: answered from{origin}"
    return _SOURCES.get(step.source, "")


def step_summary(step: Step, letters: int = 50, arrow: str = "->") -> str:
    """What went in and what came out, on one line."""
    args = step.args_tree
    if tag_of(args) == "hash":
        return f"digest {args['v'][:8]}"
    if step.kind == "model":
        count = len(wire.shape_of(step.about).messages(args)) if isinstance(args, dict) and not tag_of(args) else 0
        given = ", ".join(filter(None, (counted(count, "message"), _tokens(step))))
    elif step.kind == "process" and not tag_of(args):
        given = preview(args["command"], letters)
    else:
        given = preview(args.get("json", args.get("form", "")) if step.kind == "http" else args, letters).strip('"')
    return f"{given} {arrow} {show_result(step, step.result_tree, letters)}".strip() if step.has_result else given


def step_result(step: Step) -> Any:
    """As plain JSON, without what is new in every run."""
    return plain(comparable_result(step))


class SentRequest:
    """A model step's request, in the same form whatever the provider. Any other step has no messages."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.messages = request_messages(step) if step.kind == "model" and isinstance(step.args_tree, dict) else []

    @property
    def instructions(self) -> list[ChatMessage]:
        return [message for message in self.messages if message.role in INSTRUCTING]

    @property
    def news(self) -> list[ChatMessage]:
        """What follows the model's own last words, since a conversation sends its history again."""
        spoke = max((n for n, message in enumerate(self.messages) if message.role == "assistant"), default=-1)
        return [message for message in self.messages[spoke + 1 :] if message.role not in INSTRUCTING]

    @property
    def settings(self) -> Any:
        """All but the messages."""
        args = self.step.args_tree
        return plain({key: it for key, it in args.items() if key not in _CONVERSATION_KEYS} if self.messages else args)


def script_of(messages: Iterable[ChatMessage]) -> str:
    return "\n\n".join(f"[{message.role}]\n{text_of(message)}" for message in messages)


def step_document(step: Step) -> dict[str, object]:
    document = {
        name: getattr(step, name) for name in ("index", "parent", "kind", "name", "status", "source", "args", "result")
    }
    if step.kind == "tool":
        document["seen_by"] = "wire" if step.is_wire else "function"
    if tokens := step.facts.get("tokens"):
        document["tokens"] = {"input": tokens[0], "output": tokens[1]}
    if step.kind == "model":
        reply = wire.read_reply(step.about, step.result_tree)
        document["reply"] = {"text": reply.text, "tool_calls": [call._asdict() for call in reply.tool_calls]}
    return document
