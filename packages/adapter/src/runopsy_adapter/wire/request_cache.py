"""Parses a model request in the time that its new messages take."""

import json
from collections.abc import Callable
from typing import NamedTuple

import orjson

from runopsy_adapter.wire.bodies import parse_json
from runopsy_adapter.wire.conversation import Json
from runopsy_core.store.prefix_cache import LONG_JSON, UNSETTLED_ITEMS, PrefixCache, history_key_of
from runopsy_core.values.trees import Tree


class _Spelling(NamedTuple):
    write: Callable[[Tree], bytes]
    gap: bytes
    """What follows a comma or a colon."""


_SPELLINGS = (_Spelling(orjson.dumps, b""), _Spelling(lambda value: json.dumps(value).encode(), b" "))
"""How httpx and most other languages write JSON, and how `requests` and aiohttp do."""


class _Known(NamedTuple):
    earlier_fields: Json
    key: str
    messages: list[Tree]
    spelling: _Spelling


class RequestCache:
    """The trees that `parse` returns share their older messages: do not edit them."""

    def __init__(self) -> None:
        self._beginnings = PrefixCache[_Known]()

    def parse(self, body: bytes) -> Tree:
        """What `parse_json` gives."""
        if len(body) < LONG_JSON:
            return parse_json(body)
        if found := self._beginnings.take(body):
            length, known = found
            rest = b'{"%s":%s[%s' % (known.key.encode(), known.spelling.gap, body[length:])
            if (new := parse_json(rest)) and known.spelling.write(new) == rest and new[known.key]:
                return self._remember(body, known, new)
        value = parse_json(body)
        key = history_key_of(value)
        # Only where we can write the same bytes do the lengths of its parts say where each lies.
        spelling = _SPELLINGS[body.startswith(b" ", body.find(b'":') + 2)]
        if key and spelling.write(value) == body:
            fields, place = list(value.items()), list(value).index(key)
            return self._remember(body, _Known(dict(fields[:place]), key, [], spelling), dict(fields[place:]))
        return value

    def _remember(self, body: bytes, known: _Known, new: Json) -> Tree:
        """`new` is the end of the body: its further messages, and the fields after them."""
        messages, unsettled = known.messages + new[known.key], new[known.key][-UNSETTLED_ITEMS:]
        if settled := messages[: -len(unsettled)]:
            opening = len(f'{{"{known.key}":[') + len(known.spelling.gap)
            ending = len(known.spelling.write({**new, known.key: unsettled})) - opening
            self._beginnings.add(body, len(body) - ending, known._replace(messages=settled))
        return {**known.earlier_fields, **new, known.key: messages}
