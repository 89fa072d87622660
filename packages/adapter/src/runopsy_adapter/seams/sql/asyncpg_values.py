"""asyncpg's records and arguments as trees, and back.

It speaks Postgres's binary protocol and hands over Python values. Those that have a plain text in Postgres are
kept as that text, as the other drivers' are, and `python` says what each such column is to become again.
"""

import datetime
import decimal
import enum
import ipaddress
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from runopsy_adapter.seams.sql.results import cells, row_keys
from runopsy_core.values.decoding import decode
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import Tree

_AS_TEXT = (datetime.datetime, datetime.date, datetime.time, decimal.Decimal, uuid.UUID)
_ADDRESSES = (ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network)
_NATIVE = (int, str, float, bool, bytes, type(None))


def is_settled(values: Sequence[Any]) -> bool:
    """Whether the program cannot change these values."""
    return all(issubclass(kind, _NATIVE + _AS_TEXT) for kind in set(map(type, values)))


def _array(items: Iterable[Any]) -> str:
    def element(item: Any) -> str:
        if item is None or isinstance(item, list | tuple):
            return "NULL" if item is None else _array(item)
        return '"{}"'.format(str(parameter(item)).replace("\\", "\\\\").replace('"', '\\"'))

    return f"{{{','.join(map(element, items))}}}"


def parameter(value: Any) -> Tree:
    if isinstance(value, enum.Enum):
        return parameter(value.value)
    if isinstance(value, _AS_TEXT + _ADDRESSES):
        return str(value)
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds()} seconds"
    return _array(value) if isinstance(value, list | tuple | set) else encode(value)


def result_tree(columns: list[str], records: Sequence[Any], status: bytes | None) -> dict[str, Tree]:
    """With no status, asyncpg asked for the first rows only."""
    said = (status or b"").decode()
    count = said.rpartition(" ")[2]
    tree: dict[str, Tree] = {"rowcount": int(count) if count.isdecimal() else len(records) if columns else -1}
    tree |= {"status": said} if status else {"first_only": True}
    if not columns:
        return tree
    keys, kinds = row_keys(columns), dict[str, str]()

    def cell(key: str, value: Any) -> Tree:
        if type(value) is list:  # As a list, it would be taken for JSON where the rows are collected.
            kinds[key] = "list"
            return encode(tuple(value))
        if kind := next((kind for kind in _AS_TEXT if isinstance(value, kind)), None):
            kinds[key] = kind.__name__
            return str(value)
        return encode(value)

    rows = [{key: cell(key, value) for key, value in zip(keys, record, strict=True)} for record in records]
    return {"columns": columns, "rows": rows, **tree, **({"python": kinds} if kinds else {})}


def records(result: dict[str, Tree]) -> list[Any]:
    from asyncpg.pgproto.pgproto import UUID
    from asyncpg.protocol.protocol import _create_record

    makers: dict[str, Callable[[Any], Any]] = {"Decimal": decimal.Decimal, "UUID": UUID}
    makers |= {name: getattr(datetime, name).fromisoformat for name in ("datetime", "date", "time")}

    def value(kind: str | None, tree: Tree) -> Any:
        found = decode(tree)
        if kind == "list" and isinstance(found, tuple):
            return list(found)
        return makers[kind](found) if kind in makers and isinstance(found, str) else found

    columns = result.get("columns", [])
    kinds = [result.get("python", {}).get(key) for key in row_keys(columns)]
    places = {name: place for place, name in enumerate(columns)}
    return [_create_record(places, tuple(map(value, kinds, row))) for row in cells(result)]
