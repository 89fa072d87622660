"""Where two texts differ, with a few words around each place. A person approves what they can read."""

import difflib
import json
import re
from collections.abc import Iterator

from runopsy_core.values.trees import Tree, plain

_WORD = re.compile(r"\w+\s*|\W\s*")
_CONTEXT_WORDS = 5
_SHORT_CHARS = 60
_MOST_CHARS = 600
_MOST_PASSAGES = 12
_MOST_COMPARED = 3000
"""Comparing takes the square of this many lines or words, so more than that are one passage."""


def quoted(text: str) -> str:
    """One line, whole unless it is very long."""
    if (extra := len(text) - _MOST_CHARS) > 0:
        text = f"{text[: _MOST_CHARS // 2]}[{extra:,} more characters]{text[-_MOST_CHARS // 2 :]}"
    return json.dumps(text, ensure_ascii=False)


def changed_passages(old: Tree, new: Tree) -> str:
    """As `OLD -> NEW`, for each place."""
    values = [plain(old), plain(new)]
    whole = [json.dumps(value, ensure_ascii=False) for value in values]
    if max(map(len, whole)) <= _SHORT_CHARS:
        return " -> ".join(whole)
    are_texts = all(isinstance(value, str) for value in values)
    found = [
        " -> ".join(quoted(side) if are_texts or len(side) > _MOST_CHARS else side for side in sides)
        for sides in _passages(*(values if are_texts else whole))
    ]
    if (more := len(found) - _MOST_PASSAGES) > 0:
        found[_MOST_PASSAGES:] = [f"and {more:,} more passages, which the plan's file holds"]
    return "; ".join(found) or "(the same)"


def _alike(old: list[str], new: list[str]) -> int:
    """How many items both begin with."""
    return next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def _places(old: list[str], new: list[str], context: int) -> Iterator[tuple[slice, slice]]:
    start = _alike(old, new)
    end = _alike(old[start:][::-1], new[start:][::-1])
    start, end = max(0, start - context), max(0, end - context)
    before, after = old[start : len(old) - end], new[start : len(new) - end]
    if max(len(before), len(after)) > _MOST_COMPARED:
        yield slice(start, len(old) - end), slice(start, len(new) - end)
        return
    for group in difflib.SequenceMatcher(None, before, after, autojunk=False).get_grouped_opcodes(context):
        yield slice(start + group[0][1], start + group[-1][2]), slice(start + group[0][3], start + group[-1][4])


def _passages(old: str, new: str) -> Iterator[list[str]]:
    lines = [old.splitlines(keepends=True), new.splitlines(keepends=True)]
    for block in _places(lines[0], lines[1], 1):
        words = [_WORD.findall("".join(side[part])) for side, part in zip(lines, block, strict=True)]
        for place in _places(words[0], words[1], _CONTEXT_WORDS):
            yield [
                "..." * bool(part.start or around.start)
                + "".join(side[part])
                + "..." * (part.stop < len(side) or around.stop < len(all_lines))
                for side, part, around, all_lines in zip(words, place, block, lines, strict=True)
            ]
