"""Judges what a fork's code attempts past the seams: connections, file writes, child processes.

Under `guard` this is the isolation. Under `sandbox` the kernel would refuse these anyway, and this
turns the refusal into a hold that says who tried what.
"""

import contextlib
import os
from typing import NamedTuple

from runopsy_adapter.calls import AuditEvent, PendingCall
from runopsy_adapter.home_paths import is_housekeeping
from runopsy_adapter.wire.http import destination
from runopsy_replay.effects.commands import classify_command
from runopsy_replay.effects.gate import Grant
from runopsy_replay.forks.protocol import ChildConfig
from runopsy_replay.replaying.serving import grant_of


class Objection(NamedTuple):
    reason: str
    askable: bool = False


def destination_of(pending: PendingCall | None) -> str | None:
    """The host and port of an HTTP, model or Redis call."""
    if pending and pending.call.kind == "redis":
        return (pending.call.about or {}).get("address")
    if pending is None or pending.call.kind not in ("http", "model"):
        return None
    return destination(pending.call.args["url"])


class Guard:
    def __init__(self, config: ChildConfig, users_workspace: str | None) -> None:
        self.sandboxed = config.spec.isolation == "sandbox"
        self.names: dict[str, list[str]] = {}
        """An IP address -> the host names that it was looked up by."""
        self.opened = False
        """Whether the fork step has come, and with it `--allow-host` and `--allow-path`."""
        self._config = config
        self._users_workspace = users_workspace
        self._roots = sorted(
            [(root, False) for root in config.read_only] + [(root, True) for root in config.writable],
            key=lambda root: (len(root[0]), root[1]),
            reverse=True,
        )

    def may_write(self, path: str) -> bool:
        if not self.opened and any(_within(path, root) for root in self._config.closed):
            return False
        return self._root_of(path)[1]

    def _root_of(self, path: str) -> tuple[str, bool]:
        return next(((root, verdict) for root, verdict in self._roots if _within(path, root)), ("", False))

    def _under_home(self, path: str) -> str | None:
        """The path from the home folder on, if it lies in that folder's throw-away layer."""
        root = self._root_of(path)[0]
        is_layer = root in self._config.layered_home and root not in self._config.spec.rules.allow_paths
        return path[len(root) + 1 :] if is_layer else None

    def is_inside(self, address: str) -> bool:
        """Whether an address is one of the fork's own, such as a server that a confined tool started."""
        if address.startswith("/"):
            path = os.path.realpath(address)
            return self.may_write(path) and self._under_home(path) is None
        host, _, port = address.rpartition(":")
        if not (self.sandboxed and (host in ("localhost", "::1", "0.0.0.0") or host.startswith("127."))):
            return False
        with contextlib.suppress(OSError):
            return _listens("tcp", "sockstat", int(port)) or _listens("tcp6", "sockstat6", int(port))
        return False

    def objection(self, event: AuditEvent, pending: PendingCall | None) -> Objection | None:
        if event.kind == "connect":
            return self._connect(event, pending)
        judges = {"write": self._write, "spawn": self._spawn, "signal": self._signal}
        return judges[event.kind](event.target, grant_of(pending)) if event.kind in judges else None

    def _write(self, path: str, grant: Grant) -> Objection | None:
        if grant.level == "allowed" and (relative := self._under_home(path)) and not is_housekeeping(relative):
            # The user asked for this call's effect, and a write that is thrown away is not that.
            return Objection(f"tried to write ~/{relative}, which only --allow-path makes real")
        users = self._users_workspace is not None and _within(path, self._users_workspace)
        if self.may_write(path) or (grant.level == "allowed" and not users and not self.sandboxed):
            return None
        if any(_within(path, root) for root in self._config.closed):
            return Objection(f"tried to write {path} before the fork step, which would repeat the past")
        return Objection(f"tried to write {path}, outside the fork's workspace")

    def _connect(self, event: AuditEvent, pending: PendingCall | None) -> Objection | None:
        host, _, port = event.target.rpartition(":")
        spellings = [*(f"{name}:{port}" for name in self.names.get(host, ())), event.target]
        grant = grant_of(pending)
        if grant.level == "allowed" or self.is_inside(event.target):
            return None
        # A live read may reach its own server. Whatever else runs meanwhile, such as a log handler, may not.
        is_own = event.by_client if event.by_client is not None else destination_of(pending) in spellings
        if grant.network and (is_own or destination_of(pending) is None):
            return None
        if not {*spellings} & {*self._config.spec.rules.allow_hosts}:
            return Objection(f"tried to reach {spellings[0]} past the gate")
        early = Objection(f"tried to reach {spellings[0]} before the fork step, which would repeat the past")
        return None if self.opened else early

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
        if (grant.spawn and grant.level != "allowed") or (self.opened and (rules.allow_hosts or rules.allow_paths)):
            return None
        if classify_command(command, self._config.spec.policy.commands).confinable:
            return None
        return Objection(
            f"tried to run `{shown}`, and a child process gets nowhere without --allow-host or --allow-path"
        )


def _listens(table: str, counts: str, port: int) -> bool:
    # To list one sandbox's sockets the kernel walks the whole machine's, which is slow, and mostly there are none.
    with open(f"/proc/net/{counts}") as lines:
        if any(line.lower().startswith(f"{table}: inuse 0") for line in lines):
            return False
    with open(f"/proc/net/{table}") as rows:
        return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in map(str.split, rows))


def _within(path: str, root: str) -> bool:
    return path == root or path.startswith(f"{root}/")
