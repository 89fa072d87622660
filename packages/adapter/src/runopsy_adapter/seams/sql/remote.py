"""A replay's session with a database that only its owner, the `runopsy` process, can reach."""

import itertools
import os
import re
from typing import Any, NamedTuple, TypedDict, Unpack

from runopsy_adapter.calls import AuditEvent, CallContext, Handler, PendingCall
from runopsy_adapter.seams.sql.clock import at_moment
from runopsy_adapter.seams.sql.statements import Statement
from runopsy_core.values.trees import Tree

READS_UNREAD = "the bundle holds no rows of"
_SOURCE = re.compile(r"""(?i)\b(?:FROM|JOIN|UPDATE)[\s(]+(?:"?\w+"?\.)?["`]?(\w+)""")


class ScratchRoute(NamedTuple):
    """Where a repro sends all of one dialect's SQL."""

    moment: float
    """When the run began."""
    files: dict[str, str]
    """For SQLite: a database's file name -> its scratch file."""
    unread: tuple[str, ...] = ()
    """Tables that are empty here only because the run never asked for their rows."""

    def prepared(self, sql: str, dialect: str, handler: Handler) -> str:
        """The statement as the scratch database gets it."""
        if self.unread and not getattr(handler, "importing", False):
            named = {name.lower() for name in _SOURCE.findall(sql)}
            for table in self.unread:
                if table.rpartition(".")[2].strip('"').lower() in named:
                    handler.gap(f"{READS_UNREAD} {table}", cause="unread_table")
        return at_moment(sql, dialect, self.moment)

    def file_for(self, path: str) -> str:
        # Another machine has the file elsewhere, and perhaps under another name.
        return self.files.get(os.path.basename(path)) or next(iter(self.files.values()))


routes: dict[str, ScratchRoute] = {}
_numbers = itertools.count(1)


class SqlOptions(TypedDict, total=False):
    """How a statement is to run. Without `may_write`, the owner runs it read-only."""

    may_write: bool
    control: bool
    params: Tree
    many: Tree
    method: str
    types: list[int]
    formats: list[int]
    binary: bool
    describe: bool
    """Only say what its parameters and columns are."""


class SqlRequest(SqlOptions):
    """What a fork asks of its owner. With no `sql`, it closes the session."""

    session: int
    dialect: str
    target: Any
    before: list[str]
    sql: str | None


class Remote:
    """Nothing connects until a statement runs live. Until then, the transaction and settings wait here."""

    def __init__(self, handler: Handler, dialect: str, target: Any) -> None:
        self.handler = handler
        self.number = next(_numbers)
        self.connected = False
        self._closing = SqlRequest(session=self.number, dialect=dialect, target=target, before=[], sql=None)
        self._waiting: list[tuple[Statement, str]] = []

    def control(self, statement: Statement, sql: str) -> Tree:
        if self.connected:
            return self.run(sql, control=True)
        if statement.name in ("COMMIT", "END", "ROLLBACK", "ABORT"):
            self._waiting = [
                (earlier, text)
                for earlier, text in self._waiting
                if earlier.role == "setting" and not {"LOCAL", "TRANSACTION"} & {*text.upper().split()[:2]}
            ]
        else:
            self._waiting.append((statement, sql))
        return {}

    def run(self, sql: str, **how: Unpack[SqlOptions]) -> Tree:
        before, self._waiting, self.connected = [text for _, text in self._waiting], [], True
        request: SqlRequest = {**self._closing, **how, "before": before, "sql": sql}
        return self.handler.ask_owner("sql", request)

    def close(self) -> None:
        if self.connected:
            self.connected = False
            self.handler.ask_owner("sql", self._closing)


def may_write(pending: PendingCall) -> bool:
    return bool(pending.grant and pending.grant.level == "allowed")


def hold_write(pending: PendingCall, database: str) -> None:
    """A statement that looked like a read was stopped by the read-only transaction."""
    if pending.handler.replaying and not may_write(pending):
        pending.handler.observe(
            AuditEvent("write", f"to the database {database}"), CallContext(pending.handler, pending)
        )
