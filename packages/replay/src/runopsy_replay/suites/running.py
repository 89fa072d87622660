"""Replays items on workers. Whatever goes wrong with one item is that item's result."""

import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from runopsy_core.errors import RunopsyError, describe_os_error
from runopsy_core.model import Run
from runopsy_core.redaction import Redactor
from runopsy_core.store import Store
from runopsy_replay.execution.fork import Surroundings
from runopsy_replay.execution.survey import survey
from runopsy_replay.execution.verification import verify_order
from runopsy_replay.planning.plan import Order
from runopsy_replay.suites.items import Item, Opened, open_item
from runopsy_replay.suites.judging import Result, judge
from runopsy_replay.workers import ClusterLost, Workers

Ordering = Callable[[Run], Order]


def offline_order(run: Run, isolation: str | None = None, timeout: float | None = None) -> Order:
    """As `verify`, but a call that differs goes on to the gate, which has only recorded answers to give."""
    return verify_order(run, isolation, timeout).model_copy(update={"strict": False})


def describe_failure(error: Exception) -> str:
    if isinstance(error, OSError):
        return describe_os_error(error)
    return Redactor().text(str(error) if isinstance(error, RunopsyError) else f"{type(error).__name__}: {error}")


def replay_items(items: Iterable[Item], store: Store, workers: Workers, ordering: Ordering) -> Iterator[dict[str, Any]]:
    """Each item's result, as it ends. `ordering` gives offline orders, or those of an approved plan."""

    def replay(item: Item) -> Result:
        result, began = Result(item.name, run=item.run), time.monotonic()
        try:
            _replay(result, open_item(item, store), workers, ordering)
        except ClusterLost:
            raise
        except Exception as error:
            result.status, result.error = "errored", describe_failure(error)
        result.seconds = round(time.monotonic() - began, 3)
        return result

    for _, future in workers.completed(replay, items):
        yield dataclasses.asdict(future.result())


def _replay(result: Result, opened: Opened, workers: Workers, ordering: Ordering) -> None:
    source = opened.run
    result.run, result.title, result.old_output = source.id, source.header.title, source.output
    order = ordering(source)
    around = Surroundings(kind="verify", keep_workspace=False, plugins=opened.plugins(order))
    replay = workers.run_fork(source, order, around)

    def printed_then() -> str | None:
        machine = survey(source)
        if not machine.changed_code or machine.drifted_code:
            return None
        then = verify_order(source, order.isolation, order.timeout).model_copy(update={"todays_code": False})
        return workers.run_fork(source, then, around).output or ""

    judge(result, source, replay, printed_then)
