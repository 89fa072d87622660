"""The tree of forks around a run, with the change on each edge."""

import functools
from dataclasses import dataclass, field

from runopsy_core.errors import RunopsyError
from runopsy_core.store.runs import Run, Store
from runopsy_replay.finding.run_index import RunRow
from runopsy_replay.finding.search import Filters, find_runs
from runopsy_replay.views.fork_changes import changes_made

_MOST_FORKS = 60


@dataclass
class Branch:
    row: RunRow
    changes: list[str]
    forks: list["Branch"] = field(default_factory=list)


@dataclass
class Family:
    root: Branch | None
    rows: dict[str, RunRow]
    is_whole: bool


def changes_of(store: Store, row: RunRow) -> list[str]:
    return _changes(store, row.id, row.status) if row.parent and row.status != "running" else []


@functools.lru_cache(4096)
def _changes(store: Store, run_id: str, status: str) -> list[str]:
    try:
        return changes_made(store.load(run_id))
    except RunopsyError:
        return []


def family_of(run: Run) -> Family:
    """Samples and verifications come by the dozen, so only those that lead to `run` are in it."""
    store = run.store
    rows = {row.id: row for row in find_runs(store, Filters(ids=[it.id for it in run.lineage], hidden=()))}
    parents = list(rows)
    while parents and len(rows) < _MOST_FORKS:
        forks = find_runs(store, Filters(parents=parents, limit=_MOST_FORKS))
        parents = [row.id for row in forks if row.id not in rows]
        rows |= {row.id: row for row in forks}
    branches = {row.id: Branch(row, changes_of(store, row)) for row in sorted(rows.values(), key=lambda it: it.started)}
    root = branches.get(run.lineage[-1].id)
    for branch in branches.values():
        if branch is not root and branch.row.parent in branches:
            branches[branch.row.parent].forks.append(branch)
    return Family(root, rows, not parents)
