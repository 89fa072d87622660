"""Recorded values as text for reading, alone or side by side."""

import difflib
import itertools
import json
import re
import textwrap
from typing import Any

from runopsy_replay.text.terminal import clean

LONGEST_TEXT = 20_000
_LONGEST_ALIGNMENT = 2000
"""Past this many differing lines, they are paired in order; a best alignment would take minutes."""
_CONTEXT = 3

Line = tuple[str, str | None, str | None]
"""`same`, `differs` or `folded`, then the left and the right text; None where a side has no line."""


def clip(text: str, most: int = LONGEST_TEXT) -> str:
    """Both ends, since a log says what went wrong last."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[{len(text) - most:,} characters left out]\n{text[-most // 2 :]}"


def cut_words(text: str) -> str:
    """Each word that `clip` leaves out, once and in lower case."""
    if len(text) <= LONGEST_TEXT:
        return ""
    edge = LONGEST_TEXT // 2 - 200  # A word may lie across the cut.
    return clean(" ".join(dict.fromkeys(text[edge:-edge].lower().split())))


def visible(text: str, most: int = LONGEST_TEXT) -> str:
    """Cut to size, with every control character but line breaks and tabs spelled out."""
    return re.sub(r"[^\n\t]+", lambda match: clean(match[0]), clip(text, most).replace("\r\n", "\n"))


def as_text(value: Any) -> str:
    """Text as itself, and anything else as an outline in which long text keeps its lines."""
    if isinstance(value, str):
        return value
    if not value or not isinstance(value, dict | list):
        return json.dumps(value)
    entries = [(f"{k}:", v) for k, v in value.items()] if isinstance(value, dict) else [("-", v) for v in value]
    lines = []
    for label, item in entries:
        nested = bool(item) and (isinstance(item, dict | list) or (isinstance(item, str) and "\n" in item))
        text = f'"{item}"' if isinstance(item, str) and not nested else as_text(item)
        if nested and label == "-":
            lines.append(f"- {textwrap.indent(text, '  ').removeprefix('  ')}")
        else:
            lines.append(f"{label}\n{textwrap.indent(text, '  ')}" if nested else f"{label} {text}")
    return "\n".join(lines)


def _shared_start(left: list[str], right: list[str]) -> int:
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(left, right, strict=False)))


def _blocks(left: list[str], right: list[str]) -> list[tuple[list[str], list[str]]]:
    start = _shared_start(left, right)
    end = _shared_start(left[start:][::-1], right[start:][::-1])
    old, new = left[start : len(left) - end], right[start : len(right) - end]
    middle = [(old, new)]
    if 1 < max(len(old), len(new)) <= _LONGEST_ALIGNMENT:
        middle = [(old[a:b], new[c:d]) for _, a, b, c, d in difflib.SequenceMatcher(None, old, new).get_opcodes()]
    return [(left[:start], right[:start]), *middle, (left[len(left) - end :], right[len(right) - end :])]


def side_by_side(left: str | None, right: str | None, *, most: int = 400) -> list[Line]:
    """The whole texts are compared before anything is cut, so a difference deep in a long one still shows."""
    lines: list[Line] = []
    for old, new in _blocks(*([] if text is None else text.split("\n") for text in (left, right))):
        block: list[Line] = [("same" if a == b else "differs", a, b) for a, b in itertools.zip_longest(old, new)]
        if old == new and len(old) > 4 * _CONTEXT:
            block[_CONTEXT:-_CONTEXT] = [("folded", f"{len(old) - 2 * _CONTEXT:,} lines are the same", None)]
        lines += block
    if len(lines) > most:
        lines[most:] = [("folded", f"{len(lines) - most:,} more lines left out", None)]
    return [(mark, _line(old, new), _line(new, old)) for mark, old, new in lines]


def _line(text: str | None, other: str | None, most: int = 2000) -> str | None:
    if text is None:
        return None
    if len(text) > most:
        start = 0 if other in (None, text) else max(0, _shared_start([*text], [*(other or "")]) - most // 4)
        before, after = "..." if start else "", "..." if start + most < len(text) else ""
        text = before + text[start : start + most] + after
    return visible(text)
