"""A Postgres database's schema and rows, read-only."""

import os

from runopsy_adapter.objects.arguments import Keywords
from runopsy_adapter.recording.recorder import Recorder
from runopsy_adapter.seams.sql import postgres_values
from runopsy_adapter.seams.sql.postgres_statement import logins
from runopsy_adapter.seams.sql.results import cells
from runopsy_core.values.trees import Tree
from runopsy_replay.databases.catalog import OWN_SCHEMA, DatabaseTable, QueryFailed, first_line, identifier, literal

_NOT_OF_EXTENSION = "NOT EXISTS (SELECT FROM pg_depend WHERE objid = {} AND deptype = 'e')"
_RELATIONS = f"""
SELECT c.oid, c.oid::regclass::text, CASE WHEN c.relkind = 'v' THEN pg_get_viewdef(c.oid) END
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition AND {OWN_SCHEMA}
  AND {_NOT_OF_EXTENSION.format("c.oid")} ORDER BY c.oid"""
_COLUMNS = """
SELECT a.attrelid, a.attname,
  CASE WHEN t.typtype = 'd' THEN format_type(t.typbasetype, t.typtypmod) ELSE format_type(t.oid, a.atttypmod) END,
  coalesce(e.typcategory, t.typcategory) IN ('B', 'D', 'E', 'G', 'R', 'T', 'V'),
  a.attnotnull, a.attidentity <> '', a.attgenerated <> '', pg_get_expr(d.adbin, d.adrelid)
FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_type e ON e.typarray = t.oid
LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
WHERE a.attnum > 0 AND NOT a.attisdropped AND a.attrelid = ANY ({}) ORDER BY a.attrelid, a.attnum"""
_NAMES = """(SELECT jsonb_agg(attname ORDER BY place) FROM unnest({}) WITH ORDINALITY k (number, place)
  JOIN pg_attribute ON attrelid = {} AND attnum = number)"""
_CONSTRAINTS = f"""
SELECT conrelid, conname, contype, pg_get_constraintdef(oid), confrelid::regclass::text,
  {_NAMES.format("conkey", "conrelid")}, {_NAMES.format("confkey", "confrelid")}
FROM pg_constraint WHERE contype IN ('p', 'u', 'f', 'c', 'x') ORDER BY contype = 'f', oid"""
_UNIQUE_INDEXES = f"""
SELECT indrelid, pg_get_indexdef(indexrelid), {_NAMES.format("indkey::int2[]", "indrelid")} FROM pg_index
WHERE indisunique AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid AND contype <> 'f')"""
_BEFORE_TABLES = f"""
SELECT 1, format('CREATE SCHEMA IF NOT EXISTS %I', nspname) FROM pg_namespace n WHERE {OWN_SCHEMA}
UNION ALL SELECT 2, format('CREATE EXTENSION IF NOT EXISTS %I', extname) FROM pg_extension WHERE extname <> 'plpgsql'
UNION ALL SELECT 3, format('CREATE TYPE %s AS ENUM (%s)', enumtypid::regtype,
  string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder)) FROM pg_enum GROUP BY enumtypid
UNION ALL SELECT 3 + c.oid::bigint, format('CREATE TYPE %s AS (%s)', c.reltype::regtype,
  string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum))
  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_attribute ON attrelid = c.oid
  WHERE relkind = 'c' AND NOT attisdropped AND {OWN_SCHEMA} AND {_NOT_OF_EXTENSION.format("c.reltype")}
  GROUP BY c.oid, c.reltype
UNION ALL SELECT 3, format('CREATE SEQUENCE %I.%I INCREMENT %s START %s', schemaname, sequencename, increment_by,
  coalesce(last_value, start_value)) FROM pg_sequences
  WHERE schemaname !~ '^pg_' AND (schemaname, sequencename) NOT IN (
    SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    JOIN pg_depend ON objid = c.oid AND classid = 'pg_class'::regclass AND deptype IN ('a', 'i', 'e'))
ORDER BY 1, 2"""


def _login(label: str) -> Keywords:
    """As this process connected; otherwise with a password from a URL in the environment, or as libpq finds one."""
    from psycopg.conninfo import conninfo_to_dict

    if label in logins:
        return dict(logins[label])
    login = conninfo_to_dict(label)
    for value in os.environ.values():
        scheme, _, rest = value.partition("://")
        if scheme.startswith("postgres") and rest:
            other = conninfo_to_dict(f"postgresql://{rest}")
            if all(other.get(key) == login.get(key) for key in ("user", "host", "dbname")):
                return {**other, **login}
    return dict(login)


class PostgresCatalog:
    dialect, row_id = "postgres", "ctid"

    def __init__(self, label: str) -> None:
        import psycopg

        try:
            login = {**_login(label), "connect_timeout": 5, "client_encoding": "UTF8"}
            self._connection = psycopg.connect(psycopg.conninfo.make_conninfo(**login), autocommit=True)
        except psycopg.Error as error:
            raise QueryFailed(first_line(error)) from None
        self.select("SET default_transaction_read_only = on; SET statement_timeout = '5s'")
        self.settings = {name: self.select(f"SHOW {name}")[0][0] for name in ("TimeZone", "search_path")}
        self.select("SET search_path = ''")  # So that every name below comes with its schema.
        self.schema: list[str] = [sql for _, sql in self.select(_BEFORE_TABLES)]
        self.after_rows: list[str] = []
        self._by_oid = {oid: DatabaseTable(name, view=view) for oid, name, view in self.select(_RELATIONS)}
        stored = {oid: table for oid, table in self._by_oid.items() if table.view is None}
        self.tables = list(stored.values())
        self._read_columns(stored)
        self._read_keys(stored)
        self.after_rows += [f"CREATE VIEW {it.name} AS {it.view}" for it in self._by_oid.values() if it.view]
        self.use(None)

    def _read_columns(self, tables: dict[int, DatabaseTable]) -> None:
        definitions: dict[int, list[str]] = {oid: [] for oid in tables}
        listing = _COLUMNS.format(f"ARRAY{list(tables)}::oid[]")
        for oid, name, kind, keep, required, identity, generated, default in self.select(listing):
            table, definition = tables[oid], f"{identifier(name)} {kind}"
            if required:
                definition += " NOT NULL"
            if generated:
                definitions[oid].append(f"{definition} GENERATED ALWAYS AS ({default}) STORED")
                continue
            if identity or ((default or "").startswith("nextval(") and kind.endswith(("int", "integer"))):
                definition += " GENERATED BY DEFAULT AS IDENTITY"
                table.serial = table.serial or name
            elif default:
                self.after_rows.append(f"ALTER TABLE {table.name} ALTER {identifier(name)} SET DEFAULT {default}")
            definitions[oid].append(definition)
            table.required |= {name} if required else set()
            table.columns.append({"name": name, "type": kind, "keep": keep})
        self.schema += [f"CREATE TABLE {tables[oid].name} ({', '.join(parts)})" for oid, parts in definitions.items()]

    def _read_keys(self, tables: dict[int, DatabaseTable]) -> None:
        for oid, sql, columns in self.select(_UNIQUE_INDEXES):
            if oid in tables:
                self.after_rows.append(sql)
                tables[oid].unique_keys += [columns] if columns else []
        for oid, name, kind, definition, parent, columns, references in self.select(_CONSTRAINTS):
            if (table := tables.get(oid)) is None:
                continue
            if kind == "p":
                table.primary_key = columns
            elif kind == "u":
                table.unique_keys.append(columns)
            elif kind == "f":
                table.foreign_keys.append({"columns": columns, "table": parent, "references": references})
            # Rows are a sample, under pseudonyms, so only what the program writes is held to these.
            suffix = " NOT VALID" if kind in "fc" and not definition.endswith("NOT VALID") else ""
            self.after_rows.append(f"ALTER TABLE {table.name} ADD CONSTRAINT {identifier(name)} {definition}{suffix}")

    def find(self, name: str) -> DatabaseTable | None:
        return self._by_oid.get(self.select(f"SELECT to_regclass({literal(name, 'postgres')})::oid")[0][0])

    def select(self, sql: str) -> list[list[Tree]]:
        import psycopg

        try:
            result = self._connection.execute(sql.encode()).pgresult
        except psycopg.Error as error:
            raise QueryFailed(first_line(error)) from None
        return cells(postgres_values.result_tree([result], self._connection.pgconn, Recorder.max_rows))

    def use(self, setting: str | None) -> None:
        self.select(setting.replace(" LOCAL ", " ").replace(" local ", " ") if setting else "RESET search_path")

    def close(self) -> None:
        self._connection.close()
