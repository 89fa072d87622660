"""The same failure on other input: one value is replaced throughout a bundle, so that its rows and mocks still fit."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import orjson

from runopsy_core.secrets.redaction import PLACEHOLDERS, Span
from runopsy_core.values.trees import TAG, Tree
from runopsy_replay.bundles.bundle import PAYLOAD_KEYS, Bundle
from runopsy_replay.bundles.rewriting import rewrite
from runopsy_replay.databases.catalog import Fixture, TableRows
from runopsy_replay.privacy.phrases import Substitution

_FRAME = frozenset({"status", "style", "rowcount", "types", "headers", "method", "scheme", "root_path"})
_VALUE = re.compile(r"[\w@.+-]{1,80}")


def occurrences(value: str) -> re.Pattern[str]:
    """Where the value stands alone, and not as part of a word, a date or an address."""
    return re.compile(rf"(?<!\w)(?<!\d[-:.]){re.escape(value)}(?!\w|[-:.]\d)")


def other_than(value: str, taken: str) -> str:
    """A value of the same form that `taken` does not hold."""

    def shifted(by: int) -> str:
        if value.isdecimal():
            return str(int(value) + by).zfill(len(value))
        place = max(value.find("@"), 0) or len(value)
        head, last = value[: place - 1], value[place - 1]
        alphabet = "0123456789" if last.isdigit() else "ABCDEF" if last.isupper() else "abcdef"
        return f"{head}{alphabet[by % len(alphabet)] * (1 + by // 10)}{value[place:]}"

    return next(new for new in map(shifted, itertools.count(1)) if new != value and not occurrences(new).search(taken))


class _Swap(Substitution):
    def __init__(self, old: str, new: str) -> None:
        super().__init__({})
        self._old, self._new, self._pattern = old, new, occurrences(old)

    def spans(self, text: str, *, by_context: bool = True) -> list[Span]:
        return [(*match.span(), self._new) for match in self._pattern.finditer(text)]

    def tree(self, tree: Tree) -> Tree:
        if type(tree) is int:
            return int(self._new) if str(tree) == self._old else tree
        if type(tree) is dict and TAG not in tree:
            return {self.text(key): item if _is_frame(key, item) else self.tree(item) for key, item in tree.items()}
        return super().tree(tree)


def _is_frame(key: str, item: Tree) -> bool:
    return key in _FRAME and not (key == "status" and isinstance(item, str))


def _leaves(tree: Tree) -> Iterator[str]:
    if isinstance(tree, dict):
        tree = [tree.get("v")] if TAG in tree else [item for key, item in tree.items() if not _is_frame(key, item)]
    if isinstance(tree, list):
        yield from (leaf for item in tree for leaf in _leaves(item))
    elif type(tree) in (int, str):
        yield str(tree)


def input_values(bundle: Bundle) -> list[str]:
    """Numbers and words of the request or the arguments, those with a digit first. A route's own words are none."""
    entry: Any = bundle.run.entry or {}
    given = dict(entry.get("kwargs", {}))
    found = []
    if entry.get("protocol") in ("asgi", "wsgi"):
        found += [part for part in given.pop("path", "").split("/") if re.search(r"\d|@", part)]
        found += [unquote(pair.partition("=")[2]) for pair in given.pop("query", "").split("&")]
    words = entry.get("argv", [])[2:] if entry.get("kind") == "command" else []
    for leaf in _leaves([entry.get("args", []), given, words]):
        found += [leaf] if _VALUE.fullmatch(leaf) else re.findall(r"\b\d+\b", PLACEHOLDERS.sub("", leaf))[:3]
    usable = [value for value in dict.fromkeys(found) if _VALUE.fullmatch(value) and value[-1].isalnum()]
    return sorted(usable, key=lambda value: not re.search(r"\d", value))


def data_of(bundle: Bundle) -> str:
    """The input, rows and mocks as one text."""
    entry: Any = bundle.run.entry or {}
    calls = [[call.get(key) for key in PAYLOAD_KEYS] for call in bundle.run.calls]
    rows = [table["rows"] for table in bundle.tables]
    return orjson.dumps(
        [[entry.get(key) for key in ("args", "kwargs", "argv")], calls, rows, bundle.run.values]
    ).decode()


def _varied_table(table: TableRows, swap: _Swap, keys_only: bool) -> TableRows:
    keys = {*table.get("primary_key", ()), *(name for key in table.get("foreign_keys", ()) for name in key["columns"])}

    def varied(column: str, value: Tree) -> Tree:
        is_key = column in keys or column.lower().endswith("id")
        return value if keys_only and type(value) is int and not is_key else swap.tree(value)

    return {**table, "rows": [{name: varied(name, value) for name, value in row.items()} for row in table["rows"]]}


def varied(bundle: Bundle, old: str, new: str) -> Iterator[Bundle]:
    """First with only the keys among the rows' numbers changed, since order 1 may also have a quantity of 1."""
    swap = _Swap(old, new)
    rest = rewrite(replace(bundle, databases=[]), swap, keeps=lambda path: True, code=False)[0]
    earlier = None
    for keys_only in (True, False):
        databases: list[Fixture] = [
            {**database, "tables": [_varied_table(table, swap, keys_only) for table in database["tables"]]}
            for database in bundle.databases
        ]
        if databases != earlier:
            yield replace(rest, databases=(earlier := databases))
