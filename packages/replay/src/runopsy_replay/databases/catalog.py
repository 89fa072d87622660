"""What the collector needs to know of a live database, whichever kind it is."""

from dataclasses import dataclass, field
from typing import Annotated, Protocol, Required

from pydantic import Field
from typing_extensions import TypedDict

from runopsy_adapter.seams.sql.postgres_values import cell_bytes
from runopsy_core.values.trees import Tree, tag_of

TableRow = dict[str, Tree]
_TABLE_NAME = r'^([\w$]+|"([^"]|"")+")(\.([\w$]+|"([^"]|"")+"))?$'

OWN_SCHEMA = "n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'"
"""In a Postgres query: whether the namespace `n` is the user's."""


class Column(TypedDict):
    name: str
    type: str
    keep: bool
    """Whether a pseudonym would not load into it."""


class ForeignKey(TypedDict):
    columns: list[str]
    table: str
    references: list[str]


class TableRows(TypedDict, total=False):
    name: Required[Annotated[str, Field(pattern=_TABLE_NAME)]]
    columns: list[Column]
    primary_key: list[str]
    foreign_keys: list[ForeignKey]
    serial: str | None
    next_serial: int | None
    rows: Required[list[TableRow]]


class Fixture(TypedDict):
    """A database's schema, and the rows that a run read from it. Bundles carry it, so its format is public.

    `settings` has the time zone and the search path. `schema` runs before the rows are loaded and `after_rows` after
    them, and neither may hold anything but CREATE and ALTER TABLE. `unread` names the tables that have rows, of which
    the run asked for none. `gaps` says what could not be kept.
    """

    fixture_version: int
    dialect: Annotated[str, Field(pattern="^(sqlite|postgres)$")]
    database: str
    settings: dict[str, str]
    schema: list[str]
    after_rows: list[str]
    tables: list[TableRows]
    unread: list[str]
    gaps: list[str]


class QueryFailed(Exception):
    pass


@dataclass(eq=False)
class DatabaseTable:
    name: str
    """As SQL spells it."""
    columns: list[Column] = field(default_factory=list)
    primary_key: list[str] = field(default_factory=list)
    foreign_keys: list[ForeignKey] = field(default_factory=list)
    unique_keys: list[list[str]] = field(default_factory=list)
    required: set[str] = field(default_factory=set)
    """The columns that take no NULL."""
    view: str | None = None
    """The query, if this is a view."""
    serial: str | None = None
    """The column that the database numbers."""

    @property
    def names(self) -> list[str]:
        return [column["name"] for column in self.columns]

    def referred_to(self, key: ForeignKey) -> list[str]:
        """The columns of this table that another's foreign key names."""
        return [self.column(name) or name for name in key["references"]] or self.primary_key

    def column(self, name: str) -> str | None:
        return name if name in self.names else next((own for own in self.names if own.lower() == name.lower()), None)


class Catalog(Protocol):
    dialect: str
    row_id: str
    """Tells apart the rows of a table that has no primary key."""
    tables: list[DatabaseTable]
    schema: list[str]
    after_rows: list[str]
    settings: dict[str, str]

    def find(self, name: str) -> DatabaseTable | None: ...
    def select(self, sql: str) -> list[list[Tree]]: ...
    def use(self, setting: str | None) -> None:
        """Resolve names as a connection did that had made this setting."""

    def close(self) -> None: ...


def first_line(error: Exception) -> str:
    """A database's later lines quote the statement, and with it the rows."""
    return str(error).partition("\n")[0]


def identifier(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def literal(value: Tree, dialect: str) -> str:
    if value is None or isinstance(value, int | float):
        return "NULL" if value is None else str(value)
    if tag_of(value) == "bytes" and dialect == "sqlite":
        return f"x'{(cell_bytes(value, binary=True) or b'').hex()}'"
    return "'{}'".format((cell_bytes(value) or b"").decode().replace("'", "''"))
