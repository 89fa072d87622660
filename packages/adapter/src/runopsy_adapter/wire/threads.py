"""Tells whether two model requests belong to one conversation."""

import difflib
from typing import NamedTuple

from runopsy_adapter.wire.conversation import INSTRUCTING, MALFORMED, as_text, read_message
from runopsy_adapter.wire.shape import RequestArgs, Shape

_ALIKE = 0.6
"""A prompt that a program rebuilds each turn keeps most of its words. Another agent's does not."""


class Thread(NamedTuple):
    """What a request shows of its conversation."""

    system: str
    opening: str
    """Its first message after the system prompt."""
    continues: bool
    """Whether the provider keeps what came before."""

    def is_same(self, other: "Thread") -> bool:
        if self.system == other.system:
            return True
        if not (self.system and other.system):
            return other.continues and not other.system
        if self.opening != other.opening and not (self.continues or other.continues):
            return False
        return difflib.SequenceMatcher(None, self.system.split(), other.system.split()).quick_ratio() >= _ALIKE


def thread_of(shape: Shape, args: RequestArgs) -> Thread:
    system, opening = [], ""
    for item in shape.messages(args):
        try:
            said = read_message(item)
        except MALFORMED:
            continue
        if said and said[0].role not in INSTRUCTING:
            opening = as_text(said[0].content)
            break
        system += [as_text(message.content) for message in said]
    return Thread("\n".join(system), opening, shape.previous(args) is not None)
