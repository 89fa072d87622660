"""asyncpg, at the protocol object through which its connections, prepared statements and pools all go.

In a replay it connects to the stand-in, which describes each statement as Postgres did. So asyncpg itself still
checks and encodes the arguments, and decodes whatever runs live.
"""

import functools
import gc
import re
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.calls import CallContext, Handler
from runopsy_adapter.objects.arguments import Keywords
from runopsy_adapter.seams.sql import asyncpg_values, unnumbered
from runopsy_adapter.seams.sql import postgres_values as values
from runopsy_adapter.seams.sql.postgres_statement import INTROSPECTION, Execution, Link, covering, is_introspection
from runopsy_adapter.seams.sql.remote import routes
from runopsy_adapter.seams.sql.results import held_bytes
from runopsy_core.run.identity import fingerprint
from runopsy_core.values.trees import Tree, tagged

_RESET = {"SELECT pg_advisory_unlock_all();", "CLOSE ALL;", "UNLISTEN *;", "RESET ALL;"}
"""The lines of what a pool sends when it takes a connection back."""
_ERROR_FIELDS = {name: name for name in ("severity", "sqlstate", "message", "detail", "hint", "context")}
_ERROR_FIELDS |= {name: f"{name}_name" for name in ("schema", "table", "column", "constraint")}
_originals: dict[str, Callable[..., Awaitable[Any]]] = {}
_described: "weakref.WeakKeyDictionary[Handler, dict[str, Tree]]" = weakref.WeakKeyDictionary()
"""For each run, the descriptions that it has met, by statement."""


def _login(address: Any, params: Any) -> dict[str, str]:
    host, port = address.rsplit("/.s.PGSQL.", 1) if isinstance(address, str) else address
    login = {"host": host, "port": str(port), "user": params.user, "dbname": params.database}
    if isinstance(params.password, str):
        login["password"] = params.password
    if not isinstance(address, str) and params.sslmode is not None and params.sslmode.name not in ("allow", "prefer"):
        login["sslmode"] = params.sslmode.name.replace("_", "-")
    if settings := params.server_settings:
        pairs = (re.sub(r"[\s\\]", r"\\\g<0>", f"{name}={value}") for name, value in settings.items())
        login["options"] = " ".join(f"-c{pair}" for pair in pairs)
    return login


def _attach(connection: Any) -> None:
    protocol, session = connection._protocol, None
    if getattr(protocol.get_settings(), "stand_in", None):
        from runopsy_adapter.seams.sql.stand_in import sessions

        session = sessions.get(protocol.get_server_pid())
    login = _login(connection._addr, connection._params)
    protocol._runopsy = Link(login, login, session)


def _fields(error: BaseException) -> dict[str, str | None]:
    if not getattr(error, "severity", None):  # asyncpg gives some of its own errors a `sqlstate` too.
        return {}
    return {name: getattr(error, own, None) for name, own in _ERROR_FIELDS.items()}


@functools.lru_cache(2048)
def _caller(sql: str) -> str:
    return f"sql:described:{fingerprint(sql)[:12]}"


def _keep_description(context: CallContext, sql: str, describe: Callable[[], Tree]) -> None:
    """At its first use in this run, since the connection may have prepared it long before."""
    assert context.handler is not None
    known = _described.setdefault(context.handler, {})
    if sql not in known:
        known[sql] = describe()
        context.handler.keep_value(_caller(sql), context, known[sql])


def _description_of(state: Any) -> Tree:
    attributes = state._get_attributes()
    return {
        "parameters": [kind.oid for kind in state._get_parameters()],
        "columns": [it.name for it in attributes],
        "types": [it.type.oid for it in attributes],
    }


def _description(execution: Execution) -> Tree:
    """In a replay: as it was recorded, or else from the database."""
    sql, handler, session = execution.sql, execution.handler, execution.link.session
    assert session is not None
    if execution.statement.role != "step":
        return {}
    if "postgres" in routes:
        return session.remote.run(routes["postgres"].prepared(sql, "postgres", handler), describe=True)

    def unrecorded() -> Tree:
        if is_introspection(sql):
            return {"columns": ["column1"], "types": [values.type_of(INTROSPECTION[sql])]}
        try:
            return session.remote.run(sql, describe=True)
        except OSError as error:
            return values.error_tree("08006", str(error))

    known = _described.setdefault(handler, {})
    if sql not in known or "error" in known[sql]:
        known[sql] = handler.value(_caller(sql), execution.context, unrecorded)
    return known[sql]


async def prepare(protocol: Any, name: str, query: str, *args: Any, **kwargs: Any) -> Any:
    if (context := covering()) is None or (link := getattr(protocol, "_runopsy", None)) is None:
        return await _originals["prepare"](protocol, name, query, *args, **kwargs)
    execution = Execution(context, link, query)
    if link.session:
        link.session.description = _description(execution)
    try:
        return await _originals["prepare"](protocol, name, query, *args, **kwargs)
    except Exception as error:
        if not link.session and (fields := {key: text for key, text in _fields(error).items() if text}):
            execution.handler.keep_value(_caller(query), context, {"error": fields})
            unnumbered.note(context, execution.call({"params": []}), None)
        raise


@contextmanager
def _on_the_wire(execution: Execution) -> Iterator[None]:
    """While the driver sends the statement. In a replay the stand-in gets its answer from here."""
    session, served, live = execution.link.session, execution.served, execution.live
    if session and (served or live):
        session.answer_bound = lambda bound: served or session.remote.run(**{**bound, **(live or {})})
    try:
        yield
    except BaseException as error:
        execution.fail(error, _fields(error))
        raise
    finally:
        if session:
            session.answer_bound = None


def _begin(context: CallContext, link: Link, state: Any, args: Tree) -> Execution:
    execution = Execution(context, link, state.query)
    if link.session is None and execution.statement.role == "step":
        _keep_description(context, state.query, functools.partial(_description_of, state))
    execution.begin(args, housekeeping=state.ignore_custom_codec)
    execution.follow()
    return execution


def _finish(execution: Execution, state: Any, records: list[Any], status: bytes | None) -> None:
    if len(records) > (limit := execution.handler.max_rows):
        return execution.finish(lambda: tagged("opaque", f"result of over {limit:,} rows"))
    rows, found = records[:], list(chain.from_iterable(records))

    def tree() -> Tree:
        return asyncpg_values.result_tree([it.name for it in state._get_attributes()], rows, status)

    return execution.finish(tree, (lambda: held_bytes(rows, found)) if asyncpg_values.is_settled(found) else None)


def _status(result: Tree) -> bytes | None:
    return None if result.get("first_only") else values.status_of(result).encode()


async def bind_execute(
    protocol: Any, state: Any, args: Any, portal_name: str, limit: int, return_extra: bool, timeout: Any
) -> Any:
    send = functools.partial(_originals["bind_execute"], protocol, state, args, portal_name, limit)
    if (context := covering()) is None or (link := getattr(protocol, "_runopsy", None)) is None:
        return await send(return_extra, timeout)
    if portal_name:
        Execution(context, link, state.query).keep_nothing("server-side cursor")
        return await send(return_extra, timeout)
    execution = _begin(context, link, state, {"params": list(map(asyncpg_values.parameter, args))})
    if execution.served and "error" not in execution.served:
        records, status, completed = asyncpg_values.records(execution.served), _status(execution.served), True
    else:
        with _on_the_wire(execution):
            records, status, completed = await send(True, timeout)
        if execution.is_watched:
            _finish(execution, state, records or [], status)
    return (records, status, completed) if return_extra else records


async def bind_execute_many(protocol: Any, state: Any, args: Any, *rest: Any, **options: Any) -> Any:
    if (context := covering()) is None or (link := getattr(protocol, "_runopsy", None)) is None:
        return await _originals["bind_execute_many"](protocol, state, args, *rest, **options)
    args = [each[:] if isinstance(each, list) else each for each in args]
    many = [list(map(asyncpg_values.parameter, each)) if hasattr(each, "__len__") else None for each in args]
    execution = _begin(context, link, state, {"many": many})
    if execution.served and "error" not in execution.served:
        return asyncpg_values.records(execution.served) if options.get("return_rows") else None
    with _on_the_wire(execution):
        records = await _originals["bind_execute_many"](protocol, state, args, *rest, **options)
    if execution.is_watched:
        _finish(execution, state, records or [], None)
    return records


async def query(protocol: Any, sql: str, timeout: Any) -> Any:
    if (context := covering()) is None or (link := getattr(protocol, "_runopsy", None)) is None:
        return await _originals["query"](protocol, sql, timeout)
    if _RESET.issuperset(sql.split("\n")):
        link.tool_settings.standing.clear()
        return await _originals["query"](protocol, "RESET ALL" if link.session else sql, timeout)
    execution = Execution(context, link, sql)
    execution.begin({"params": []})
    execution.follow()
    served, live = execution.served, execution.live or {}
    if link.session and (served or live):
        sql = link.session.expect(lambda: served or link.session.remote.run(**live)).decode()
    with _on_the_wire(execution):
        status = await _originals["query"](protocol, sql, timeout)
    execution.finish(lambda: asyncpg_values.result_tree([], [], status.encode()))
    return status


def _unkept(name: str, what: str) -> Callable[..., Awaitable[Any]]:
    async def method(protocol: Any, statement: Any, *args: Any, **kwargs: Any) -> Any:
        if (context := covering()) and (link := getattr(protocol, "_runopsy", None)):
            Execution(context, link, getattr(statement, "query", statement)).keep_nothing(what)
        return await _originals[name](protocol, statement, *args, **kwargs)

    return method


def _patch_connecting(connecting: Any) -> None:
    connect = connecting._connect_addr

    async def connect_addr(*, addr: Any, params: Any, **rest: Any) -> Any:
        if (context := covering()) is None or context.handler is None:
            return await connect(addr=addr, params=params, **rest)
        if context.handler.replaying:
            from runopsy_adapter.seams.sql.stand_in import open_session

            stand_in: Keywords = open_session(context.handler, _login(addr, params))
            addr = f"{stand_in['host']}/.s.PGSQL.{stand_in['port']}"
            params = params._replace(password=None, server_settings={"options": str(stand_in["options"])})
        with calls.unrecorded():  # Its statements are what is recorded and gated.
            return await connect(addr=addr, params=params, **rest)

    connecting._connect_addr = connect_addr


def patch(asyncpg: Any) -> None:
    protocol, initialise = asyncpg.protocol.protocol.Protocol, asyncpg.Connection.__init__
    methods: dict[str, Any] = {it.__name__: it for it in (prepare, bind_execute, bind_execute_many, query)}
    methods |= {"bind": _unkept("bind", "server-side cursor")}
    methods |= {name: _unkept(name, "COPY") for name in ("copy_in", "copy_out")}
    for name, method in methods.items():
        _originals[name] = getattr(protocol, name)
        setattr(protocol, name, method)

    @functools.wraps(initialise)
    def attaching(connection: Any, *args: Any, **kwargs: Any) -> None:
        initialise(connection, *args, **kwargs)
        _attach(connection)

    asyncpg.Connection.__init__ = attaching
    _patch_connecting(asyncpg.connect_utils)
    # A pool may be older than the first run, and a protocol does not say whose it is.
    for found in gc.get_objects():
        if issubclass(type(found), asyncpg.Connection) and not found.is_closed():
            _attach(found)
