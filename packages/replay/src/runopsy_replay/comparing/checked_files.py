"""The folder in which a check runs: a copy of its own, of all that the run had at its end."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from runopsy_core.files.exclusions import CACHES, is_environment
from runopsy_core.files.restore import apply_delta, has_checkpoint, state_before
from runopsy_core.files.scratch import scratch_folder
from runopsy_core.files.shared_files import is_shared
from runopsy_core.files.snapshots import Manifest
from runopsy_core.files.working_trees import walk
from runopsy_core.settings import load_settings
from runopsy_core.store.blobs import content_digest
from runopsy_core.store.runs import Run
from runopsy_replay.isolation import bubblewrap
from runopsy_replay.isolation.access import Access
from runopsy_replay.isolation.copying import copy_entry
from runopsy_replay.isolation.workspace_copy import Loans, WorkspaceCopy


class CheckedFiles:
    def __init__(self, run: Run, scratch: Path, *, lends: bool, may_mount: bool) -> None:
        """Without `lends` it has nothing of today's: no ignored file, and no secret."""
        self._run, self._scratch, kept = run, scratch, run.workspace
        if not lends:
            loans: Loans | None = Loans(home=str(scratch), paths=[])
        else:
            loans = Loans.of(run) or (Loans(home=run.header.workspace or "", paths=[]) if kept else None)
        self.home = Path(loans.home if loans else run.header.workspace or "")
        self.copy = WorkspaceCopy(run, state_before(run), scratch, self.home, load_settings(self.home))
        self.root = self.copy.root
        lent = loans.paths if loans else [path for path, entry in self.copy.manifest.items() if entry[0] == "u"]
        # An editable install leads to the project's own path, so that path must lead to the copy.
        has_environment = any(is_environment(f"{self.home}/{path}") for path in lent if (self.home / path).is_dir())
        self.is_mounted = may_mount and has_environment and str(self.home) != "/tmp" and not bubblewrap.problem()
        self.copy.build(run.blobs, mount=self.is_mounted, only=lent)
        if kept:
            self.copy.turn_back(run.header.at, mount=self.is_mounted)
            self._take_over(kept, self.copy.manifest)

    def _take_over(self, kept: Path, manifest: Manifest) -> None:
        """A kept workspace also has what no checkpoint holds, such as the ignored files that the fork wrote."""
        gone = {path for path, entry in manifest.items() if entry[0] != "u"}
        for relative, entry, found in walk(kept):
            gone.discard(relative)
            was = manifest.get(relative, ("u", 0, ""))
            is_file = stat.S_ISREG(found.st_mode)
            if is_file and was[0] in "fr" and (is_shared(found) or _is_entry(entry, found, was[1], was[2])):
                continue
            if stat.S_ISDIR(found.st_mode):
                apply_delta(self.root, {relative: ("d", found.st_mode, "")}, self._run.blobs)
            elif not relative.endswith("/objects/info/alternates") or was[0] != "u":
                apply_delta(self.root, {relative: None}, self._run.blobs)
                copy_entry(Path(entry), self.root / relative, CACHES)
        self.copy.withhold(gone)

    def command(self, argv: Sequence[str], own: Iterable[Path]) -> list[str]:
        """Where the copy lies over the project, the paths in `own` show through it."""
        if not self.is_mounted:
            return list(argv)
        access = Access(self._scratch)
        self.copy.mount(access, str(self.home))
        access.writable += [(str(path), str(path)) for path in (self._run.store.path, *own)]
        return bubblewrap.open_command(access, argv, str(self.home))


def _is_entry(file: os.DirEntry[str], found: os.stat_result, mode: int, digest: str) -> bool:
    return found.st_mode & 0o555 == mode & 0o555 and content_digest(Path(file).read_bytes()) == digest


@contextlib.contextmanager
def checked_files(run: Run, *, lends: bool, may_mount: bool) -> Iterator[CheckedFiles | None]:
    """None for a run without a workspace."""
    if not has_checkpoint(run):
        yield None
        return
    with scratch_folder("check") as scratch:
        files = CheckedFiles(run, scratch, lends=lends, may_mount=may_mount)
        yield files
        files.copy.give_back()
