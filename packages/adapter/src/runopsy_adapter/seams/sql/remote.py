"""A replay's session with a database that only its owner, the `runopsy` process, can reach."""

import itertools
import os
import re
from typing import Any, NamedTuple, TypedDict, Unpack

from runopsy_adapter.calls import AuditEvent, CallContext, Handler, PendingCall
from runopsy_adapter.seams.sql.clock import at_moment
from runopsy_adapter.seams.sql.statements import Statement
from runopsy_core.run.identity import fingerprint
from runopsy_core.values.trees import Tree

CALLER = "sql:session"
"""Among a replay's values: the settings under which each step was sent, and the steps that were committed."""
_ENDS = ("COMMIT", "END", "ROLLBACK", "ABORT")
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
    unrun: list[str]
    """The session's statements that were answered from the recording, and may have changed its settings."""
    made: list[str]
    """The fingerprint of each setting that the session has had."""
    describe: bool
    """Only say what its parameters and columns are."""


class SqlRequest(SqlOptions):
    """What a fork asks of its owner. With no `sql`, it closes the session."""

    session: int
    dialect: str
    target: Any
    before: list[str]
    sql: str | None


class SessionLog:
    """Notes what a connection's settings and transactions come to for each of its steps, for a verdict to see."""

    def __init__(self, handler: Handler, options: str | None) -> None:
        self._handler = handler
        self._settings = {"": options} if options else {}
        self._before: dict[str, str] | None = None
        """The settings when the open transaction began."""
        self._steps: list[int] = []
        self._savepoints: dict[str, int] = {}

    def step(self, index: int) -> None:
        self._steps.append(index)
        self._note({"step": index, "settings": sorted(self._settings.values())})
        if self._before is None:
            self._commit()

    def control(self, statement: Statement, sql: str) -> None:
        name, words = statement.name, sql.replace(";", " ").lower().split() or [""]
        if name in ("BEGIN", "START") and self._before is None:
            self._before = {**self._settings}
        elif name == "SAVEPOINT":
            self._savepoints[words[-1]] = len(self._steps)
        elif name == "ROLLBACK TO":
            del self._steps[self._savepoints.get(words[-1], 0) :]
        elif name in ("COMMIT", "END"):
            self._commit()
        elif name in _ENDS and self._before is not None:
            self._settings, self._before, self._steps = self._before, None, []
        elif words[:2] in (["reset", "all"], ["discard", "all"]):
            self._settings = {key: text for key, text in self._settings.items() if not key}
        elif name.startswith(("SET", "RESET", "PRAGMA")) and name != "PRAGMA busy_timeout":
            self._settings[subject_of(sql)] = " ".join(sql.split())

    def _commit(self) -> None:
        if self._steps:
            self._note({"committed": self._steps})
        self._steps, self._before = [], None
        self._settings = {key: text for key, text in self._settings.items() if not _is_local(text)}

    def _note(self, note: Tree) -> None:
        self._handler.keep_value(CALLER, CallContext(self._handler), note)


def subject_of(setting: str) -> str:
    """What a statement sets, so that a later one of the same subject replaces it."""
    return re.split(r" ?[=,]| to ", " ".join(setting.lower().split()))[0]


def _is_local(setting: str) -> bool:
    ends_with_transaction = r"(?is)\s*SET\s+(LOCAL|TRANSACTION)\b.*|.*set_config\(.*,\s*'?t(rue)?'?\s*\)[\s;]*"
    return re.fullmatch(ends_with_transaction, setting) is not None


class ToolSettings:
    """While recording: notes each setting that a tool left on a connection which is used after it.

    A served tool does not make it again, so a live statement would see another connection than the program's.
    """

    def __init__(self) -> None:
        self.standing: dict[str, tuple[PendingCall, str]] = {}

    def set(self, tool: PendingCall | None, sql: str) -> None:
        self.standing.pop(subject_of(sql), None)
        if tool and not _is_local(sql):
            self.standing[subject_of(sql)] = (tool, fingerprint(sql))

    def used(self, context: CallContext) -> None:
        assert context.handler is not None
        for subject, (tool, digest) in list(self.standing.items()):
            if tool.index not in context.handler.open_calls:
                del self.standing[subject]
                if tool.handler is context.handler:
                    context.handler.keep_value(CALLER, context, {"tool": tool.index, "left": digest})


class Remote:
    """Nothing connects until a statement runs live. Until then, the transaction and settings wait here."""

    def __init__(self, handler: Handler, dialect: str, target: Any) -> None:
        self.handler = handler
        self.number = next(_numbers)
        self.connected = False
        self._closing = SqlRequest(session=self.number, dialect=dialect, target=target, before=[], sql=None)
        self._waiting: list[tuple[Statement, str]] = []
        self.log = SessionLog(handler, target.get("options") if dialect == "postgres" else None)
        self.unrun: set[str] = set()
        self._made: set[str] = set()

    def control(self, statement: Statement, sql: str) -> Tree:
        self.log.control(statement, sql)
        if statement.role == "setting" and not _is_local(sql):
            self._made.add(fingerprint(sql))
        if self.connected:
            return self.run(sql, control=True)
        if statement.name in _ENDS:
            begun = [place for place, (earlier, _) in enumerate(self._waiting) if earlier.name in ("BEGIN", "START")]
            kept = self._waiting[: begun[0]] if begun and statement.name in ("ROLLBACK", "ABORT") else self._waiting
            self._waiting = [(it, text) for it, text in kept if it.role == "setting" and not _is_local(text)]
        else:
            self._waiting.append((statement, sql))
        return {}

    def run(self, sql: str, **how: Unpack[SqlOptions]) -> Tree:
        before, self._waiting, self.connected = [text for _, text in self._waiting], [], True
        request: SqlRequest = {**self._closing, **how, "before": before, "sql": sql, "unrun": sorted(self.unrun)}
        request["made"] = sorted(self._made)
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
