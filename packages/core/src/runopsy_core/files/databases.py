"""SQLite files that a run has open are read and written through SQLite.

Opening and closing such a file directly would drop the program's locks, and miss its write-ahead log.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator

MAGIC = b"SQLite format 3\0"
SIDE_FILES = ("-wal", "-shm", "-journal")


def read_database(path: str) -> bytes | None:
    """The committed content, or None while another connection locks it."""
    import _sqlite3

    try:
        with contextlib.closing(_sqlite3.connect(path, timeout=0.05)) as connection:
            empty = not connection.execute("PRAGMA page_count").fetchone()[0]
            return b"" if empty else bytes(connection.serialize())
    except _sqlite3.Error:
        return None


def write_database(path: str, content: bytes) -> bool:
    """Replace the content under any open connections. False if `path` is not a usable database."""
    import _sqlite3

    def give_up_when_locked(status: int, remaining: int, total: int) -> None:
        if status in (_sqlite3.SQLITE_BUSY, _sqlite3.SQLITE_LOCKED):
            raise TimeoutError(f"the database {path} is locked by an open transaction")

    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/source", "wb") as file:
            file.write(content)
        try:
            with (
                contextlib.closing(_sqlite3.connect(file.name)) as source,
                contextlib.closing(_sqlite3.connect(path)) as target,
            ):
                source.backup(target, progress=give_up_when_locked)
        except _sqlite3.Error:
            return False
    return True


def open_databases() -> Iterator[str]:
    """The SQLite files that this process has open. Empty where there is no /proc."""
    with contextlib.suppress(OSError):
        for name in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                path = os.readlink(f"/proc/self/fd/{name}")
                if os.path.isfile(path) and os.pread(int(name), len(MAGIC), 0) == MAGIC:
                    yield path
