"""Tells a run's changes of files from those of other requests, where a server's requests share one workspace."""

import sys
import threading
import weakref
from collections.abc import Collection

from runopsy_adapter.calls import PendingCall
from runopsy_core.files.databases import SIDE_FILES

_SERVERS = ("uvicorn.lifespan.on", "gunicorn.workers.base", "hypercorn.protocol", "waitress.server", "celery.worker")
_recording: "weakref.WeakSet[Sharing]" = weakref.WeakSet()
_lock = threading.RLock()


class Sharing:
    """Until another run overlaps this one, or a server is seen, every change is this run's."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.is_shared = False
        self._written: dict[str, set[int]] = {}
        """By path: the steps that were seen to write it, with the steps around them."""
        self._theirs: set[str] = set()
        self._seen_through: set[int] = set()
        """The steps whose SQL we saw, so that we know which databases they wrote."""
        self._spawned = False

    def join(self, *, is_shared: bool = False) -> None:
        with _lock:
            self.is_shared = is_shared or not sys.modules.keys().isdisjoint(_SERVERS)
            for other in self._others():
                self.is_shared = other.is_shared = True
            _recording.add(self)

    def leave(self) -> None:
        with _lock:
            _recording.discard(self)

    def _others(self) -> list["Sharing"]:
        with _lock:
            return [other for other in _recording if other is not self and other.root == self.root]

    def wrote(self, relative: str, pending: PendingCall | None) -> None:
        self._written.setdefault(relative, set()).update(_with_outer(pending))
        for other in self._others() if self.is_shared else ():
            other._theirs.add(relative)

    def spawned(self) -> None:
        self._spawned = True

    def ran_sql(self, relative: str | None, pending: PendingCall) -> None:
        self._seen_through.update(_with_outer(pending))
        if relative and pending.call.effect != "read":
            self.wrote(relative, pending)

    def is_ours(self, path: str, step: PendingCall | None, databases: Collection[str]) -> bool:
        """A change that nobody was seen to make is ours only after a child process, or a tool that says it writes."""
        if not self.is_shared or self._writers(path) is not None:
            return True
        database = _database_of(path)
        if database in self._theirs or (database in databases and (not step or step.index in self._seen_through)):
            return False
        return self._spawned or (step is not None and step.call.effect not in (None, "read"))

    def is_doing_of(self, path: str, step: PendingCall) -> bool:
        writers = self._writers(path) if self.is_shared else None
        return writers is None or step.index in writers

    def _writers(self, path: str) -> set[int] | None:
        """A folder that was made or moved stands for what is in it."""
        path = _database_of(path)
        while path and path not in self._written:
            path = path.rpartition("/")[0]
            if path in self._theirs:
                return None
        return self._written.get(path)


def _database_of(path: str) -> str:
    return next((path.removesuffix(side) for side in SIDE_FILES if path.endswith(side)), path)


def _with_outer(pending: PendingCall | None) -> list[int]:
    found = []
    while pending:
        found.append(pending.index)
        pending = pending.parent or pending.within
    return found
