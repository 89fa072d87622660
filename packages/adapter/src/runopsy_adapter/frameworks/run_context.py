"""The object that a framework hands to every tool of a run: `deps`, or `context`.

Tools set its fields, and a served tool does not run. So what a call changed there is recorded beside it.
"""

import contextlib
import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.objects.arguments import Keywords
from runopsy_adapter.tools import Changes, ToolSpec, acall_tool
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import contains_tag


def _fields(context: Any) -> dict[Any, Any]:
    if isinstance(context, dict):
        return dict(context)
    if isinstance(context, list):
        return {None: context}
    if dataclasses.is_dataclass(context):
        return {field.name: getattr(context, field.name, None) for field in dataclasses.fields(context)}
    return dict(getattr(context, "__dict__", ()))


def _put(context: Any, name: Any, value: Any) -> None:
    old = _fields(context).get(name)
    # In place where possible: the program may hold the list too.
    if isinstance(old, list) and isinstance(value, list):
        old[:] = value
    elif isinstance(old, dict | set) and type(old) is type(value):
        old.clear()
        old.update(value)
    elif isinstance(context, dict):
        context[name] = value
    else:
        with contextlib.suppress(AttributeError, ValueError):  # Frozen: the tool changed something inside the field.
            setattr(context, name, value)


async def call_with_context(
    context: Any, spec: ToolSpec, arguments: Callable[[], Keywords], perform: Callable[[Changes], Awaitable[Any]]
) -> Any:
    """`acall_tool`, for a tool that may change `context`."""
    if calls.current(adopt=True) is None or not (isinstance(context, dict) or _fields(context)):
        return await acall_tool(spec, arguments, perform)
    before: list[dict[Any, Any]] = []

    def watched(changes: Changes) -> Awaitable[Any]:
        before.append({name: encode(value) for name, value in _fields(context).items()})
        return perform(changes)

    def settle() -> None:
        place, caller = calls.current(adopt=True), f"{spec.name}:context"
        if place is None or place.handler is None:
            return
        if not before:
            for name, value in place.handler.value(caller, place, dict).items():
                _put(context, name, value)
            return
        now = ((name, value, encode(value)) for name, value in _fields(context).items())
        changed = {
            name: value
            for name, value, tree in now
            if (name not in before[0] or tree != before[0][name]) and not contains_tag(tree, "opaque")
        }
        place.handler.write_value(caller, place, changed)

    try:
        result = await acall_tool(spec, arguments, watched)
    except Exception:
        settle()
        raise
    settle()
    return result
