"""Writes checkpoints into a fork's own folder. Nothing here follows a link out of that folder."""

import contextlib
import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from runopsy_core import disk
from runopsy_core.errors import RunopsyError
from runopsy_core.files.databases import MAGIC, write_database
from runopsy_core.files.snapshots import Delta, FileEntry, Manifest, Times, advance, read_delta, read_times
from runopsy_core.store.blobs import Blobs

if TYPE_CHECKING:
    from runopsy_core.store.runs import Run


def has_checkpoint(run: "Run") -> bool:
    return any(checkpoint.when == "start" for checkpoint in run.checkpoints)


def first_state(run: "Run") -> Manifest | None:
    """The workspace as the run found it, or None if it has no checkpoint."""
    if not has_checkpoint(run):
        return None
    manifest: Manifest = {}
    for checkpoint in run.checkpoints:
        if checkpoint.is_initial:
            advance(manifest, read_delta(run.blobs, checkpoint.ref))
    return manifest


def first_times(run: "Run") -> Times:
    starts = (read_times(run.blobs, checkpoint.ref) for checkpoint in run.checkpoints if checkpoint.when == "start")
    return next(starts, {})


def set_times(root: Path, times: Times) -> None:
    checked: set[str] = set()
    for relative, modified in times.items():
        if path := _inside(root, relative, checked, create=False):
            with contextlib.suppress(OSError):
                os.utime(path, ns=(modified, modified), follow_symlinks=False)


def changes_before(run: "Run", index: int | None = None) -> Delta:
    """How the workspace had changed when step `index` began; by default, when the run ended."""
    delta: Delta = {}
    for checkpoint in run.checkpoints:
        if not checkpoint.is_initial and (index is None or checkpoint.precedes(index)):
            delta.update(read_delta(run.blobs, checkpoint.ref))
    return delta


def entries_before(run: "Run", index: int | None = None) -> Delta:
    """The first state with those changes laid over it. A path that was removed is there, as None."""
    return {**(first_state(run) or {}), **changes_before(run, index)}


def apply_delta(root: Path, delta: Mapping[str, FileEntry | None], blobs: Blobs) -> None:
    """Make `root` hold the entries of `delta`. Uncaptured entries are passed over."""
    checked: set[str] = set()
    for relative in sorted(delta, reverse=True):
        if delta[relative] is None and (path := _inside(root, relative, checked, create=False)):
            _remove(path)
    checked.clear()
    folders = []
    for relative in sorted(delta):
        entry = delta[relative]
        if entry and entry[0] != "u" and (path := _inside(root, relative, checked, create=True)):
            _write(path, entry, blobs)
            if entry[0] == "d":
                folders.append((path, entry[1]))
    for path, mode in reversed(folders):
        os.chmod(path, mode & 0o1777)


def _inside(root: Path, relative: str, checked: set[str], *, create: bool) -> str | None:
    """The path for `relative`, once every folder above it is known to be a real one."""
    parts = relative.split("/")
    if any(part in ("", ".", "..") for part in parts) or "\0" in relative:
        raise RunopsyError(f"The checkpoint names the path {relative!r}, which is outside the workspace.")
    folder = str(root)
    for part in parts[:-1]:
        folder = f"{folder}/{part}"
        if folder not in checked:
            if os.path.islink(folder) or not os.path.isdir(folder):
                if not create:
                    return None
                _remove(folder)
                os.mkdir(folder)
            checked.add(folder)
    return f"{folder}/{parts[-1]}"


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        disk.remove_tree(Path(path))
    elif os.path.lexists(path):
        os.unlink(path)


def _write(path: str, entry: FileEntry, blobs: Blobs) -> None:
    kind, mode, content = entry
    try:
        present = os.lstat(path).st_mode
    except FileNotFoundError:
        present = 0
    if kind == "d":
        if not stat.S_ISDIR(present):
            _remove(path)
            os.mkdir(path)
    elif kind == "l":
        _remove(path)
        os.symlink(content, path)
    else:
        data = blobs.get(content)
        if stat.S_ISREG(present) and data.startswith(MAGIC) and write_database(path, data):
            return
        if present and not (stat.S_ISREG(present) and os.access(path, os.W_OK)):
            _remove(path)
        # In place, so that a handle which the program holds open sees the new content.
        with open(path, "wb") as file:
            file.write(data)
            os.fchmod(file.fileno(), mode & 0o777)


def state_before(run: "Run", index: int | None = None) -> Manifest:
    """The workspace when step `index` began; by default, when the run ended."""
    manifest = first_state(run)
    if manifest is None:
        raise RunopsyError(f"Run {run.id} has no checkpoint of its files; record it with a workspace.")
    advance(manifest, changes_before(run, None if index is None else run.step(index).index))
    return manifest
