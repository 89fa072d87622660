"""What the Postgres drivers share: which database a connection is to, and where a statement's answer comes from."""

import re
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from runopsy_adapter import calls
from runopsy_adapter.calls import Call, CallContext, PendingCall
from runopsy_adapter.objects.arguments import Keywords
from runopsy_adapter.seams.coverage import covered
from runopsy_adapter.seams.sql import postgres_values as values
from runopsy_adapter.seams.sql import unnumbered
from runopsy_adapter.seams.sql.remote import ToolSettings, hold_write, may_write, routes
from runopsy_adapter.seams.sql.results import as_result
from runopsy_adapter.seams.sql.statements import Statement, classify_statement, only_sets
from runopsy_core.run.identity import fingerprint
from runopsy_core.run.records import About
from runopsy_core.values.trees import Tree, tag_of, tagged

if TYPE_CHECKING:
    from runopsy_adapter.seams.sql.stand_in import StandInSession

logins: dict[str, dict[str, str]] = {}
"""By a database's label, how this process connected to it. Only ever in memory: it holds the password."""

INTROSPECTION = {
    "select pg_catalog.version()": "PostgreSQL 16.0",
    "select current_schema()": "public",
    "show standard_conforming_strings": "on",
    "show transaction isolation level": "read committed",
    "SELECT 1": 1,
}
"""What SQLAlchemy asks whenever its pool sees fit, and what it is told when the recording does not say."""
READ_ONLY_VIOLATION = "25006"
_AS_A_SETTING = Statement("set_config", "read", "a setting of the connection", "setting")
_MAY_SET = re.compile(r"(?i)\s*(CALL|DO)\b|\s*(SELECT|WITH)\b.*\(|.*\bTEMP(ORARY)?\s+(TABLE|VIEW)\b", re.DOTALL)
_MOST_UNRUN = 500


def _with_values(args: Tree) -> str:
    def literal(found: re.Match[str]) -> str:
        given = args.get("params", [])[int(found[1]) - 1 :] if found[1] else []
        if not given:
            return found[0]
        data = values.cell_bytes(given[0])
        return "null" if data is None else "'{}'".format(data.decode(errors="replace").replace("'", "''"))

    return re.sub(r"'[^']*'|\$(\d+)", literal, args["sql"])


def is_introspection(sql: str) -> bool:
    return sql in INTROSPECTION and "sqlalchemy" in sys.modules


def usual_answer(sql: str) -> Tree:
    return as_result([[INTROSPECTION[sql]]] if sql in INTROSPECTION else [])


def changed(args: Tree) -> Keywords:
    """What the owner is to run, where a fork's change replaced a statement's arguments."""
    params = [None if data is None else data.hex() for data in map(values.cell_bytes, args.get("params", []))]
    return {"sql": args["sql"], "params": params, "types": [], "formats": []}


def covering() -> CallContext | None:
    """The current context, unless its run was recorded before asyncpg and psycopg2 had seams."""
    context = calls.current()
    return context if context and context.handler and context.handler.sight.more_clients else None


class Link:
    """One connection. In a replay it is to the stand-in, and `session` knows what it stands in for."""

    was_always_seen = False
    """Whether every recording has this driver's statements as steps, whatever its `Sight`."""

    def __init__(self, login: Mapping[str, str], place: Mapping[str, Any], session: "StandInSession | None") -> None:
        """`place` has the `user`, `host`, `port` and `dbname` that the driver settled on."""
        self.session = session
        self.tool_settings = ToolSettings()
        if session:
            login = session.target
            place = {**place, "host": login.get("host", ""), "port": login.get("port", 5432)}
        host = quote(str(place["host"]), safe="")
        self.label = f"postgresql://{quote(place['user'])}@{host}:{place['port']}/{quote(place['dbname'])}"
        logins[self.label] = dict(login)
        self.about: About = {"dialect": "postgres", "database": self.label}


class Execution:
    """One statement on its way through the seam.

    Once it has begun, a replay has either `served` or `live`. With neither, the driver sends it as it is.
    """

    def __init__(self, context: CallContext, link: Link, sql: str, form: str | None = None) -> None:
        """`form` is the statement before its values were written in, which has been judged before."""
        assert context.handler is not None
        self.context, self.handler, self.link, self.sql = context, context.handler, link, sql
        self.statement = classify_statement(form or sql, "postgres")
        self.served: Tree = None
        self.live: Keywords | None = None
        """How the owner is to run it."""
        self._step: PendingCall | None = None
        self._pending: PendingCall | None = None
        """The step, if it is performed."""
        self._on_result: Callable[[Tree], None] | None = None

    @property
    def is_watched(self) -> bool:
        return bool(self._pending or self._on_result)

    @property
    def _is_a_step(self) -> bool:
        return self.link.was_always_seen or bool(covered())

    def call(self, args: Tree) -> Call:
        about: About = {**self.link.about, "why": self.statement.why}
        return Call("sql", self.statement.name, {"sql": self.sql, **args}, self.statement.effect, about)

    def begin(self, args: Tree, *, housekeeping: bool = False, value_key: Tree = None) -> None:
        """`args` has `params` or `many`. `housekeeping` is what the driver asks for itself, and is stored under
        its `args`, or under `value_key`.
        """
        if self.link.session is None:
            self._note_settings(args)
        if self.statement.role != "step":
            if "search_path" in self.sql:
                self.link.about = {**self.link.about, "setting": self.sql}
        elif self.link.session and "postgres" in routes:
            self.live = {"sql": routes["postgres"].prepared(self.sql, "postgres", self.handler), "may_write": True}
        elif housekeeping or is_introspection(self.sql):
            self._begin_value(args if value_key is None else value_key)
        elif self.context.inside and not self._is_a_step:
            self._begin_inside(self.context.inside, self.call(args))
        else:
            self._begin_step(self.call(args))

    def _note_settings(self, args: Tree) -> None:
        settings = self.link.tool_settings
        if self.statement.name in ("SET", "RESET"):
            settings.set(self.context.inside, self.sql)
        elif only_sets(self.sql):
            settings.set(self.context.inside, _with_values({"sql": self.sql, **args}))
        elif settings.standing and self.statement.role == "step":
            settings.used(self.context)

    def _begin_value(self, args: Tree) -> None:
        """A value, not a step: a pool that connected before the recording began will ask anew in a replay."""
        caller = f"sql:{fingerprint([self.sql, args])[:12]}"
        if self.link.session is None:
            self._on_result = lambda result: self.handler.write_value(caller, self.context, result)
            return
        usual = usual_answer(self.sql) if self.sql in INTROSPECTION else None
        self.served = self.handler.value(caller, self.context, lambda: usual)
        self.live = None if self.served else {"sql": self.sql}

    def _begin_inside(self, tool: PendingCall, call: Call) -> None:
        """Without `Sight.inside_tools` the tool is the only step, and what the gate granted it decides."""
        if self.link.session:
            if self.statement.effect != "read":
                hold_write(tool, self.link.label)
            self.live = {"sql": self.sql, "may_write": may_write(tool)}
        self._on_result = lambda result: unnumbered.note(self.context, call, None if "error" in result else result)

    def _begin_step(self, call: Call) -> None:
        pending = calls.begin(self.context, call)
        if self.handler.replaying and self.link.session is None:
            pending.revive(tagged("opaque", "connection that was made before the replay"))
        self._step = pending
        if pending.answer is not None:
            if tag_of(tree := pending.answer.tree):
                raise pending.revive(tree)
            self.served = as_result(tree)
            return
        self._pending = pending
        if self.handler.replaying:
            changes = {} if pending.new_args is None else changed(pending.call.args)
            self.live = {"sql": self.sql, "may_write": may_write(pending), **changes}

    def follow(self) -> None:
        """In a replay, once the driver has sent any BEGIN of its own.

        The owner's connection must be set up as the program's is, although it is sent only the live statements.
        """
        if not (self.link.session and (pending := self._step)):
            return
        remote = self.link.session.remote
        remote.log.step(pending.index)
        if pending.answer is not None and pending.answer.failed:
            return
        sql = pending.call.args["sql"]
        if only_sets(sql) and only_sets(setting := _with_values(pending.call.args)):
            remote.control(_AS_A_SETTING, setting)
        elif (
            (pending.answer or "set_config" in sql.lower()) and _MAY_SET.match(sql) and len(remote.unrun) < _MOST_UNRUN
        ):
            remote.unrun.add(sql)

    def finish(self, result: Callable[[], Tree], size: Callable[[], int] | None = None) -> None:
        """With a `size`, the result is of values that no longer change, and may be built later."""
        try:
            if self._pending and size:
                self.handler.finish_lazily(self._pending, "ok", result, size)
            elif self._pending:
                self._pending.finish(result())
            elif self._on_result:
                self._on_result(result())
        except Exception as error:
            self.handler.fault(error)

    def fail(self, error: BaseException, fields: dict[str, str | None]) -> None:
        """`fields` are the server's. They have no `sqlstate` if the error is the driver's own."""
        self._stop_if_halted()
        if fields.get("sqlstate"):
            self.refused({"error": {name: text for name, text in fields.items() if text}})
        elif self._pending:
            self._pending.fail(error)

    def refused(self, tree: Tree) -> None:
        """The server answered with an error."""
        self._stop_if_halted()
        if tree["error"].get("sqlstate") == READ_ONLY_VIOLATION and (asker := self._pending or self.context.inside):
            hold_write(asker, self.link.label)
        if self._pending:
            self.handler.finish(self._pending, "error", tree)
        elif self._on_result:
            self._on_result(tree)

    def _stop_if_halted(self) -> None:
        """The program must not take the end of its replay for an error of the database's."""
        if self.link.session and self.link.session.halt:
            raise self.link.session.halt

    def keep_nothing(self, what: str) -> None:
        """COPY and server-side cursors are steps, so that their effect is known, but keep no result."""
        if self.context.inside and not (self.handler.replaying or self._is_a_step):
            return self.handler.gap(f"a {what} was not recorded", self.context.inside.index)
        pending = calls.begin(self.context, self.call({"params": []}))
        if self.handler.replaying:
            pending.revive(tagged("opaque", what))
        return pending.finish(tagged("opaque", what))
