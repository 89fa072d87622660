"""Edits a part of the system prompt in any provider's request. Its blocks and cache marks stay as they are."""

from collections.abc import Iterator
from typing import Any

from runopsy_adapter.wire.conversation import INSTRUCTING
from runopsy_adapter.wire.shape import RequestArgs, Shape, history_key

PromptPlace = tuple[str | int, ...]
_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")


def _texts(content: Any, place: PromptPlace) -> Iterator[tuple[PromptPlace, str]]:
    if isinstance(content, str):
        yield place, content
    elif isinstance(content, list):
        for number, block in enumerate(content):
            yield from _texts(block, (*place, number))
    elif isinstance(content, dict):
        for key in ("text", "content", "parts"):
            yield from _texts(content.get(key), (*place, key))


def _own_field(args: RequestArgs) -> list[tuple[PromptPlace, str]]:
    return [found for key in _SYSTEM_KEYS for found in _texts(args.get(key), (key,))]


def _in_messages(args: RequestArgs, *, leading: bool = False) -> Iterator[tuple[PromptPlace, str]]:
    items = args.get(key := history_key(args))
    for number, item in enumerate(items if isinstance(items, list) else ()):
        if isinstance(item, dict) and item.get("role") in INSTRUCTING:
            yield from _texts(item, (key, number))
        elif leading:
            return


def system_texts(args: RequestArgs) -> list[str]:
    return [text for _, text in (*_own_field(args), *_in_messages(args))]


def put(tree: Any, place: PromptPlace, value: Any) -> Any:
    """A copy of the tree with another value at one place."""
    if not place:
        return value
    copy = tree.copy()
    copy[place[0]] = put(tree[place[0]], place[1:], value)
    return copy


def with_appended(shape: Shape, args: RequestArgs, text: str) -> RequestArgs:
    """The text becomes the prompt's last paragraph, unless it is that already."""
    texts = _own_field(args) or list(_in_messages(args, leading=True))
    if not texts:
        return shape.with_system(args, text)
    place, last = texts[-1]
    return args if f"\n\n{last}".endswith(f"\n\n{text}") else put(args, place, f"{last}\n\n{text}" if last else text)


def with_replaced(args: RequestArgs, old: str, new: str) -> RequestArgs:
    """Every `old` is replaced, except inside a `new` that is there already."""
    texts = [*_own_field(args), *_in_messages(args)]
    for place, text in reversed(texts):
        kept = text.split(new) if old in new else [text]
        edited = new.join(part.replace(old, new) for part in kept)
        if edited == text:
            continue
        if not edited.strip() and place[-1] == "text" and isinstance(number := place[-2], int):
            # Providers reject an empty block.
            blocks: Any = args
            for key in place[:-2]:
                blocks = blocks[key]
            args = put(args, place[:-2], blocks[:number] + blocks[number + 1 :])
        else:
            args = put(args, place, edited)
    return args
