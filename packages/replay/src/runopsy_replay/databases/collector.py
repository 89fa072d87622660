"""Gathers, from a live database, the whole rows that some statements read, as they were before those statements."""

import contextlib
from collections.abc import Iterable
from typing import Any

import orjson
from sqlglot import exp

from runopsy_adapter.seams.sql.results import cells
from runopsy_core.trees import Tree, tag_of
from runopsy_replay.databases import queries
from runopsy_replay.databases.catalog import Catalog, QueryFailed, Row, Table, identifier, literal

MAX_TABLE_ROWS = 10_000
MAX_BYTES = 32 << 20
_KEYS_A_QUERY = 200


def _key(row: Row, columns: Iterable[str]) -> tuple[str, ...]:
    return tuple(_spelled(str(row.get(column))) for column in columns)


def _spelled(text: str) -> str:
    """psycopg sends a UUID without its dashes, and Postgres answers with them."""
    return text.replace("-", "") if len(text) == 36 and text.count("-") == 4 else text


class Collector:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.dialect = catalog, catalog.dialect
        self.rows: dict[Table, dict[tuple[str, ...], Row]] = {table: {} for table in catalog.tables}
        self.first_inserted: dict[Table, int] = {}
        self.gaps: list[str] = []
        self._seen: dict[Table, dict[tuple[str, ...], Row]] = {}
        """What the program saw first of each row. It may have changed the row since."""
        self._inserted: dict[Table, list[Row]] = {}
        self._updated: set[Table] = set()
        self._asked: set[str] = set()
        self._bytes = 0

    def take(self, sql: str, params: Tree, result: Tree) -> None:
        """One recorded statement, in the order made. `result` is None if it failed."""
        for statement in queries.parse(sql, params, self.dialect):
            self._read(statement)
            if isinstance(statement, exp.Insert):
                self._note_insert(statement, result)
            elif isinstance(statement, exp.Select) and result and not result.get("binary"):
                self._note_seen(statement, result)
            elif isinstance(statement, exp.Update) and (table := self._table(statement.this)):
                self._updated.add(table)

    def _table(self, source: Any) -> Table | None:
        return self.catalog.find(queries.table_name(source, self.dialect)) if isinstance(source, exp.Table) else None

    def _identity(self, table: Table) -> list[str]:
        return table.primary_key or [self.catalog.row_id]

    def _columns(self, table: Table) -> list[str]:
        return list(dict.fromkeys([*table.names, *self._identity(table)]))

    def _read(self, statement: Any) -> None:
        for select in queries.selects(statement):
            for source in queries.sources(select):
                table = self._table(source)
                if table and table.view and table.view not in self._asked:
                    self._asked.add(table.view)
                    self.take(table.view, None, None)
                elif table and not table.view:
                    columns = self._columns(table)
                    tries = queries.row_queries(statement, select, source, columns, self.dialect, MAX_TABLE_ROWS + 1)
                    self._fetch(table, [*tries, self._query(table, "TRUE")])

    def _query(self, table: Table, condition: str, limit: int = MAX_TABLE_ROWS + 1) -> str:
        columns = ", ".join(map(identifier, self._columns(table)))
        return f"SELECT {columns} FROM {table.name} WHERE {condition} LIMIT {limit}"

    def _fetch(self, table: Table, tries: list[str]) -> None:
        if tries[0] in self._asked:
            return
        self._asked.add(tries[0])
        columns, kept = self._columns(table), self.rows[table]
        for sql in tries:
            with contextlib.suppress(QueryFailed):
                found = self.catalog.select(sql)
                break
        else:
            self.gaps.append(f"the rows of {table.name} could not be read")
            return
        for values in found:
            row = dict(zip(columns, values[-len(columns) :], strict=True))
            key = _key(row, self._identity(table))
            if key not in kept and any(value is not None for value in row.values()):  # An outer join's filler.
                self._bytes += len(orjson.dumps(row))
                if len(kept) >= MAX_TABLE_ROWS or self._bytes > MAX_BYTES:
                    self.gaps.append(f"only {len(kept):,} of the rows that were read from {table.name} are kept")
                    return
                kept[key] = row

    def _fetch_by(self, table: Table, columns: list[str], keys: Iterable[Iterable[Tree]]) -> None:
        written = (", ".join(literal(value, self.dialect) for value in key) for key in keys)
        listed = [f"({key})" if len(columns) > 1 else key for key in dict.fromkeys(written)]
        # SQLite compares rows of values only with a query.
        opening = "VALUES " if len(columns) > 1 and self.dialect == "sqlite" else ""
        for start in range(0, len(listed), _KEYS_A_QUERY):
            some = ", ".join(listed[start : start + _KEYS_A_QUERY])
            condition = f"({', '.join(map(identifier, columns))}) IN ({opening}{some})"
            self._fetch(table, [self._query(table, condition)])

    def _note_seen(self, select: Any, result: Row) -> None:
        if not queries.clause(select, exp.From) or select.args.get("group"):
            return
        sources = queries.sources(select)
        for source in sources:
            table = self._table(source)
            if table is None or not table.primary_key or table in self._updated:
                continue

            def own(node: Any, table: Table = table, alias: str = source.alias_or_name) -> str | None:
                mine = isinstance(node, exp.Column) and (node.table == alias or (not node.table and len(sources) == 1))
                return table.column(node.name) if mine else None

            layout = [own(node.unalias()) for node in select.expressions]
            if any(node.is_star for node in select.expressions):
                whole = len(sources) == len(select.expressions) == 1 and not select.args.get("joins")
                layout = [table.column(name) for name in result.get("columns", ()) if whole]
            fixed = {
                name: value[0]
                for part in queries.conditions(select)
                if isinstance(part, exp.EQ) and (name := own(part.this)) in table.primary_key
                if name and (value := queries.value_of(part.expression))
            }
            for values in cells(result):
                row = {name: value for name, value in zip(layout, values, strict=False) if name}
                row = fixed | {name: value for name, value in row.items() if tag_of(value) in (None, "bytes")}
                if all(row.get(name) is not None for name in table.primary_key):
                    seen, key = self._seen.setdefault(table, {}), _key(row, table.primary_key)
                    seen[key] = row | seen.get(key, {})

    def _note_insert(self, insert: Any, result: Row | None) -> None:
        listed = isinstance(insert.this, exp.Schema)
        table = self._table(insert.this.this if listed else insert.this)
        if table is None or table.view:
            return
        names = [table.column(node.name) or "" for node in insert.this.expressions] if listed else table.names
        given = insert.expression.expressions if isinstance(insert.expression, exp.Values) else []
        rows = [
            {n: value[0] for n, node in zip(names, row.expressions, strict=False) if (value := queries.value_of(node))}
            for row in given
        ]
        self._fetch_parents(table, rows)
        if result is None or insert.args.get("conflict") or insert.args.get("alternative"):
            for key in filter(None, (table.primary_key, *table.unique_keys)):
                self._fetch_by(table, key, ([row[name] for name in key] for row in rows if row.keys() >= {*key}))
            return
        returned = [row for row in result.get("rows", ()) if table.primary_key and row.keys() >= {*table.primary_key}]
        if table.serial and result.get("lastrowid") and len(rows) == 1:
            returned = [{table.serial: result["lastrowid"]}]
        numbered = [row[table.serial] for row in returned if table.serial and isinstance(row.get(table.serial), int)]
        if numbered and table not in self.first_inserted:
            self.first_inserted[table] = min(numbered)
            if self.dialect == "sqlite":  # It numbers a new row after the last.
                self._fetch(table, [self._query(table, f"rowid < {min(numbered)} ORDER BY rowid DESC", 1)])
        keyed = returned or [row for row in rows if table.primary_key and row.keys() >= {*table.primary_key}]
        keys = [{name: row[name] for name in table.primary_key} for row in keyed]
        seen = self._seen.get(table, {})
        new = [row for row in keys or rows if row and _key(row, table.primary_key) not in seen]
        self._inserted.setdefault(table, []).extend(new)

    def _fetch_parents(self, table: Table, rows: list[Row]) -> None:
        for key in table.foreign_keys:
            if (parent := self.catalog.find(key["table"])) in self.rows and parent:
                references = [parent.column(name) or name for name in key["references"]] or parent.primary_key
                have = {_key(row, references) for row in self.rows[parent].values()}
                wanted = ([row.get(name) for name in key["columns"]] for row in rows)
                missing = [values for values in wanted if None not in values and tuple(map(str, values)) not in have]
                self._fetch_by(parent, references, missing)

    def finish(self) -> None:
        for table, seen in self._seen.items():
            kept = self.rows[table]
            moved = [row for key, row in seen.items() if key not in kept]
            self._fetch_by(table, table.primary_key, ([row[name] for name in table.primary_key] for row in moved))
            for key, row in seen.items():
                if key in kept or row.keys() >= {*table.names}:
                    kept[key] = kept.get(key, {}) | row
                elif table not in self._inserted and len(kept) < MAX_TABLE_ROWS:
                    self.gaps.append(f"a row that was read from {table.name} has been deleted since")
        counts: dict[Table, int] = {}
        while grown := [table for table, rows in self.rows.items() if len(rows) != counts.get(table, 0)]:
            for table in grown:
                done, counts[table] = counts.get(table, 0), len(self.rows[table])
                self._fetch_parents(table, list(self.rows[table].values())[done:])
        for table, inserted in self._inserted.items():
            for columns in {tuple(row) for row in inserted}:
                made = {_key(row, columns) for row in inserted if tuple(row) == columns}
                self.rows[table] = {key: row for key, row in self.rows[table].items() if _key(row, columns) not in made}
