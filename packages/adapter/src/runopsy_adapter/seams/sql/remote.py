"""A replay's session with a database that only its parent process can reach."""

import itertools
import os
import re
from typing import Any, NamedTuple

from runopsy_adapter.calls import Position, Ticket
from runopsy_adapter.handler import Handler
from runopsy_adapter.seams.audit import Attempt
from runopsy_adapter.seams.sql.clock import at_moment
from runopsy_adapter.seams.sql.statements import Statement
from runopsy_core.trees import Tree

READS_UNREAD = "the bundle holds no rows of"
_SOURCE = re.compile(r"""(?i)\b(?:FROM|JOIN|UPDATE)[\s(]+(?:"?\w+"?\.)?["`]?(\w+)""")


class Route(NamedTuple):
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
                    handler.gap(f"{READS_UNREAD} {table}")
        return at_moment(sql, dialect, self.moment)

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
