"""Judges what a fork's code attempts past the seams: connections, file writes, child processes.

Under `guard` this is the isolation. Under `sandbox` the kernel would refuse these anyway, and this
turns the refusal into a hold that says who tried what.
"""

import contextlib
import os
import sqlite3
from typing import Any, NamedTuple

from runopsy_adapter import calls
from runopsy_adapter.calls import AuditEvent, PendingCall
from runopsy_adapter.seams.audit import database_path
from runopsy_adapter.seams.sql import sqlite_connections
from runopsy_replay.effects.commands import classify_command
from runopsy_replay.effects.gate import Grant
from runopsy_replay.forks.protocol import ChildConfig
from runopsy_replay.replaying.serving import grant_of


class Objection(NamedTuple):
    reason: str
    askable: bool = False


class Guard:
    def __init__(self, config: ChildConfig, users_workspace: str | None) -> None:
        self.sandboxed = config.spec.isolation == "sandbox"
        self.names: dict[str, str] = {}
        """An IP address -> the host name that it was looked up by."""
        self._config = config
        self._users_workspace = users_workspace
        self._roots = sorted(
            [(root, False) for root in config.read_only] + [(root, True) for root in config.writable],
            key=lambda root: (len(root[0]), root[1]),
            reverse=True,
        )

    def may_write(self, path: str) -> bool:
        return next((verdict for root, verdict in self._roots if _within(path, root)), False)

    def is_inside(self, address: str) -> bool:
        """Whether an address is one of the fork's own, such as a server that a confined tool started."""
        if address.startswith("/"):
            return self.may_write(os.path.realpath(address))
        host, _, port = address.rpartition(":")
        if not (self.sandboxed and (host in ("localhost", "::1", "0.0.0.0") or host.startswith("127."))):
            return False
        with contextlib.suppress(OSError):
            for table in ("/proc/net/tcp", "/proc/net/tcp6"):
                with open(table) as rows:
                    if any(row[1].endswith(f":{int(port):04X}") and row[3] == "0A" for row in map(str.split, rows)):
                        return True
        return False

    def objection(self, event: AuditEvent, pending: PendingCall | None) -> Objection | None:
        judges = {"write": self._write, "connect": self._connect, "spawn": self._spawn, "signal": self._signal}
        return judges[event.kind](event.target, grant_of(pending)) if event.kind in judges else None

    def _write(self, path: str, grant: Grant) -> Objection | None:
        users = self._users_workspace is not None and _within(path, self._users_workspace)
        if self.may_write(path) or (grant.level == "allowed" and not users and not self.sandboxed):
            return None
        return Objection(f"tried to write {path}, outside the fork's workspace")

    def _connect(self, address: str, grant: Grant) -> Objection | None:
        host, _, port = address.rpartition(":")
        named = f"{self.names[host]}:{port}" if host in self.names else address
        if grant.network or self.is_inside(address) or {named, address} & {*self._config.spec.rules.allow_hosts}:
            return None
        return Objection(f"tried to reach {named} past the gate")

    def _signal(self, process: str, grant: Grant) -> Objection | None:
        if not self.sandboxed and grant.level != "allowed":
            with contextlib.suppress(ProcessLookupError):
                if int(process) < 0 or os.getpgid(int(process)) != os.getpgrp():
                    return Objection(f"tried to signal process {process}, which is not the fork's")
        return None

    def _spawn(self, command: str, grant: Grant) -> Objection | None:
        shown, rules = command if len(command) < 200 else f"{command[:200]}...", self._config.spec.rules
        if not self.sandboxed:
            unconfined = Objection(f"tried to start `{shown}`, which only the sandbox can confine", askable=True)
            return None if grant.spawn else unconfined
        if (grant.spawn and grant.level != "allowed") or rules.allow_hosts or rules.allow_paths:
            return None
        if classify_command(command, self._config.spec.policy.commands).confinable:
            return None
        return Objection(
            f"tried to run `{shown}`, and a child process gets nowhere without --allow-host or --allow-path"
        )

    def watch_databases(self) -> None:
        """SQLite writes from C, where no audit event is raised. Its authorizer tells us instead."""
        connect = sqlite_connections.beneath[-1]
        reading = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
        reading |= {sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT}

        def permits(path: str | None) -> int:
            context = calls.current()
            try:
                if path and context and context.handler and not self.may_write(path):
                    context.handler.observe(AuditEvent("write", path), context)
            except calls.Halt:
                return sqlite3.SQLITE_DENY
            return sqlite3.SQLITE_OK

        def guarded_connect(database: Any, *args: Any, **kwargs: Any) -> sqlite3.Connection:
            path = database_path(database)
            if path and not os.path.exists(path) and permits(path) == sqlite3.SQLITE_DENY:
                raise calls.Halt(path)

            def authorize(action: int, first: str | None, second: str | None, *_: Any) -> int:
                if action == sqlite3.SQLITE_ATTACH:
                    return permits(database_path(first or ""))
                settles = action == sqlite3.SQLITE_PRAGMA and not (second and first in ("user_version", "journal_mode"))
                return sqlite3.SQLITE_OK if action in reading or settles else permits(path)

            connection = connect(database, *args, **kwargs)
            connection.set_authorizer(authorize)
            return connection

        sqlite_connections.beneath.append(guarded_connect)
        sqlite_connections.install()  # Even where the rest of the SQL seam cannot attach.


def _within(path: str, root: str) -> bool:
    return path == root or path.startswith(f"{root}/")
