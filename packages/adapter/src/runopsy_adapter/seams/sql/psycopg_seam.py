"""psycopg 3, at the generators that its sync and async cursors share."""

import copy
import functools
from collections.abc import Callable, Generator
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.calls import Call, CallContext, PendingCall
from runopsy_adapter.objects.arguments import Keywords
from runopsy_adapter.seams.sql import postgres_values as values
from runopsy_adapter.seams.sql.postgres_statement import (
    READ_ONLY_VIOLATION,
    Link,
    changed,
    is_introspection,
    usual_answer,
)
from runopsy_adapter.seams.sql.remote import hold_write, may_write, routes
from runopsy_adapter.seams.sql.results import as_result
from runopsy_adapter.seams.sql.statements import Statement, classify_statement
from runopsy_core.run.identity import fingerprint
from runopsy_core.run.records import About
from runopsy_core.values.trees import Tree, tag_of, tagged

Steps = Generator[Any, Any, Any]
PgResults = Callable[[list[Any]], None]

_TYPE_LOOKUP = "SELECT\n    typname AS name, oid, typarray AS array_oid,"


class _Connection(Link):
    """What the seam keeps on a psycopg connection."""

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


def _begin(context: CallContext, state: _Connection, statement: Statement, sql: str, params: list[Tree]) -> PendingCall:
    about: About = {**state.about, "why": statement.why}
    return calls.begin(context, Call("sql", statement.name, {"sql": sql, "params": params}, statement.effect, about))


def _live(state: _Connection, query: Any, binary: bool, **fields: Any) -> Callable[[], Tree]:
    assert state.session is not None
    bound = query.params if query.formats else []
    sent = {
        "sql": query.query.decode(),
        "params": [None if data is None else bytes(data).hex() for data in bound],
        "types": list(query.types),
        "formats": list(map(int, query.formats or ())),
        "binary": binary,
    }
    return functools.partial(state.session.remote.run, **{**sent, **fields})


class _Execution:
    """One statement on its way through the seam."""

    def __init__(self, context: CallContext, cursor: Any, query: Any, binary: bool) -> None:
        assert context.handler is not None
        self.context, self.handler, self.cursor = context, context.handler, cursor
        self.state = state = _state(cursor)
        self.pending: PendingCall | None = None
        self.params: list[Tree] | None = None
        """None unless the statement is a step."""
        self.on_results: PgResults | None = None
        self.answer: Callable[[], Tree] | None = None
        self.sql = sql = str(query.query, state.encoding, "replace")
        self.statement = classify_statement(sql, "postgres")
        if self.statement.role != "step":
            if "search_path" in sql:
                state.about = {**state.about, "setting": sql}
        elif state.session and "postgres" in routes:
            self.answer = _live(
                state, query, binary, may_write=True, sql=routes["postgres"].prepared(sql, "postgres", self.handler)
            )
        elif sql.startswith(_TYPE_LOOKUP) or is_introspection(sql):
            self._introspect(query)
        else:
            self.params = values.parameters(query, cursor._tx, state.encoding)

    def begin(self, query: Any, binary: bool) -> PgResults | None:
        """Returns what takes the results. Kept on `self`, it would leave the cursor to the cycle collector."""
        if self.params is None:
            return self.on_results
        self.pending = pending = _begin(self.context, self.state, self.statement, self.sql, self.params)
        if not self.handler.replaying:
            return self._finish
        if self.state.session is None:
            pending.revive(tagged("opaque", "connection that `psycopg.connect` did not make"))
        if pending.answer is None:
            changes = {} if pending.new_args is None else changed(pending.call.args)
            self.answer = _live(self.state, query, binary, may_write=may_write(pending), **changes)
            return self._finish
        if tag_of(tree := pending.answer.tree):
            raise pending.revive(tree)
        self.answer = functools.partial(as_result, tree)
        return None

    def _introspect(self, query: Any) -> None:
        """A value, not a step: a pool that connected before the recording began will ask anew in a replay."""
        caller = f"sql:{fingerprint([self.sql, values.parameters(query, self.cursor._tx, self.state.encoding)])[:12]}"
        if self.state.session is None:
            self.on_results = lambda results: self.handler.write_value(caller, self.context, self._tree(results))
            return
        tree = self.handler.value(caller, self.context, lambda: usual_answer(self.sql))
        self.answer = lambda: tree

    def _tree(self, results: list[Any]) -> Tree:
        return values.result_tree(results, self.cursor._pgconn, self.handler.max_rows, self.state.encoding)

    def _finish(self, results: list[Any]) -> None:
        assert self.pending is not None
        if values.are_rows_within(results, limit := self.handler.max_rows):
            zone = self.cursor._pgconn.parameter_status(b"TimeZone")
            rows = functools.partial(values.tree_in_zone, results[:], zone, limit, self.state.encoding)
            return self.handler.finish_lazily(self.pending, "ok", rows, lambda: values.held_bytes(results[0]))
        tree = self._tree(results)
        if "error" in tree and tree["error"].get("sqlstate") == READ_ONLY_VIOLATION:
            hold_write(self.pending, self.state.label)
        return self.handler.finish(self.pending, "error" if "error" in tree else "ok", tree)


def _execute(original: Callable[..., Steps], context: CallContext, cursor: Any, query: Any, options: Any) -> Steps:
    assert context.handler is not None
    binary = bool(cursor.format if options.get("binary") is None else options["binary"])
    try:
        execution = _Execution(context, cursor, query, binary)
    except Exception as error:
        context.handler.fault(error)
        return (yield from original(cursor, query, **options))
    on_results, state = execution.begin(query, binary), execution.state
    if state.session:
        options = {"prepare": False, "binary": False}
        if execution.answer:
            query = copy.copy(query)
            query.query, query.params, query.types, query.formats = (
                state.session.expect(execution.answer),
                None,
                (),
                None,
            )
    state.waiting.append(entry := (cursor, on_results))
    try:
        return (yield from original(cursor, query, **options))
    except BaseException as error:
        if entry in state.waiting:
            state.waiting.remove(entry)
            if execution.pending:
                execution.pending.fail(error)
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
        pending = _begin(context, state, classify_statement(sql, "postgres"), sql, [])
        if pending.handler.replaying:
            pending.revive(tagged("opaque", what))
        try:
            return (yield from original(cursor, query, *args, **kwargs))
        finally:
            pending.finish(tagged("opaque", what))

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
