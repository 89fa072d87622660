"""A store's folders and key, and the runs that it lists. Many processes may write it at once."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson
from blake3 import blake3

from runopsy_core import disk
from runopsy_core.errors import RunopsyError, describe_os_error
from runopsy_core.run.records import Event
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.journal import read_ends
from runopsy_core.store.upgrades import COVERAGE, job_of
from runopsy_core.store.writer import JOURNAL, RunWriter, is_being_written
from runopsy_core.values.trees import Tree

if TYPE_CHECKING:
    from runopsy_core.store.roll import Roll
    from runopsy_core.store.summaries import RunSummary

FORMAT_VERSION = 1
STORE_VARIABLE = "RUNOPSY_STORE"
IGNORE_EVERYTHING = b"*\n"
SCRATCH = Path("/tmp")
"""Where forks run, whatever TMPDIR says: the sandbox hides it from other forks, and socket paths are short."""
INDEX = "index"
"""The folder of the index of runs. It is a cache."""
LOANS = "lent"
"""In a fork's folder: the list of what it borrowed from today's files."""
UNFINISHED_WORKSPACE = "workspace"
"""In a running fork's folder: what will be its kept workspace."""
INNER_KINDS = ("stages", "sample")
"""Runs that are part of a larger job, and that only `runs --all` lists."""
UNLISTED_KINDS = (*INNER_KINDS, "verify")
"""They come by the dozen, so lists leave them out, and `last` is never one."""


def check_version(found: Any, what: str) -> None:
    """Refuse a file whose major format version is newer than this release."""
    major = str(found).partition(".")[0]
    if not major.isdecimal():
        raise RunopsyError(f"{what} is damaged: it has no format version; restore it from a copy.")
    if int(major) > FORMAT_VERSION:
        raise RunopsyError(
            f"{what} has format version {found}, newer than version {FORMAT_VERSION} that this release reads; "
            "upgrade runopsy-replay."
        )


def stopped_status(folder: Path) -> str:
    """The status of a run whose journal has no end."""
    return "running" if is_being_written(folder) else "interrupted"


class Layout:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(os.path.realpath(path or os.environ.get(STORE_VARIABLE) or ".runopsy"))
        self._key: bytes | None = None

    def run_folder(self, run_id: str) -> Path:
        return self.path / "runs" / run_id

    def workspace_folder(self, run_id: str) -> Path:
        return self.path / "workspaces" / run_id

    @property
    def key(self) -> bytes:
        """The key of this store's digests. Reading it checks the store's version, and creates a missing store."""
        if self._key is None:
            if not (self.path / "store.json").exists():
                self._create()
            self._key = self._read_key()
        return self._key

    def _create(self) -> None:
        disk.make_folder(self.path)
        with self.lock(exclusive=True):
            if (self.path / "store.json").exists():
                return
            if (self.path / "runs").exists():
                raise RunopsyError(f"The store {self.path} has lost its store.json; restore it from a copy.")
            if not set(os.listdir(self.path)) - {".gitignore"}:
                self.path.chmod(0o700)
            if not (self.path / ".gitignore").exists():
                disk.replace(self.path / ".gitignore", IGNORE_EVERYTHING)
            key = os.urandom(32)
            header = {"version": FORMAT_VERSION, "key": key.hex(), "check": blake3(key).hexdigest(8)}
            disk.replace(self.path / "store.json", orjson.dumps(header))

    def _read_key(self) -> bytes:
        try:
            header = orjson.loads((self.path / "store.json").read_bytes())
            check_version(header["version"], f"The store {self.path}")
            key = bytes.fromhex(header["key"])
            if blake3(key).hexdigest(8) == header["check"] and key.hex() == header["key"] and header["version"]:
                return key
        except (ValueError, KeyError, TypeError):
            pass
        raise RunopsyError(f"{self.path / 'store.json'} is damaged; restore it from a copy, or use another --store.")

    @contextlib.contextmanager
    def lock(self, *, exclusive: bool = False) -> Iterator[None]:
        """Shared while a run and its first checkpoint come into being; exclusive while anything is removed."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            yield
        finally:
            os.close(descriptor)

    def create_run(
        self,
        kind: str,
        redactor: Redactor,
        *,
        title: str = "",
        entry: Tree = None,
        hashes_only: bool = False,
        run_id: str | None = None,
        **header: Any,
    ) -> RunWriter:
        """Begin a run. `header` takes the other fields of `model.Header`."""
        try:
            key = self.key
            disk.make_folder(self.path / "runs")
            with self.lock():
                folder = self._new_folder(run_id)
                writer = RunWriter(folder, redactor, hash_key=key if hashes_only else None)
                event: Event = {"t": "run", "version": FORMAT_VERSION, "id": folder.name, "kind": kind}
                event |= {"started": time.time(), "title": redactor.text(title)[:120], "coverage": COVERAGE, **header}
                event |= {"payloads": "hashes" if hashes_only else "full", "entry": writer.payload(entry)}
                writer.write(event)
        except OSError as error:
            raise RunopsyError(
                f"Cannot write to the store {self.path}: {describe_os_error(error)}; "
                "free some space or choose another --store."
            ) from None
        return writer

    def _new_folder(self, run_id: str | None) -> Path:
        while True:
            folder = self.run_folder(run_id or os.urandom(6).hex())
            try:
                folder.mkdir(0o700)
            except FileExistsError:
                if run_id:
                    raise
            else:
                return folder

    def ids(self) -> list[str]:
        if self.path.exists() and not self.path.is_dir():
            raise RunopsyError(f"The store {self.path} is a file, not a folder; check --store.")
        if (self.path / "store.json").exists() or (self.path / "runs").exists():
            _ = self.key
        return os.listdir(self.path / "runs") if (self.path / "runs").is_dir() else []

    def summaries(self) -> "list[RunSummary]":
        """Every run, newest first."""
        found = [summary for run_id in self.ids() if (summary := self.summary(run_id))]
        return sorted(found, key=lambda summary: summary.started, reverse=True)

    def roll(self) -> "Roll":
        from runopsy_core.store.roll import Roll

        return Roll.read(self.path / INDEX / "roll", self.ids(), self.summary)

    def family(self, *roots: str) -> "list[RunSummary]":
        """Those runs and all that descend from them, each after its parent."""
        return list(filter(None, map(self.summary, self.roll().with_descendants(roots))))

    def summary(self, run_id: str) -> "RunSummary | None":
        """None for a run whose first line is not written yet."""
        from runopsy_core.store.summaries import RunSummary  # Recording needs none, and `dataclasses` is slow to load.

        folder = self.run_folder(run_id)
        try:
            first, last = read_ends(folder / JOURNAL)
            status = last.get("status", "unknown") if last.get("t") == "end" else stopped_status(folder)
            if not isinstance(first.get("started"), float):
                stat = (folder / JOURNAL).stat()
                damaged = RunSummary(run_id, "unknown", "unknown", None, None, stat.st_mtime, "damaged", None)
                return damaged if stat.st_size else None
        except (FileNotFoundError, NotADirectoryError):
            return None
        kind, title = str(first.get("kind")), str(first.get("title", ""))
        return RunSummary(
            run_id, kind, status, first.get("parent"), first.get("at"), first["started"], title, job_of(first)
        )

    def resolve(self, name: str) -> str:
        """The id for an id, a unique prefix, or `last`."""
        if not isinstance(name, str):
            raise RunopsyError(f'A run is named by its id or "last", not by {name!r}; `runopsy runs` lists them.')
        given, name = name, name.strip().lower()
        if name == "last":
            for run_id, kind in self.roll().newest_first():
                if kind not in UNLISTED_KINDS:
                    return run_id
            raise RunopsyError(f"There is no run in {self.path} yet; make one with `runopsy record -- CMD`.")
        if name.isalnum() and self.run_folder(name).is_dir():
            _ = self.key
            return name
        matches = [run_id for run_id in self.ids() if name and run_id.startswith(name)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise RunopsyError(f"{name!r} fits {len(matches)} runs; give more of the id (see `runopsy runs`).")
        raise RunopsyError(f"There is no run {given!r} in {self.path}; `runopsy runs` lists them.")
