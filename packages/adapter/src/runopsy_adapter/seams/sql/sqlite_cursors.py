"""Lets a real `sqlite3.Cursor` hand out rows that were read ahead, or recorded.

The types themselves are patched. A subclass would miss every connection opened before the
recording began, and those are the ones that a module opens as it is imported.
"""

import sqlite3
import weakref
from collections import deque
from collections.abc import Iterable
from typing import Any

from runopsy_adapter.seams.sql.builtin_types import replace

execute, _next, _close = sqlite3.Cursor.execute, sqlite3.Cursor.__next__, sqlite3.Cursor.close
_fetchone, _fetchmany, _fetchall = sqlite3.Cursor.fetchone, sqlite3.Cursor.fetchmany, sqlite3.Cursor.fetchall


class Ahead:
    """What a cursor gives before anything that SQLite still has for it."""

    def __init__(self, rows: Iterable[tuple[Any, ...]], error: Exception | None = None, **counts: Any) -> None:
        self.rows = deque(rows)
        self.error = error
        """Met while reading ahead, and raised when the program comes to it."""
        self.counts = counts


ahead: "weakref.WeakKeyDictionary[sqlite3.Cursor, Ahead]" = weakref.WeakKeyDictionary()


def read_ahead(cursor: sqlite3.Cursor, limit: int) -> Ahead:
    """Up to `limit` rows as plain tuples. The row factory has its turn when the program fetches them."""
    factory, cursor.row_factory = cursor.row_factory, None
    found = ahead[cursor] = Ahead(())
    try:
        while len(found.rows) < limit and (row := _fetchone(cursor)) is not None:
            found.rows.append(row)
    except Exception as error:
        found.error = error
    finally:
        cursor.row_factory = factory
    return found


def serve(cursor: sqlite3.Cursor, columns: list[str], rows: list[list[Any]], **counts: Any) -> None:
    # `sqlite3.Row` reads the description from C, so an empty query gives the cursor a real one.
    names = ", ".join('NULL AS "{}"'.format(name.replace('"', '""')) for name in columns)
    execute(cursor, f"SELECT {names} WHERE 0" if columns else "")
    ahead[cursor] = Ahead(map(tuple, rows), **counts)


def _take(cursor: sqlite3.Cursor, count: int | None) -> list[Any]:
    found = ahead.get(cursor)
    if found is None:
        return []
    _ = cursor.connection.in_transaction  # Raises if the connection is closed, as a fetch would.
    if found.error and (count is None or count > len(found.rows)):
        raise ahead.pop(cursor).error or found.error
    rows = [found.rows.popleft() for _ in range(len(found.rows) if count is None else min(count, len(found.rows)))]
    factory: Any = cursor.row_factory
    return [factory(cursor, row) for row in rows] if factory else rows


def _next_row(cursor: sqlite3.Cursor) -> Any:
    return rows[0] if ahead and (rows := _take(cursor, 1)) else _next(cursor)


def fetchone(cursor: sqlite3.Cursor) -> Any:
    return rows[0] if (rows := _take(cursor, 1)) else _fetchone(cursor)


def fetchmany(cursor: sqlite3.Cursor, size: int | None = None) -> list[Any]:
    size = cursor.arraysize if size is None else size
    rows = _take(cursor, size if size > 0 else None)
    return rows if rows and len(rows) == size else rows + _fetchmany(cursor, size - len(rows))


def fetchall(cursor: sqlite3.Cursor) -> list[Any]:
    return _take(cursor, None) + _fetchall(cursor)


def close(cursor: sqlite3.Cursor) -> None:
    _close(cursor)
    if found := ahead.get(cursor):
        found.rows.clear()


def _count(name: str) -> property:
    member = vars(sqlite3.Cursor)[name]

    def read(cursor: sqlite3.Cursor) -> Any:
        found = ahead.get(cursor)
        return found.counts[name] if found and name in found.counts else member.__get__(cursor)

    return property(read)


def install() -> None:
    fetching = {function.__name__: function for function in (fetchone, fetchmany, fetchall, close)}
    replace(sqlite3.Cursor, __next__=_next_row, rowcount=_count("rowcount"), lastrowid=_count("lastrowid"), **fetching)
