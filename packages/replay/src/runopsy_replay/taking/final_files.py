"""A run's files as it left them, and how they are written out."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from runopsy_core.errors import RunopsyError
from runopsy_core.files.exclusions import is_git_packs
from runopsy_core.files.restore import apply_delta, first_state, state_before
from runopsy_core.files.snapshots import Manifest, Scanner
from runopsy_core.secrets.redaction import PLACEHOLDER, Redactor, is_masked_copy
from runopsy_core.store.blobs import Blobs
from runopsy_core.store.runs import Run
from runopsy_replay.isolation.copying import copy_entry


class FinalFiles(NamedTuple):
    run: Run
    manifest: Manifest
    blobs: Blobs

    @classmethod
    def of(cls, run: Run, scratch: Path) -> "FinalFiles":
        if run.status == "running":
            raise RunopsyError(f"Run {run.id} is still being recorded; wait for it to end.")
        manifest = state_before(run)
        if run.header.checkpoints == "steps":
            return cls(run, manifest, run.blobs)
        if run.workspace is None:
            raise RunopsyError(f"Run {run.id} kept only its first files; record it with --checkpoints steps.")
        blobs = Blobs(scratch / "objects", *run.blobs.folders)
        scanner = Scanner(run.workspace, blobs, Redactor(), skip=scratch)
        scanner.scan()
        found = {path: entry for path, entry in manifest.items() if entry[0] == "u"}
        for path, entry in scanner.manifest.items():
            # A kept workspace has its secrets masked, and may have its files read-only.
            was = manifest.get(path)
            found[path] = was if was and was[2] == entry[2] and was[1] & 0o555 == entry[1] & 0o555 else entry
        return cls(run, found, blobs)

    @property
    def home(self) -> Path:
        return Path(self.run.header.workspace or "")

    def changed(self) -> set[str]:
        """The paths that are not as the first ancestor found them."""
        first = first_state(self.run.lineage[-1]) or {}
        return {path for path in first.keys() | self.manifest.keys() if first.get(path) != self.manifest.get(path)}

    def write(self, root: Path, paths: Iterable[str]) -> list[str]:
        """Masked secrets come back from today's files. Returns the files in which a mask had to stay."""
        entries = {path: self.manifest[path] for path in paths}
        apply_delta(root, entries, self.blobs)
        masked = []
        for path in (path for path, entry in entries.items() if entry[0] == "r"):
            today = self.home / path
            content = _unmasked(self.blobs.get(entries[path][2]), today.read_bytes() if today.is_file() else b"")
            (root / path).unlink()
            (root / path).write_bytes(content)
            (root / path).chmod(entries[path][1] & 0o777)
            masked += [path] if PLACEHOLDER.encode() in content else []
        return sorted(masked)

    def write_folder(self, root: Path) -> list[str]:
        """With git's packs, and the ignored files that a fork made. A linked worktree's `.git` is the user's own."""
        is_linked = self.manifest.get(".git", "d")[0] != "d"
        masked = self.write(root, (path for path in self.manifest if not (is_linked and path == ".git")))
        kept = self.run.workspace
        for path in (path for path, entry in self.manifest.items() if entry[0] == "u"):
            place = root / path
            if os.path.realpath(place.parent) == str(place.parent) and place.parent.is_dir():
                for origin in filter(None, (kept, self.home if is_git_packs(path) else None)):
                    if os.path.lexists(origin / path):
                        copy_entry(origin / path, place)
        return masked


def _unmasked(masked: bytes, today: bytes) -> bytes:
    """A masked line is today's, if just one of today's lines fits it."""
    if is_masked_copy(masked, today):
        return today
    lines, todays = masked.split(b"\n"), set(today.split(b"\n"))
    for number, line in enumerate(lines):
        if line not in todays and (PLACEHOLDER.encode() in line or b"****" in line):
            fitting = [real for real in todays if is_masked_copy(line, real) and Redactor().file(real) != real]
            lines[number] = fitting[0] if len(fitting) == 1 else line
    return b"\n".join(lines)
