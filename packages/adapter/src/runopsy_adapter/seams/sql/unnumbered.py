"""Statements that are no steps: a library's own, and a newer driver's inside a tool.

They are noted among the run's values, for one purpose: `pack` keeps the rows that they read, and no others.
"""

from typing import Any

from runopsy_adapter.calls import Call, CallContext
from runopsy_core.values.trees import Tree, tagged

CALLER = "sql:unnumbered"
MAX_ROWS = 10_000
_LONGEST_VALUE = 512
_LONG = tagged("opaque", "long value")


def brief(value: Any, as_tree: Any) -> Tree:
    """A row is found again by its short values. A checkpoint's blob need not be stored a second time."""
    is_long = isinstance(value, str | bytes | memoryview) and len(value) > _LONGEST_VALUE
    return _LONG if is_long else as_tree(value)


def note(context: CallContext, call: Call, result: Tree) -> None:
    """`result` is None if the statement failed."""
    assert context.handler is not None
    made = {"name": call.name, "about": call.about, "args": call.args, "result": result}
    context.handler.keep_value(CALLER, context, made)
