"""What a program printed, and wrote to files outside any tool, in a form in which two runs can be compared."""

import bisect
import contextlib
import functools
import math
import re
from typing import NamedTuple

from runopsy_adapter.recording.workspace import is_git_index
from runopsy_core.files.databases import MAGIC
from runopsy_core.files.restore import first_state
from runopsy_core.files.snapshots import FileEntry, read_delta
from runopsy_core.run.identity import ABSENT
from runopsy_core.secrets.redaction import PLACEHOLDER, PLACEHOLDERS
from runopsy_core.store.blobs import content_digest
from runopsy_core.store.runs import Run

END = math.inf
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]{6,}")


class Writing(NamedTuple):
    """A file as it was before a recorded step, or at the `END`. With no path, the standard output."""

    path: str | None
    before: float = END

    @property
    def field(self) -> str:
        return "output" if self.path is None else f"file {self.path}"


def steady(text: str, run: Run) -> str:
    """Without what no two processes share: objects' addresses, a copy's path, and how a secret was hidden."""
    text = re.sub(rf"(?:/private)?/tmp/runopsy-{run.id}-\w+/workspace", lambda _: run.header.workspace or "", text)
    return PLACEHOLDERS.sub(PLACEHOLDER, _ADDRESS.sub("0x", text))


class Writings:
    def __init__(self, run: Run, source: Run) -> None:
        """`run` is `source`, or a replay that made the same calls."""
        self._run, self._source = run, source
        self._history: dict[str, list[tuple[float, FileEntry | None]]] = {}
        self._uncaptured: dict[str, str] = run.notes.get("uncaptured_writes", {})
        self.places = {Writing(path) for path in self._uncaptured}
        """Where the program itself changed a file."""
        moment = 0.0
        for checkpoint in run.checkpoints:
            if checkpoint.is_initial:
                continue
            step = run.by_index.get(checkpoint.step)
            number = END if step is None else step.index if run is source else step.counterpart or moment
            moment = max(moment, number + 0.5 if checkpoint.when == "after" else number)
            for path, entry in read_delta(run.blobs, checkpoint.ref).items():
                if not (is_git_index(path) or (entry and entry[0] == "u")):
                    self._history.setdefault(path, []).append((moment, entry))
                    if checkpoint.when == "between":
                        self.places.add(Writing(path, number))

    @functools.cached_property
    def _start(self) -> dict[str, FileEntry]:
        return first_state(self._source) or {}

    def entry(self, place: Writing) -> FileEntry | None:
        if place.path in self._uncaptured:
            return ("u", 0, self._uncaptured[place.path])
        versions = self._history.get(place.path or "", [])
        count = bisect.bisect_right(versions, place.before, key=lambda version: version[0])
        return versions[count - 1][1] if count else self._start.get(place.path or "")

    def text(self, place: Writing) -> str:
        if place.path is None:
            return steady(self._run.output or "", self._run)
        entry = self.entry(place)
        if entry is None:
            return ABSENT
        kind, mode, content = entry
        if kind not in "fr":
            return steady({"d": "(a folder)", "l": f"(a link to {content})"}.get(kind, f"({content})"), self._run)
        text = steady(_as_text(self._run.blobs.get(content)), self._run)
        return f"(executable) {text}" if mode & 0o100 else text


def _as_text(content: bytes) -> str:
    if content.startswith(MAGIC):
        import sqlite3

        with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.Connection(":memory:")) as database:
            # Equal databases differ in their bytes. Two of those say "write-ahead log", which memory cannot have.
            database.deserialize(content[:18] + b"\1\1" + content[20:])
            return "\n".join(database.iterdump())
    try:
        return content.decode()
    except UnicodeDecodeError:
        return f"(binary, {content_digest(content)})"
