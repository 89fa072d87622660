"""The roll of a store's runs: what never changes of each. A large store keeps it, so that few journals are opened."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import orjson

from runopsy_core import disk
from runopsy_core.errors import RunopsyError
from runopsy_core.store.summaries import RunSummary

WORTH_KEEPING = 200
"""This many runs' first lines are read in a few milliseconds."""


class Roll(NamedTuple):
    """Columns, oldest run first."""

    ids: list[str]
    started: list[float]
    kinds: list[str]
    parents: list[str | None]

    @classmethod
    def read(cls, file: Path, ids: list[str], summary: Callable[[str], RunSummary | None]) -> "Roll":
        known, present = cls([], [], [], []), set(ids)
        with contextlib.suppress(OSError, RunopsyError, ValueError, TypeError):
            known = cls(*orjson.loads(disk.read_sealed(file)))
        new = filter(None, map(summary, present.difference(known.ids)))
        rows = sorted(((it.id, it.started, it.kind, it.parent) for it in new), key=lambda row: row[1])
        roll = known._only(map(present.__contains__, known.ids)) if not present.issuperset(known.ids) else known
        has_lost = len(roll.ids) < len(known.ids)
        if rows and roll.ids and rows[0][1] < roll.started[-1]:
            rows, roll = sorted((*zip(*roll, strict=True), *rows), key=lambda row: row[1]), cls([], [], [], [])
        for column, added in zip(roll, zip(*rows, strict=True), strict=False):
            column.extend(added)  # type: ignore[attr-defined]
        if has_lost or len(rows) > WORTH_KEEPING:
            with contextlib.suppress(OSError, orjson.JSONEncodeError):  # The store may be read-only.
                whole = roll._only(kind != "unknown" for kind in roll.kinds)
                disk.replace(file, disk.seal(orjson.dumps(list(whole))))
        return roll

    def _only(self, marks: Iterable[bool]) -> "Roll":
        kept = list(marks)
        return Roll._make(list(itertools.compress(column, kept)) for column in self)

    def newest_first(self) -> Iterator[tuple[str, str]]:
        """Each run's id and kind."""
        return zip(reversed(self.ids), reversed(self.kinds), strict=True)

    def with_descendants(self, ids: Iterable[str]) -> list[str]:
        """Each after its parent."""
        family = dict.fromkeys(ids)
        for run_id, parent in itertools.compress(zip(self.ids, self.parents, strict=True), self.parents):
            if parent in family:
                family[run_id] = None
        return list(family)
