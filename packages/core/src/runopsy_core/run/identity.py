"""When two calls are the same call, and where they first differ."""

import re
from typing import NamedTuple

import orjson
from blake3 import blake3

from runopsy_core.secrets.redaction import PLACEHOLDERS
from runopsy_core.values.trees import MORE, TAG, Tree, is_partial, plain, preview

_CALL_ID_KEYS = frozenset({"tool_call_id", "tool_use_id", "call_id"})
_CALL_TYPES = ("function", "tool_use", "function_call", "function_call_output")
_SIGNED = re.compile(r"[?&](x-(amz|goog|oss)-signature|oauth_signature|signature|sign?|hmac)=", re.IGNORECASE)
_SIGNING = re.compile(
    r"&(x-(amz|goog|oss)-(signature|date|expires|credential|security-token)|oauth_(signature|nonce|timestamp)"
    r"|signature(nonce)?|sign?|hmac|expires|timestamp|ts|nonce|policy|key-pair-id|(aws|oss)accesskeyid|googleaccessid"
    r"|s[et]|sk[et])=[^&#]*",
    re.IGNORECASE,
)
"""The parts of a signed URL that only say who asks, and when."""
ABSENT = "(absent)"


class Difference(NamedTuple):
    field: str
    recorded: Tree
    live: Tree

    def __str__(self) -> str:
        old, new = plain(self.recorded), plain(self.live)
        if isinstance(old, str) and isinstance(new, str):
            shared = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), None)
            start = (min(len(old), len(new)) if shared is None else shared) - 20
            if start > 10:
                old, new = "..." + old[start:], "..." + new[start:]
        return f"{self.field or 'value'}: {preview(old)} -> {preview(new)}"


def canonical(kind: str, args: Tree) -> Tree:
    """The arguments without what does not count: a model request's tool-call ids, a URL's signature, a JSON-RPC id.

    State beyond a value's fields is left to the implicit arguments, so that older runs, which lack it, still match.
    """
    if kind == "model":
        return _without_call_ids(args)
    if kind == "http" and type(args) is dict and type(url := args.get("url")) is str and _SIGNED.search(url):
        args = {**args, "url": _SIGNING.sub("", url.replace("?", "?&", 1))}
    if kind == "http" and type(args) is dict and type(sent := args.get("json")) is dict and "jsonrpc" in sent:
        args = {**args, "json": {key: value for key, value in sent.items() if key != "id"}}
    return without_more(args) if is_partial(args) else args


def without_more(tree: Tree) -> Tree:
    if type(tree) is list:
        return [without_more(item) for item in tree]
    if type(tree) is not dict:
        return tree
    return {key: without_more(item) for key, item in tree.items() if key != MORE or TAG not in tree}


def _without_call_ids(tree: Tree) -> Tree:
    if type(tree) is list:
        return [_without_call_ids(item) for item in tree]
    if type(tree) is not dict:
        return tree
    is_call = tree.get("type") in _CALL_TYPES or ("name" in tree and ("args" in tree or "response" in tree))
    return {
        key: _without_call_ids(item)
        for key, item in tree.items()
        if key not in _CALL_ID_KEYS and not (key == "id" and is_call)
    }


def fingerprint(tree: Tree, key: bytes | None = None) -> str:
    """A digest that ignores the order of keys and the origin of a redacted value."""
    data = orjson.dumps(tree, option=orjson.OPT_SORT_KEYS)
    if b"REDACTED" in data:
        data = PLACEHOLDERS.sub("[REDACTED]", data.decode()).encode()
    return (blake3(data, key=key) if key else blake3(data)).hexdigest(16)


def first_difference(recorded: Tree, live: Tree, path: str = "") -> Difference | None:
    """The first field that differs. A redacted part of the recording matches any secret."""
    if type(recorded) is dict and type(live) is dict:
        for key in {**recorded, **live}:
            inner = path if key == "v" and TAG in recorded else f"{path}.{key}" if path else key
            if key not in recorded or key not in live:
                return Difference(inner, recorded.get(key, ABSENT), live.get(key, ABSENT))
            if found := first_difference(recorded[key], live[key], inner):
                return found
        return None
    if type(recorded) is list and type(live) is list:
        for index in range(max(len(recorded), len(live))):
            if index >= len(recorded):
                return Difference(f"{path}[{index}]", ABSENT, live[index])
            if index >= len(live):
                return Difference(f"{path}[{index}]", recorded[index], ABSENT)
            if found := first_difference(recorded[index], live[index], f"{path}[{index}]"):
                return found
        return None
    if type(recorded) is type(live) and (recorded == live or _fits_redacted(recorded, live)):
        return None
    return Difference(path, recorded, live)


def _fits_redacted(recorded: Tree, live: Tree) -> bool:
    if type(recorded) is not str or "REDACTED" not in recorded:
        return False
    first, *rest = PLACEHOLDERS.split(recorded)[::2]
    # Atomic groups keep the match linear however many placeholders there are.
    middle = "".join(rf"(?>\S+?{re.escape(part)})" for part in rest[:-1])
    return bool(rest) and re.fullmatch(rf"{re.escape(first)}{middle}\S+{re.escape(rest[-1])}", live) is not None
