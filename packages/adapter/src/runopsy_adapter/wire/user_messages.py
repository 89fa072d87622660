"""Finds what the user said last in any provider's request, and finds that same message again in later requests."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from runopsy_adapter.wire.conversation import MALFORMED, ChatMessage, Json, as_text, read_message
from runopsy_adapter.wire.prompts import PromptPlace, put
from runopsy_adapter.wire.shape import RequestArgs, Shape, history, history_key
from runopsy_core.run.identity import first_difference

_FROM_THE_PROGRAM = re.compile(
    r"\s*(<(system-reminder|environment_context|environment_details|user_instructions|session_context|turn_aborted"
    r"|task-notification|subagent_notification|skill|user_shell_command|(local-)?command-[a-z]+|bash-[a-z]+)>"
    r"|<hook_prompt\b|Base directory for this skill:|Stop hook feedback:|\[SYSTEM NOTIFICATION|\[Request interrupted"
    r"|# AGENTS\.md instructions|(Call id: \S+\s+)?Observation:)"
)
"""Coding agents and ReAct loops put their own notes in the user's mouth."""
_DISTINCTIVE_CHARS = 20
"""A text this long is the same message even where the program has since put more around it."""


def is_from_the_program(text: str) -> bool:
    return _FROM_THE_PROGRAM.match(text) is not None


class Spoken(NamedTuple):
    """One text of a user's message."""

    item: int
    place: PromptPlace
    text: str


def user_texts(args: RequestArgs) -> Iterator[Spoken]:
    key = history_key(args)
    for number, item in enumerate(history(args)):
        if not any(said.role == "user" for said in _read(item)):
            continue
        if isinstance(args[key], str):
            yield Spoken(number, (key,), args[key])
        elif "text" in item and "content" not in item:
            yield Spoken(number, (key, number, "text"), item["text"])
        else:
            field = "parts" if "parts" in item else "content"
            place = (key, number, field) if isinstance(args[key], list) else (key, field)
            if isinstance(content := item.get(field), str):
                yield Spoken(number, place, content)
            for index, block in enumerate(content if isinstance(content, list) else ()):
                if isinstance(block, dict) and isinstance(block.get("text"), str):
                    yield Spoken(number, (*place, index, "text"), block["text"])


def _read(item: Json) -> list[ChatMessage]:
    try:
        return read_message(item)
    except MALFORMED:
        return []


def _replies_before(args: RequestArgs, item: int) -> list[str]:
    """What the model said before an item, latest first."""
    said = [message for earlier in history(args)[:item] for message in _read(earlier) if message.role == "assistant"]
    return [as_text([message.content, [call.name for call in message.asks]]) for message in reversed(said)]


class UserMessage(NamedTuple):
    """People repeat themselves, so a message is known by its text and by the replies that came before it."""

    text: str
    replies: list[str]
    previous: str | None
    """The reply that its request continued, where the provider keeps the history."""

    def find(self, shape: Shape, args: RequestArgs) -> Spoken | None:
        if shape.previous(args) not in (None, self.previous):
            return None
        scored = [(self._agreement(args, it), it) for it in user_texts(args) if self._is_in(it.text)]
        score, best = max(scored, key=lambda pair: pair[0], default=(-1, None))
        return best if score >= 0 else None

    def _is_in(self, text: str) -> bool:
        is_inside = len(self.text) >= _DISTINCTIVE_CHARS and self.text in text
        return is_inside or first_difference(self.text, text) is None

    def _agreement(self, args: RequestArgs, spoken: Spoken) -> int:
        """How many of the replies before a text are those before this message; -1 if it answers another reply."""
        replies, count = _replies_before(args, spoken.item), 0
        for recorded, live in zip(self.replies, replies, strict=False):
            if first_difference(recorded, live):
                break
            count += 1
        return -1 if replies and not count else count

    def replaced(self, args: RequestArgs, spoken: Spoken, text: str) -> RequestArgs:
        edited = spoken.text.replace(self.text, text, 1) if self.text in spoken.text else text
        return dict(put(args, spoken.place, edited))

    def is_rebuilt_in(self, args: RequestArgs) -> bool:
        """Whether a request has a longer text with all this message's words, as a prompt that is made anew does."""
        words = self.text.split()
        for spoken in user_texts(args) if len(words) >= 8 else ():
            remaining = iter(spoken.text.split())
            if len(spoken.text) > len(self.text) and all(word in remaining for word in words):
                return True
        return False


def latest_message(shape: Shape, args: RequestArgs) -> UserMessage | None:
    texts = list(user_texts(args))
    own = [spoken for spoken in texts if spoken.text.strip() and not is_from_the_program(spoken.text)]
    if not own:
        return None
    return UserMessage(own[-1].text, _replies_before(args, own[-1].item), shape.previous(args))


def has_replies(args: RequestArgs) -> bool:
    return any(message.role == "assistant" for item in history(args) for message in _read(item))
