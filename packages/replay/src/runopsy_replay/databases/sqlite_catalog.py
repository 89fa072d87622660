"""A SQLite file's schema and rows, read-only."""

import re
import sqlite3
import time
from urllib.parse import quote

from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import Tree
from runopsy_replay.databases.catalog import DatabaseTable, ForeignKey, QueryFailed, identifier

QUERY_SECONDS = 5


def without_log(content: bytes) -> bytes:
    """A file's content, fit for memory, which has no write-ahead log."""
    return content[:18] + b"\1\1" + content[20:]


class SqliteCatalog:
    dialect, row_id = "sqlite", "rowid"

    def __init__(self, source: str | bytes) -> None:
        """`source` is a file's path, or its content."""
        self.settings: dict[str, str] = {}
        self.tables: list[DatabaseTable] = []
        self.schema: list[str] = []
        self.after_rows: list[str] = []
        self._by_name: dict[str, DatabaseTable] = {}
        self._deadline = 0.0
        try:
            if isinstance(source, str):
                self._connection = sqlite3.connect(f"file:{quote(source)}?mode=ro", uri=True)
            else:
                self._connection = sqlite3.connect(":memory:")
                self._connection.deserialize(without_log(source))
        except sqlite3.Error as error:
            raise QueryFailed(str(error)) from None
        self._connection.set_progress_handler(lambda: time.monotonic() > self._deadline, 10_000)
        if version := self.select("PRAGMA user_version")[0][0]:
            self.settings["user_version"] = str(version)
        listing = "SELECT type, name, sql FROM sqlite_master WHERE sql NOTNULL AND name NOT GLOB 'sqlite_*'"
        for kind, name, sql in self.select(listing):
            (self.schema if kind == "table" else self.after_rows).append(sql)
            if kind == "view":
                query = re.split(r"(?i)\bAS\b", sql, maxsplit=1)[-1]
                self._by_name[name.lower()] = DatabaseTable(identifier(name), view=query)
            elif kind == "table":
                self.tables.append(self._by_name.setdefault(name.lower(), self._describe(name)))

    def _describe(self, name: str) -> DatabaseTable:
        table = DatabaseTable(identifier(name))
        try:
            columns = self.select(f"PRAGMA table_info({table.name})")
        except QueryFailed:
            return table  # A virtual table whose module only the program loads.
        for _, column, kind, *_ in columns:
            table.columns.append({"name": column, "type": kind, "keep": bool(re.search("(?i)date|time|bool", kind))})
        table.required = {column[1] for column in columns if column[3]}
        table.primary_key = [column[1] for column in sorted(columns, key=lambda column: column[5]) if column[5]]
        if [column[2].upper() for column in columns if column[5]] == ["INTEGER"]:
            table.serial = table.primary_key[0]
        keys: dict[int, ForeignKey] = {}
        for number, _, parent, own, other, *_ in self.select(f"PRAGMA foreign_key_list({table.name})"):
            key = keys.setdefault(number, {"columns": [], "table": identifier(parent), "references": []})
            key["columns"].append(table.column(own) or own)
            key["references"] += [other] if other else []
        table.foreign_keys = list(keys.values())
        for _, index, unique, *_ in self.select(f"PRAGMA index_list({table.name})"):
            if unique:
                table.unique_keys.append([row[2] for row in self.select(f"PRAGMA index_info({identifier(index)})")])
        return table

    def find(self, name: str) -> DatabaseTable | None:
        return self._by_name.get(name.removeprefix("main.").strip('"`[]').lower())

    def select(self, sql: str) -> list[list[Tree]]:
        self._deadline = time.monotonic() + QUERY_SECONDS
        try:
            return [[encode(value) for value in row] for row in self._connection.execute(sql)]
        except sqlite3.Error as error:
            raise QueryFailed(str(error)) from None

    def use(self, setting: str | None) -> None:
        pass

    def close(self) -> None:
        self._connection.close()
