"""Which database a `sqlite3` connection is to, and how a replay keeps away from one outside its workspace."""

import contextlib
import functools
import os
import sqlite3
import weakref
from collections.abc import Callable
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.calls import AuditEvent, Handler
from runopsy_adapter.home_paths import is_home_housekeeping
from runopsy_adapter.seams.audit import database_path
from runopsy_adapter.seams.sql import sqlite_cursors
from runopsy_adapter.seams.sql.builtin_types import replace
from runopsy_adapter.seams.sql.remote import Remote, routes
from runopsy_adapter.seams.sql.statements import classify_statement
from runopsy_core.values.decoding import decode
from runopsy_core.values.trees import Tree, tag_of

_known: "weakref.WeakValueDictionary[int, Database]" = weakref.WeakValueDictionary()
beneath: list[Callable[..., sqlite3.Connection]] = [sqlite3.connect]
"""The last of these opens a connection. A fork's guard adds itself, and so sees the file that the seam chose."""
_made_by_runs: set[str] = set()
"""Temporary files that a run began empty."""


class Database:
    def __init__(self, connection: sqlite3.Connection, path: str | None, *, routed: bool = False) -> None:
        self.path = path
        self.routed = routed
        """Whether the connection is to a scratch database, where nothing is matched or gated."""
        self.is_real = True
        """False when an empty database in memory stands in for a file that a replay cannot see."""
        self.remote: Remote | None = None
        # A connection takes neither attributes nor weak references, but keeps its functions for as long as it lives.
        connection.create_function("runopsy", 0, self)
        _known[id(connection)] = self

    def __call__(self) -> None:
        return None

    def place(self, handler: Handler) -> str:
        """`private` to the process, in the `workspace`, or `outside`."""
        if self.path is None or self.path in _made_by_runs:
            return "private"
        return "workspace" if _in_workspace(self.path, handler) else "outside"

    def session(self, handler: Handler) -> Remote:
        if self.remote is None:
            _forward_transactions()
            self.remote = Remote(handler, "sqlite", self.path)
        return self.remote


def _in_workspace(path: str, handler: Handler) -> bool:
    return handler.workspace is not None and path.startswith(f"{handler.workspace.root}/")


def database_of(connection: sqlite3.Connection) -> Database:
    if found := _known.get(id(connection)):
        return found
    cursor = sqlite3.Cursor(connection)
    file = sqlite_cursors.execute(cursor, "PRAGMA database_list").fetchall()[0][2]
    return Database(connection, database_path(file))


def checked(result: Tree) -> Tree:
    """The parent's result. Raises the parent's error."""
    if tag_of(result) == "error":
        raise decode(result)
    return result


@functools.cache
def _forward_transactions() -> None:
    """Only in a replay: the parent's transaction ends when the program's does."""

    def forwarding(name: str, verb: Callable[..., str | None]) -> Callable[..., Any]:
        original = getattr(sqlite3.Connection, name)

        def method(connection: sqlite3.Connection, *args: Any) -> Any:
            database = _known.get(id(connection))
            if database and database.remote:
                if (sql := verb(*args)) is None:
                    database.remote.close()
                elif connection.in_transaction:
                    checked(database.remote.control(classify_statement(sql, "sqlite"), sql))
            return original(connection, *args)

        return method

    verbs: dict[str, Callable[..., str | None]] = {
        "commit": lambda: "COMMIT",
        "rollback": lambda: "ROLLBACK",
        "close": lambda: None,
        "__exit__": lambda kind, *_: "ROLLBACK" if kind else "COMMIT",
    }
    replace(sqlite3.Connection, **{name: forwarding(name, verb) for name, verb in verbs.items()})


def _is_own_file(path: str, handler: Handler) -> bool:
    """In a repro: a file that the bundle's workspace brought, with no fixture to stand for it."""
    has_fixture = os.path.basename(path) in routes["sqlite"].files
    return not has_fixture and _in_workspace(path, handler) and os.path.exists(path)


def _open(connect: Callable[..., sqlite3.Connection], handler: Handler, name: Any, path: str) -> sqlite3.Connection:
    if "sqlite" in routes and not _is_own_file(path, handler):
        Database(connection := connect(routes["sqlite"].file_for(path)), path, routed=True)
        return connection
    if not _in_workspace(path, handler):
        if AuditEvent("write", path).is_scratch and _is_new(path) and "/.cache/" not in path:
            _made_by_runs.add(path)
        elif handler.replaying and not os.path.exists(path) and not is_in_home_layer(path, handler):
            Database(connection := connect(":memory:"), path).is_real = False
            return connection
    Database(connection := connect(name), path)
    return connection


def is_in_home_layer(path: str, handler: Handler) -> bool:
    """A run with a workspace keeps what it changes under the home folder, and a fork makes its changes on that copy."""
    return handler.sight.all_files and handler.workspace is not None and is_home_housekeeping(path)


def _is_new(path: str) -> bool:
    return not os.path.getsize(path) if os.path.exists(path) else os.path.isdir(os.path.dirname(path))


def install() -> None:
    @functools.wraps(beneath[0])
    def connect(database: Any, *args: Any, **kwargs: Any) -> sqlite3.Connection:
        original, context, path = beneath[-1], calls.current(), None
        with contextlib.suppress(TypeError, ValueError):
            path = context and database_path(database)
        if not (context and context.handler and path):
            return original(database, *args, **kwargs)
        return _open(lambda name: original(name, *args, **kwargs), context.handler, database, path)

    for module in (sqlite3, sqlite3.dbapi2):
        vars(module)["connect"] = connect
