"""The one progress bar. It shows on standard error, and only at a terminal."""

import contextlib
import sys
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
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(label), total=total)
        yield lambda amount: bar.advance(task, amount)
