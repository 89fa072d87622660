"""Loads a fixture into an empty database. A fixture may come from a stranger, so its shape and DDL are checked."""

import contextlib
import re
import sqlite3
from typing import Any

from pydantic import TypeAdapter, ValidationError

from runopsy_adapter.seams.sql.postgres_values import cell_bytes
from runopsy_core.errors import RunopsyError
from runopsy_core.values.trees import Tree, plain, tag_of
from runopsy_replay.databases.catalog import Fixture, TableRows, first_line, identifier, literal
from runopsy_replay.databases.fixtures import FIXTURE_VERSION

_DEFINED = "TABLE|INDEX|VIEW|TRIGGER|TYPE|SCHEMA|EXTENSION|SEQUENCE"
_DDL = rf"(?is)\s*(CREATE\s+(UNIQUE\s+|VIRTUAL\s+)?({_DEFINED})|ALTER\s+TABLE)\b"


def checked_fixture(fixture: Fixture) -> Fixture:
    version = fixture.get("fixture_version", FIXTURE_VERSION)
    if not isinstance(version, int) or version > FIXTURE_VERSION:
        raise RunopsyError(f"A fixture has version {version!r}, newer than this runopsy reads; upgrade it.")
    optional = {"fixture_version": 1, "database": "", "settings": {}, "after_rows": [], "unread": [], "gaps": []}
    optional["tables"] = []
    try:
        loadable = TypeAdapter(Fixture).validate_python(optional | fixture)
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"]))
        raise RunopsyError(f"A fixture is damaged at `{where}`; capture or pack the run again.") from None
    for sql in loadable["schema"] + loadable["after_rows"]:
        if not re.match(_DDL, sql):
            raise RunopsyError(f"A fixture's schema holds {sql[:40]!r}, which defines nothing; do not trust it.")
    return loadable


def _not_loaded(table: TableRows, error: Exception) -> RunopsyError:
    cause = first_line(error)
    return RunopsyError(
        f"The rows of {table['name']} do not load ({cause}); if a pseudonym is at fault, keep that field."
    )


def _sqlite_value(value: Tree) -> Any:
    if tag_of(value) == "float":
        return float(value["v"])
    if tag_of(value) == "bytes":
        return cell_bytes(value, binary=True)
    return (cell_bytes(value) or b"").decode() if isinstance(value, dict | list) else plain(value)


def limit_work(database: sqlite3.Connection) -> None:
    """A stranger's statement may never end."""
    ticks = iter(range(20_000))
    database.set_progress_handler(lambda: next(ticks, None) is None, 10_000)


def sqlite_image(fixture: Fixture) -> bytes:
    """The database as a file's content. It is built in memory, where its DDL can reach nothing."""
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        version = fixture["settings"].get("user_version", "")
        database.execute(f"PRAGMA user_version = {int(version) if version.isdecimal() else 0}")
        database.execute("PRAGMA ignore_check_constraints = 1")
        limit_work(database)

        def define(statements: list[str]) -> None:
            for sql in statements:
                # What needs the program's own modules or functions is left out, and missed only if used.
                with contextlib.suppress(sqlite3.Error):
                    database.execute(sql)

        define(fixture["schema"])
        for table in fixture["tables"]:
            try:
                for row in filter(None, table["rows"]):
                    names, marks = ", ".join(map(identifier, row)), ", ".join("?" * len(row))
                    values = [_sqlite_value(value) for value in row.values()]
                    database.execute(f"INSERT INTO {table['name']} ({names}) VALUES ({marks})", values)
            except (sqlite3.Error, OverflowError) as error:
                raise _not_loaded(table, error) from None
        define(fixture["after_rows"])
        return database.serialize()


def load_postgres(connection: Any, fixture: Fixture) -> None:
    import psycopg

    def define(statements: list[str]) -> None:
        for sql in statements:
            # `binary` makes Postgres take one statement only. One that needs the server's functions is left out.
            with contextlib.suppress(psycopg.Error):
                connection.execute(sql.encode(), binary=True)

    define(fixture["schema"])
    for table in fixture["tables"]:
        names = list(dict.fromkeys(name for row in table["rows"] for name in row))
        try:
            if names:
                listed = ", ".join(map(identifier, names))
                with connection.cursor().copy(f"COPY {table['name']} ({listed}) FROM STDIN".encode()) as copy:
                    for row in table["rows"]:
                        values = (cell_bytes(row.get(name)) for name in names)
                        copy.write_row([None if data is None else data.decode() for data in values])
            if serial := table.get("serial"):
                sequence = f"pg_get_serial_sequence({literal(table['name'], '')}, {literal(serial, '')})"
                following = table.get("next_serial") or f"coalesce(max({identifier(serial)}), 0) + 1"
                restart = f"SELECT setval({sequence}, greatest({following}, 1), false), count(*) FROM {table['name']}"
                connection.execute(restart.encode())
        except psycopg.Error as error:
            raise _not_loaded(table, error) from None
    define(fixture["after_rows"])
