"""Scratch databases for a repro, and the routing of a replay's SQL to them."""

import base64
import contextlib
import importlib.util
from collections.abc import Iterator, Sequence
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.objects.arguments import Keywords
from runopsy_core.errors import RunopsyError, needs_extra
from runopsy_core.run.records import Event
from runopsy_replay.databases.catalog import OWN_SCHEMA, Fixture, first_line
from runopsy_replay.forks.owner.connections import offline_error
from runopsy_replay.forks.owner.desk import Services
from runopsy_replay.forks.protocol import ScratchDatabases

_NOT_OF_EXTENSION = "NOT EXISTS (SELECT FROM pg_depend WHERE objid = o.oid AND deptype = 'e')"
_CONTENTS = f"""
SELECT CASE relkind WHEN 'v' THEN 'VIEW ' WHEN 'm' THEN 'MATERIALIZED VIEW ' WHEN 'S' THEN 'SEQUENCE ' ELSE 'TABLE ' END
  || 'IF EXISTS ' || o.oid::regclass FROM pg_class o JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relkind IN ('r', 'p', 'v', 'm', 'S') AND {OWN_SCHEMA} AND {_NOT_OF_EXTENSION}
UNION ALL SELECT 'TYPE IF EXISTS ' || o.oid::regtype FROM pg_type o JOIN pg_namespace n ON n.oid = typnamespace
  WHERE (typtype = 'e' OR typrelid IN (SELECT oid FROM pg_class WHERE relkind = 'c'))
  AND {OWN_SCHEMA} AND {_NOT_OF_EXTENSION}
UNION ALL SELECT format('SCHEMA IF EXISTS %I', nspname) FROM pg_namespace n WHERE {OWN_SCHEMA}
UNION ALL SELECT format('EXTENSION IF EXISTS %I', extname) FROM pg_extension"""


def _options(fixture: Fixture) -> list[str]:
    settings = {name: fixture["settings"].get(name) for name in ("TimeZone", "search_path")}
    return [f"-c{name}=" + value.replace(" ", "") for name, value in settings.items() if value]


class Scratch(contextlib.ExitStack):
    """`url` names an empty Postgres database, which is left empty. Without one, a server is started when needed."""

    def __init__(self, url: str | None = None) -> None:
        super().__init__()
        self._url = url
        self._login: Keywords = {}
        self._admin: Any = None

    @contextlib.contextmanager
    def loaded(self, fixtures: Sequence[Fixture]) -> Iterator[tuple[ScratchDatabases, Services]]:
        """Fresh rows for one replay."""
        from runopsy_replay.databases import loading
        from runopsy_replay.forks.owner.sql_service import sessions

        checked = [loading.checked_fixture(fixture) for fixture in fixtures]
        postgres = [fixture for fixture in checked if fixture["dialect"] == "postgres"]
        with contextlib.ExitStack() as stack:
            with calls.unrecorded():
                files = {it["database"]: loading.sqlite_image(it) for it in checked if it["dialect"] == "sqlite"}
                if postgres:
                    stack.callback(self._empty, self._connect())
                for fixture in postgres:
                    loading.load_postgres(self._admin, fixture)
            options = _options(postgres[0]) if postgres else []
            serving = sessions(lambda request: self._locate(request["dialect"], options))
            images = {name: base64.b64encode(image).decode() for name, image in files.items()}
            unread = [name for fixture in checked for name in fixture["unread"]]
            databases = ScratchDatabases(postgres=bool(postgres), sqlite=images, unread=unread)
            yield databases, {"sql": lambda source, spec: serving} if postgres else {}

    def mismatch(self, fixtures: Sequence[Fixture], steps: Sequence[Event], moment: float) -> str | None:
        """How the first of the recorded `steps` differs that these rows do not answer as it was answered."""
        from runopsy_replay.databases import fidelity, loading

        with self.loaded(fixtures), calls.unrecorded():
            for fixture in map(loading.checked_fixture, fixtures):
                own = [
                    it
                    for it in steps
                    if (it["m"]["dialect"], it["m"]["database"]) == (fixture["dialect"], fixture["database"])
                ]
                login = self._locate("postgres", _options(fixture))
                if found := fidelity.mismatch(fixture, login, own, moment):
                    return found
        return None

    def _locate(self, dialect: str, options: list[str]) -> Keywords:
        if dialect != "postgres":
            raise offline_error()
        return {**self._login, "options": " ".join(options)}

    def _contents(self) -> set[str]:
        return {row[0] for row in self._admin.execute(_CONTENTS)}

    def _connect(self) -> set[str]:
        """Returns what the database holds before loading."""
        if importlib.util.find_spec("psycopg") is None:
            raise RunopsyError(needs_extra("Loading these rows", "postgres"))
        import psycopg

        from runopsy_replay.databases.postgres_server import throwaway_postgres

        if self._admin is None:
            try:
                given: Any = self._url and psycopg.conninfo.conninfo_to_dict(self._url.replace("+psycopg://", "://", 1))
                self._login = dict(given or self.enter_context(throwaway_postgres()))
                self._admin = self.enter_context(psycopg.connect(**self._login, autocommit=True))
            except psycopg.Error as error:
                cause = first_line(error)
                raise RunopsyError(f"Cannot connect to the scratch database ({cause}); check its URL.") from None
            self._admin.execute("SET statement_timeout = '60s'; SET lock_timeout = '10s'")
        contents = self._contents()
        if used := sorted(item for item in contents if not item.startswith(("SCHEMA", "EXTENSION"))):
            name = used[0].replace(" IF EXISTS", "")
            raise RunopsyError(f"The scratch database is not empty (it has {name}); name one that is.")
        return contents

    def _empty(self, before: set[str]) -> None:
        with calls.unrecorded():
            for item in self._contents() - before:
                if not item.startswith("SEQUENCE"):  # One that belongs to a table cannot go first.
                    self._admin.execute(f"DROP {item} CASCADE".encode())
            for item in self._contents() - before:
                self._admin.execute(f"DROP {item} CASCADE".encode())
