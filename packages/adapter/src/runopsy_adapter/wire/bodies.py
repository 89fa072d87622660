"""HTTP bodies as trees: readable, redacted, shared with their neighbours, and the same bytes on the way back."""

import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import parse_qsl, urlencode

import orjson

from runopsy_core.own_imports import own_module
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import Tree, plain, tag_of

MAX_BODY_BYTES = 256 << 20
_JSON_STYLES: tuple[Callable[[Any], bytes], ...] = (
    orjson.dumps,
    lambda value: json.dumps(value).encode(),
    lambda value: json.dumps(value, indent=2, ensure_ascii=False).encode(),
    lambda value: json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n",
    lambda value: orjson.dumps(value) + b"\n",
)
"""Part of the format: a response keeps its JSON parsed, and the index of the style that rebuilds its bytes."""
_DATA_LINE = re.compile(r"^data: ?(.*?)\r?$", re.MULTILINE)
_JSON_LINE = re.compile(r"^(\{.*\})\r?$", re.MULTILINE)


def parse_json(body: bytes) -> Tree:
    """The body as a tree if it is a JSON object or array that a tree can hold as it is; otherwise None."""
    if body[:64].lstrip()[:1] not in (b"{", b"["):
        return None
    try:
        value = orjson.loads(body)
        # Wrapped, so that it is known to fit at the depth where it will stand.
        data = orjson.dumps([[[[value]]]])
        return None if b"$" in data and b'"$rr":' in data else value  # One byte is far quicker to look for.
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return None


def raw_tree(body: bytes) -> dict[str, Tree]:
    try:
        return {"text": body.decode()}
    except UnicodeDecodeError:
        return {"bytes": encode(body)}


def request_tree(body: bytes, content_type: str, parse: Callable[[bytes], Tree] = parse_json) -> dict[str, Tree]:
    if not body:
        return {}
    if (value := parse(body)) is not None:
        return {"json": value}
    if boundary := re.search(r'boundary="?([^";]+)', content_type):
        body = body.replace(boundary[1].encode(), b"BOUNDARY")  # It is random, and says nothing.
    elif "x-www-form-urlencoded" in content_type and body.isascii():
        pairs = parse_qsl(body.decode(), keep_blank_values=True, errors="surrogateescape")
        if len(dict(pairs)) == len(pairs) and b"=" in body:
            return {"form": encode(dict(pairs))}
    return raw_tree(body)


def request_bytes(args: dict[str, Tree]) -> bytes:
    return urlencode(args["form"]).encode() if "form" in args else body_bytes(args)


def response_tree(body: bytes, redactor: Redactor) -> dict[str, Tree]:
    if (value := parse_json(body)) is not None:
        for style, write in enumerate(_JSON_STYLES):
            if write(value) == body:
                return {"json": value, "style": style} if style else {"json": value}
    tree = raw_tree(body)
    if "text" in tree and value is None:
        tree["text"] = _redact_across_events(tree["text"], redactor)
    return tree


def body_bytes(tree: dict[str, Tree]) -> bytes:
    if "json" in tree:
        return _JSON_STYLES[tree.get("style", 0)](tree["json"] if "style" in tree else plain(tree["json"]))
    if tag_of(tree.get("bytes")):
        return bytes(tree["bytes"]["v"].encode(tree["bytes"].get("encoding", "utf-8")))
    return str(tree.get("text", "")).encode()


def documents(response: dict[str, Tree]) -> list[Any]:
    """The JSON of a response: one document, or one for each event of a stream."""
    if "json" in response:
        return [response["json"]]
    text = response.get("text")
    if not isinstance(text, str):
        return []
    lines = _DATA_LINE.findall(text) or ([text] if parse_json(text.encode()) else _JSON_LINE.findall(text))
    return [value for line in lines if (value := parse_json(line.encode())) is not None]


def _leaves(node: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any, Any]]:
    for key, item in node.items() if type(node) is dict else enumerate(node):
        if type(item) is str:
            yield (*path, key), node, key
        elif type(item) in (dict, list):
            yield from _leaves(item, (*path, key))


def _redact_across_events(text: str, redactor: Redactor) -> str:
    """A model streams a secret a few letters an event. Join each field's pieces, and look there."""
    matches = list(_DATA_LINE.finditer(text)) or list(_JSON_LINE.finditer(text))
    # An event that is not JSON is one piece of text.
    events = [parse_json(match[1].encode()) or {"": match[1]} for match in matches]
    fields: dict[tuple[Any, ...], list[tuple[int, Any, Any]]] = {}
    for number, event in enumerate(events):
        for path, holder, key in _leaves(event):
            fields.setdefault(path, []).append((number, holder, key))
    edited = set()
    for places in fields.values():
        pieces = [holder[key] for _, holder, key in places]
        if len(set(pieces)) > 1:
            for (number, holder, key), piece in zip(places, redactor.pieces(pieces), strict=True):
                if piece != holder[key]:
                    holder[key] = piece
                    edited.add(number)
    for number in sorted(edited, reverse=True):
        event, (start, end) = events[number], matches[number].span(1)
        text = text[:start] + (event[""] if list(event) == [""] else orjson.dumps(event).decode()) + text[end:]
    return text


def decompress(chunks: list[bytes], content_encoding: str) -> list[bytes] | None:
    """The chunks as the client's caller sees them; None if the encoding is unknown, damaged or too large."""
    try:
        for name in reversed(content_encoding.lower().replace(",", " ").split()):
            if name != "identity" and any(chunks):
                chunks = list(_bounded(map(_decoder(name, b"".join(chunks[:2])), chunks)))
    except Exception:
        return None
    return chunks


def _bounded(chunks: Iterable[bytes]) -> Iterator[bytes]:
    total = 0
    for chunk in chunks:
        total += len(chunk)
        if total > MAX_BODY_BYTES:
            raise OverflowError
        yield chunk


def _decoder(name: str, start: bytes) -> Callable[[bytes], bytes]:
    if name == "zstd":
        frames = own_module("zstandard").ZstdDecompressor().decompressobj(read_across_frames=True)
        return frames.decompress  # type: ignore[no-any-return]
    if name == "br":
        import brotli  # The client has it, or it would not have asked for this encoding.

        return brotli.Decompressor().process  # type: ignore[no-any-return]
    bits = {"gzip": 47, "x-gzip": 47, "deflate": 15 if start[0] & 15 == 8 else -15}[name]
    stream = zlib.decompressobj(bits)
    return lambda chunk: stream.decompress(chunk, MAX_BODY_BYTES + 1)
