"""psycopg2, at its cursor type. It writes the parameters into a statement's text, and so they are recorded."""

import ctypes
import datetime
import decimal
import functools
import re
import uuid
import weakref
from collections.abc import Callable
from typing import Any

from runopsy_adapter.calls import CallContext
from runopsy_adapter.seams.sql import postgres_values as values
from runopsy_adapter.seams.sql.builtin_types import replace
from runopsy_adapter.seams.sql.postgres_statement import Execution, Link, covering, usual_answer
from runopsy_core.values.trees import Tree, tagged

_TYPE_LOOKUP = re.compile(r"\s*SELECT t\.oid, (typarray|NULL)\s+FROM pg_type t JOIN pg_namespace")
_SETS_ZONE = re.compile(r"SELECT set_config\('TimeZone', ('[^']*'), false\)")
"""Django asks this only of a server whose zone is not its own."""
_PLAIN = frozenset({int, str, float, bool, type(None), datetime.datetime, datetime.date, decimal.Decimal, uuid.UUID})
_QUOTING = re.compile(r"""['$]|--|/\*|"[^" ]*%""")
"""A placeholder may then stand inside a string, a comment or a name."""
_DIAGNOSTICS = {"severity": "severity", "sqlstate": "sqlstate", "message": "message_primary", "context": "context"}
_DIAGNOSTICS |= {"detail": "message_detail", "hint": "message_hint"}
_DIAGNOSTICS |= {name: f"{name}_name" for name in ("schema", "table", "column", "datatype", "constraint")}
_POINTER, _INT = ctypes.c_void_p, ctypes.c_int
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "PQcopyResult": (_POINTER, _POINTER, _INT),
    "PQclear": (None, _POINTER),
    "PQresultMemorySize": (ctypes.c_size_t, _POINTER),
    "PQnfields": (_INT, _POINTER),
    "PQfname": (ctypes.c_char_p, _POINTER, _INT),
    "PQftype": (ctypes.c_uint, _POINTER, _INT),
    "PQgetisnull": (_INT, _POINTER, _INT, _INT),
    "PQgetvalue": (ctypes.c_char_p, _POINTER, _INT, _INT),
}
_COLUMNS_AND_ROWS = 3
_libpq: dict[str, Any] = {}
_encodings: dict[str, str] = {}
_links: "weakref.WeakKeyDictionary[Any, Link]" = weakref.WeakKeyDictionary()


class _Rows:
    """A copy of a cursor's result, as Postgres's own text, in the shape of psycopg 3's `PGresult`."""

    status, binary_tuples = values.TUPLES_OK, False

    def __init__(self, cursor: Any) -> None:
        self._clear = _libpq["PQclear"]
        self._pointer = _libpq["PQcopyResult"](cursor.pgresult_ptr, _COLUMNS_AND_ROWS)
        self.ntuples = self.command_tuples = cursor.rowcount
        self.command_status = (cursor.statusmessage or "").encode()

    def __del__(self) -> None:
        self._clear(self._pointer)

    @property
    def nfields(self) -> int:
        return int(_libpq["PQnfields"](self._pointer))

    def size(self) -> int:
        return int(_libpq["PQresultMemorySize"](self._pointer))

    def fname(self, column: int) -> Any:
        return _libpq["PQfname"](self._pointer, column)

    def ftype(self, column: int) -> Any:
        return _libpq["PQftype"](self._pointer, column)

    def get_value(self, row: int, column: int) -> Any:
        is_null = _libpq["PQgetisnull"](self._pointer, row, column)
        return None if is_null else _libpq["PQgetvalue"](self._pointer, row, column)


def _link(connection: Any) -> Link:
    if (found := _links.get(connection)) is None:
        info, session = connection.info, None
        if info.parameter_status("stand_in"):
            from runopsy_adapter.seams.sql.stand_in import sessions

            session = sessions.get(info.backend_pid)
        login = {**info.dsn_parameters, **({"password": info.password} if info.password else {})}
        # The rest are this libpq's defaults, which psycopg 3's may not know.
        login = {key: text for key, text in login.items() if key in values.LOGIN_KEYS}
        place = {"user": info.user, "host": info.host, "port": info.port, "dbname": info.dbname}
        found = _links[connection] = Link(login, place, session)
    return found


def _finish(execution: Execution, cursor: Any, encoding: str) -> None:
    limit = execution.handler.max_rows
    if cursor.description is None or not cursor.pgresult_ptr:
        return execution.finish(lambda: {"rowcount": cursor.rowcount, "status": cursor.statusmessage or ""})
    if cursor.rowcount > limit:
        return execution.finish(lambda: tagged("opaque", f"result of over {limit:,} rows"))
    rows, zone = _Rows(cursor), (cursor.connection.get_parameter_status("TimeZone") or "").encode()
    return execution.finish(functools.partial(values.tree_in_zone, [rows], zone, limit, encoding), rows.size)


def _as_one(result: Tree) -> Tree:
    """`executemany` counts the rows of all its statements."""
    if "error" in result:
        return result
    return {"rowcount": sum(max(part.get("rowcount", 0), 0) for part in (result, *result.get("more", ())))}


def _form(query: Any, given: Any) -> str | None:
    """The statement without its values, if they cannot change what it does."""
    if not isinstance(query, str) or not isinstance(given, dict | list | tuple) or _QUOTING.search(query):
        return None
    return query if _PLAIN.issuperset(map(type, given.values() if isinstance(given, dict) else given)) else None


def _run(
    context: CallContext,
    cursor: Any,
    text: bytes,
    perform: Callable[[], None],
    *,
    form: str | None = None,
    many: bool = False,
) -> None:
    connection = cursor.connection
    link, encoding = _link(connection), _encodings[connection.encoding]
    sql = str(text, encoding, "replace")
    if zone := _SETS_ZONE.fullmatch(sql):
        return _originals["execute"](cursor, f"SET TIME ZONE {zone[1]}") if link.session else perform()
    execution = Execution(context, link, sql, form)
    if cursor.name is not None or connection.async_:
        execution.keep_nothing("server-side cursor" if cursor.name else "statement of an asynchronous connection")
        return perform()
    is_lookup = _TYPE_LOOKUP.match(sql) is not None
    execution.begin({"params": []}, housekeeping=is_lookup)
    if link.session and (execution.served or execution.live):
        session, served, live = link.session, execution.served, execution.live or {}

        def answer() -> Tree:
            execution.follow()
            if served or (is_lookup and not live.get("may_write")):
                return served or usual_answer(sql)
            return _as_one(session.remote.run(**live)) if many else session.remote.run(**live)

        perform = functools.partial(_originals["execute"], cursor, session.expect(answer))
    try:
        perform()
    except BaseException as error:
        diagnostics = getattr(error, "diag", None)
        execution.fail(error, {name: getattr(diagnostics, own, None) for name, own in _DIAGNOSTICS.items()})
        raise
    return _finish(execution, cursor, encoding) if execution.is_watched else None


_originals: dict[str, Callable[..., None]] = {}


def execute(cursor: Any, query: Any, vars: Any = None) -> None:
    if not query or (context := covering()) is None or cursor.closed:
        return _originals["execute"](cursor, query, vars)
    # Adapted once: an adapter may read a stream.
    text = cursor.mogrify(query, vars)
    return _run(context, cursor, text, functools.partial(_originals["execute"], cursor, text), form=_form(query, vars))


def executemany(cursor: Any, query: Any, vars_list: Any) -> None:
    if not query or (context := covering()) is None or cursor.closed or not (vars_list := list(vars_list)):
        return _originals["executemany"](cursor, query, vars_list)
    text = b"\n;".join(cursor.mogrify(query, each) for each in vars_list)
    perform = functools.partial(_originals["executemany"], cursor, query, vars_list)
    return _run(context, cursor, text, perform, many=True)


def _unkept(name: str, what: str, statement: str) -> Callable[..., Any]:
    def method(cursor: Any, *args: Any, **kwargs: Any) -> Any:
        if context := covering():
            Execution(context, _link(cursor.connection), statement).keep_nothing(what)
        return _originals[name](cursor, *args, **kwargs)

    return method


def patch(psycopg2: Any) -> None:
    library, connect = ctypes.PyDLL(psycopg2._psycopg.__file__), psycopg2._connect
    _libpq.update({name: ctypes.PYFUNCTYPE(*types)((name, library)) for name, types in _SIGNATURES.items()})
    _encodings.update(psycopg2.extensions.encodings)
    methods = {name: _unkept(name, "COPY", "COPY") for name in ("copy_expert", "copy_from", "copy_to")}
    methods |= {"execute": execute, "executemany": executemany, "callproc": _unkept("callproc", "procedure", "CALL")}
    _originals.update({name: getattr(psycopg2.extensions.cursor, name) for name in methods})
    replace(psycopg2.extensions.cursor, **methods)

    def redirected(dsn: str, *args: Any, **kwargs: Any) -> Any:
        if (context := covering()) and context.handler and context.handler.replaying:
            from runopsy_adapter.seams.sql.stand_in import open_session

            dsn = psycopg2.extensions.make_dsn(**open_session(context.handler, psycopg2.extensions.parse_dsn(dsn)))
        return connect(dsn, *args, **kwargs)

    psycopg2._connect = redirected
