"""Turns a failure's buffer into a bundle and writes it, in a thread of its own."""

import atexit
import collections
import contextlib
import logging
import os
import re
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from runopsy_adapter import calls
from runopsy_adapter.frameworks.sources import ToolSources
from runopsy_adapter.objects.arguments import Keywords
from runopsy_adapter.recording.servers.buffer import Buffer, build_payloads
from runopsy_adapter.usercode import source_digest
from runopsy_core import disk
from runopsy_core.errors import RunopsyError, needs_extra
from runopsy_core.run.records import FunctionEntry
from runopsy_core.settings import load_settings
from runopsy_core.store.runs import Store
from runopsy_core.values.trees import Tree
from runopsy_replay.bundles import encryption, expiry
from runopsy_replay.bundles.packing import pack_run
from runopsy_replay.capture import playback
from runopsy_replay.databases.fixtures import fixtures_of

log = logging.getLogger("runopsy.capture")
EXIT_SECONDS = 30
_UNRECORDED_DRIVERS = ("MySQLdb",)
"""They connect from C, where nothing sees it."""


class Failure(NamedTuple):
    buffer: Buffer
    error: Tree
    title: str
    entry: FunctionEntry
    sources: list[str]
    variables: Keywords
    lost: Callable[[], None]
    """Called if no bundle came of it."""


class Outbox:
    def __init__(self, to: str, packing: Keywords, interval: float) -> None:
        self._to, self._packing, self._interval = to, packing, interval
        if packing.get("recipients"):
            encryption.parse_recipients(packing["recipients"])
        if "://" in to:
            _file_system(to)
        self._written: collections.deque[str] = collections.deque(maxlen=1000)
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)
        atexit.register(self.flush, EXIT_SECONDS)

    def _start_afresh(self) -> None:
        self._waiting: collections.deque[Failure] = collections.deque()
        self._changed = threading.Condition()

    def put(self, failure: Failure) -> None:
        with self._changed, calls.unrecorded():
            if not self._waiting:
                threading.Thread(target=self._work, name="runopsy-capture", daemon=True).start()
            self._waiting.append(failure)

    def flush(self, timeout: float | None) -> list[str]:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting, timeout)
            return list(self._written)

    def _work(self) -> None:
        while True:
            with self._changed:
                failure = self._waiting[0]
            try:
                self._deliver(*self._pack(failure))
            except Exception as error:
                log.warning("A failure was not captured: %s: %s", type(error).__name__, error)
                failure.lost()
            failure.buffer.release()
            with self._changed:
                self._waiting.popleft()
                if not self._waiting:
                    return self._changed.notify_all()

    def _pack(self, failure: Failure) -> tuple[str, bytes]:
        buffer, redactor = failure.buffer, load_settings(failure.entry["cwd"]).redactor()
        notes = build_payloads(buffer, redactor)
        entry = failure.entry
        if entry.get("protocol") in ("asgi", "wsgi"):  # A secret parameter is known by the mark before it.
            entry["kwargs"]["query"] = redactor.text(f"?{entry['kwargs']['query']}")[1:]
        started = time.time() - (time.perf_counter_ns() - buffer.origin) / 1e9
        # First, since others go on changing the rows.
        fixtures, gaps = fixtures_of(playback.statements(notes), redactor)
        gaps += [f"any statements made through {name}" for name in _UNRECORDED_DRIVERS if name in sys.modules]
        # Not a TemporaryDirectory, which an exiting process removes before it waits for us.
        folder = Path(tempfile.mkdtemp(prefix="runopsy-capture-"))
        try:
            store = Store(folder)
            writer = store.create_run("agent", redactor, title=failure.title, entry=entry, started=started)
            with contextlib.closing(writer):
                playback.record(buffer, notes, writer)
                ToolSources(buffer.uses_adapters, tuple(buffer.named_functions)).note_in(writer)
                writer.note("code", {path: digest for path in failure.sources if (digest := source_digest(path))})
                writer.end("failed", error=failure.error)
            packed = pack_run(store.load(writer.id), fixtures=fixtures, gaps=gaps, **failure.variables, **self._packing)
        finally:
            disk.remove_tree(folder)
        return packed.name, packed.data

    def _deliver(self, name: str, data: bytes) -> None:
        if "://" in self._to:
            system, folder = _file_system(self._to)
            system.makedirs(folder, exist_ok=True)
            if self._has_recent(name, system.ls(folder, detail=False) if system.exists(folder) else []):
                return
            system.pipe_file(f"{folder}/{name}", data)
        else:
            disk.make_folder(Path(self._to))
            if self._has_recent(name, os.listdir(self._to)):
                return
            disk.replace(Path(self._to, name), data)
        self._written.append(f"{self._to.rstrip('/')}/{name}")
        log.info("Captured a failure in %s", self._written[-1])
        expiry.sweep(self._to)

    def _has_recent(self, name: str, names: list[str]) -> bool:
        """Another worker, or this one before a restart, may have written the same failure."""
        since = re.sub("[-:]", "", expiry.timestamp(max(time.time() - self._interval, 0)))
        parts = (os.path.basename(other).split("-") for other in names if other.endswith(".repro"))
        return any(other[0] == name.partition("-")[0] and other[1:] > [since, "~"] for other in parts)


def _file_system(url: str) -> tuple[Any, str]:
    try:
        import fsspec
    except ImportError:
        raise RunopsyError(needs_extra("Capturing to a URL", "fsspec")) from None
    try:
        return fsspec.url_to_fs(url)  # type: ignore[no-any-return]
    except (ValueError, ImportError) as error:
        raise RunopsyError(f"Cannot capture to {url.partition('://')[0]}:// ({error}).") from None
