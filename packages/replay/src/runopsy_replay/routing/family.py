"""The forks of one recording that have performed outside effects. What any of them did counts as made.

Before a fork performs a call, it writes the call's digest to `acted/FORK` in the recording's folder. That names the
forks to read, and still says what was done once such a fork has been removed.
"""

import fcntl
import os
import sys

from runopsy_core import disk
from runopsy_core.store.runs import Run

_ACTED = "acted"


class Family:
    def __init__(self, source: Run, fork_id: str = "") -> None:
        self._source, self._fork_id, self._root = source, fork_id, source.lineage[-1]
        self._folder = source.store.run_folder(self._root.id) / _ACTED
        self._lock: int | None = None

    def _noted(self) -> list[str]:
        return sorted(os.listdir(self._folder)) if self._folder.is_dir() else []

    def _unnoted(self) -> list[str]:
        """Every fork of a recording whose forks left no note."""
        family = [self._root.id]
        for summary in self._source.store.family(self._root.id):
            if summary.kind == "fork" and summary.parent in family:
                family.append(summary.id)
        return family

    def acting_forks(self, *, may_act: bool) -> list[Run]:
        """Those outside the source's own lineage. A fork that cannot act is spared the search of a whole store."""
        names = self._noted() + (self._unnoted() if may_act and not self._root.sight.notes_acting_forks else [])
        store, known = self._source.store, {self._fork_id, *(run.id for run in self._source.lineage)}
        found = (name for name in dict.fromkeys(names) if name not in known and store.run_folder(name).is_dir())
        return sorted(map(store.load, found), key=lambda run: run.header.started)

    def made_by_removed_forks(self) -> dict[str, str]:
        """The digest of each call, and the fork that made it."""
        removed = (name for name in self._noted() if not self._source.store.run_folder(name).is_dir())
        return {digest: name for name in removed for digest in (self._folder / name).read_text().split()}

    def take_turn(self) -> bool:
        """Wait until no other fork of the family is acting, and keep them waiting. False if it has the turn already."""
        if self._lock is not None:
            return False
        disk.make_folder(self._folder)
        self._lock = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("runopsy: waiting for another fork of this run, which is performing effects.", file=sys.stderr)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        return True

    def note(self, digest: str) -> None:
        assert self._lock is not None
        descriptor = disk.open_for_append(self._folder / self._fork_id)
        try:
            disk.append(descriptor, f"{digest}\n".encode())
            disk.sync(descriptor)
            os.fsync(self._lock)
        finally:
            os.close(descriptor)

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None
