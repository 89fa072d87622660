"""OpenCode's SQLite database. Only its sessions, messages and parts are read, never its accounts or credentials."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from runopsy_adapter.importers import opencode
from runopsy_adapter.importers.trace import ForeignTrace
from runopsy_adapter.wire.conversation import Json, embedded
from runopsy_core.errors import RunopsyError


class SessionDatabase:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.row_factory = sqlite3.Row
        connection.execute("PRAGMA trusted_schema = OFF")
        connection.execute("BEGIN")  # OpenCode may be writing, and all that we read must be of one moment.
        self._tables = {row[0] for row in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}

    @property
    def is_opencodes(self) -> bool:
        return self._tables >= {"session", "message", "part"}

    def traces(self) -> Iterator[ForeignTrace]:
        sessions = {
            row["id"]: dict(row) for row in self._connection.execute("SELECT * FROM session ORDER BY time_created, id")
        }
        children: dict[str | None, list[str]] = {}
        for key, row in sessions.items():
            children.setdefault(row.get("parent_id") if row.get("parent_id") in sessions else None, []).append(key)
        for root in children.get(None, ()):
            family = [root]
            for member in family:
                family += children.get(member, ())
            top, *below = (self._session(sessions[key]) for key in family)
            gaps = (
                ("some messages are in the table session_message, which is not read",) if self._has_others(root) else ()
            )
            if top["messages"] or gaps:
                yield opencode.trace_of(top, {inner["info"]["id"]: inner for inner in below})._replace(gaps=gaps)

    def _has_others(self, session_id: str) -> bool:
        query = "SELECT 1 FROM session_message WHERE session_id = ? AND type = 'assistant'"
        return "session_message" in self._tables and bool(self._connection.execute(query, [session_id]).fetchone())

    def _session(self, row: Json) -> Json:
        """In the form of an export. A row that holds no JSON stays text, and the reader makes a gap of it."""
        parts: dict[str, list[object]] = {}
        query = "SELECT message_id, data FROM part WHERE session_id = ? ORDER BY id"
        for message_id, data in self._connection.execute(query, [row["id"]]):
            parts.setdefault(message_id, []).append(embedded(data))
        messages = []
        query = "SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id"
        for message_id, data in self._connection.execute(query, [row["id"]]):
            info = embedded(data)
            info = {**info, "id": message_id} if isinstance(info, dict) else info
            messages.append({"info": info, "parts": parts.get(message_id, [])})
        return {"info": {key: row.get(key) for key in ("id", "title", "revert")}, "messages": messages}


@contextlib.contextmanager
def reading(path: Path) -> Iterator[SessionDatabase]:
    # With no log beside it, opening it as immutable makes no file in the user's folder.
    path = path.resolve()
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)) as connection:
            yield SessionDatabase(connection)
    except sqlite3.Error as error:
        raise RunopsyError(
            f"Cannot read the database {path} ({error}); copy it again with its -wal file, or use `opencode export`."
        ) from None
