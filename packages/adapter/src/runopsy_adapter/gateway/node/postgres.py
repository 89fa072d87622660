"""The statements of Node's `pg`, as the steps that Python's drivers make."""

import contextlib
import functools
import socket
from collections.abc import Callable
from typing import Any

import orjson

from runopsy_adapter import calls
from runopsy_adapter.calls import CallContext, Handler
from runopsy_adapter.gateway.node.line import Message
from runopsy_adapter.seams.sql import postgres_values as values
from runopsy_adapter.seams.sql import stand_in
from runopsy_adapter.seams.sql.postgres_statement import Execution, Link
from runopsy_adapter.seams.sql.results import row_keys
from runopsy_adapter.seams.sql.statements import classify_statement
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import Tree, tag_of, tagged


class NodeLink(Link):
    was_always_seen = True

    def __init__(self, login: dict[str, str], session: stand_in.StandInSession | None = None) -> None:
        super().__init__(login, {"user": "", "dbname": "", **login}, session)


def begin_statement(context: CallContext, link: Link, sql: str, params: list[Any]) -> Execution:
    """A parameter is text, None, or binary as `{"hex": ...}`."""
    execution = Execution(context, link, sql)
    with calls.unrecorded():
        execution.begin({"params": [encode(bytes.fromhex(it["hex"])) if isinstance(it, dict) else it for it in params]})
    return execution


def finish_statement(execution: Execution, result: Tree) -> None:
    with calls.unrecorded():
        if "error" in result:
            execution.refused(result)
        else:
            execution.finish(lambda: result)


def result_of(message: Message) -> Tree:
    if "error" in message:
        return {"error": message["error"]}
    first, *more = [_one_result(**result) for result in message["results"]] or [{"rowcount": -1, "status": ""}]
    return {**first, "more": more} if more and not tag_of(first) else first


def _one_result(fields: list[tuple[str, int]] | None, rows: list[list[str | None]], status: str) -> dict[str, Tree]:
    if fields is None:
        count = status.rpartition(" ")[2]
        return {"rowcount": int(count) if count.isdecimal() else -1, "status": status}
    if len(rows) > Handler.max_rows:
        return tagged("opaque", f"result of over {Handler.max_rows:,} rows")
    columns, types = [name for name, _ in fields], [oid for _, oid in fields]
    layout = list(zip(row_keys(columns), types, strict=True))
    named = [
        {
            key: values.cell(oid, None if text is None else text.encode())
            for (key, oid), text in zip(layout, row, strict=True)
        }
        for row in rows
    ]
    return {"columns": columns, "rows": named, "rowcount": len(rows), "types": types, "status": status}


class _Session(stand_in.StandInSession):
    """No seam has seen the statement before it comes here, so it meets the router now."""

    def __init__(self, context: Callable[[], CallContext], handler: Handler, login: dict[str, str]) -> None:
        super().__init__(handler, login)
        self._context, self._link = context, NodeLink(login, self)

    def respond(self, query: str, bound: stand_in.Bind | None = None) -> Tree:
        if classify_statement(query, "postgres").role == "step":
            query = self.expect(functools.partial(self._answer, query, bound)).decode()
        return super().respond(query)

    def _answer(self, sql: str, bound: stand_in.Bind | None) -> Tree:
        sent = zip(bound.params, bound.formats or [0] * len(bound.params), strict=True) if bound else ()
        params = [
            None if data is None else {"hex": data} if is_binary else bytes.fromhex(data).decode(errors="replace")
            for data, is_binary in sent
        ]
        execution = begin_statement(self._context(), self._link, sql, params)
        execution.follow()
        if execution.live is None:
            return execution.served
        request: Any = {**(bound.request() if bound else {}), **execution.live}
        result = self.remote.run(**request)
        finish_statement(execution, result)
        return result


def stand_in_for(connection: socket.socket, context: Callable[[], CallContext], handler: Handler) -> None:
    """In a fork: be the server of one connection, whose first line is the login that the program meant to use."""
    with connection.makefile("rb") as reading, connection.makefile("wb", 0) as writing, contextlib.suppress(OSError):
        session = _Session(context, handler, orjson.loads(reading.readline()))
        stand_in.Conversation(reading, writing).hold(lambda options: session)
