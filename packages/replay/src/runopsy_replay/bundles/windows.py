"""A long text, looked at a part at a time. Most parts can be passed over at a glance, and none is held for long."""

import re
from collections.abc import Iterator

_WINDOW_CHARS = 2048
_BETWEEN_WORDS = re.compile(r"[^\w\\%]")
"""Not inside a word, nor inside an escape."""


def windows(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    while start < len(text):
        found = _BETWEEN_WORDS.search(text, start + _WINDOW_CHARS)
        end = found.start() if found else len(text)
        yield start, end
        start = end
