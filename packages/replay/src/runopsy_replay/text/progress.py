"""The one progress bar. It shows on standard error, and only at a terminal."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

Advance = Callable[[float], None]
Meter = Callable[[str, float | None], contextlib.AbstractContextManager[Advance]]
"""How an operation reports its progress: it gives a label and a total, then moves on by amounts."""


def silent(label: str, total: float | None) -> contextlib.AbstractContextManager[Advance]:
    return contextlib.nullcontext(lambda amount: None)


@contextlib.contextmanager
def progress(label: str, total: float | None) -> Iterator[Advance]:
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(label), total=total)
        yield lambda amount: bar.advance(task, amount)


@contextlib.contextmanager
def logged_progress(label: str, total: float | None) -> Iterator[Advance]:
    """`progress`, which without a terminal prints a line now and then: long work in a log should not look hung."""
    done, due = 0.0, 0.0
    with progress(label, total) as advance:

        def log(amount: float) -> None:
            nonlocal done, due
            done += amount
            if time.monotonic() >= due or done == total:
                due = time.monotonic() + 5
                print(f"{label}: {done:g}{f' of {total:g}' if total else ''} done", file=sys.stderr, flush=True)

        yield advance if sys.stderr.isatty() else log
