"""Trees: the JSON form in which every argument and result is kept, compared and shown.

A tree is JSON. What JSON lacks is an object with the key `$rr`, which names its kind; a user's
own object with that key is escaped. Nothing here imports or runs code that a tree names.
"""

import itertools
import json
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import orjson

Tree: TypeAlias = Any
TAG = "$rr"
MORE = "$more"
"""In a tagged node: state beyond the value's fields or items, which the first release did not keep."""
MAX_DEPTH = 100
_DOLLAR = ord("$")


def tagged(kind: str, value: Tree, **more: Tree) -> dict[str, Tree]:
    return {TAG: kind, **more, "v": value}


def tag_of(tree: Tree) -> str | None:
    return tree.get(TAG) if type(tree) is dict else None


def contains_tag(tree: Tree, kind: str) -> bool:
    return b'{"$rr":"%s"' % kind.encode() in orjson.dumps(tree)


def is_partial(tree: Tree) -> bool:
    """Whether the value has content that `identity.canonical` does not see in its tree."""
    data = orjson.dumps(tree)
    return _DOLLAR in data and (b'{"$rr":"opaque"' in data or b'"$more":' in data)


def opaque_types(tree: Tree) -> list[str]:
    """The types of the values in `tree` that were not kept, each once."""
    names = re.findall(rb'{"\$rr":"opaque","v":"([^"]*)"', orjson.dumps(tree))
    return list(dict.fromkeys(name.decode().rpartition(":")[2] for name in names))


def lost_parts(data: bytes, tool: str) -> list[str]:
    """What a replay cannot give back of a result of `tool`, whose JSON is `data`, though the rest was kept."""
    marked = re.findall(rb'{"\$rr":"lost","v":"([^"]*)"', data)
    # A served tool's body does not run, so it defines no class.
    local = re.findall(rb'"type":"[^"]*[:.]%s\.<locals>\.([^"]*)"' % re.escape(tool.encode()), data)
    found = [*marked, *(b"the type %s, which the tool's body defines," % name for name in local)]
    return list(dict.fromkeys(part.decode(errors="replace") for part in found))


def map_strings(tree: Tree, change: Callable[[str], str]) -> Tree:
    if type(tree) is str:
        return change(tree)
    if type(tree) is list:
        return [map_strings(item, change) for item in tree]
    if type(tree) is dict:
        return {change(key): map_strings(item, change) for key, item in tree.items()}
    return tree


def plain(tree: Tree) -> Any:
    """The tree as ordinary JSON for people and scripts: a dataclass is an object, a date is text."""
    if type(tree) is list:
        return [plain(item) for item in tree]
    if type(tree) is not dict:
        return tree
    kind = tree.get(TAG)
    if kind is None:
        return {key: plain(item) for key, item in tree.items()}
    value = tree.get("v")
    if kind == "dict":
        return {str(plain(key)): plain(item) for key, item in value or []}
    if kind == "surrogates":
        return str(value).encode("latin-1").decode(errors="replace")
    if kind == "error":
        return {"error": tree["type"].partition(":")[2], "message": tree["text"]}
    if kind == "opaque":
        return f"<{value}: not kept>"
    if kind == "hash":
        return {"digest": value}
    if kind == "missing":
        return "<missing from the store>"
    return plain(value)


def error_text(error: Any) -> str:
    """An exception that `plain` gave, as its type and its message."""
    return f"{error['error']}: {error['message']}"


def _beginning(value: Any, width: int) -> Any:
    """Enough of a value to fill `width` characters of JSON."""
    if type(value) is dict:
        return {key: _beginning(item, width) for key, item in itertools.islice(value.items(), width)}
    if type(value) is list:
        return [_beginning(item, width) for item in value[:width]]
    return value[:width] if type(value) is str else value


def preview(tree: Tree, width: int = 60) -> str:
    """One line of JSON, cut to `width`."""
    text = json.dumps(_beginning(plain(tree), width), ensure_ascii=False)
    return text if len(text) <= width else text[: width - 3] + "..."


def shaped_like(recorded: Tree, given: Tree) -> Tree:
    """Give plain JSON the types of the recorded value it replaces, so that `--result` can stand for a dataclass."""
    kind = tag_of(recorded)
    if tag_of(given):
        return given
    inner = recorded["v"] if kind else recorded
    if type(given) is dict and type(inner) is dict and kind in (None, "object", "model", "subclass"):
        fields = {key: shaped_like(inner.get(key), item) for key, item in given.items()}
        if kind in ("object", "model"):
            return {**recorded, "v": {**inner, **fields}} if fields.keys() <= inner.keys() else given
        return {**recorded, "v": fields} if kind else fields
    if type(given) is list and type(inner) is list and kind in (None, "tuple", "set", "frozenset", "stream"):
        items = [shaped_like(inner[min(i, len(inner) - 1)] if inner else None, x) for i, x in enumerate(given)]
        return tagged(kind, items) if kind else items
    if kind in ("datetime", "date", "time", "path", "text", "enum", "bytes") and type(given) is type(inner):
        return {**recorded, "v": given}
    return given
