"""A writable folder that holds a checkpoint. A large one is used again, so only what differs has to be written.

An overlay would be as cheap, but a program can tell: without privileges it cannot rename a folder in one.
"""

import contextlib
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from runopsy_core import disk
from runopsy_core.files.restore import apply_delta
from runopsy_core.files.scratch import make_scratch, scratch_of
from runopsy_core.files.snapshots import Index, Manifest, Times, file_signature, read_index, write_index
from runopsy_core.store.blobs import Blobs, content_digest
from runopsy_core.store.layout import Layout

_SMALL_FILES, _SMALL_BYTES = 400, 1_500_000
_SPARE_SECONDS = 24 * 3600


class WorkingTree:
    """One user at a time has a tree. The next trusts only a file whose status, with its change time, is as it was."""

    def __init__(self, store: Layout, home: Path, scratch: Path) -> None:
        self.root, self._store, self._scratch = scratch / "workspace", store, scratch
        self.index: Index = {}
        """Each file that `fill` put there."""
        self._name = f"{_spare_name(store)}-{_key(home)}"

    @property
    def is_large(self) -> bool:
        return len(self.index) > _SMALL_FILES or sum(mark[2] for mark, _ in self.index.values()) > _SMALL_BYTES

    def fill(self, manifest: Manifest, times: Times, blobs: Blobs) -> None:
        """`times` has a time for each file."""
        known = self._take_spare().items()
        self.index = {path: it for path, it in known if manifest.get(path) == it[1] and times.get(path) == it[0][0]}
        self._prune(manifest)
        missing = {path: entry for path, entry in manifest.items() if path not in self.index}
        apply_delta(self.root, missing, blobs)
        for path, entry in missing.items():
            if entry[0] in "fr":
                os.utime(place := f"{self.root}/{path}", ns=(times[path], times[path]))
                self.index[path] = (file_signature(os.lstat(place)), entry)

    def is_untouched(self, relative: str, found: os.stat_result) -> bool:
        known = self.index.get(relative)
        return known is not None and known[0] == file_signature(found)

    def _take_spare(self) -> Index:
        for spare in _own(scratch_of(self._name)):
            with contextlib.suppress(OSError):
                taken = (spare / "tree").rename(self._scratch / "spare")  # Only one taker can.
                disk.remove_tree(spare)
                (taken / "workspace").rename(self.root)
                return read_index(taken / "index")[0]
        self.root.mkdir()
        return {}

    def _prune(self, folders: Manifest) -> None:
        """Leave only those folders, and the files of `index` that are untouched."""
        left: Index = {}
        for relative, entry, found in walk(self.root):
            if stat.S_ISDIR(found.st_mode):
                if folders.get(relative, "u")[0] != "d":
                    disk.remove_tree(Path(entry))
            elif self.is_untouched(relative, found):
                left[relative] = self.index[relative]
            else:
                os.unlink(entry)
        self.index = left

    def give_back(self, manifest: Manifest, *, is_pruned: bool = False) -> None:
        """Nothing may still be running in it. It waits without any file that no checkpoint holds."""
        if not (self.is_large and self.root.is_dir()):
            return
        with contextlib.suppress(OSError):  # The next user then starts from nothing.
            if not is_pruned:
                self._prune(manifest)
            (tree := self._scratch / "given").mkdir()
            write_index(tree / "index", self.index)
            self.root.rename(tree / "workspace")
            (spare := make_scratch(self._name)).joinpath("store").symlink_to(self._store.path)
            tree.rename(spare / "tree")
            for old in _own(scratch_of("spare*")):
                is_orphan = (old / "store").is_symlink() and not (old / "store").exists()
                if is_orphan or old.stat().st_mtime < time.time() - _SPARE_SECONDS:
                    _discard(old)


def walk(root: Path) -> Iterator[tuple[str, os.DirEntry[str], os.stat_result]]:
    """Each entry with its relative path, a folder before its content. It makes each folder its owner's to change."""
    root.chmod(root.stat().st_mode | 0o700)
    waiting = [""]
    while waiting:
        prefix = waiting.pop()
        try:
            entries = list(os.scandir(f"{root}/{prefix}"))
        except FileNotFoundError:  # The caller has removed it.
            continue
        for entry in entries:
            found = entry.stat(follow_symlinks=False)
            if stat.S_ISDIR(found.st_mode):
                if found.st_mode & 0o700 != 0o700:
                    os.chmod(entry, found.st_mode | 0o700)
                waiting.append(f"{prefix}{entry.name}/")
            yield prefix + entry.name, entry, found


def discard_spares(store: Layout) -> None:
    for spare in _own(scratch_of(_spare_name(store))):
        _discard(spare)


def _discard(spare: Path) -> None:
    with contextlib.suppress(OSError):
        (spare / "tree").rename(spare / "going")  # So that nobody takes it meanwhile.
    disk.remove_tree(spare)


def _own(folders: Iterator[Path]) -> Iterator[Path]:
    """Anyone can make a folder of such a name."""
    for folder in folders:
        with contextlib.suppress(FileNotFoundError):
            found = folder.lstat()
            if stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid():
                yield folder


def _spare_name(store: Layout) -> str:
    return f"spare{_key(store.path)}"


def _key(path: Path) -> str:
    return content_digest(os.fsencode(path))[:12]
