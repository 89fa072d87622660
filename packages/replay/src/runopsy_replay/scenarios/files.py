"""A folder held in memory, so that an attempt can travel to a worker that shares no disk."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_core.files.exclusions import CACHES
from runopsy_core.files.restore import apply_delta
from runopsy_core.files.snapshots import Manifest
from runopsy_core.store.blobs import Blobs, content_digest

Files = dict[str, tuple[int, bytes]]
"""A relative path -> its mode, and its content or link target."""
MAX_BYTES = 256 << 20


def read_files(folder: Path, paths: Iterable[str] | None = None) -> Files:
    if paths is None:
        below = (path.relative_to(folder) for path in folder.rglob("*"))
        paths = [str(path) for path in below if not CACHES & {*path.parts} and path.parts[0] != ".git"]
    files, total = {}, 0
    for relative in sorted(paths):
        found = (folder / relative).lstat()
        if (total := total + found.st_size) > MAX_BYTES:
            raise RunopsyError(f"{folder} holds over 256 MiB; make it smaller.")
        if stat.S_ISLNK(found.st_mode):
            files[relative] = (found.st_mode, os.fsencode(os.readlink(folder / relative)))
        elif stat.S_ISDIR(found.st_mode) or stat.S_ISREG(found.st_mode):
            files[relative] = (found.st_mode, (folder / relative).read_bytes() if stat.S_ISREG(found.st_mode) else b"")
    return files


class _InMemory(Blobs):
    def __init__(self, files: Files) -> None:
        self._contents = {content_digest(content): content for _, content in files.values()}

    def get(self, digest: str) -> bytes:
        return self._contents[digest]


def write_files(files: Files, root: Path) -> None:
    manifest: Manifest = {}
    for path, (mode, content) in files.items():
        kind = "l" if stat.S_ISLNK(mode) else "d" if stat.S_ISDIR(mode) else "f"
        # An installed pack may be read-only; its copy is for working in.
        manifest[path] = (
            kind,
            stat.S_IMODE(mode) | 0o600,
            os.fsdecode(content) if kind == "l" else content_digest(content),
        )
    root.mkdir(parents=True, exist_ok=True)
    apply_delta(root, manifest, _InMemory(files))
