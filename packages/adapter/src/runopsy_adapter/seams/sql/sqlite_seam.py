"""sqlite3, at its cursors.

A database in the workspace or in memory is the program's own: a replay performs its changes again,
on the copy. One outside is the world's, and only the parent process ever writes to it.
"""

import contextlib
import functools
import sqlite3
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from itertools import chain
from typing import Any

from runopsy_adapter import calls, usercode
from runopsy_adapter.calls import AuditEvent, Call, CallContext, Handler, PendingCall
from runopsy_adapter.seams.sql import sqlite_connections, sqlite_cursors, unnumbered
from runopsy_adapter.seams.sql.builtin_types import replace
from runopsy_adapter.seams.sql.remote import hold_write, may_write, routes
from runopsy_adapter.seams.sql.results import as_result, cells, held_bytes, row_keys
from runopsy_adapter.seams.sql.sqlite_connections import Database, checked, database_of
from runopsy_adapter.seams.sql.statements import Statement, classify_statement
from runopsy_core.run.records import About
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import Tree, tag_of, tagged

_TOOLKITS = frozenset({"sqlalchemy", "sqlmodel", "flask_sqlalchemy", "pandas", "django", "peewee", "sqlite_utils"})
"""Libraries whose statements are their caller's."""
_ON_BEHALF = _TOOLKITS | {"aiosqlite", "databases"}
_NATIVE = frozenset({int, str, float, bytes, type(None)})
_OPENS_TRANSACTION = ("INSERT", "UPDATE", "DELETE", "REPLACE")
sent_by_program: ContextVar[bool | None] = ContextVar("runopsy_sent_by_program", default=None)
"""Set where the stack does not show who asked for a statement."""


def is_programs(frame: Any, context: CallContext, place: str) -> bool:
    """False for a library's own bookkeeping, such as a checkpointer's: it has fresh ids on every run."""
    while frame.f_back and (package := str(frame.f_globals.get("__name__")).partition(".")[0]) in _ON_BEHALF:
        if package in _TOOLKITS and (place == "outside" or context.inside):
            return True
        frame = frame.f_back
    return usercode.user_module_name(frame.f_globals) is not None


def _bound(value: Any) -> Tree:
    if type(value) not in _NATIVE:
        value = bytes(value) if isinstance(value, memoryview) else sqlite3.adapt(value, sqlite3.PrepareProtocol, value)
    return encode(value)


def _parameters(given: Any, bound: Callable[[Any], Tree] = _bound) -> Tree:
    if isinstance(given, Mapping):
        return {str(name): bound(value) for name, value in given.items()}
    # Reading an iterator here would hide from SQLite that it is no sequence.
    return [bound(value) for value in given] if hasattr(given, "__len__") else None


def result_tree(cursor: sqlite3.Cursor, rows: Any, statement: Statement) -> Tree:
    return _tree(cursor.description, rows, _counts(cursor, statement))


def _counts(cursor: sqlite3.Cursor, statement: Statement) -> dict[str, Tree]:
    inserted = {"lastrowid": cursor.lastrowid} if statement.name.startswith(("INSERT", "REPLACE")) else {}
    return {"rowcount": cursor.rowcount, **inserted}


def _briefly(value: Any) -> Tree:
    return unnumbered.brief(value, encode)


def _tree(description: Any, rows: Any, counts: dict[str, Tree], as_tree: Callable[[Any], Tree] = encode) -> Tree:
    if not description:
        return counts
    keys = row_keys(columns := [column[0] for column in description])
    return {"columns": columns, "rows": [dict(zip(keys, map(as_tree, row), strict=True)) for row in rows], **counts}


class _Execution:
    """One call of `execute`, `executemany` or `executescript`."""

    def __init__(self, original: Callable[..., Any], cursor: sqlite3.Cursor, sql: str, rest: tuple[Any, ...]) -> None:
        self.original, self.cursor, self.sql, self.rest = original, cursor, sql, rest
        self.method = original.__name__
        self.statement = classify_statement(sql, "sqlite")

    def perform(self) -> None:
        self.original(self.cursor, self.sql, *self.rest)

    def note(self, context: CallContext, database: Database, place: str) -> None:
        """Perform a statement that is no step."""
        assert context.handler is not None
        result = None
        try:
            self.perform()
            read = sqlite_cursors.read_ahead(self.cursor, unnumbered.MAX_ROWS if self.cursor.description else 0)
            counts = _counts(self.cursor, self.statement)
            if len(read.rows) < unnumbered.MAX_ROWS:
                result = _tree(self.cursor.description, read.rows, counts, _briefly)
            result = result or counts
        finally:
            try:
                bound = _bound if self.statement.effect == "read" else lambda value: unnumbered.brief(value, _bound)
                unnumbered.note(context, self.call(database, place, bound), result)
            except Exception as error:
                context.handler.fault(error)

    def call(self, database: Database, place: str, bound: Callable[[Any], Tree] = _bound) -> Call:
        args: dict[str, Tree] = {"sql": encode(self.sql)}
        if self.method == "executemany":
            args["many"] = [_parameters(each, bound) for each in self.rest[0]]
        elif self.method == "execute":
            args["params"] = _parameters(self.rest[0], bound) if self.rest else []
        name, effect, why, _ = self.statement
        about: About = {"dialect": "sqlite", "database": database.path or "", "why": why}
        if place == "private":
            effect, about = "read", {"dialect": "sqlite", "why": f"{why}, on a database that ends with the program"}
        elif place == "workspace" and effect != "read":
            effect, about["why"] = "write", f"{why}, on a file in the workspace"
        return Call("sql", name, args, effect, about)

    def step(self, pending: PendingCall, database: Database, place: str) -> None:
        remote = place == "outside" and pending.handler.replaying
        if remote:
            self._open_transaction(database, pending.handler)
            database.session(pending.handler).log.step(pending.index)
        if pending.answer is not None:
            return self._reuse(pending, redo=not remote and self.statement.effect != "read")
        if pending.new_args is not None:
            args = pending.revive(pending.new_args)
            self.sql, self.rest = args["sql"], tuple(args[key] for key in ("params", "many") if key in args)
        try:
            return self._remotely(pending, database) if remote else self._locally(pending)
        except BaseException as error:
            pending.fail(error)
            raise

    def _locally(self, pending: PendingCall) -> None:
        self.perform()
        handler, cursor = pending.handler, self.cursor
        read = sqlite_cursors.read_ahead(cursor, handler.max_rows + 1 if cursor.description else 0)
        if read.error:
            return handler.finish(pending, "error", encode(read.error))
        if len(rows := list(read.rows)) > handler.max_rows:
            return pending.finish(tagged("opaque", f"result of over {handler.max_rows:,} rows"))
        tree = functools.partial(_tree, cursor.description, rows, _counts(cursor, self.statement))
        if _NATIVE.issuperset(map(type, found := list(chain.from_iterable(rows)))):
            return handler.finish_lazily(pending, "ok", tree, lambda: held_bytes(rows, found))
        return pending.finish(tree())  # A converter made these values, and the program may change them.

    def _reuse(self, pending: PendingCall, *, redo: bool) -> None:
        assert pending.answer is not None
        if pending.answer.failed or tag_of(pending.answer.tree) not in (None, "tuple"):
            raise pending.revive(pending.answer.tree)
        if redo:
            # A served tool may have made the table, in memory that this process never filled.
            with contextlib.suppress(sqlite3.Error):
                self.perform()
                self.cursor.fetchall()
        self._serve(pending, as_result(pending.answer.tree))

    def _serve(self, pending: PendingCall, result: Tree) -> None:
        counts = {name: result[name] for name in ("rowcount", "lastrowid") if name in result}
        sqlite_cursors.serve(self.cursor, result.get("columns", []), pending.revive(cells(result)), **counts)

    def _remotely(self, pending: PendingCall, database: Database) -> None:
        session = database.session(pending.handler)
        if database.is_real and self.statement.effect == "read" and not session.connected:
            # The program's own functions and converters are here. The guard's authorizer keeps this a read.
            with contextlib.suppress(sqlite3.OperationalError):
                return self._locally(pending)
        fields = {key: value for key, value in pending.call.args.items() if key != "sql"}
        result = session.run(self.sql, method=self.method, may_write=may_write(pending), **fields)
        if tag_of(result) == "error" and "readonly database" in result["text"]:
            hold_write(pending, str(database.path))
        self._serve(pending, checked(result))
        return pending.finish(result)

    def _open_transaction(self, database: Database, handler: Handler) -> None:
        """What the driver does by itself before a statement, here without the statement."""
        connection = self.cursor.connection
        if self.method == "executescript":
            connection.commit()
        elif (
            self.statement.name.startswith(_OPENS_TRANSACTION)
            and connection.isolation_level is not None
            and getattr(connection, "autocommit", -1) == -1
            and not connection.in_transaction
        ):
            _Execution(sqlite_cursors.execute, self.cursor, "BEGIN", ()).control(database, handler)

    def control(self, database: Database, handler: Handler) -> None:
        """A transaction or a setting, on an outside file, in a replay: it must take no lock and change nothing."""
        if "journal_mode" in self.sql.lower():
            sqlite_cursors.execute(self.cursor, "PRAGMA journal_mode")
            return
        if self.statement.name == "BEGIN":
            self.sql = "BEGIN"
        self.perform()
        if self.method == "execute":
            checked(database.session(handler).control(self.statement, self.sql))


def _is_private_in_a_fork(path: str, handler: Handler) -> bool:
    return AuditEvent("write", path).is_scratch or sqlite_connections.is_in_home_layer(path, handler)


def _run(original: Callable[..., Any], context: CallContext, cursor: sqlite3.Cursor, sql: str, *rest: Any) -> None:
    handler, frame = context.handler, sys._getframe(2)
    assert handler is not None
    try:
        database = database_of(cursor.connection)
    except sqlite3.Error:
        return original(cursor, sql, *rest)  # type: ignore[no-any-return]  # It is closed, and SQLite will say so.
    if database.routed:
        return original(cursor, routes["sqlite"].prepared(sql, "sqlite", handler), *rest)  # type: ignore[no-any-return]
    place = database.place(handler)
    is_ping = sql == "SELECT 1" and frame.f_code.co_name == "do_ping"
    is_step = is_programs(frame, context, place) if (sent := sent_by_program.get()) is None else sent
    is_cache = not is_step and place == "outside" and _is_private_in_a_fork(str(database.path), handler)
    if is_ping or is_cache or (not is_step and place == "private"):
        return original(cursor, sql, *rest)  # type: ignore[no-any-return]
    if not is_step and place == "outside":
        library = str(frame.f_globals.get("__name__")).partition(".")[0] if sent is None else "aiosqlite"
        handler.gap(f"the statements of {library} on {database.path} were not recorded")
    if original.__name__ == "executemany" and rest and not isinstance(rest[0], list | tuple):
        rest = ([each.copy() if isinstance(each, list | dict) else each for each in rest[0]], *rest[1:])
    try:
        execution = _Execution(original, cursor, sql, rest)
        call = execution.call(database, place) if is_step and execution.statement.role == "step" else None
    except Exception as error:
        handler.fault(error)
        return original(cursor, sql, *rest)  # type: ignore[no-any-return]
    if call is not None:
        return execution.step(calls.begin(context, call), database, place)
    if not is_step:
        return execution.note(context, database, place) if execution.statement.role == "step" else execution.perform()
    return execution.control(database, handler) if place == "outside" and handler.replaying else execution.perform()


def _through_seam(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(cursor: sqlite3.Cursor, sql: Any, /, *rest: Any) -> Any:
        if sqlite_cursors.ahead:
            sqlite_cursors.ahead.pop(cursor, None)
        if (context := calls.current()) is None or not isinstance(sql, str):
            return original(cursor, sql, *rest)
        _run(original, context, cursor, sql, *rest)
        return cursor

    return method


def _shortcut_through_seam(name: str) -> Callable[..., Any]:
    """A connection's `execute` and its like reach the cursor's from C, past anything patched."""
    shortcut, original = getattr(sqlite3.Connection, name), getattr(sqlite3.Cursor, name)

    @functools.wraps(shortcut)
    def method(connection: sqlite3.Connection, sql: Any, /, *rest: Any) -> Any:
        if (context := calls.current()) is None or not isinstance(sql, str):
            return shortcut(connection, sql, *rest)
        _run(original, context, cursor := sqlite3.Connection.cursor(connection), sql, *rest)
        return cursor

    return method


def patch(_: Any) -> None:
    sqlite_cursors.install()
    sqlite_connections.install()
    names = ("execute", "executemany", "executescript")
    replace(sqlite3.Connection, **{name: _shortcut_through_seam(name) for name in names})
    replace(sqlite3.Cursor, **{name: _through_seam(getattr(sqlite3.Cursor, name)) for name in names})
