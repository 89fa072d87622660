"""What a bundle holds, by kind and size, and what in it no pseudonym could reach."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypedDict

import orjson

from runopsy_core.files.databases import MAGIC
from runopsy_core.values.trees import Tree, tag_of
from runopsy_replay.bundles import sqlite_files
from runopsy_replay.bundles.bundle import PAYLOAD_KEYS, Bundle
from runopsy_replay.bundles.pruning import Pruned
from runopsy_replay.bundles.rewriting import as_text

_ENCODED = re.compile(r"\\x[\da-f]{32,}|(?:data:[^,]{0,100};base64,)?(?=[^A-Z]*[A-Z])[\w+/=-]{200,}", re.ASCII)
"""Postgres's `bytea`, and base64."""


class Part(TypedDict):
    kind: str
    count: int
    bytes: int
    detail: str


def _size(tree: Any) -> int:
    return len(orjson.dumps(tree))


def _paths(bundle: Bundle) -> dict[str, str]:
    deltas = (point["files"] for run in bundle.recordings for point in run.checkpoints)
    return {entry[2]: path for delta in deltas for path, entry in delta.items() if entry and entry[0] in "fr"}


def _largest(sizes: Counter[str]) -> str:
    names = [name for name, _ in sizes.most_common(4)]
    return ", ".join(names) + f" and {len(sizes) - len(names)} more" * (len(sizes) > len(names))


def _kind_of_value(caller: str) -> str:
    source, _, rest = caller.partition(":")
    return source if source in ("sign-in", "sql") else rest.rpartition(":")[2].partition(".")[0] or source


def parts(bundle: Bundle, pruned: list[Pruned]) -> list[Part]:
    """Sizes are before compression."""
    entry: Any = bundle.run.entry or {}
    found = [
        Part(kind="input", count=1, bytes=_size([entry.get(it) for it in ("args", "kwargs", "argv")]), detail=""),
    ]
    calls = [call for run in bundle.recordings for call in run.calls]
    for kind in dict.fromkeys(call["k"] for call in calls):
        sizes, own = Counter[str](), [call for call in calls if call["k"] == kind]
        for call in own:
            sizes[call["n"]] += _size([call.get(key) for key in PAYLOAD_KEYS])
        found.append(Part(kind=f"{kind} calls", count=len(own), bytes=sizes.total(), detail=_largest(sizes)))
    if values := [value for run in bundle.recordings for value in run.values]:
        kinds = Counter(map(_kind_of_value, (value["c"] for value in values)))
        found.append(Part(kind="values", count=len(values), bytes=_size(values), detail=_largest(kinds)))
    for table in (table for table in bundle.tables if table["rows"]):
        found.append(Part(kind="rows", count=len(table["rows"]), bytes=_size(table["rows"]), detail=table["name"]))
    return found + list(_files(bundle, {it.path: it for it in pruned}))


def _files(bundle: Bundle, pruned: dict[str, Pruned]) -> Iterator[Part]:
    groups: dict[tuple[str, str], list[tuple[str, int]]] = {}
    for digest, path in _paths(bundle).items():
        content = bundle.files[digest]
        if content.startswith(MAGIC):
            key = ("database versions", path)
        else:
            key = (
                "binary files" if as_text(content) is None else "source files" if path.endswith(".py") else "files",
                "",
            )
        groups.setdefault(key, []).append((path, len(content)))
    for (kind, path), files in sorted(groups.items()):
        detail = _largest(Counter(dict(files)))
        if path:
            counts = pruned.get(path)
            detail += f": at most {counts.kept_rows:,} of its {counts.all_rows:,} rows" if counts else ": WHOLE"
        yield Part(kind=kind, count=len(files), bytes=sum(size for _, size in files), detail=detail)


def _is_encoded(tree: Tree) -> bool:
    if isinstance(tree, bytes):
        return as_text(tree) is None
    if tag_of(tree) == "bytes" and "encoding" in tree:  # It is not UTF-8.
        return True
    if isinstance(tree, dict | list):
        return any(map(_is_encoded, tree.values() if isinstance(tree, dict) else tree))
    return isinstance(tree, str) and _ENCODED.fullmatch(tree[:2000]) is not None


def unsearched(bundle: Bundle) -> list[str]:
    """The places that hold binary or encoded data, in which only plain text that was found elsewhere is replaced."""
    found = ["the input"] * _is_encoded(bundle.run.entry)
    for call in (call for run in bundle.recordings for call in run.calls):
        found += [call["n"]] * _is_encoded([call.get(key) for key in PAYLOAD_KEYS])
    found += [_kind_of_value(it["c"]) for it in bundle.run.values if _is_encoded(it["v"]) and ":random" not in it["c"]]
    rows = [(table["name"].replace('"', ""), row) for table in bundle.tables for row in table["rows"]]
    for digest, path in _paths(bundle).items():
        if (content := bundle.files[digest]).startswith(MAGIC):
            rows += [(f"{path}: {table}", row) for table, row in sqlite_files.rows(content)]
        elif as_text(content) is None:
            found.append(path)
    found += [f"{table}.{column}" for table, row in rows for column, value in row.items() if _is_encoded(value)]
    return list(dict.fromkeys(found))
