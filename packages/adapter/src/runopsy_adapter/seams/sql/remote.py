"""A replay's session with a database that only its parent process can reach."""

import itertools
import os
from typing import Any, NamedTuple

from runopsy_adapter.calls import Position, Ticket
from runopsy_adapter.handler import Handler
from runopsy_adapter.seams.audit import Attempt
from runopsy_adapter.seams.sql.statements import Statement
from runopsy_core.trees import Tree


class Route(NamedTuple):
    """Where a repro sends all of one dialect's SQL."""

    moment: float
    """When the run began."""
    files: dict[str, str]
    """For SQLite: a database's file name -> its scratch file."""

    def file_for(self, path: str) -> str:
        # Another machine has the file elsewhere, and perhaps under another name.
        return self.files.get(os.path.basename(path)) or next(iter(self.files.values()))


routes: dict[str, Route] = {}
_numbers = itertools.count(1)


class Remote:
    """Nothing connects until a statement runs live. Until then, the transaction and settings wait here."""

    def __init__(self, handler: Handler, dialect: str, target: Any) -> None:
        self.handler = handler
        self.number = next(_numbers)
        self.connected = False
        self._names = {"session": self.number, "dialect": dialect, "target": target}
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

    def run(self, sql: str, **fields: Any) -> Tree:
        """Without `may_write`, the parent runs it read-only."""
        before, self._waiting, self.connected = [text for _, text in self._waiting], [], True
        return self.handler.ask_parent("sql", **self._names, before=before, sql=sql, **fields)["result"]

    def close(self) -> None:
        if self.connected:
            self.connected = False
            self.handler.ask_parent("sql", **self._names, close=True)


def may_write(ticket: Ticket) -> bool:
    return bool(ticket.grant and ticket.grant.level == "allowed")


def hold_write(ticket: Ticket, database: str) -> None:
    """A statement that looked like a read was stopped by the read-only transaction."""
    if ticket.handler.replaying and not may_write(ticket):
        ticket.handler.observe(Attempt("write", f"to the database {database}"), Position(ticket.handler, ticket))
