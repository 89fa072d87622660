"""Replays items on workers. Whatever goes wrong with one item is that item's result."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from runopsy_core.errors import RunopsyError, describe_os_error
from runopsy_core.redaction import Redactor
from runopsy_core.store import Run
from runopsy_replay.forks.parent.fork import RunOptions
from runopsy_replay.operations.project import Project
from runopsy_replay.operations.verifying import baseline_of, verify_spec
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.suites.items import Item, Opened, open_item
from runopsy_replay.suites.judging import judge
from runopsy_replay.suites.records import ItemResult
from runopsy_replay.workers import ClusterLost, Workers

SpecFor = Callable[[Run], ReplaySpec]


def offline_spec(run: Run, isolation: str | None = None, timeout: float | None = None) -> ReplaySpec:
    """As `verify`, but a call that differs goes on to the gate, which has only recorded answers to give."""
    return verify_spec(run, isolation, timeout).model_copy(update={"strict": False})


def describe_failure(error: Exception) -> str:
    if isinstance(error, OSError):
        return describe_os_error(error)
    return Redactor().text(str(error) if isinstance(error, RunopsyError) else f"{type(error).__name__}: {error}")


def replay_items(project: Project, items: Iterable[Item], workers: Workers, spec_for: SpecFor) -> Iterator[ItemResult]:
    """Each item's result, as it ends. `spec_for` gives offline specs, or those of an approved plan."""

    def replay(item: Item) -> ItemResult:
        began = time.monotonic()
        unknown: Any = dict.fromkeys(ItemResult.__annotations__)
        result: ItemResult = unknown | {"name": item.name, "run": item.run, "title": "", "held": [], "tokens": 0}
        result["not_compared"] = []
        try:
            _replay(result, open_item(item, project), workers, spec_for)
        except ClusterLost:
            raise
        except Exception as error:
            result["status"], result["error"] = "errored", describe_failure(error)
        result["seconds"] = round(time.monotonic() - began, 3)
        return result

    for _, future in workers.completed(replay, items):
        yield future.result()


def _replay(result: ItemResult, opened: Opened, workers: Workers, spec_for: SpecFor) -> None:
    source = opened.run
    result["run"], result["title"], result["old_output"] = source.id, source.header.title, source.output
    spec = spec_for(source)
    options = RunOptions(kind="verify", keep_workspace=False, environment=opened.environment(spec))
    replay = workers.run_fork(source, spec, options)
    baseline = baseline_of(source, replay, spec, lambda then: workers.run_fork(source, then, options))
    judge(result, source, replay, baseline)
