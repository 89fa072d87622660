"""SQLite files of a checkpoint, read and edited in memory. `_sqlite3` keeps this out of any recording."""

import _sqlite3
import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from runopsy_replay.databases.sqlite_catalog import without_log

Tables = dict[str, list[str]]
"""Each table's columns."""


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


@contextlib.contextmanager
def _opened(content: bytes) -> Iterator[tuple[Any, Tables]]:
    with contextlib.closing(_sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.deserialize(without_log(content))
        tables = database.execute("SELECT name, rootpage FROM sqlite_master WHERE type = 'table'").fetchall()
        if not all(page for _, page in tables):
            raise _sqlite3.NotSupportedError("a virtual table's index would keep what was replaced")
        columns = "SELECT name FROM pragma_table_info(?)"
        own = (name for name, _ in tables if not name.startswith("sqlite_"))
        yield database, {name: [row[0] for row in database.execute(columns, [name])] for name in own}


def _edited(content: bytes, edit: Callable[[Any, Tables], None]) -> bytes | None:
    with contextlib.suppress(_sqlite3.Error), _opened(content) as (database, tables):
        triggers = database.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'").fetchall()
        database.execute("PRAGMA ignore_check_constraints = ON")
        for name, _ in triggers:
            database.execute(f"DROP TRIGGER {_quoted(name)}")
        edit(database, tables)
        for _, definition in triggers:
            database.execute(definition)
        database.execute("VACUUM")  # Free pages keep what was deleted.
        return bytes(database.serialize())
    return None


def rows(content: bytes) -> Iterator[tuple[str, dict[str, Any]]]:
    with contextlib.suppress(_sqlite3.Error), _opened(content) as (database, tables):
        for table, columns in tables.items():
            for row in database.execute(f"SELECT {', '.join(map(_quoted, columns))} FROM {_quoted(table)}"):
                yield table, dict(zip(columns, row, strict=True))


def count_rows(content: bytes) -> int:
    total = 0
    with contextlib.suppress(_sqlite3.Error), contextlib.closing(_sqlite3.connect(":memory:")) as database:
        database.deserialize(without_log(content))
        listing = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage AND name NOT GLOB 'sqlite_*'"
        for (table,) in database.execute(listing).fetchall():
            total += database.execute(f"SELECT count(*) FROM {_quoted(table)}").fetchone()[0]
    return total


def row_ids(content: bytes) -> Iterator[tuple[str, int]]:
    with contextlib.suppress(_sqlite3.Error), _opened(content) as (database, tables):
        for table in tables:
            with contextlib.suppress(_sqlite3.OperationalError):  # A table without them stays whole.
                yield from ((table, row[0]) for row in database.execute(f"SELECT rowid FROM {_quoted(table)}"))


def without_rows(content: bytes, ids: Iterable[tuple[str, int]]) -> bytes | None:
    def delete(database: Any, tables: Tables) -> None:
        for table, row in ids:
            database.execute(f"DELETE FROM {_quoted(table)} WHERE rowid = ?", [row])

    return _edited(content, delete)


def with_values(content: bytes, swap: Callable[[Any], Any]) -> bytes | None:
    """With `swap` applied to every value; None if the file does not allow it."""

    def update(database: Any, tables: Tables) -> None:
        database.create_function("swap", 1, swap)
        for table, columns in tables.items():
            changes = ", ".join(f"{name} = swap({name})" for name in map(_quoted, columns))
            database.execute(f"UPDATE {_quoted(table)} SET {changes}")

    return _edited(content, update)
