"""A conversation is sent again each turn. Knowing how the last few began, we work only on what is new."""

import itertools
import operator
from typing import Generic, TypeVar

import orjson

from runopsy_core.values.trees import Tree

T = TypeVar("T")
LONG_JSON = 8192
"""Below this, remembering costs more than it saves."""
UNSETTLED_ITEMS = 4
"""The last messages are often edited, as when a cache mark moves on."""
_MOST_CONVERSATIONS = 8
_HISTORIES = ("messages", "input", "contents")


def history_key_of(request: Tree) -> str | None:
    """The field of a model request that holds the conversation as a list."""
    return next((key for key in _HISTORIES if type(request) is dict and type(request.get(key)) is list), None)


def shared_length(earlier: list[Tree], later: list[Tree]) -> int:
    """How many of their first items are the same objects."""
    differing = itertools.compress(itertools.count(), map(operator.is_not, earlier, later))
    return next(differing, min(len(earlier), len(later)))


def json_length(items: list[Tree]) -> int:
    """The length of a list's last items in its JSON, up to and with the closing bracket."""
    return len(orjson.dumps(items)) - 1


class PrefixCache(Generic[T]):
    """The beginnings of recent JSON texts, each ending after a comma of a list, and what was made of each."""

    def __init__(self) -> None:
        self._recent: list[tuple[memoryview, T]] = []

    def take(self, data: bytes) -> tuple[int, T] | None:
        """How many bytes of `data` are known, and what was made of them. The caller adds the longer beginning."""
        recent = self._recent
        for known in recent:
            if data.startswith(known[0]):
                # A new list, because other threads may be reading the old one.
                self._recent = [other for other in recent if other is not known]
                return len(known[0]), known[1]
        return None

    def add(self, data: bytes, length: int, made: T) -> None:
        self._recent = [(memoryview(data)[:length], made), *self._recent[: _MOST_CONVERSATIONS - 1]]
