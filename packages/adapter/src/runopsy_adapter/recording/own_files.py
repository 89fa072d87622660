"""The files that the program opened for writing itself, outside any tool."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from runopsy_adapter.seams.audit import open_for_writing
from runopsy_core.files.exclusions import CACHES, is_credential_file
from runopsy_core.files.snapshots import MAX_FILE_BYTES, Scanner, file_signature
from runopsy_core.store.blobs import content_digest

_WATCHED = 16


class OwnFiles:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self.open_for_writing: Callable[[], list[str]] = open_for_writing
        """A fork's owner replaces this, since the files are open in the fork's process."""
        self._all: set[str] = set()
        self._latest: dict[str, tuple[int, ...] | None] = {}

    def add(self, relative: str) -> None:
        self._all.add(relative)
        self._latest[relative] = None
        if len(self._latest) > _WATCHED:
            self._latest.pop(next(iter(self._latest)), None)

    def have_changed(self) -> bool:
        """Since the last time that this was asked. Only the opening of a file is an event, and it may stay open."""
        changed = False
        for relative, known in list(self._latest.items()):
            with contextlib.suppress(OSError):
                self._latest[relative] = now = file_signature(os.stat(f"{self._scanner.root}/{relative}"))
                changed = changed or now != known
        return changed

    def still_open(self) -> set[str]:
        paths = self.open_for_writing() if self._all else ()
        return {path.removeprefix(f"{self._scanner.root}/") for path in paths} & self._all

    def uncaptured(self, *, every_step: bool) -> dict[str, str]:
        """A digest of each that no checkpoint holds, so that a replay's can still be compared with it."""
        digests = {}
        for relative in sorted(self._all):
            path = Path(self._scanner.root, relative)
            captured = every_step and self._scanner.manifest.get(relative, "u")[0] != "u"
            if captured or is_credential_file(path.name) or not CACHES.isdisjoint(relative.split("/")):
                continue
            with contextlib.suppress(OSError):
                if path.is_file() and (size := path.stat().st_size) > MAX_FILE_BYTES:
                    digests[relative] = f"{size} bytes"
                elif path.is_file():
                    digests[relative] = content_digest(self._scanner.redactor.file(path.read_bytes()))
        return digests
