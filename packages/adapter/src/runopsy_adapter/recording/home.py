"""Keeps what a run is about to change under the home folder, so that a fork can find it as the run did."""

import os
import re
import stat

from runopsy_adapter import calls
from runopsy_adapter.calls import AuditEvent
from runopsy_adapter.home_paths import home_folder, is_home_housekeeping
from runopsy_core.files.databases import SIDE_FILES, open_databases, read_database
from runopsy_core.files.exclusions import is_credential_file
from runopsy_core.files.snapshots import FileEntry, packs_a_secret
from runopsy_core.store.blobs import Blobs
from runopsy_core.store.writer import RunWriter

LOGINS_NOTE = "logins_read"
MAX_BYTES = 32 << 20
MAX_PATHS = 2000
_NOT_KEPT: FileEntry = ("u", 0, "")
_SIGN_IN = re.compile(r"auth|cookie|credential|secret|token(?!iz)", re.IGNORECASE)
"""A login that the run refreshed is not copied, and a fork needs today's anyway."""


class HomeLog:
    """Writes one event for each path, before its first change."""

    def __init__(self, writer: RunWriter, workspace: str) -> None:
        self._writer, self._blobs = writer, Blobs(writer.folder / "objects")
        self._home, self._workspace = f"{home_folder()}/", f"{workspace}/"
        self._noted: dict[str, FileEntry | None] = {}
        self._room = MAX_BYTES
        # A library may have opened its cache before the run began.
        for path in open_databases():
            if is_home_housekeeping(path):
                self.before(AuditEvent("database", path))

    def before(self, event: AuditEvent) -> None:
        path = event.target
        if not path.startswith(self._home) or f"{path}/".startswith(self._workspace):
            return
        relative = path.removeprefix(self._home)
        if relative in self._noted or len(self._noted) > MAX_PATHS or self._is_in_new_folder(relative):
            return
        with calls.unrecorded():
            if len(self._noted) == MAX_PATHS:
                return self._note("*", _NOT_KEPT)
            entry = self._entry(relative, is_database=event.kind == "database")
            self._note(relative, entry)
            if event.kind == "database" and entry != _NOT_KEPT:
                for side in SIDE_FILES:
                    self._note(relative + side, None)

    def _note(self, relative: str, entry: FileEntry | None) -> None:
        self._noted[relative] = entry
        self._writer.write({"t": "home", "path": os.fsencode(relative).decode(errors="replace"), "was": entry})

    def _is_in_new_folder(self, relative: str) -> bool:
        while relative := os.path.dirname(relative):
            if self._noted.get(relative, _NOT_KEPT) is None:
                return True
        return False

    def _entry(self, relative: str, *, is_database: bool) -> FileEntry | None:
        path = self._home + relative
        if not os.path.lexists(path):
            return None
        try:
            found = os.lstat(path)
            mode = stat.S_IMODE(found.st_mode)
            if stat.S_ISDIR(found.st_mode):
                return ("d", mode, "")
            if stat.S_ISLNK(found.st_mode):
                return ("l", 0, os.readlink(path))
            if not stat.S_ISREG(found.st_mode) or found.st_size > self._room or _is_login(relative):
                return _NOT_KEPT
            content = read_database(path) if is_database else _read(path)
        except OSError:
            return _NOT_KEPT
        redactor = self._writer.redactor
        if content is None or packs_a_secret(content, redactor) or redactor.file(content) is not content:
            return _NOT_KEPT
        self._room -= len(content)
        return ("f", mode, self._blobs.put(content))


def _is_login(relative: str) -> bool:
    return any(is_credential_file(part) or _SIGN_IN.search(part) for part in relative.split("/"))


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
