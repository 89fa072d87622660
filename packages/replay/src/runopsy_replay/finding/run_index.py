"""The index of a store's runs: an SQLite cache of what their journals say.

Recording never touches it. A reader brings it up to date, under a lock, from the runs that came or went since
the folder of runs last changed. Beside the database lies a seal: the file's size and times as we left it. If anything
else has touched the file, the seal no longer fits, and the index is built again.

A run that is still being written may hold a secret that is scrubbed when it closes, so it is indexed in memory only.
"""

import contextlib
import fcntl
import importlib.util
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from runopsy_core import disk
from runopsy_core.store.layout import INDEX, Layout
from runopsy_core.store.runs import Store
from runopsy_core.store.summaries import RunSummary
from runopsy_core.store.writer import JOURNAL, is_being_written
from runopsy_replay.text.progress import Meter

_VERSION = 3
_SETTLED_NS = 2_000_000_000
"""A folder's time says that nothing changed only once it is older than the coarsest file system's tick."""
TOKENIZER = "porter unicode61 remove_diacritics 2"
"""What counts as the same word."""
_SCHEMA = f"""
CREATE TABLE runs (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, kind TEXT, status TEXT, started REAL, stamp TEXT, row BLOB
);
CREATE INDEX by_time ON runs (started, id, kind, status);
CREATE INDEX by_status ON runs (status, started);
CREATE TABLE labels (label TEXT, number INTEGER, PRIMARY KEY (label, number)) WITHOUT ROWID;
CREATE VIRTUAL TABLE words USING fts5 (text, content='', tokenize='{TOKENIZER}');
CREATE TABLE unfinished (id TEXT PRIMARY KEY);
CREATE TABLE listed (changed INTEGER);
"""


@dataclass
class RunRow(RunSummary):
    """A run in a list."""

    tags: dict[str, str]
    tokens: int
    cost: float | None
    opening: str
    """The start of what the user said, or else of the agent's arguments."""


class Query(NamedTuple):
    where: str
    """A condition on the table `runs`."""
    values: Sequence[Any]
    limit: int | None


def select(store: Store, query: Query, meter: Meter) -> list[RunRow]:
    """The runs that fit, newest first."""
    if not (store.path / "runs").is_dir():
        store.ids()  # It says what is wrong, if the store is no folder or is damaged.
        return []
    _ = store.key
    for afresh in (False, True):
        with contextlib.suppress(sqlite3.Error, OSError, orjson.JSONDecodeError), _on_disk(store, afresh) as database:
            return _Index(store, database, meter).select(query)
    with contextlib.closing(_in_memory()) as database:  # The store is read-only, or its disk is full.
        return _Index(store, database, meter).select(query)


@contextlib.contextmanager
def without_runs(layout: Layout, run_ids: list[str]) -> Iterator[None]:
    """Around the removal of runs. No word of theirs stays, even if that takes building the index again."""
    store = Store(layout.path)
    with contextlib.ExitStack() as stack:
        is_clean = False
        with contextlib.suppress(sqlite3.Error, OSError):
            is_clean = _forget(stack.enter_context(_on_disk(store, afresh=False)), store, run_ids)
        yield
        if not is_clean:
            (store.path / INDEX / "runs.sqlite").unlink(missing_ok=True)


def _forget(database: sqlite3.Connection, store: Store, run_ids: list[str]) -> bool:
    """The table of words keeps no text, so it must be told the very words that it is to forget."""
    from runopsy_replay.finding.index_entries import entry_of

    execute = database.execute
    runs, with_words = (execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in ("runs", "words_docsize"))
    if runs != with_words or len(run_ids) > runs / 2:
        return False
    for run_id in run_ids:
        for number, stamp in execute("SELECT number, stamp FROM runs WHERE id = ?", [run_id]).fetchall():
            if stamp != _stamp(store.run_folder(run_id) / JOURNAL) or (summary := store.summary(run_id)) is None:
                return False
            entry = entry_of(store, summary)
            execute("INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)", [number, entry.words])
            database.executemany(
                "DELETE FROM labels WHERE label = ? AND number = ?", [(it, number) for it in entry.labels]
            )
            execute("DELETE FROM runs WHERE number = ?", [number])
    execute("DELETE FROM listed")
    execute("INSERT INTO words (words) VALUES ('optimize')")
    database.commit()
    execute("VACUUM")
    return True


def _in_memory() -> sqlite3.Connection:
    database = sqlite3.connect(":memory:")
    database.executescript(_SCHEMA)
    return database


def _stamp(path: str | Path) -> str:
    try:
        stat = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return ""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def _seal(path: Path) -> bytes:
    prices = importlib.util.find_spec("genai_prices")
    return f"{_VERSION} {_stamp(path)} {_stamp((prices and prices.origin) or '')}".encode()


@contextlib.contextmanager
def _on_disk(store: Store, afresh: bool) -> Iterator[sqlite3.Connection]:
    folder = store.path / INDEX
    path, seal = folder / "runs.sqlite", folder / "seal"
    disk.make_folder(folder)
    with contextlib.ExitStack() as stack:
        lock = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, lock)
        fcntl.flock(lock, fcntl.LOCK_EX)
        sealed = _seal(path)
        is_new = afresh or not seal.exists() or seal.read_bytes() != sealed
        if is_new:
            path.unlink(missing_ok=True)
            path.touch(0o600)
        database = stack.enter_context(contextlib.closing(sqlite3.connect(path)))
        database.execute("PRAGMA journal_mode = MEMORY")
        if is_new:
            database.executescript(f"BEGIN; {_SCHEMA} COMMIT;")
        try:
            yield database
        finally:
            database.rollback()
            if _seal(path) != sealed:
                disk.replace(seal, _seal(path))


class _Index:
    def __init__(self, store: Store, database: sqlite3.Connection, meter: Meter) -> None:
        self._store, self._database, self._meter = store, database, meter

    def select(self, query: Query) -> list[RunRow]:
        with contextlib.closing(_in_memory()) as running:
            self._update(self._changed(), running)
            found = _fetch(self._database, query)
            # A finished journal changes only if it is damaged or replaced.
            if stale := [row.id for row, stamp in found if stamp != self._stamp_of(row.id)]:
                self._update(stale, running)
                found = _fetch(self._database, query)
            rows = [row for row, _ in (*found, *_fetch(running, query))]
        return sorted(rows, key=lambda row: (row.started, row.id), reverse=True)[: query.limit]

    def _stamp_of(self, run_id: str) -> str:
        return _stamp(f"{self._store.path}/runs/{run_id}/{JOURNAL}")

    def _changed(self) -> set[str]:
        """The runs that came, went or were unfinished. They stay noted until read, so Ctrl-C loses none."""
        execute = self._database.execute
        now, changed = time.time_ns(), (self._store.path / "runs").stat().st_mtime_ns
        if (changed,) not in execute("SELECT changed FROM listed").fetchall():
            known = execute("SELECT group_concat(id, '/') FROM runs").fetchone()[0]
            differing = set(self._store.ids()).symmetric_difference(known.split("/") if known else ())
            named = [(run_id,) for run_id in differing if run_id.isprintable()]
            self._database.executemany("INSERT OR IGNORE INTO unfinished VALUES (?)", named)
            if now - changed > _SETTLED_NS:
                execute("DELETE FROM listed")
                execute("INSERT INTO listed VALUES (?)", [changed])
            self._database.commit()
        return {run_id for (run_id,) in execute("SELECT id FROM unfinished")}

    def _update(self, run_ids: Iterable[str], running: sqlite3.Connection) -> None:
        if not (waiting := sorted(run_ids)):
            return
        shown = self._meter("Indexing runs", len(waiting)) if len(waiting) > 200 else contextlib.nullcontext()
        with shown as advance:
            for count, run_id in enumerate(waiting, 1):
                self._read(run_id, running)
                if advance:
                    advance(1)
                if not count % 2000:
                    self._database.commit()
        self._database.commit()

    def _read(self, run_id: str, running: sqlite3.Connection) -> None:
        execute, folder = self._database.execute, self._store.run_folder(run_id)
        # Its labels and words stay behind, under a number that is never given again.
        execute("DELETE FROM runs WHERE id = ?", [run_id])
        try:
            is_open = is_being_written(folder)
        except (FileNotFoundError, NotADirectoryError):
            is_open = folder.is_dir()
        stamp, summary = self._stamp_of(run_id), self._store.summary(run_id)
        if summary is None:
            is_open = folder.is_dir()
        else:
            is_open = is_open or summary.status == "running"
            _insert(running if is_open else self._database, self._store, summary, stamp)
        noting = "INSERT OR IGNORE INTO unfinished VALUES (?)" if is_open else "DELETE FROM unfinished WHERE id = ?"
        execute(noting, [run_id])


def _insert(database: sqlite3.Connection, store: Store, summary: RunSummary, stamp: str) -> None:
    from runopsy_replay.finding.index_entries import entry_of

    entry = entry_of(store, summary)
    row = orjson.dumps([*vars(summary).values(), entry.tags, entry.tokens, entry.cost, entry.opening])
    values = [summary.id, summary.kind, summary.status, summary.started, stamp, row]
    number = database.execute("INSERT OR REPLACE INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?)", values).lastrowid
    database.executemany("INSERT INTO labels VALUES (?, ?)", [(label, number) for label in entry.labels])
    database.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", [number, entry.words])


def _fetch(database: sqlite3.Connection, query: Query) -> list[tuple[RunRow, str]]:
    chosen = f"SELECT number FROM runs WHERE {query.where} ORDER BY started DESC, id DESC LIMIT ?"
    limit = -1 if query.limit is None else min(query.limit, 1 << 62)
    rows = database.execute(f"SELECT row, stamp FROM runs WHERE number IN ({chosen})", [*query.values, limit])
    return [(RunRow(*orjson.loads(row)), stamp) for row, stamp in rows]
