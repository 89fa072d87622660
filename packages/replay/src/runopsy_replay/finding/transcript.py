"""A run as a conversation: who said what, each thing once, though every request repeats the history."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from runopsy_adapter import wire
from runopsy_adapter.wire.conversation import (
    CALL_ITEMS,
    INSTRUCTING,
    MALFORMED,
    ChatMessage,
    ToolCall,
    as_text,
    joined,
    read_messages,
)
from runopsy_adapter.wire.threads import Thread
from runopsy_core.run.model import Step, Trace
from runopsy_core.values.trees import plain, tag_of
from runopsy_replay.routing.conversations import is_conversation, thread_of_step

Speaker = Literal["system", "user", "assistant", "tool"]
_SPEAKERS: dict[str, Speaker] = {"system": "system", "developer": "system", "assistant": "assistant", "tool": "tool"}
_UNSETTLED_ITEMS = 6


@dataclass(frozen=True)
class Said:
    role: Speaker
    text: str
    step: int
    """The step to fork at to change it: a reply's model step, a tool's step, or the request that first held it."""
    agent: int = 0
    """Which of the run's conversations it is in. The first is 0; a sub-agent's has another number."""
    depth: int = 0
    """How many steps it was said inside."""
    name: str | None = None
    """The model, or the tool."""
    tool_calls: tuple[ToolCall, ...] = ()
    failed: bool = False
    earlier: bool = False
    """It is history that the run was given, from before the user's latest message."""


@dataclass(frozen=True)
class Transcript:
    run: str
    status: str
    started: float
    tags: dict[str, str]
    arguments: dict[str, Any]
    messages: list[Said]
    output: Any

    def document(self) -> dict[str, object]:
        messages = [
            {**vars(said), "tool_calls": [call._asdict() for call in said.tool_calls]} for said in self.messages
        ]
        return {**vars(self), "messages": messages}


@dataclass
class _Conversation:
    number: int
    thread: Thread
    inside: int | None
    heard: Counter[tuple[str, str]] = field(default_factory=Counter)
    tools: dict[str | None, str] = field(default_factory=dict)
    """The names of the calls that were asked for, by id."""
    settled: list[Any] = field(default_factory=list)
    """The beginning of its latest request, which the next is likely to repeat and need not be read again."""
    in_settled: Counter[tuple[str, str]] = field(default_factory=Counter)


def transcript_of(run: Trace) -> Transcript:
    return Transcript(run.id, run.status, run.header.started, run.tags, run.arguments, _messages(run), run.output)


def _messages(run: Trace) -> list[Said]:
    conversations: list[_Conversation] = []
    found: list[Said] = []
    tools = [step for step in run.steps if step.kind == "tool" and not step.facts.get("scope")]
    for step in filter(is_conversation, run.steps):
        thread = thread_of_step(step)
        known = (it for it in conversations if it.inside == step.parent and it.thread.is_same(thread))
        if (conversation := next(known, None)) is None:
            conversations.append(conversation := _Conversation(len(conversations), thread, step.parent))
        depth = run.depth_of(step)
        found += _news(step, conversation, depth, tools)
        found += _reply(step, conversation, depth)
    for step in tools:  # No model was told of these.
        if step.parent is None:
            place = next((n for n, said in enumerate(found) if said.step > step.index), len(found))
            text = as_text(step.result) if step.has_result else f"({step.status})"
            found.insert(place, Said("tool", text, step.index, name=step.name, failed=step.status != "ok"))
    return found


def request_messages(step: Step) -> list[ChatMessage]:
    """A model step's request, as it was sent."""
    return _read([] if tag_of(step.args_tree) else wire.shape_of(step.about).messages(step.args_tree))


def _read(items: list[Any]) -> list[ChatMessage]:
    try:
        return read_messages(items)
    except MALFORMED:
        return [message for item in items for message in _readable(item)]


def _readable(item: Any) -> list[ChatMessage]:
    try:
        return read_messages([item])
    except MALFORMED:
        return []


def text_of(message: ChatMessage) -> str:
    content = message.content
    if message.role == "user" and isinstance(content, list):
        content = [block if "text" in block else {"type": "text", "text": "[image]"} for block in content]
    return "" if content is None else as_text(plain(joined(content)))


def _key(message: ChatMessage) -> tuple[str, str]:
    if message.asks:
        return message.role, as_text([call.name for call in message.asks])
    return message.role, message.answers or text_of(message).strip()


def _unread(step: Step, conversation: _Conversation) -> tuple[list[ChatMessage], Counter[tuple[str, str]]]:
    """A request's messages but for the beginning that the last one had too, and the count of those left out."""
    items = wire.shape_of(step.about).messages(step.args_tree)
    if conversation.thread.continues or _continues(step):
        return _read(items), Counter(conversation.heard)
    start = next((n for n, it in enumerate(items) if not isinstance(it, dict) or it.get("role") not in INSTRUCTING), 0)
    prompt, rest, known = items[:start], items[start:], len(conversation.settled)
    if rest[:known] != conversation.settled:
        known, conversation.in_settled = 0, Counter()
    counted = conversation.in_settled.copy()
    # Cache marks move among the newest messages, and the items of one reply are read together.
    end = max(known, len(rest) - _UNSETTLED_ITEMS)
    while end > known and isinstance(rest[end], dict) and rest[end].get("type") in (*CALL_ITEMS, "reasoning"):
        end -= 1
    settling = _read(rest[known:end])
    conversation.settled = rest[:end]
    conversation.in_settled.update(_key(it) for it in settling if it.role not in INSTRUCTING)
    return [*_read(prompt), *settling, *_read(rest[end:])], counted


def _news(step: Step, conversation: _Conversation, depth: int, tools: list[Step]) -> Iterator[Said]:
    """What a request holds that the conversation has not had yet. The tools' steps that it reports leave `tools`."""
    messages, counted = _unread(step, conversation)
    is_first = not conversation.heard
    history = max((n for n, it in enumerate(messages) if it.role in ("assistant", "tool")), default=-1)
    for number, message in enumerate(messages):
        key = _key(message)
        if message.role not in INSTRUCTING or not counted[key]:
            counted[key] += 1
        conversation.tools |= {call.id: call.name for call in message.asks}
        if counted[key] <= conversation.heard[key]:
            continue
        conversation.heard[key] += 1
        role = _SPEAKERS.get(message.role, "user")
        name = (message.name or conversation.tools.get(message.answers)) if role == "tool" else None
        made = next((it for it in tools if it.name == name and it.index < step.index), None)
        if made:
            tools.remove(made)
        earlier = is_first and number <= history and role != "system"
        index = (made or step).index
        yield Said(
            role, text_of(message), index, conversation.number, depth, name, message.asks, message.failed, earlier
        )


def _continues(step: Step) -> bool:
    return wire.shape_of(step.about).previous(step.args_tree) is not None


def _reply(step: Step, conversation: _Conversation, depth: int) -> Iterator[Said]:
    reply = wire.read_reply(step.about, step.result_tree)
    if reply.has_content:
        conversation.heard[_key(ChatMessage("assistant", reply.text, reply.tool_calls))] += 1
        conversation.tools |= {call.id: call.name for call in reply.tool_calls}
        yield Said("assistant", reply.text, step.index, conversation.number, depth, step.name, reply.tool_calls)
    elif step.status != "ok":
        text = as_text(step.result) if step.has_result else f"({step.status})"
        yield Said("assistant", text, step.index, conversation.number, depth, step.name, failed=True)
