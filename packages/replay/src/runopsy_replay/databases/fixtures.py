"""Fixtures: a database's schema and the rows that a run read from it, as plain data."""

import contextlib
import importlib.util
import logging
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from runopsy_adapter import calls
from runopsy_core.records import About
from runopsy_core.redaction import PLACEHOLDER, Redactor, from_environment
from runopsy_core.store import Run
from runopsy_core.trees import Tree, tag_of
from runopsy_replay.databases.catalog import Catalog, Fixture, QueryFailed, Row, Table, TableRows

FIXTURE_VERSION = 1
_ABOUT_ROWS = ("SELECT", "INSERT", "UPDATE", "DELETE", "REPLACE")


class Made(NamedTuple):
    """A statement that was made."""

    name: str
    about: About
    args: Tree
    result: Tree
    """None if it failed."""


def collect_fixtures(run: Run, redactor: Redactor) -> tuple[list[Fixture], list[str]]:
    """A fixture for each database of the run that can be reached now, and a sentence for each thing missing."""
    made = [
        Made(step.name, step.about or {}, from_environment(step.args_tree), step.result_tree if ok else None)
        for step in run.steps
        if step.kind == "sql" and ((ok := step.status == "ok") or step.status == "error")
    ]
    return fixtures_of(made, redactor)


def fixtures_of(statements: Iterable[Made], redactor: Redactor) -> tuple[list[Fixture], list[str]]:
    by_database: dict[tuple[str, str], list[Made]] = {}
    for made in statements:
        if made.about.get("database") and isinstance(made.args, dict) and not tag_of(made.args):
            by_database.setdefault((made.about["dialect"], made.about["database"]), []).append(made)
    fixtures, gaps = [], []
    for (dialect, label), own in by_database.items():
        name = label.rpartition("/")[2]
        try:
            with calls.unrecorded(), _quiet_parser(), contextlib.closing(_open(dialect, label)) as catalog:
                fixtures.append(_collect(catalog, name, own, redactor))
            gaps += fixtures[-1]["gaps"]
        except QueryFailed as error:
            gaps.append(f"the database {name} could not be read ({redactor.text(str(error))}), so no rows are kept")
    return fixtures, gaps


@contextlib.contextmanager
def _quiet_parser() -> Iterator[None]:
    """sqlglot logs the text of what it cannot parse, and by now that holds the parameters."""

    def drop(_: logging.LogRecord) -> bool:
        return False

    logging.getLogger("sqlglot").addFilter(drop)
    try:
        yield
    finally:
        logging.getLogger("sqlglot").removeFilter(drop)


def _open(dialect: str, label: str) -> Catalog:
    from runopsy_replay.databases.postgres_catalog import PostgresCatalog
    from runopsy_replay.databases.sqlite_catalog import SqliteCatalog

    if dialect == "postgres" and importlib.util.find_spec("psycopg") is None:
        raise QueryFailed("psycopg is missing: run `pip install '.[postgres]'` in a clone of runopsy-replay")
    return PostgresCatalog(label) if dialect == "postgres" else SqliteCatalog(label)


def _collect(catalog: Catalog, name: str, statements: list[Made], redactor: Redactor) -> Fixture:
    from runopsy_replay.databases.collector import Collector

    collector, setting = Collector(catalog), None
    for made in statements:
        if not made.name.startswith(_ABOUT_ROWS):
            continue
        try:
            if made.about.get("setting") != setting:
                catalog.use(setting := made.about.get("setting"))
            result = {} if tag_of(made.result) else made.result
            for params in made.args.get("many", [made.args.get("params")]):
                collector.take(made.args["sql"], params, result)
        except QueryFailed as error:
            collector.gaps.append(f"the rows behind {made.name} are not kept: {redactor.text(str(error))}")
    collector.finish()
    tables: list[TableRows] = [
        {
            "name": table.name,
            "columns": table.columns,
            "primary_key": table.primary_key,
            "foreign_keys": table.foreign_keys,
            "serial": table.serial,
            "next_serial": collector.first_inserted.get(table),
            "rows": _redacted(table, rows.values(), redactor),
        }
        for table, rows in collector.rows.items()
        if rows or table in collector.first_inserted
    ]
    return {
        "fixture_version": FIXTURE_VERSION,
        "dialect": catalog.dialect,
        "database": name,
        "settings": catalog.settings,
        "schema": redactor.tree(catalog.schema),
        "after_rows": redactor.tree(catalog.after_rows),
        "tables": tables,
        "unread": collector.unread(),
        "gaps": list(dict.fromkeys(collector.gaps)),
    }


def _redacted(table: Table, rows: Iterable[Row], redactor: Redactor) -> list[Row]:
    """The first secret read from a column still matches its placeholder in the request. The others are numbered."""
    kept = [{name: row.get(name) for name in table.names} for row in rows]
    for column in table.columns:
        name, numbers = column["name"], dict[str, int]()
        if column["keep"] or any(word in column["type"].lower() for word in ("uuid", "numeric")):
            continue
        for row in kept:
            value = row[name]
            hidden = isinstance(value, str) and redactor.hides_field(name, value)
            row[name] = PLACEHOLDER if hidden else redactor.tree(value)
            if row[name] == PLACEHOLDER and (number := numbers.setdefault(str(value), len(numbers))):
                row[name] = f"[REDACTED:{number}]"
    return kept
