"""The lists of runs and of threads."""

from dataclasses import dataclass, replace

from starlette.responses import Response

from runopsy_adapter.tags import read_tags
from runopsy_core.errors import RunopsyError
from runopsy_replay.app.family import changes_of
from runopsy_replay.app.site import Visit
from runopsy_replay.finding.run_index import RunRow
from runopsy_replay.finding.search import Filters, find_runs
from runopsy_replay.planning.costs import total_cost
from runopsy_replay.views.command_lines import flags

_RUNS_A_PAGE = 50
_TURNS_A_PAGE = 500


@dataclass
class ListedThread:
    name: str
    turns: list[RunRow]
    """Newest first."""

    @property
    def cost(self) -> float | None:
        return total_cost(turn.cost for turn in self.turns)


def _filters(visit: Visit) -> Filters:
    filters = Filters(
        status=visit.text("status"),
        tools=visit.every("tool"),
        models=visit.every("model"),
        tags=read_tags(visit.every("tag")),
        since=visit.text("since"),
        search=visit.text("search"),
        parents=visit.every("parent"),
        after=visit.text("after"),
    )
    return replace(filters, hidden=()) if visit.text("all") else filters


def _list(visit: Visit, template: str, most: int, *, threaded: bool) -> Response:
    named = {name: visit.every(name) for name in ("search", "status", "tool", "model", "tag", "since")}
    rows, problem = [], None
    try:
        rows = find_runs(visit.store, replace(_filters(visit), limit=most + 1, threaded=threaded))
    except RunopsyError as error:
        problem = str(error)  # Beside the filters, so that they can be put right.
    rows, older = rows[:most], visit.address(after=rows[most - 1].id) if len(rows) > most else None
    threads: dict[str, ListedThread] = {}
    for row in rows if threaded else ():
        if row.parent is None and (name := row.tags.get("thread")) is not None:
            threads.setdefault(name, ListedThread(name, [])).turns.append(row)
    return visit.page(
        template,
        same=[visit.command("runs", *flags(**named, all=bool(visit.text("all"))))],
        live=True,
        rows=rows,
        threads=list(threads.values()),
        changes=lambda row: changes_of(visit.store, row),
        problem=problem,
        is_filtered=any(named.values()) or bool(visit.text("parent") or visit.text("after")),
        older=older,
    )


def runs(visit: Visit) -> Response:
    return _list(visit, "runs", _RUNS_A_PAGE, threaded=False)


def threads(visit: Visit) -> Response:
    return _list(visit, "threads", _TURNS_A_PAGE, threaded=True)
