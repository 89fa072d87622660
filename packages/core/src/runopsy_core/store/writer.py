"""The single write path of a run: redaction, then the vault, then the journal."""

import fcntl
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

import orjson

from runopsy_core import disk
from runopsy_core.run.identity import fingerprint
from runopsy_core.run.records import Event
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.journal import JournalWriter
from runopsy_core.store.vault import INLINE_BYTES, VaultWriter
from runopsy_core.values.trees import Tree, tagged

JOURNAL = "journal.jsonl"
VAULT = "vault"
OTHER_PROCESS = "other-process"
"""An empty file by which a process that does not own the journal says that it made calls."""
OTHER_PROCESS_GAP = "another process made calls, which were not recorded"
UNWRITTEN = "unwritten"
"""An empty file, which even a full disk has room for, that says that the journal lacks events."""


class RunWriter:
    """Appends to one run. While it is open, the run is `running`.

    With `hash_key`, payloads are replaced by keyed digests and the vault stays empty.
    """

    def __init__(self, folder: Path, redactor: Redactor, *, hash_key: bytes | None = None) -> None:
        self.folder = folder
        self.id = folder.name
        self.redactor = redactor
        self.hash_key = hash_key
        self._lock = threading.RLock()
        self._journal = JournalWriter(folder / JOURNAL)
        self._vault = VaultWriter(folder / VAULT, redactor)
        self._closed = False
        self._known_at_start = redactor.known_count
        self._process = os.getpid()
        fcntl.flock(self._journal.descriptor, fcntl.LOCK_SH)

    def payload(self, tree: Tree, data: bytes | None = None) -> Any:
        """Keep a tree, and return what stands for it in an event. `data` is its JSON, if the caller has that."""
        if self.hash_key is not None:
            return tagged("hash", fingerprint(self.redactor.tree(tree), self.hash_key))
        data = data or orjson.dumps(tree)
        if len(data) <= INLINE_BYTES and not self.redactor.suspects(data):
            return tree
        with self._lock:
            return orjson.Fragment(self._vault.put(tree, data))

    def request_payload(self, tree: Tree) -> Any:
        """`payload`, for a model request: it is too long for the journal, and nobody edits it afterwards."""
        if self.hash_key is not None or type(tree) is not dict:
            return self.payload(tree)
        with self._lock:
            return orjson.Fragment(self._vault.put_request(tree))

    def write(self, event: Event, sync: bool = False) -> None:
        """Append an event. Free text in it must come from `payload` or the redactor."""
        with self._lock:
            if self._closed:
                return
            self._journal.append(event)
            if sync:
                if self._vault.descriptor is not None:
                    disk.sync(self._vault.descriptor)
                disk.sync(self._journal.descriptor)

    def gap(self, why: str, step: int | None = None, cause: str | None = None) -> None:
        self.write({"t": "gap", "why": self.redactor.text(why), "i": step, "cause": cause})

    def note(self, key: str, value: Tree) -> None:
        """A fact about the whole run. It stays readable in a hashes-only run, so it holds no payload."""
        self.write({"t": "note", "key": key, "v": self.redactor.tree(value)})

    def note_payload(self, key: str, tree: Tree) -> None:
        """A fact that holds the program's data, and so is kept as an argument or a result is."""
        self.write({"t": "note", "key": key, "v": self.payload(tree)})

    def tag(self, tags: dict[str, str], *, inferred: bool = False) -> None:
        if tags:
            self.write({"t": "tags", "v": self.redactor.tree(tags), "inferred": inferred})

    def end(self, status: str, *, output: Tree = None, error: Tree = None, exit_code: int | None = None) -> None:
        event: Event = {"t": "end", "status": status, "ended": time.time()}
        for key, tree in (("output", output), ("error", error)):
            if tree is not None:
                event[key] = self.payload(tree)
        if exit_code is not None:
            event["exit_code"] = exit_code
        self.write(event)

    def forget_seen(self) -> None:
        """Free the memory that spots repeats. A payload that comes again is then stored again."""
        with self._lock:
            self._vault.forget_seen()

    def reopen(self) -> None:
        """Pick the run up again after another process has appended to it."""
        previous, self._journal = self._journal, JournalWriter(self.folder / JOURNAL)
        fcntl.flock(self._journal.descriptor, fcntl.LOCK_SH)
        previous.close()
        self._vault.close()
        self._vault = VaultWriter(self.folder / VAULT, self.redactor)

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._vault.close()
                try:
                    self._scrub()
                finally:
                    self._journal.close()

    def _scrub(self) -> None:
        late = self.redactor.learned_after(self._known_at_start)
        if not late or os.getpid() != self._process:
            return
        from runopsy_core.store.scrubbing import scrub

        try:
            scrub(self.folder / JOURNAL, self.folder / VAULT, late, self.redactor)
        except FileNotFoundError:
            pass  # The run was removed.
        except OSError as error:
            print(f"runopsy: run {self.id} may hold a secret from before its first use ({error}).", file=sys.stderr)


def is_being_written(folder: Path) -> bool:
    descriptor = os.open(folder / JOURNAL, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
