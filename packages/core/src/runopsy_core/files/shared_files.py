"""The read-only files that kept workspaces share by hard links. No fork, check or `take` is ever given one."""

import contextlib
import os
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path

from runopsy_core import disk
from runopsy_core.files.snapshots import FileEntry, Index
from runopsy_core.store.blobs import content_digest
from runopsy_core.store.layout import Layout


class SharedFiles:
    def __init__(self, store: Layout) -> None:
        self.folder = store.path / "shared"
        self._folder = str(self.folder)

    def _path_of(self, relative: str, entry: FileEntry, modified: int) -> str:
        path_mark = zlib.crc32(relative.encode(errors="surrogateescape"))
        return f"{self._folder}/{entry[2]}-{entry[1]:o}-{modified:x}-{path_mark:x}"

    def link_all(self, files: Index, root: Path) -> set[str]:
        """Put below `root` those that are shared already, and return them."""
        linked, folders, top = set(), set(), str(root)
        for relative, (mark, entry) in files.items():
            shared = self._path_of(relative, entry, mark[0])
            try:
                found = os.lstat(shared)
                if found.st_mtime_ns != mark[0] or found.st_mode & 0o222:
                    os.unlink(shared)  # Root can write to anything, and anyone can `chmod`.
                    continue
                if (folder := relative.rpartition("/")[0]) not in folders:
                    os.makedirs(f"{top}/{folder}", exist_ok=True)
                    folders.add(folder)
                os.link(shared, f"{top}/{relative}")
            except OSError:
                continue
            linked.add(relative)
        return linked

    def add(self, relative: str, entry: FileEntry, modified: int, origin: str, place: str) -> None:
        """Give `place` the content of `origin`, which is the checkpoint's `entry`, and share it from now on."""
        shutil.copyfile(origin, place)
        os.chmod(place, entry[1] & 0o555)
        os.utime(place, ns=(modified, modified))
        with contextlib.suppress(OSError):  # Another fork was first, or the file system has no hard links.
            os.link(place, self._path_of(relative, entry, modified))

    def remove_unused(self) -> None:
        for path in self.folder.glob("*"):
            if path.lstat().st_nlink == 1:
                path.unlink()

    def altered(self) -> Iterator[Path]:
        for path in self.folder.glob("*"):
            if content_digest(path.read_bytes()) != path.name.partition("-")[0]:
                yield path

    def prepare(self) -> None:
        disk.make_folder(self.folder)


def is_shared(found: os.stat_result) -> bool:
    return found.st_nlink > 1 and not found.st_mode & 0o222
