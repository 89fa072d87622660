"""Judges the file writes, child processes and signals that a Python fork attempts past the seams.

The kernel's wall would refuse most of them anyway. Here they are known before they begin, and with their call.
"""

from typing import NamedTuple

from runopsy_adapter.calls import AuditEvent, Grant
from runopsy_adapter.home_paths import is_housekeeping
from runopsy_replay.effects.commands import classify_command
from runopsy_replay.forks.owner.launch import Launch
from runopsy_replay.isolation.access import cache_folder
from runopsy_replay.isolation.bubblewrap import can_overlay
from runopsy_replay.replaying.replayer import Replayer


class Objection(NamedTuple):
    reason: str
    askable: bool = False


class Guard:
    def __init__(self, launch: Launch, replayer: Replayer) -> None:
        access, spec = launch.access, launch.spec
        self._replayer, self._spec, self._sandboxed = replayer, spec, launch.backend.has_mounts
        self._users_workspace = None if self._sandboxed else spec.home or replayer.source.header.workspace
        self._home = launch.home and str(launch.home.home if self._sandboxed else launch.home.folder)
        """The folder that stands in for the home folder. What is written there is thrown away."""
        self._closed = [path for path in access.covered if not (self._sandboxed and can_overlay(path))]
        """Allowed paths that cannot be written before the fork step."""
        writable = [inside for _, inside in (*access.writable, *access.layered, *access.overlaid)] + access.covered
        writable += ["/tmp", "/var/tmp", "/dev/shm", cache_folder()] if self._sandboxed else [str(access.temporary)]
        read_only = [*access.shown_folders(), *(inside for _, inside in access.read_only)] if self._sandboxed else []
        roots = [(root, False) for root in read_only] + [(root, True) for root in writable]
        self._roots = sorted(roots, key=lambda root: (len(root[0]), root[1]), reverse=True)

    def may_write(self, path: str) -> bool:
        if not self._replayer.is_past_fork_step and any(_within(path, root) for root in self._closed):
            return False
        return self._root_of(path)[1]

    def owns(self, path: str) -> bool:
        """Whether a unix socket there can only be one that the fork made."""
        return self.may_write(path) and self._under_home(path) is None

    def is_users(self, path: str) -> bool:
        """Whether it lies in the workspace itself, which not even an allowed call may write."""
        return self._users_workspace is not None and _within(path, self._users_workspace)

    def _root_of(self, path: str) -> tuple[str, bool]:
        return next(((root, verdict) for root, verdict in self._roots if _within(path, root)), ("", False))

    def _under_home(self, path: str) -> str | None:
        """The path from the home folder on, if it lies in that folder's throw-away layer."""
        root = self._root_of(path)[0]
        return path[len(root) + 1 :] if root == self._home and root not in self._spec.rules.allow_paths else None

    def objection(self, event: AuditEvent, grant: Grant) -> Objection | None:
        judges = {"write": self._write, "spawn": self._spawn, "signal": self._signal}
        return judges[event.kind](event.target, grant) if event.kind in judges else None

    def _write(self, path: str, grant: Grant) -> Objection | None:
        if grant.level == "allowed" and (relative := self._under_home(path)) and not is_housekeeping(relative):
            # The user asked for this call's effect, and a write that is thrown away is not that.
            return Objection(f"tried to write ~/{relative}, which only --allow-path makes real")
        if self.may_write(path) or (grant.level == "allowed" and not self.is_users(path) and not self._sandboxed):
            return None
        if any(_within(path, root) for root in self._closed):
            return Objection(f"tried to write {path} before the fork step, which would repeat the past")
        return Objection(f"tried to write {path}, outside the fork's workspace")

    def _signal(self, process: str, grant: Grant) -> Objection | None:
        is_harmless = self._sandboxed or grant.level == "allowed"
        return None if is_harmless else Objection(f"tried to signal process {process}, which is not the fork's")

    def _spawn(self, command: str, grant: Grant) -> Objection | None:
        shown, rules = command if len(command) < 200 else f"{command[:200]}...", self._spec.rules
        if not self._sandboxed:
            unconfined = Objection(f"tried to start `{shown}`, which only the sandbox can confine", askable=True)
            return None if grant.spawn else unconfined
        has_a_way_out = self._replayer.is_past_fork_step and (rules.allow_hosts or rules.allow_paths)
        if grant.spawn or has_a_way_out:
            return None
        if classify_command(command, self._spec.policy.commands).confinable:
            return None
        return Objection(f"tried to run `{shown}`, which may act outside, and is no step that the gate could judge")


def _within(path: str, root: str) -> bool:
    return path == root or path.startswith(f"{root}/")
