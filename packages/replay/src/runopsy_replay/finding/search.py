"""Finds runs: by status, tool, model, tag, time and words; and the turns of one thread."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Any, get_args

from runopsy_adapter.tags import as_tags
from runopsy_core.errors import RunopsyError
from runopsy_core.run.model import RunStatus
from runopsy_core.store.layout import UNLISTED_KINDS
from runopsy_core.store.runs import Run, Store
from runopsy_replay.finding.index_entries import label, searchable
from runopsy_replay.finding.run_index import Query, RunRow, select
from runopsy_replay.text.progress import Meter, silent

MAX_SEARCH_CHARS = 10_000
MAX_CONDITIONS = 100
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}

Moment = str | float | date | timedelta


@dataclass(frozen=True)
class Filters:
    """A run must fit them all."""

    status: str | None = None
    tools: Sequence[str] = ()
    models: Sequence[str] = ()
    tags: Mapping[str, object] = field(default_factory=dict)
    """An agent function's argument counts as a tag of its name."""
    since: Moment | None = None
    search: str | None = None
    """Words, never query syntax."""
    limit: int | None = None
    hidden: Sequence[str] = UNLISTED_KINDS
    """The kinds of run to leave out."""
    ids: Sequence[str] = ()
    """A run must be one of these, if any are given; and a fork of one of `parents`."""
    parents: Sequence[str] = ()
    after: str | None = None
    """For the next page of a list: the last run of this one."""
    threaded: bool = False
    """Only turns of a thread."""


def find_runs(store: Store, filters: Filters, meter: Meter = silent) -> list[RunRow]:
    """Newest first."""
    if filters.limit is not None and (type(filters.limit) is not int or filters.limit < 0):
        raise RunopsyError(f"The limit is a whole number of runs, not {filters.limit!r}.")
    conditions = _conditions(filters)
    where = " AND ".join(condition for condition, _ in conditions) or "1"
    values = [value for _, value in conditions]
    if filters.after is not None and (last := store.summary(store.resolve(filters.after))):
        where, values = f"{where} AND (started, id) < (?, ?)", [*values, last.started, last.id]
    return select(store, Query(where, values, filters.limit), meter)


def _conditions(filters: Filters) -> list[tuple[str, Any]]:
    labels = [label("tool", name) for name in filters.tools] + [label("model", name) for name in filters.models]
    labels += [label("tag", name, value) for name, value in as_tags(filters.tags).items()]
    if len(labels) > MAX_CONDITIONS:
        raise RunopsyError(f"Give at most {MAX_CONDITIONS} tools, models and tags.")
    found: list[tuple[str, Any]] = [("kind != ?", kind) for kind in filters.hidden]
    found += [("number IN (SELECT number FROM labels WHERE label = ?)", it) for it in labels]
    if filters.ids:
        found.append(("id IN (SELECT value FROM json_each(?))", json.dumps(filters.ids)))
    if filters.parents:
        forks = json.dumps([label("parent", parent) for parent in filters.parents])
        found.append(("number IN (SELECT number FROM labels WHERE label IN (SELECT value FROM json_each(?)))", forks))
    if filters.threaded:
        found.append(("number IN (SELECT number FROM labels WHERE label = ?)", label("has", "thread")))
    if filters.status is not None:
        found.append(("status = ?", _status(filters.status)))
    if filters.since is not None:
        found.append(("started >= ?", _timestamp(filters.since)))
    if filters.search is not None and filters.search.strip():
        found.append(("number IN (SELECT rowid FROM words WHERE words MATCH ?)", _phrases(filters.search)))
    return found


def _status(text: str) -> str:
    if (status := str(text).strip().lower()) not in get_args(RunStatus):
        raise RunopsyError(f"No run has the status {text!r}; use one of {', '.join(get_args(RunStatus))}.")
    return status


def _phrases(text: str) -> str:
    """Each word in quotes, where nothing is an operator."""
    if len(text) > MAX_SEARCH_CHARS:
        raise RunopsyError(f"The search text is over {MAX_SEARCH_CHARS:,} characters; give a few of its words.")
    return " ".join('"{}"'.format(searchable(word).replace('"', " ")) for word in dict.fromkeys(text.split()))


def _timestamp(moment: Moment) -> float:
    if isinstance(moment, timedelta):
        return time.time() - moment.total_seconds()
    if isinstance(moment, int | float):
        return moment
    text = str(moment).strip().lower()
    if age := re.fullmatch(r"(\d+\.?\d*)\s*([smhdw])", text):
        return time.time() - float(age[1]) * _SECONDS[age[2]]
    if re.fullmatch(r"\d{9,11}(\.\d*)?", text):
        return float(text)
    if text in ("today", "yesterday"):
        text = str(date.today() - timedelta(days=text == "yesterday"))
    try:
        return datetime.fromisoformat(text.upper()).timestamp()
    except (ValueError, OverflowError):
        raise RunopsyError(f"{moment!r} is not a time; give an age such as 2h or 7d, or 2026-03-01T09:00.") from None


def thread_turns(run: Run) -> list[Run]:
    """The turns of a run's thread, oldest first. A fork stands in for the turn that it was made from, and ends it."""
    recorded = run.lineage[-1]
    if (thread := recorded.tags.get("thread")) is None:
        return [run]
    rows = find_runs(run.store, Filters(tags={"thread": thread}))
    ids = [row.id for row in reversed(rows) if row.parent is None and row.tags.get("thread") == thread]
    if run is recorded or recorded.id not in ids:
        return [run.store.load(run_id) for run_id in ids] or [run]
    return [*map(run.store.load, ids[: ids.index(recorded.id)]), run]
