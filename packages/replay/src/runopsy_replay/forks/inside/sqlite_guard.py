"""SQLite writes from C, where no audit event is raised. Its authorizer tells us instead."""

import os
import sqlite3
from collections.abc import Callable
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.calls import AuditEvent
from runopsy_adapter.seams.audit import database_path
from runopsy_adapter.seams.sql import builtin_types, sqlite_connections


def watch_databases(may_write: Callable[[str], bool]) -> None:
    connect = sqlite_connections.beneath[-1]
    reading = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
    reading |= {sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT}

    def permits(path: str | None) -> int:
        context = calls.current()
        try:
            if path and context and context.handler and not may_write(path):
                context.handler.observe(AuditEvent("write", path), context)
        except calls.Halt:
            return sqlite3.SQLITE_DENY
        return sqlite3.SQLITE_OK

    def guarded_connect(database: Any, *args: Any, **kwargs: Any) -> sqlite3.Connection:
        path = database_path(database)
        if path and not os.path.exists(path) and permits(path) == sqlite3.SQLITE_DENY:
            raise calls.Halt(path)

        def authorize(action: int, first: str | None, second: str | None, *_: Any) -> int:
            if action == sqlite3.SQLITE_ATTACH:
                return permits(database_path(first or ""))
            settles = action == sqlite3.SQLITE_PRAGMA and not _changes_the_file(first, second)
            return sqlite3.SQLITE_OK if action in reading or settles else permits(path)

        connection = connect(database, *args, **kwargs)
        connection.set_authorizer(authorize)
        return connection

    def writing_to(target: Callable[..., Any], method: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*args: Any, **kwargs: Any) -> Any:
            written = target(*args, **kwargs)
            database = sqlite_connections.database_of(written) if written else None
            real = database and not database.routed and database.is_real
            if database and real and permits(database.path) == sqlite3.SQLITE_DENY:
                raise calls.Halt(database.path)
            return method(*args, **kwargs)

        return guarded

    # These two write pages directly, and never ask the authorizer.
    builtin_types.replace(
        sqlite3.Connection,
        backup=writing_to(lambda source, target, **_: target, sqlite3.Connection.backup),
        blobopen=writing_to(lambda it, *_, readonly=False, **__: not readonly and it, sqlite3.Connection.blobopen),
    )
    sqlite_connections.beneath.append(guarded_connect)
    sqlite_connections.install()  # Even where the rest of the SQL seam cannot attach.


def _changes_the_file(pragma: str | None, value: str | None) -> bool:
    stored = ("user_version", "journal_mode", "application_id", "schema_version", "auto_vacuum")
    name = (pragma or "").lower()
    return name == "incremental_vacuum" or (bool(value) and name in stored)
