"""The pictures inside a step. Only raster formats count, and by their own first bytes: an SVG can hold a script."""

import base64
import binascii
import re
from collections.abc import Iterator
from typing import NamedTuple

from runopsy_adapter import wire
from runopsy_adapter.wire.conversation import MALFORMED, embedded
from runopsy_core.run.model import Step
from runopsy_core.values.trees import Tree, map_strings

_STARTS = {"iVBORw0KGg": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif", "UklGR": "image/webp"}
_FIRST = "|".join(_STARTS)
_PICTURE = re.compile(rf"(?:data:[\w/+.-]+;base64,)?(({_FIRST})[\w+/-]{{40,}}={{0,2}})", re.ASCII)
_RAW_STARTS = {"\x89PNG\r\n": "image/png", "\xff\xd8\xff": "image/jpeg", "GIF87a": "image/gif", "GIF89a": "image/gif"}
"""A store keeps bytes as the text that has the same code points."""
MOST_IMAGES = 12


class Image(NamedTuple):
    media_type: str
    encoded: str
    is_result: bool
    is_base64: bool = True

    @property
    def data(self) -> bytes:
        if not self.is_base64:
            return self.encoded.encode("latin-1", "replace")
        try:
            return base64.urlsafe_b64decode(self.encoded + "==")
        except binascii.Error:
            return b""


def _raw_type(text: str) -> str | None:
    if text.startswith("RIFF") and text[8:12] == "WEBP":
        return "image/webp"
    return next((media_type for start, media_type in _RAW_STARTS.items() if text.startswith(start)), None)


def _found(tree: Tree, is_result: bool) -> Iterator[Image]:
    if isinstance(tree, str):
        if match := _PICTURE.fullmatch(tree):
            yield Image(_STARTS[match[2]], match[1], is_result)
        elif media_type := _raw_type(tree):
            yield Image(media_type, tree, is_result, is_base64=False)
        elif any(start in tree for start in _STARTS) and (inner := embedded(tree)) is not tree:
            yield from _found(inner, is_result)
    elif isinstance(tree, dict | list):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from _found(item, is_result)


def _newly_sent(step: Step) -> Tree:
    """Of a model's request, what follows the model's own last words. Earlier steps show the rest."""
    try:
        messages = wire.shape_of(step.about).messages(step.args_tree)
        spoke = [n for n, message in enumerate(messages) if message.get("role") in ("assistant", "model")]
    except MALFORMED:
        return None
    return messages[spoke[-1] + 1 :] if spoke else messages


def images_of(step: Step) -> list[Image]:
    given = _newly_sent(step) if step.kind == "model" else step.args_tree
    return list(dict.fromkeys([*_found(given, False), *_found(step.result_tree, True)]))[:MOST_IMAGES]


def without_images(value: Tree) -> Tree:
    """For reading: each picture's data gives way to a word."""
    return map_strings(value, lambda text: "[image]" if _raw_type(text) else _PICTURE.sub("[image]", text))
