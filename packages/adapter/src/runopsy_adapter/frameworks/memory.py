"""What a framework's memory held when the run first used it.

A recording keeps that as a value, and leaves the framework to its store. A replay starts from the value,
in memory, so it neither writes to the user's store nor sees what has been added since.
"""

import weakref
from collections.abc import Callable
from typing import Any

from runopsy_adapter.calls import CallContext, Handler

_of_run: "weakref.WeakKeyDictionary[Handler, dict[str, Any]]" = weakref.WeakKeyDictionary()


def memories(handler: Handler) -> dict[str, Any]:
    """This run's memories, by name."""
    return _of_run.setdefault(handler, {})


def first_contents(context: CallContext, name: str, read: Callable[[], list[Any]]) -> list[Any]:
    handler = context.handler
    assert handler is not None

    def unknown() -> list[Any]:
        handler.gap(f"the recording did not read {name}, so it began empty")
        return []

    # Outside any tool: a served tool's values are skipped, and the program may need this one later.
    return list(handler.value(f"{name}:memory", CallContext(handler), unknown if handler.replaying else read))
