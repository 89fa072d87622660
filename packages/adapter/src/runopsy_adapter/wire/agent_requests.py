"""Reads a coding agent's request: what the user and the model said in it, apart from all that the agent adds."""

import functools
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from runopsy_adapter.wire.conversation import MALFORMED, Json, as_text, merged, read_messages
from runopsy_adapter.wire.editing import is_the_models
from runopsy_adapter.wire.shape import RequestArgs, history
from runopsy_adapter.wire.user_messages import is_from_the_program, user_texts

_SUMMARISING = re.compile(r"CONTEXT CHECKPOINT COMPACTION|detailed summary of (the|this) conversation")
_SUMMARISED = re.compile(r"\s*(This session is being continued from|Another language model started to solve)")
_BESIDE = re.compile(r"\s*(\[SUGGESTION MODE|The user stepped away|Generate a concise, single-line task title)")


class ModelTurn(NamedTuple):
    """One reply of the model, as a later request repeats it."""

    ids: tuple[str | None, ...]
    tools: tuple[str, ...]
    text: str

    @property
    def key(self) -> object:
        """An agent may rewrite the text and the arguments of a call, but not its id."""
        return self.ids or self.text


def turn_of(text: object, calls: Iterable[tuple[str | None, str, object]]) -> ModelTurn:
    listed = list(calls)
    return ModelTurn(
        tuple(it[0] for it in listed), tuple(it[1] for it in listed), " ".join(as_text(text or "").split())
    )


def _is_of_a_reply(item: Json) -> bool:
    return isinstance(item, dict) and (is_the_models(item) or item.get("type") == "reasoning")


class AgentRequest:
    """Each part is read when it is first asked for, since a session has many long requests."""

    def __init__(self, args: RequestArgs) -> None:
        self.args, self.items = args, history(args)

    @functools.cached_property
    def spans(self) -> list[range]:
        """Where each of the model's turns lies among the items."""
        groups = itertools.groupby(range(len(self.items)), lambda place: _is_of_a_reply(self.items[place]))
        return [range(places[0], places[-1] + 1) for is_reply, group in groups if is_reply and (places := list(group))]

    def turn(self, number: int) -> ModelTurn:
        span = self.spans[number]
        try:
            said = merged(read_messages(self.items[span.start : span.stop]))
        except MALFORMED:
            return turn_of("", ())
        return turn_of(said.content, said.asks)

    @functools.cached_property
    def last_turn(self) -> ModelTurn | None:
        return self.turn(-1) if self.spans else None

    @property
    def preamble(self) -> list[Json]:
        """What comes before the model's first turn."""
        return self.items[: self.spans[0].start] if self.spans else self.items

    @functools.cached_property
    def opening(self) -> str:
        """The prompt that the conversation began with. A summary names its own session, so only its start counts."""
        prompt = "".join(prompts_in(self.preamble)[-1:])
        return summary[1] if (summary := _SUMMARISED.match(prompt)) else " ".join(prompt.split())

    @functools.cached_property
    def prompts(self) -> list[str]:
        """What the user has said since the model's last turn."""
        return prompts_in(self.items[self.spans[-1].stop :] if self.spans else self.items)

    @property
    def typed(self) -> str:
        """The same as one text, without a summary and what that took the place of."""
        return "\n\n".join(list(itertools.takewhile(lambda it: not _SUMMARISED.match(it), self.prompts[::-1]))[::-1])

    @functools.cached_property
    def asks_for_summary(self) -> bool:
        last = (spoken.text for spoken in user_texts({"messages": self.items[-2:]}))
        return any(_SUMMARISING.search(text[:2000]) and not _SUMMARISED.match(text) for text in last)

    @functools.cached_property
    def is_aside(self) -> bool:
        """A request for a title, a suggestion or the like, which no tool hangs on."""
        return not self.args.get("tools") or any(map(_BESIDE.match, self.prompts[-1:]))


def prompts_in(items: list[Json]) -> list[str]:
    said = (spoken.text for spoken in user_texts({"messages": items}))
    return [text for text in said if text.strip() and not is_from_the_program(text)]
