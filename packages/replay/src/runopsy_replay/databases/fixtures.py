"""Fixtures: a database's schema and the rows that a run read from it, as plain data."""

import contextlib
import importlib.util
import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from runopsy_adapter import calls
from runopsy_adapter.seams.sql import unnumbered
from runopsy_core.errors import needs_extra
from runopsy_core.files.snapshots import read_delta
from runopsy_core.run.records import About
from runopsy_core.secrets.redaction import PLACEHOLDER, Redactor, from_environment
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import Tree, tag_of
from runopsy_replay.databases.catalog import Catalog, DatabaseTable, Fixture, QueryFailed, TableRow, TableRows

FIXTURE_VERSION = 1
_ABOUT_ROWS = ("SELECT", "INSERT", "UPDATE", "DELETE", "REPLACE")


class Made(NamedTuple):
    """A statement that was made."""

    name: str
    about: About
    args: Tree
    result: Tree
    """None if it failed."""
    is_step: bool = True


def statements_of(run: Run) -> list[Made]:
    """In the order made, with those that took no number."""
    placed = [
        (step.index, Made(step.name, step.about or {}, step.args_tree, step.result_tree if ok else None))
        for step in run.steps
        if step.kind == "sql" and ((ok := step.status == "ok") or step.status == "error")
    ]
    noted = (read for read in run.values if read.caller == unnumbered.CALLER and not tag_of(read.value))
    placed += [(int(read.place.partition("/")[0]), Made(**read.value, is_step=False)) for read in noted]
    return [made._replace(args=from_environment(made.args)) for _, made in sorted(placed, key=lambda pair: pair[0])]


def _first_contents(run: Run) -> dict[str, str]:
    """The digest of each file of the workspace as the run found it, by its full path."""
    found: dict[str, str] = {}
    for point in (point for point in run.checkpoints if point.is_initial):
        entries = read_delta(run.blobs, point.ref).items()
        found |= {f"{run.header.workspace}/{path}": entry[2] for path, entry in entries if entry and entry[0] in "fr"}
    return found


def collect_fixtures(run: Run, redactor: Redactor) -> tuple[list[Fixture], list[str]]:
    """A fixture for each database of the run that can be reached now, and a sentence for each thing missing."""
    made = statements_of(run)
    stepped = {it.about.get("database") for it in made if it.is_step}
    by_library = {it.about.get("database", "") for it in made if not it.is_step}
    inside = {path for path in by_library if run.checkpoints and path.startswith(f"{run.header.workspace}/")}
    # A library's file in the workspace travels as a file. One that the program uses too has moved on since.
    made = [it for it in made if it.about.get("database") not in inside - stepped]
    first = _first_contents(run) if inside & stepped else {}
    contents = {path: run.blobs.get(first[path]) for path in inside & first.keys()}
    return fixtures_of(made, redactor, {path: content for path, content in contents.items() if content})


def fixtures_of(
    statements: Iterable[Made], redactor: Redactor, contents: Mapping[str, bytes] | None = None
) -> tuple[list[Fixture], list[str]]:
    """`contents` stand in for SQLite files, by path."""
    by_database: dict[tuple[str, str], list[Made]] = {}
    for made in statements:
        if made.about.get("database") and isinstance(made.args, dict) and not tag_of(made.args):
            by_database.setdefault((made.about["dialect"], made.about["database"]), []).append(made)
    fixtures, gaps = [], []
    for (dialect, label), own in by_database.items():
        name = label.rpartition("/")[2]
        try:
            with calls.unrecorded(), contextlib.closing(_open(dialect, label, (contents or {}).get(label))) as catalog:
                fixtures.append(collect(catalog, name, own, redactor))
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


def _open(dialect: str, label: str, content: bytes | None) -> Catalog:
    from runopsy_replay.databases.postgres_catalog import PostgresCatalog
    from runopsy_replay.databases.sqlite_catalog import SqliteCatalog

    if dialect == "postgres" and importlib.util.find_spec("psycopg") is None:
        raise QueryFailed(needs_extra("Reading Postgres", "postgres").removesuffix("."))
    return PostgresCatalog(label) if dialect == "postgres" else SqliteCatalog(content or label)


@_quiet_parser()
def collect(
    catalog: Catalog, name: str, statements: Iterable[Made], redactor: Redactor | None, *, rewind: bool = True
) -> Fixture:
    """With `rewind`, the rows are put back as they were before the statements. With no redactor, they are as read."""
    from runopsy_replay.databases.collector import Collector

    collector, setting = Collector(catalog), None
    for made in statements:
        if not made.name.startswith(_ABOUT_ROWS) or not isinstance(made.args, dict) or tag_of(made.args):
            continue
        try:
            if made.about.get("setting") != setting:
                catalog.use(setting := made.about.get("setting"))
            result = {} if tag_of(made.result) else made.result
            many = made.args.get("many", [made.args.get("params")])
            if result and len(many) > 1:  # One count stands for them all.
                result = {**result, "rowcount": 1 if result.get("rowcount") == len(many) else -1}
            for params in many:
                collector.take(made.args["sql"], params, result)
        except QueryFailed as error:
            cause = redactor.text(str(error)) if redactor else error
            collector.gaps.append(f"the rows behind {made.name} are not kept: {cause}")
    collector.finish(rewind=rewind)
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
        "schema": redactor.tree(catalog.schema) if redactor else catalog.schema,
        "after_rows": redactor.tree(catalog.after_rows) if redactor else catalog.after_rows,
        "tables": tables,
        "unread": collector.unread(),
        "gaps": list(dict.fromkeys(collector.gaps)),
    }


def _redacted(table: DatabaseTable, rows: Iterable[TableRow], redactor: Redactor | None) -> list[TableRow]:
    """The first secret read from a column still matches its placeholder in the request. The others are numbered."""
    kept = [{name: row.get(name) for name in table.names} for row in rows]
    if redactor is None:
        return kept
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
