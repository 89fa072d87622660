"""Gathers, from a live database, the whole rows that some statements read, as they were before those statements."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

import orjson
from sqlglot import exp

from runopsy_adapter.seams.sql.results import cells
from runopsy_core.values.trees import Tree, tag_of
from runopsy_replay.databases import queries
from runopsy_replay.databases.catalog import Catalog, DatabaseTable, QueryFailed, TableRow, identifier, literal

MAX_TABLE_ROWS = 10_000
MAX_BYTES = 32 << 20
_KEYS_A_QUERY = 200
_READ_AT_START = ("alembic_version", "django_migrations", "django_content_type", "django_site")
"""A server has read these long before the request, and a repro reads them again. They are about the application."""


def _key(row: TableRow, columns: Iterable[str]) -> tuple[str, ...]:
    return tuple(_spelled(str(row.get(column))) for column in columns)


def _spelled(text: str) -> str:
    """psycopg sends a UUID without its dashes, and Postgres answers with them."""
    return text.replace("-", "") if len(text) == 36 and text.count("-") == 4 else text


def _blank(value: Tree, number: int) -> Tree:
    """Of the same sort, and unlikely to meet a condition or to clash with a unique key."""
    return None if value is None else -number if isinstance(value, int | float) else f"-{number}"


class Collector:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.dialect = catalog, catalog.dialect
        self.rows: dict[DatabaseTable, dict[tuple[str, ...], TableRow]] = {table: {} for table in catalog.tables}
        self.first_inserted: dict[DatabaseTable, int] = {}
        self.gaps: list[str] = []
        self._seen: dict[DatabaseTable, dict[tuple[str, ...], TableRow]] = {}
        """What the program saw first of each row. It may have changed the row since."""
        self._inserted: dict[DatabaseTable, list[TableRow]] = {}
        self._added: dict[tuple[DatabaseTable, tuple[str, ...]], dict[str, int]] = {}
        """What upserts have added so far to each row's counters."""
        self._updated: set[DatabaseTable] = set()
        self._read_from: set[DatabaseTable] = set()
        self._asked: set[str] = set()
        self._bytes = 0

    def take(self, sql: str, params: Tree, result: Tree) -> None:
        """One recorded statement, in the order made. `result` is None if it failed."""
        for statement in queries.parse(sql, params, self.dialect):
            is_query = isinstance(statement, exp.Select) and result and not result.get("binary")
            identified = is_query and self._note_seen(statement, result)
            # Asked again now, a query for the newest row would find a newer one.
            if not (identified and queries.reads_only_its_result(statement)):
                self._read(statement)
            if isinstance(statement, exp.Insert):
                self._note_insert(statement, result)
            elif isinstance(statement, exp.Update) and (table := self._table(statement.this)):
                if result and not result.get("binary"):
                    self._note_update(statement, result)
                self._updated.add(table)
            elif isinstance(statement, exp.Delete) and (table := self._table(statement.this)):
                self._note_delete(statement, table, result)

    def _table(self, source: Any) -> DatabaseTable | None:
        return self.catalog.find(queries.table_name(source, self.dialect)) if isinstance(source, exp.Table) else None

    def _identity(self, table: DatabaseTable) -> list[str]:
        return table.primary_key or [self.catalog.row_id]

    def _columns(self, table: DatabaseTable) -> list[str]:
        return list(dict.fromkeys([*table.names, *self._identity(table)]))

    def _read(self, statement: Any) -> None:
        for select in queries.selects(statement):
            for source in queries.sources(select):
                table = self._table(source)
                if table and table.view and table.view not in self._asked:
                    self._asked.add(table.view)
                    self.take(table.view, None, None)
                elif table and not table.view:
                    self._read_from.add(table)
                    columns = self._columns(table)
                    tries = queries.row_queries(statement, select, source, columns, self.dialect, MAX_TABLE_ROWS + 1)
                    self._fetch(table, tries, functools.partial(self._narrowed, table, select, source))

    def _narrowed(self, table: DatabaseTable, select: Any, source: Any) -> str | None:
        """For a query that only the program's own connection can run: its conditions that work on this table alone.

        With none of them left, the table would be kept whole, and so nothing is.
        """
        named = f"{table.name} AS {identifier(source.alias_or_name)}"
        usable = []
        for condition in (part.sql(self.dialect, unsupported_level=None) for part in queries.conditions(select)):
            with contextlib.suppress(QueryFailed):
                self.catalog.select(f"SELECT 1 FROM {named} WHERE {condition} LIMIT 0")
                usable.append(f"({condition})")
        if not usable and (select.args.get("where") or select.args.get("joins")):
            return None
        columns = ", ".join(map(identifier, self._columns(table)))
        return f"SELECT {columns} FROM {named} WHERE {' AND '.join(usable) or 'TRUE'} LIMIT {MAX_TABLE_ROWS + 1}"

    def _query(self, table: DatabaseTable, condition: str, limit: int = MAX_TABLE_ROWS + 1) -> str:
        columns = ", ".join(map(identifier, self._columns(table)))
        return f"SELECT {columns} FROM {table.name} WHERE {condition} LIMIT {limit}"

    def _fetch(
        self, table: DatabaseTable, tries: list[str], last_resort: Callable[[], str | None] = lambda: None
    ) -> None:
        if tries[0] in self._asked:
            return
        self._asked.add(tries[0])
        columns, kept = self._columns(table), self.rows[table]
        attempts: list[str | Callable[[], str | None]] = [*tries, last_resort]
        for attempt in attempts:
            with contextlib.suppress(QueryFailed):
                if sql := attempt if isinstance(attempt, str) else attempt():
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

    def _fetch_by(
        self, table: DatabaseTable, columns: list[str], keys: Iterable[Iterable[Tree]], limit: int = MAX_TABLE_ROWS + 1
    ) -> None:
        written = (", ".join(literal(value, self.dialect) for value in key) for key in keys)
        listed = [f"({key})" if len(columns) > 1 else key for key in dict.fromkeys(written)]
        # SQLite compares rows of values only with a query.
        opening = "VALUES " if len(columns) > 1 and self.dialect == "sqlite" else ""
        for start in range(0, len(listed), _KEYS_A_QUERY):
            some = ", ".join(listed[start : start + _KEYS_A_QUERY])
            condition = f"({', '.join(map(identifier, columns))}) IN ({opening}{some})"
            self._fetch(table, [self._query(table, condition, limit)])

    def _note_seen(self, select: Any, result: TableRow) -> bool:
        """Whether the key of each row of the result is now known."""
        if not queries.clause(select, exp.From) or select.args.get("group"):
            return False
        sources, identified = queries.sources(select), False
        for source in sources:
            table = self._table(source)
            if table is None or not table.primary_key or table in self._updated:
                continue

            def own(node: Any, table: DatabaseTable = table, alias: str = source.alias_or_name) -> str | None:
                mine = isinstance(node, exp.Column) and (node.table == alias or (not node.table and len(sources) == 1))
                return table.column(node.name) if mine else None

            layout = [own(node.unalias()) for node in select.expressions]
            if any(node.is_star for node in select.expressions):
                whole = len(sources) == len(select.expressions) == 1 and not select.args.get("joins")
                layout = [table.column(name) for name in result.get("columns", ()) if whole]
            equal = {
                name: value[0]
                for part in queries.conditions(select)
                if isinstance(part, exp.EQ) and (name := own(part.this))
                if (value := queries.value_of(part.expression))
            }
            fixed = {name: equal[name] for name in table.primary_key if name in equal}
            found = cells(result)
            if len(found) == len(sources) == 1 and any(layout) and not {*table.primary_key} <= {*layout, *fixed}:
                fixed = self._only_match(table, select, source) or fixed
            self._read_from.add(table)
            identified = "rows" in result and (bool(found) or len(sources) == 1)
            for values in found:
                row = {name: value for name, value in zip(layout, values, strict=False) if name}
                row = fixed | {name: value for name, value in row.items() if tag_of(value) in (None, "bytes")}
                if all(row.get(name) is not None for name in table.primary_key):
                    seen, key = self._seen.setdefault(table, {}), _key(row, table.primary_key)
                    seen[key] = self._before_upserts(table, key, row) | seen.get(key, {})
                else:
                    identified = False
        return identified

    def _before_upserts(self, table: DatabaseTable, key: tuple[str, ...], row: TableRow) -> TableRow:
        added = self._added.get((table, key), {})
        return row | {name: row[name] - step for name, step in added.items() if type(row.get(name)) is int}

    def _only_match(self, table: DatabaseTable, select: Any, source: Any) -> TableRow | None:
        """The key of a row that was read without it, if its conditions still pick out one row."""
        whole = select.copy()
        whole.set("limit", None)
        query = queries.row_queries(whole, whole, source, table.primary_key, self.dialect, 2)[0]
        with contextlib.suppress(QueryFailed):
            if len(found := self.catalog.select(query)) == 1:
                return dict(zip(table.primary_key, found[0], strict=True))
        return None

    def _note_update(self, update: Any, result: TableRow) -> None:
        """Works back to what the rows held: from the conditions, and from what `SET n = n + 1` returned."""
        select, returning = next(queries.selects(update)), queries.clause(update, exp.Returning)
        assigned = {part.this.name: part.expression for part in update.expressions if isinstance(part, exp.EQ)}
        returned = [node.unalias() for node in returning.expressions] if returning else []
        names = (
            result.get("columns", [])
            if any(node.is_star for node in returned)
            else [node.name if isinstance(node, exp.Column) else "" for node in returned]
        )
        if len(queries.sources(select)) > 1 or len(assigned) < len(update.expressions):
            return
        before = {
            part.this.name: value[0]
            for part in queries.conditions(select) + queries.conditions_of_pick(select)
            if isinstance(part, exp.EQ) and isinstance(part.this, exp.Column) and part.this.name in assigned
            if (value := queries.value_of(part.expression))
        }
        if not returning and result.get("rowcount") != 1:
            return
        for values in cells(result) if returning else [[]]:
            row = {}
            for name, value in zip(names, values, strict=False):
                if name and name not in assigned:
                    row[name] = value
                elif name and type(value) is int and (step := queries.increment(name, assigned[name])) is not None:
                    row[name] = value - step
            row |= before
            select.set("expressions", [exp.column(name) for name in row])
            if result.get("rowcount") == 1 or {*row} >= {*getattr(self._table(update.this), "primary_key", ())}:
                self._note_seen(select, {"columns": list(row), "rows": [row]})

    def _note_delete(self, delete: Any, table: DatabaseTable, result: TableRow | None) -> None:
        if result is None:  # A row that refers to one of these may have stood in its way.
            for child in self.rows:
                for key in child.foreign_keys:
                    if self.catalog.find(key["table"]) is table:
                        references = table.referred_to(key)
                        keys = [[row.get(name) for name in references] for row in self.rows[table].values()]
                        self._fetch_by(child, key["columns"], keys, limit=1)
        elif (returning := queries.clause(delete, exp.Returning)) and not result.get("binary"):
            select = next(queries.selects(delete))
            select.set("expressions", [node.copy() for node in returning.expressions])
            self._note_seen(select, result)

    def _note_insert(self, insert: Any, result: TableRow | None) -> None:
        listed = isinstance(insert.this, exp.Schema)
        table = self._table(insert.this.this if listed else insert.this)
        if table is None or table.view:
            return
        self._read_from.add(table)
        names = [table.column(node.name) or "" for node in insert.this.expressions] if listed else table.names
        given = insert.expression.expressions if isinstance(insert.expression, exp.Values) else []
        rows = [
            {n: value[0] for n, node in zip(names, row.expressions, strict=False) if (value := queries.value_of(node))}
            for row in given
        ]
        self._fetch_parents(table, rows)
        if result is None or queries.may_have_met_a_row(insert, result.get("rowcount") == len(rows)):
            for key in filter(None, (table.primary_key, *table.unique_keys)):
                self._fetch_by(table, key, ([row[name] for name in key] for row in rows if row.keys() >= {*key}))
            for row in rows if result else ():
                self._note_upsert(insert, table, row, result.get("rows", []) if result and len(rows) == 1 else [])
            return
        returned = [row for row in result.get("rows", ()) if table.primary_key and row.keys() >= {*table.primary_key}]
        if table.serial and result.get("lastrowid") and len(rows) == 1:
            returned = [{table.serial: result["lastrowid"]}]
        numbered = [row[table.serial] for row in returned if table.serial and isinstance(row.get(table.serial), int)]
        if numbered and table not in self.first_inserted:
            self.first_inserted[table] = min(numbered)
        keyed = returned or [row for row in rows if table.primary_key and row.keys() >= {*table.primary_key}]
        keys = [{name: row[name] for name in table.primary_key} for row in keyed]
        seen = self._seen.get(table, {})
        new = [row for row in keys or rows if row and _key(row, table.primary_key) not in seen]
        self._inserted.setdefault(table, []).extend(new)

    def _note_upsert(self, insert: Any, table: DatabaseTable, given: TableRow, returned: list[TableRow]) -> None:
        """Works back from `DO UPDATE SET n = n + 1`, by what it returned or by what the run next sees of the row."""
        keys = [key for key in (table.primary_key, *table.unique_keys) if key and given.keys() >= {*key}]
        met = [own for own, row in self.rows[table].items() if any(_key(row, it) == _key(given, it) for it in keys)]
        if keys and not met:  # It made the row, and was rolled back.
            self._inserted.setdefault(table, []).append({name: given[name] for name in keys[0]})
        for key in met[:1] if table.primary_key else ():
            added = self._added.setdefault((table, key), {})
            for name, step in queries.upsert_increments(insert, given).items():
                added[name] = added.get(name, 0) + step
            counters = {name: value for row in returned for name, value in row.items() if name in added}
            if counters:
                seen, own = self._seen.setdefault(table, {}), self.rows[table][key]
                identity = {name: own[name] for name in table.primary_key}
                seen[key] = identity | self._before_upserts(table, key, counters) | seen.get(key, {})

    def _fetch_parents(self, table: DatabaseTable, rows: list[TableRow]) -> None:
        for key in table.foreign_keys:
            if (parent := self.catalog.find(key["table"])) in self.rows and parent:
                references = parent.referred_to(key)
                have = {_key(row, references) for row in self.rows[parent].values()}
                wanted = ([row.get(name) for name in key["columns"]] for row in rows)
                missing = [values for values in wanted if None not in values and tuple(map(str, values)) not in have]
                self._fetch_by(parent, references, missing)

    def finish(self, *, rewind: bool = True) -> None:
        for table in filter(None, map(self.catalog.find, _READ_AT_START)):
            if table in self.rows:
                self._fetch(table, [self._query(table, "TRUE")])
        for table, seen in self._seen.items():
            kept = self.rows[table]
            moved = [row for key, row in seen.items() if key not in kept]
            self._fetch_by(table, table.primary_key, ([row[name] for name in table.primary_key] for row in moved))
            for key, row in seen.items() if rewind else ():
                if key in kept or row.keys() >= {*table.names}:
                    kept[key] = kept.get(key, {}) | row
                elif table not in self._inserted and len(kept) < MAX_TABLE_ROWS:
                    gap = f"a row that was read from {table.name} has been deleted since"
                    if row.keys() >= table.required:
                        kept[key], gap = row, f"{gap}, so the columns that the run did not see are NULL"
                    self.gaps.append(gap)
        counts: dict[DatabaseTable, int] = {}
        while grown := [table for table, rows in self.rows.items() if len(rows) != counts.get(table, 0)]:
            for table in grown:
                done, counts[table] = counts.get(table, 0), len(self.rows[table])
                self._fetch_parents(table, list(self.rows[table].values())[done:])
        for table, inserted in self._inserted.items() if rewind else ():
            for columns in {tuple(row) for row in inserted}:
                made = {_key(row, columns) for row in inserted if tuple(row) == columns}
                self.rows[table] = {key: row for key, row in self.rows[table].items() if _key(row, columns) not in made}
        for table, number in self.first_inserted.items() if self.dialect == "sqlite" else ():
            self._hold_place(table, number - 1)

    def _hold_place(self, table: DatabaseTable, number: int) -> None:
        """SQLite numbers a new row after the last. That row is somebody else's, so a blank one stands for it."""
        if (str(number),) in self.rows[table]:
            return
        with contextlib.suppress(QueryFailed):
            for values in self.catalog.select(self._query(table, f"rowid = {number}")):
                row = dict(zip(self._columns(table), values, strict=True))
                blank = {name: _blank(value, number) for name, value in row.items()}
                self.rows[table][str(number),] = blank | dict.fromkeys(table.primary_key, number)

    def unread(self) -> list[str]:
        """The tables that have rows, of which the run asked for none."""
        names = []
        for table in (table for table, rows in self.rows.items() if not rows and table not in self._read_from):
            with contextlib.suppress(QueryFailed):
                if not self.catalog.select(f"SELECT 1 FROM {table.name} LIMIT 1"):
                    continue
            names.append(table.name)
        return names
