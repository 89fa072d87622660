"""What a statement reaches through a Postgres database's own functions and views, read from their text."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from runopsy_adapter.seams.sql.remote import SqlRequest
from runopsy_adapter.seams.sql.statements import acts_by_name

CATALOG = """
SELECT lower(p.proname), true, p.provolatile = 'v',
       CASE WHEN p.prokind IN ('f', 'p') THEN pg_catalog.pg_get_functiondef(p.oid) ELSE '' END
FROM pg_catalog.pg_proc p
WHERE p.oid >= 16384 AND coalesce(p.probin, '') !~ '/(uuid-ossp|pgcrypto)$'
UNION ALL
SELECT lower(c.relname), false, false, coalesce(pg_catalog.pg_get_viewdef(c.oid), '')
FROM pg_catalog.pg_class c WHERE c.oid >= 16384 AND c.relkind = 'v'
"""
"""From 16384 on, objects are the database's own. The two extensions are volatile only in giving random values."""
_NAME = re.compile(r"""(\w+)"?\s*(\()?""")
_TEXT = re.compile(r"'(?:[^']|'')*'")
_SETS = re.compile(r"(?i)\bset_config\s*\(|(?:;|\$|'|\bBEGIN|\bTHEN)\s*SET\s+(?!search_path TO ')")
_TEMPORARY = re.compile(r'(?i)\bTEMP(?:ORARY)?\s+(?:TABLE|VIEW)\s+(?:IF\s+NOT\s+EXISTS\s+)?"?(\w+)')


class _Routine(NamedTuple):
    name: str
    is_function: bool
    is_volatile: bool
    text: str


class Routines:
    def __init__(self, rows: Iterable[tuple[str, bool, bool, str]]) -> None:
        self._by_name: dict[str, list[_Routine]] = {}
        for routine in map(_Routine._make, rows):
            self._by_name.setdefault(routine.name, []).append(routine)
        self._harmless: set[str] = set()

    def objection(self, request: SqlRequest) -> str | None:
        """Why a live statement would write after all, or see another connection than the program has."""
        sql = request["sql"] or ""
        for earlier in set(request.get("unrun", ())) - self._harmless:
            if made := _TEMPORARY.search(earlier):
                if re.search(rf"(?i)\b{made[1]}\b", sql):
                    return f"it uses the temporary table {made[1]}, which a statement that was not run again made"
            elif earlier != sql and any(map(_SETS.search, [earlier, *(it.text for it in self._reached(earlier))])):
                return f"`{earlier[:100]}` set up its connection, and cannot be run again for it"
            elif earlier != sql:
                self._harmless.add(earlier)
        for routine in () if request.get("may_write") else self._reached(sql):
            acts = any(call and acts_by_name(name) for name, call in _NAME.findall(routine.text))
            if routine.is_volatile or acts:
                advice = "; declare it STABLE if it only reads" * routine.is_volatile
                return f"it calls {routine.name}, which may write even in a read-only transaction{advice}"
        return None

    def _reached(self, sql: str) -> Iterator[_Routine]:
        waiting, seen = [_TEXT.sub("", sql)], set[_Routine]()
        while waiting:
            for name, call in _NAME.findall(waiting.pop().lower()):
                for routine in self._by_name.get(name, ()):
                    if routine not in seen and (call or not routine.is_function):
                        seen.add(routine)
                        waiting.append(routine.text)
                        yield routine
