"""Parses a model request in the time that its new messages take."""

from typing import NamedTuple

import orjson

from runopsy_adapter.wire.bodies import parse_json
from runopsy_adapter.wire.conversation import Json
from runopsy_core.store.prefix_cache import LONG_JSON, UNSETTLED_ITEMS, PrefixCache, history_key_of, json_length
from runopsy_core.values.trees import Tree


class _Known(NamedTuple):
    earlier_fields: Json
    key: str
    messages: list[Tree]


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
            rest = b'{"%s":[%s' % (known.key.encode(), body[length:])
            if (new := parse_json(rest)) and _is_spelled_as_ours(new, rest) and new[known.key]:
                return self._remember(body, known, new)
        value = parse_json(body)
        key = history_key_of(value)
        if key and _is_spelled_as_ours(value, body):
            fields, place = list(value.items()), list(value).index(key)
            return self._remember(body, _Known(dict(fields[:place]), key, []), dict(fields[place:]))
        return value

    def _remember(self, body: bytes, known: _Known, new: Json) -> Tree:
        """`new` is the end of the body: its further messages, and the fields after them."""
        messages, unsettled = known.messages + new[known.key], new[known.key][-UNSETTLED_ITEMS:]
        if settled := messages[: -len(unsettled)]:
            after = len(orjson.dumps({**new, known.key: []})) - len(f'{{"{known.key}":[]')
            self._beginnings.add(body, len(body) - after - json_length(unsettled), known._replace(messages=settled))
        return {**known.earlier_fields, **new, known.key: messages}


def _is_spelled_as_ours(value: Tree, data: bytes) -> bool:
    """Only then do the lengths of its parts say where in `data` each lies. The SDKs on httpx write JSON so."""
    return orjson.dumps(value) == data
