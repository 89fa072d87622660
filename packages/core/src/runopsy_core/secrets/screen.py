"""Looks for many words at once."""

import re
from collections.abc import Callable, Iterable

_COMMONEST_FIRST = b' ":etaoinsrldcumpfh.g_-ybvw/k=xjqz'
_SEARCHES_WORTH_A_PATTERN = 100


class Screen:
    """Compiling takes milliseconds, so a short program, or a screen that is soon replaced, goes word by word."""

    def __init__(self, words: Iterable[bytes]) -> None:
        self._words = set(words)
        self._searches = 0
        self.search: Callable[[bytes], object] = self._word_by_word
        """Gives something true if the text holds one of the words."""

    def _word_by_word(self, text: bytes) -> bool:
        self._searches += 1
        if self._searches >= _SEARCHES_WORTH_A_PATTERN:
            self.search = any_of(self._words).search
        return any(text.find(word) >= 0 for word in self._words)


def any_of(words: Iterable[bytes]) -> re.Pattern[bytes]:
    """A pattern that is found where one of the words is, though its match may be only the word's end.

    It begins with each word's rarest byte, since the search skips quickly over bytes that begin nothing.
    """
    groups: dict[bytes, list[bytes]] = {}
    for word in words:
        place = max(range(len(word)), key=lambda place: _rarity(word[place]), default=0)
        rest = re.escape(word[place + 1 :]) + (b"(?<=%s)" % re.escape(word) if place else b"")
        groups.setdefault(re.escape(word[place : place + 1]), []).append(rest)
    return re.compile(b"|".join(b"%s(?:%s)" % (first, b"|".join(rests)) for first, rests in groups.items()))


def _rarity(byte: int) -> int:
    return 0 if byte in b"0123456789" else _COMMONEST_FIRST.find(byte) % (len(_COMMONEST_FIRST) + 1)
