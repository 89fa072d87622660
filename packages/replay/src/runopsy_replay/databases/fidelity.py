"""Puts a run's own statements to its fixture. Rows that answer them otherwise cannot show that a bug is gone."""

import contextlib
import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from sqlglot.errors import SqlglotError

from runopsy_adapter.objects.arguments import Keywords
from runopsy_adapter.seams.sql.clock import at_moment
from runopsy_adapter.seams.sql.results import cells
from runopsy_core.run.records import Event
from runopsy_core.values.trees import Tree, tag_of
from runopsy_replay.databases import loading, queries
from runopsy_replay.databases.catalog import Fixture, first_line

_VARIES = re.compile(
    r"(?i)\b(nextval|currval|lastval|random|randomblob|pg_\w+|txid_\w+|sqlite_\w+|epoch|unixepoch|julianday)\b"
)
_LOST_TYPE = ("22", "42725", "42804", "42846", "42P18")
"""What Postgres may say of a parameter that is written in as text."""


class SqlAnswer(NamedTuple):
    error: str | None = None
    rows: Sequence[Sequence[Any]] | None = None
    changed: int = -1


RunStatement = Callable[[str], SqlAnswer | None]
"""None if the statement cannot be put as it was."""


@contextlib.contextmanager
def _sqlite(fixture: Fixture) -> Iterator[RunStatement]:
    """In memory and with nothing attached, where a stranger's statements reach no file."""
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.deserialize(loading.sqlite_image(fixture))
        database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        loading.limit_work(database)

        def ask(sql: str) -> SqlAnswer | None:
            try:
                cursor = database.execute(sql)
                return SqlAnswer(rows=cursor.fetchall() if cursor.description else None, changed=cursor.rowcount)
            except (sqlite3.Error, ValueError):
                return None  # Functions, and whether foreign keys hold, are up to the program's own connection.

        yield ask


@contextlib.contextmanager
def _postgres(login: Keywords) -> Iterator[RunStatement]:
    import psycopg

    with contextlib.closing(psycopg.connect(**login, autocommit=True)) as database:
        database.execute("SET statement_timeout = '10s'")

        def ask(sql: str) -> SqlAnswer | None:
            try:
                cursor = database.execute(sql.encode())
                return SqlAnswer(rows=cursor.fetchall() if cursor.description else None, changed=cursor.rowcount)
            except psycopg.Error as error:
                return None if (error.sqlstate or "22").startswith(_LOST_TYPE) else SqlAnswer(first_line(error))

        yield ask


def _integers(rows: Sequence[Sequence[Any]], places: list[int]) -> list[str]:
    return sorted(str([row[place] for place in places if place < len(row)]) for row in rows)


def _difference(sql: str, step: Event, now: SqlAnswer) -> str | None:
    then: Tree = step.get("r")
    if step.get("s") == "error":
        # SQLite's errors come from the connection's settings too.
        return "failed, and with these rows does not" if not now.error and step["m"]["dialect"] == "postgres" else None
    if now.error:
        return f"ran, and with these rows fails ({now.error})"
    if not isinstance(then, dict) or tag_of(then) or then.keys() & {"more", "first_only"} or _VARIES.search(sql):
        return None
    if now.rows is None or "columns" not in then:
        count = then.get("rowcount", -1)
        differs = "many" not in step["args"] and count != now.changed and min(count, now.changed) >= 0
        return f"changed {count} row(s), and here changes {now.changed}" if differs else None
    if len(rows := cells(then)) != len(now.rows):
        return f"gave {len(rows)} row(s), and here gives {len(now.rows)}"
    # Only whole numbers: pseudonyms, clocks and converters leave them alone. A new row may be numbered otherwise.
    places = [i for i in range(len(then["columns"])) if all(type(row[i]) is int for row in (*rows, *now.rows))]
    is_new = step["n"].startswith(("INSERT", "REPLACE")) and not re.search(r"(?i)\bDO\s+UPDATE\b", sql)
    return (
        "gave other numbers than it does here"
        if not is_new and _integers(rows, places) != _integers(now.rows, places)
        else None
    )


def mismatch(fixture: Fixture, login: Keywords, steps: Sequence[Event], moment: float) -> str | None:
    """Commits are no steps, so this ends at a statement that failed, where a rollback is likely."""
    with _postgres(login) if fixture["dialect"] == "postgres" else _sqlite(fixture) as ask:
        for step in steps:
            if tag_of(step.get("r")) == "opaque":  # Such as COPY, whose data is not kept.
                return None
            try:
                args, setting = step["args"], step["m"].get("setting")
                if setting:
                    ask(re.sub(r"(?i) LOCAL ", " ", setting))
                texts = [
                    queries.bind(args["sql"], it, fixture["dialect"]) for it in args.get("many", [args.get("params")])
                ]
                answers = [ask(at_moment(text, fixture["dialect"], moment)) for text in texts]
                if answers and answers[-1] and (found := _difference(args["sql"], step, answers[-1])):
                    return f"step {step['i']} ({step['n']}) {found}"
            except (SqlglotError, LookupError, TypeError, AttributeError):
                return None
            if step.get("s") != "ok" or (None in answers and not step["n"].startswith("SELECT")):
                return None
    return None
