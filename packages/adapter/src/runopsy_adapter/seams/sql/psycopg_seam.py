"""psycopg 3, at the generators that its sync and async cursors share."""

import copy
import functools
from collections.abc import Callable, Generator
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.calls import CallContext
from runopsy_adapter.objects.arguments import Keywords
from runopsy_adapter.seams.sql import postgres_values as values
from runopsy_adapter.seams.sql.postgres_statement import (
    Execution,
    Link,
    usual_answer,
)
from runopsy_core.values.trees import Tree

Steps = Generator[Any, Any, Any]
PgResults = Callable[[list[Any]], None]

_TYPE_LOOKUP = "SELECT\n    typname AS name, oid, typarray AS array_oid,"


class _Connection(Link):
    """What the seam keeps on a psycopg connection."""

    was_always_seen = True

    def __init__(self, connection: Any) -> None:
        info, session = connection.info, None
        login = {**info.get_parameters(), **({"password": info.password} if info.password else {})}
        if connection.pgconn.parameter_status(b"stand_in"):
            from runopsy_adapter.seams.sql.stand_in import sessions

            session = sessions.get(connection.pgconn.backend_pid)
        super().__init__(
            login, {"user": info.user, "host": info.host, "port": info.port, "dbname": info.dbname}, session
        )
        self.encoding = info.encoding
        self.waiting: list[tuple[Any, PgResults | None]] = []
        """Cursors whose results have yet to come, in order: a pipeline has several."""


def _state(cursor: Any) -> _Connection:
    found: _Connection | None = cursor._conn.__dict__.get("_runopsy")
    if found is None:
        found = cursor._conn._runopsy = _Connection(cursor._conn)
    return found


def _result(execution: Execution, cursor: Any, encoding: str, results: list[Any]) -> None:
    if values.are_rows_within(results, limit := execution.handler.max_rows):
        zone = cursor._pgconn.parameter_status(b"TimeZone")
        rows = functools.partial(values.tree_in_zone, results[:], zone, limit, encoding)
        return execution.finish(rows, lambda: values.held_bytes(results[0]))
    tree = values.result_tree(results, cursor._pgconn, limit, encoding)
    return execution.refused(tree) if "error" in tree else execution.finish(lambda: tree)


def _answer(execution: Execution, query: Any, binary: bool) -> Tree:
    """In a replay: the recorded result, or that of the statement as the owner runs it."""
    execution.follow()
    live, session = execution.live or {}, execution.link.session
    if execution.served or (execution.sql.startswith(_TYPE_LOOKUP) and not live.get("may_write")):
        return execution.served or usual_answer(execution.sql)
    assert session is not None
    bound = {
        "params": [None if data is None else bytes(data).hex() for data in (query.params if query.formats else ())],
        "types": list(query.types),
        "formats": list(map(int, query.formats or ())),
        "binary": binary,
    }
    return session.remote.run(**{**bound, **live})


def _execute(original: Callable[..., Steps], context: CallContext, cursor: Any, query: Any, options: Any) -> Steps:
    assert context.handler is not None
    try:
        state = _state(cursor)
        execution = Execution(context, state, sql := str(query.query, state.encoding, "replace"))
        params = values.parameters(query, cursor._tx, state.encoding) if execution.statement.role == "step" else []
    except Exception as error:
        context.handler.fault(error)
        return (yield from original(cursor, query, **options))
    execution.begin({"params": params}, housekeeping=sql.startswith(_TYPE_LOOKUP), value_key=params)
    if state.session:
        binary = bool(cursor.format if options.get("binary") is None else options["binary"])
        options = {"prepare": False, "binary": False}
        if execution.served or execution.live:
            expected = state.session.expect(functools.partial(_answer, execution, query, binary))
            query = copy.copy(query)
            query.query, query.params, query.types, query.formats = expected, None, (), None
    on_results = functools.partial(_result, execution, cursor, state.encoding) if execution.is_watched else None
    state.waiting.append(entry := (cursor, on_results))
    try:
        return (yield from original(cursor, query, **options))
    except BaseException as error:
        if entry in state.waiting:
            state.waiting.remove(entry)
            execution.fail(error, {})
        raise


def _patch_execution(cursors: Any) -> None:
    prepare, check = cursors._maybe_prepare_gen, cursors._check_results

    @functools.wraps(prepare)
    def maybe_prepare_gen(cursor: Any, query: Any, **options: Any) -> Any:
        if (context := calls.current()) is None:
            return prepare(cursor, query, **options)
        return _execute(prepare, context, cursor, query, options)

    @functools.wraps(check)
    def check_results(cursor: Any, results: list[Any]) -> None:
        state = cursor._conn.__dict__.get("_runopsy")
        for index, (waiter, on_results) in enumerate(state.waiting if state else ()):
            if waiter is cursor:
                del state.waiting[index]
                try:
                    if on_results and results:
                        on_results(results)
                except Exception as error:
                    if (context := calls.current()) and context.handler:
                        context.handler.fault(error)
                break
        check(cursor, results)

    cursors._maybe_prepare_gen, cursors._check_results = maybe_prepare_gen, check_results


def _patch_unkept(cursors: Any, name: str, what: str) -> None:
    """COPY, streams and server-side cursors are steps, so that their effect is known, but keep no result."""
    original = getattr(cursors, name)

    @functools.wraps(original)
    def unkept(cursor: Any, query: Any, *args: Any, **kwargs: Any) -> Steps:
        if (context := calls.current()) is None:
            return (yield from original(cursor, query, *args, **kwargs))
        state = _state(cursor)
        text = query.as_string(cursor) if hasattr(query, "as_string") else query
        sql = str(text, state.encoding, "replace") if isinstance(text, bytes) else str(text)
        Execution(context, state, sql).keep_nothing(what)
        return (yield from original(cursor, query, *args, **kwargs))

    setattr(cursors, name, unkept)


def _redirected(parameters: Keywords) -> Keywords:
    context = calls.current()
    if context is None or context.handler is None or not context.handler.replaying:
        return parameters
    from runopsy_adapter.seams.sql.stand_in import open_session

    return open_session(context.handler, {key: str(value) for key, value in parameters.items()})


def patch(psycopg: Any) -> None:
    cursors = next(base for base in psycopg.Cursor.__mro__ if "_maybe_prepare_gen" in vars(base))
    _patch_execution(cursors)
    _patch_unkept(cursors, "_start_copy_gen", "COPY")
    _patch_unkept(cursors, "_stream_send_gen", "streamed result")
    named = next(base for base in psycopg.ServerCursor.__mro__ if "_declare_gen" in vars(base))
    _patch_unkept(named, "_declare_gen", "server-side cursor")
    get = psycopg.Connection._get_connection_params.__func__
    aget = psycopg.AsyncConnection._get_connection_params.__func__

    def get_parameters(cls: Any, *args: Any, **kwargs: Any) -> Keywords:
        return _redirected(get(cls, *args, **kwargs))

    async def aget_parameters(cls: Any, *args: Any, **kwargs: Any) -> Keywords:
        return _redirected(await aget(cls, *args, **kwargs))

    psycopg.Connection._get_connection_params = classmethod(get_parameters)
    psycopg.AsyncConnection._get_connection_params = classmethod(aget_parameters)
