"""Runs, in the owner, the statements that a fork's gate let through. Whatever may not write runs read-only."""

import contextlib
import re
import sqlite3
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

import orjson

from runopsy_adapter.recording.recorder import Recorder
from runopsy_adapter.seams.sql import postgres_values
from runopsy_adapter.seams.sql.remote import CALLER, SqlOptions, SqlRequest
from runopsy_adapter.seams.sql.statements import classify_statement, only_sets
from runopsy_core.errors import RunopsyError
from runopsy_core.values.decoding import decode
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import Tree, tag_of
from runopsy_replay.forks.owner.connections import offline_error
from runopsy_replay.forks.owner.desk import Service
from runopsy_replay.forks.owner.sql_routines import CATALOG, Routines
from runopsy_replay.replaying.replayer import Replayer
from runopsy_replay.routing.spec import ReplaySpec


class _UnsafeRead(Exception):
    """A read that is not sent. Its text says why."""


class _Postgres:
    def __init__(self, target: dict[str, str], is_users: bool) -> None:
        self._is_users = is_users
        self._target = {"connect_timeout": "20", **target, "client_encoding": "UTF8"}
        self._connection: Any = None
        self._routines: Routines | None = None

    def run(self, request: SqlRequest) -> Tree:
        try:
            import psycopg
        except ImportError:
            raise RunopsyError(
                "a live Postgres statement needs an extra: pip install 'runopsy-replay[postgres]'"
            ) from None

        try:
            if self._connection is None:
                self._connection = psycopg.connect(psycopg.conninfo.make_conninfo(**self._target), autocommit=True)
            for sql in request["before"]:
                self._send(sql)
            if request.get("describe"):
                return self._describe(request["sql"] or "")
            if not request.get("control"):
                self._check(request)
            return (
                self._send(request["sql"], request)
                if request.get("may_write") or request.get("control")
                else self._read(request)
            )
        except psycopg.Error as error:
            return postgres_values.error_tree("08006", str(error))

    def _check(self, request: SqlRequest) -> None:
        if not self._is_users or self._connection.info.transaction_status.name == "INERROR":
            return
        if self._routines is None:
            self._routines = Routines(self._connection.execute(CATALOG).fetchall())
        if reason := self._routines.objection(request):
            raise _UnsafeRead(reason)

    def _describe(self, sql: str) -> Tree:
        pgconn = self._connection.pgconn
        prepared = postgres_values.result_tree([pgconn.prepare(b"", sql.encode())], pgconn, 0)
        if "error" in prepared:
            return prepared
        found = pgconn.describe_prepared(b"")
        return {
            "parameters": [found.param_type(i) for i in range(found.nparams)],
            "columns": [found.fname(i).decode() for i in range(found.nfields)],
            "types": [found.ftype(i) for i in range(found.nfields)],
        }

    def _read(self, request: SqlRequest) -> Tree:
        # Rolled back, so that a notification which some function sent is never delivered.
        nested = self._connection.info.transaction_status.name != "IDLE"
        begin = "SAVEPOINT runopsy; SET TRANSACTION READ ONLY" if nested else "BEGIN READ ONLY"
        if "error" in (begun := self._send(begin)):
            return begun
        result = self._send(request["sql"], request)
        if not (nested and "error" in result):
            self._send("ROLLBACK TO runopsy; RELEASE runopsy" if nested else "ROLLBACK")
        return result

    def _send(self, text: str | None, request: SqlOptions | None = None) -> Tree:
        from psycopg.generators import execute

        pgconn, sql = self._connection.pgconn, (text or "").encode()
        if request and (request.get("params") or request.get("binary")):
            params = [None if data is None else bytes.fromhex(data) for data in request["params"]]
            types, formats = request["types"] or None, request["formats"] or None
            pgconn.send_query_params(sql, params, types, formats, int(request.get("binary", 0)))
        else:
            pgconn.send_query(sql)
        result = postgres_values.result_tree(self._connection.wait(execute(pgconn)), pgconn, Recorder.max_rows)
        return postgres_values.error_tree("54000", f"a replay passes on no {result['v']}") if tag_of(result) else result

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()


def _parameters(tree: Tree) -> Any:
    """Only what SQLite takes as it is. A tree with a type in it would have us import what the fork names."""
    if re.search(rb'"\$rr":"(?!(bytes|bytearray|tuple|int|float|surrogates|dict)")', orjson.dumps(tree)):
        raise sqlite3.ProgrammingError("a replay binds only numbers, text and bytes")
    return decode(tree)


class _Sqlite:
    def __init__(self, target: str) -> None:
        self._path = target
        self._connection: sqlite3.Connection | None = None

    def run(self, request: SqlRequest) -> Tree:
        from runopsy_adapter.seams.sql.sqlite_seam import result_tree

        try:
            if self._connection is None:
                address = f"file:{quote(self._path)}?mode={'rwc' if request.get('may_write') else 'rw'}"
                self._connection = sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)
            cursor = self._connection.cursor()
            cursor.execute("PRAGMA query_only = 1")
            for sql in request["before"]:
                cursor.execute(sql)
            cursor.execute(f"PRAGMA query_only = {int(not request.get('may_write'))}")
            rest = [_parameters(request.get(key)) for key in ("params", "many") if key in request]
            methods = {"executemany": cursor.executemany, "executescript": cursor.executescript}
            execute: Callable[..., object] = methods.get(request.get("method", ""), cursor.execute)  # type: ignore[assignment]
            execute(request["sql"], *rest)
            return result_tree(cursor, cursor.fetchall(), classify_statement(request["sql"] or "", "sqlite"))
        except (sqlite3.Error, OverflowError) as error:
            return encode(error)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()


@contextlib.contextmanager
def sessions(locate: Callable[[SqlRequest], Any], *, is_users: bool = False) -> Iterator[Service]:
    """One connection for each of the fork's, to where `locate` says. What was not committed is rolled back."""
    opened: dict[int, _Postgres | _Sqlite] = {}

    def service(request: SqlRequest) -> Tree:
        number = request["session"]
        if request["sql"] is None:
            if session := opened.pop(number, None):
                session.close()
            return None
        if number not in opened:
            target = locate(request)
            opened[number] = _Postgres(target, is_users) if request["dialect"] == "postgres" else _Sqlite(target)
        return opened[number].run(request)

    try:
        yield service
    finally:
        for session in list(opened.values()):
            session.close()


@contextlib.contextmanager
def serve(replayer: Replayer, spec: ReplaySpec) -> Iterator[Service]:
    """For the user's own databases. Whatever the fork says, a statement may write only during an allowed call."""

    def locate(request: SqlRequest) -> Any:
        if not spec.rules.network:
            raise offline_error()
        return request["target"]

    def vouched(request: SqlRequest) -> SqlRequest:
        controls = [*request["before"], *([request["sql"] or ""] if request.get("control") else [])]
        if any(classify_statement(sql, request["dialect"]).role == "step" and not only_sets(sql) for sql in controls):
            raise PermissionError(1, "that statement did not pass the gate")
        return {**request, "may_write": bool(request.get("may_write")) and replayer.is_acting()}

    notes = (read.value for read in replayer.source.lineage[-1].values if read.caller == CALLER)
    left_by_tools = [note for note in notes if "left" in note]

    def check_settings(request: SqlRequest) -> None:
        served = (
            {replayer.source.root_of(step)[1]: step for step in list(replayer.playhead.prefix.taken)}
            if left_by_tools
            else {}
        )
        for note in left_by_tools:
            if (tool := served.get(note["tool"])) and note["left"] not in request.get("made", ()):
                raise _UnsafeRead(f"{tool.name} changed a setting of the connection, and was not run again to do so")

    def run(request: SqlRequest) -> Tree:
        try:
            if request["dialect"] == "postgres" and request["sql"] and not request.get("control"):
                check_settings(request)
            return service(vouched(request))
        except _UnsafeRead as objection:
            sent = (it for it in list(replayer.open_calls.values()) if it.call.kind == "sql")
            pending = next((it for it in sent if it.call.args.get("sql") == request["sql"]), None)
            replayer.hold(pending, str(objection), "escape", "a statement")

    with sessions(locate, is_users=True) as service:
        yield run
