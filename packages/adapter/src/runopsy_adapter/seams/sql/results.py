"""A statement's result as a tree: `columns`, `rows` by column name, and `rowcount`.

Rows are objects so that redaction sees a column called `password` for what it is.
"""

from collections.abc import Sequence
from operator import length_hint
from typing import Any

from runopsy_core.errors import RunopsyError
from runopsy_core.values.trees import Tree, tag_of


def row_keys(columns: Sequence[str]) -> Sequence[str]:
    """A key for each column, though a join may give two columns one name."""
    if len(set(columns)) == len(columns) and "$rr" not in columns:
        return columns
    return [f"{name}#{i + 1}" if name in (*columns[:i], "$rr") else name for i, name in enumerate(columns)]


def cells(result: dict[str, Tree]) -> list[list[Tree]]:
    keys = row_keys(result.get("columns", []))
    return [[row.get(key) for key in keys] for row in result.get("rows", [])]


def as_result(value: Tree, recorded: Tree = None) -> Tree:
    """A result that a person gave (rows, or an object with `rows` or `rowcount`), in full."""
    if tag_of(value) not in (None, "tuple") or (isinstance(value, dict) and {"columns", "error"} & value.keys()):
        return value
    recorded = recorded if isinstance(recorded, dict) and not tag_of(recorded) else {}
    given: dict[str, Any] = value if isinstance(value, dict) and not tag_of(value) else {"rows": value or None}
    if given and not {"rows", "rowcount"} & given.keys():
        given = {"rows": [given]}
    if given.get("rows") is None and "columns" not in recorded and value != []:
        return {"rowcount": 0, **{key: item for key, item in given.items() if key != "rows"}}
    rows, columns = _sequence(given.get("rows") or []), list(recorded.get("columns", []))
    keys = list(row_keys(columns))
    named = []
    for row in rows:
        if not isinstance(row, dict) or tag_of(row):
            row = _sequence(row)
            row = dict(zip(keys + [f"column{i + 1}" for i in range(len(keys), len(row))], row, strict=False))
        columns += [key for key in row if key not in keys]
        keys += [key for key in row if key not in keys]
        named.append(row)
    kept = {key: recorded[key] for key in ("types", "zone", "python") if key in recorded and not recorded.get("binary")}
    return {"rowcount": len(named), **kept, **given, "columns": columns, "rows": named}


def _sequence(tree: Tree) -> list[Tree]:
    items = tree["v"] if tag_of(tree) == "tuple" else tree
    if not isinstance(items, list):
        raise RunopsyError("""A statement's result is a list of rows, such as [{"id": 1}], or {"rowcount": 1}.""")
    return items


def held_bytes(rows: list[Any], values: list[Any]) -> int:
    # Twice the length, for text that is not ASCII.
    return 56 * len(rows) + 64 * len(values) + 2 * sum(map(length_hint, values))
