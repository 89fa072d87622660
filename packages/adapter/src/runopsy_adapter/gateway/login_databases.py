"""Log-ins that a coding agent keeps in an SQLite database, beside its history."""

import contextlib
import re
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

_LOGIN_TABLE = re.compile(r"(?i)credential|account|auth|login|secret|share|enrollment")
_SUFFIXES = (".db", ".sqlite", ".sqlite3")
JOURNALS = ("-wal", "-shm", "-journal")


def is_database(path: Path) -> bool:
    return path.suffix in _SUFFIXES


def _reading(path: Path) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True))


def _writing(path: Path) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


def _tables(database: sqlite3.Connection, pattern: re.Pattern[str] = _LOGIN_TABLE) -> list[str]:
    """Their names, quoted."""
    names = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    return ['"{}"'.format(name.replace('"', '""')) for name in names if pattern.search(name)]


def login_fields(path: Path) -> Iterator[tuple[str, str]]:
    """Each text in its tables of log-ins, with its column's name."""
    with contextlib.suppress(sqlite3.Error), _reading(path) as database:
        for table in _tables(database):
            rows = database.execute(f"SELECT * FROM {table}")
            for row in rows:
                for column, value in zip(rows.description, row, strict=True):
                    if isinstance(value, str | bytes):
                        yield column[0], value if isinstance(value, str) else value.decode(errors="replace")


def without_logins(path: Path) -> bytes:
    """The database with its journal played in. It is rebuilt, since its free pages hold earlier log-ins."""
    with tempfile.TemporaryDirectory(prefix="runopsy-") as folder:
        with _reading(path) as original, _writing(made := Path(folder, "copy")) as copy:
            original.backup(copy)
            for table in _tables(copy):
                copy.execute(f"DELETE FROM {table}")
            copy.execute("VACUUM")
        return made.read_bytes()


def lend_logins(today: Path, place: Path, hidden: Callable[[str], str]) -> None:
    """Put today's log-ins, as `hidden` gives them, into the database at `place`. It is made if need be."""
    is_new = not place.exists()
    with _reading(today) as original, _writing(place) as copy:
        copy.execute("PRAGMA synchronous = OFF")
        tables = [table for table in _tables(original) if is_new or table in _tables(copy)]
        if is_new:
            for (statement,) in original.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL ORDER BY rowid"):
                with contextlib.suppress(sqlite3.OperationalError):  # SQLite makes some tables by itself.
                    copy.execute(statement)
            copy.execute(f"PRAGMA user_version = {original.execute('PRAGMA user_version').fetchone()[0]}")
            tables += _tables(original, re.compile("(?i)migration"))
        for table in tables:
            rows = original.execute(f"SELECT * FROM {table}")
            copy.executemany(
                f"INSERT OR REPLACE INTO {table} VALUES ({', '.join('?' * len(rows.description))})",
                ([_hidden_value(value, hidden) for value in row] for row in rows),
            )


def _hidden_value(value: object, hidden: Callable[[str], str]) -> object:
    if isinstance(value, bytes):
        return hidden(value.decode("latin-1")).encode("latin-1")
    return hidden(value) if isinstance(value, str) else value


def only_logins(path: Path, hidden: Callable[[str], str]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="runopsy-") as folder:
        lend_logins(path, made := Path(folder, "copy"), hidden)
        return made.read_bytes()
