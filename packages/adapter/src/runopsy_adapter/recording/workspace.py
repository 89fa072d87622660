"""Decides when a run's workspace is checkpointed, and whose doing each change was."""

import functools
import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from runopsy_adapter import calls
from runopsy_adapter.calls import PendingCall
from runopsy_adapter.recording.own_files import OwnFiles
from runopsy_adapter.recording.sharing import Sharing
from runopsy_core.files.databases import SIDE_FILES
from runopsy_core.files.snapshots import Delta, Scanner, Times, advance, write_delta
from runopsy_core.store.blobs import Blobs
from runopsy_core.store.writer import RunWriter

if TYPE_CHECKING:
    from runopsy_adapter.calls import AuditEvent


WORKING_KINDS = ("tool", "process")
"""The steps that may change files."""


class WorkspaceTracker:
    """Takes the checkpoints after the first. The recorder holds its lock around each call."""

    def __init__(self, scanner: Scanner, writer: RunWriter, *, every_step: bool) -> None:
        self.scanner, self.root = scanner, scanner.root
        self.every_step = every_step
        self.changes: Delta = {}
        """Everything that has changed since the start."""
        self._writer = writer
        self._blobs = scanner.blobs = Blobs(writer.folder / "objects")
        self._touched: set[int] = set()
        """The steps seen to write since their last checkpoint; 0 is the program itself."""
        self.own_files = OwnFiles(scanner)
        self._history_is_checked = False
        self.sharing = Sharing(self.root)
        self._beside: dict[int, set[str]] = {}
        """For each running child process: the files that the program itself writes meanwhile."""

    @classmethod
    def resume(
        cls, scanner: Scanner, writer: RunWriter, start: Delta, index: Path, every_step: bool
    ) -> "WorkspaceTracker":
        """Carry on from a first checkpoint that another process took."""
        advance(scanner.manifest, start)
        scanner.load_index(index)
        scanner.index = {path: known for path, known in scanner.index.items() if start.get(path) == known[1]}
        return cls(scanner, writer, every_step=every_step)

    def touch(self, event: "AuditEvent", pending: PendingCall | None) -> bool:
        """Note that the workspace may be about to change. False if the event is aimed elsewhere."""
        relative = self.scanner.relative(event.target)
        if event.kind != "spawn" and relative is None:
            return False
        self._touched.add(pending.index if pending else 0)
        if event.kind == "write" and relative:
            self.sharing.wrote(relative, pending)
        if event.kind == "spawn":
            self.sharing.spawned()
            self._check_history(event.target, pending)
        elif event.kind == "write" and relative and pending is None:
            self.own_files.add(relative)
            for files in list(self._beside.values()):
                files.add(relative)
        if event.kind == "database" and relative and relative not in self.scanner.databases:
            self._adopt_database(relative)
        return True

    def _check_history(self, command: str, pending: PendingCall | None) -> None:
        """A child process may be git, whose history a checkpoint holds only if it lies in the workspace."""
        root = Path(self.root)
        if self._history_is_checked or (root / ".git").is_dir():
            return
        if (root / ".git").is_file():
            what = "a linked git worktree or a submodule"
        elif re.search(r"\bgit\b", command) and any((folder / ".git").exists() for folder in root.parents):
            what = "part of a larger git repository"
        else:
            return
        self._history_is_checked = True
        why = f"the workspace is {what}, whose history is not kept: a fork sees today's commits, and cannot commit"
        self._writer.gap(why, pending.index if pending else None)

    def _adopt_database(self, relative: str) -> None:
        self.scanner.databases.add(relative)
        if (changed := self.changes.get(relative)) and changed[0] != "u":
            return  # An earlier step made this file, and its checkpoint has it.
        with calls.unrecorded():
            if entry := self.scanner.database(relative):
                delta: Delta = {relative: entry, **{relative + side: None for side in SIDE_FILES}}
                advance(self.scanner.manifest, delta)
                self._write("opened", 0, delta)

    def before(self, pending: PendingCall, index: int) -> None:
        """Set apart what the code around a tool wrote, so that it is not taken for the tool's work."""
        owner = pending.parent.index if pending.parent else 0
        if not owner and self.every_step and self.own_files.have_changed():
            self._touched.add(0)
        if owner in self._touched or (self.scanner.databases and pending.call.effect != "read"):
            self._touched.discard(owner)
            self.checkpoint("after" if owner else "between", owner or index, step=pending.parent)
        if pending.call.kind == "process":
            self._beside[index] = self.own_files.still_open() - self.scanner.databases

    def after(self, pending: PendingCall) -> None:
        own = self._beside.pop(pending.index, set())
        if pending.call.kind == "sql":
            self.sharing.ran_sql(self.scanner.relative((pending.call.about or {}).get("database", "")), pending)
        if pending.seen and "background" in pending.seen:
            self._touched.add(0)  # A replay runs it again, as it does the program.
            return
        if pending.call.about and "call_id" in pending.call.about:
            # Its body ran as the program's own code, before its step was opened.
            if 0 not in self._touched:
                return
            self._touched.discard(0)
        if pending.index in self._touched and not self.every_step:
            pending.learn(may_have_written=True)
        if pending.index in self._touched or (pending.call.kind == "tool" and pending.call.effect != "read"):
            self._touched.discard(pending.index)
            # `git status` refreshes the index, and is a read all the same.
            changed = [path for path in self.checkpoint("after", pending.index, own, pending) if not is_git_index(path)]
            if wrote := [path for path in changed if self.sharing.is_doing_of(path, pending)]:
                pending.learn(wrote=min(wrote))

    def finish(self, index: int) -> None:
        self.sharing.leave()
        if self._touched or self.own_files.have_changed() or self.scanner.databases:
            self.checkpoint("between", index)
        with calls.unrecorded():
            if digests := self.own_files.uncaptured(every_step=self.every_step):
                self._writer.note("uncaptured_writes", digests)

    def checkpoint(self, when: str, index: int, own: Collection[str] = (), step: PendingCall | None = None) -> Delta:
        """The files in `own` are the program's work, and no part of the step's."""
        if not self.every_step:
            return {}
        with calls.unrecorded():
            self.own_files.have_changed()
            delta = self.scanner.scan()
            manifest = self.scanner.manifest
            retimed: Delta = {path: manifest[path] for path in self.scanner.retimed if path in manifest}
            if self.sharing.is_shared:
                is_ours = functools.partial(self.sharing.is_ours, step=step, databases=self.scanner.databases)
                delta, retimed = ({path: it[path] for path in filter(is_ours, it)} for it in (delta, retimed))
            self.changes.update(delta)
            self._write("between", index + 1, {path: delta.pop(path) for path in own if path in delta})
            self._write(when, index, {**{path: it for path, it in retimed.items() if path not in own}, **delta})
        return delta

    def applied(self, when: str, index: int, delta: Delta, times: Times | None = None) -> None:
        """A replay has put these changes into the workspace itself."""
        for path in delta:
            self.scanner.times.pop(path, None)
        self.scanner.times.update(times or {})
        advance(self.scanner.manifest, delta)
        self.changes.update(delta)
        self._write(when, index, delta)

    def _write(self, when: str, index: int, delta: Delta) -> None:
        if delta:
            ref = write_delta(self._blobs, delta, self.scanner.times)
            self._writer.write({"t": "files", "when": when, "i": index, "ref": ref})


def is_git_index(path: str) -> bool:
    return f"/{path}".endswith("/.git/index")
