"""Keeps the seams of `Sight.more_clients` from making a step, in a replay, where its recording has none."""

from runopsy_adapter import calls
from runopsy_adapter.calls import CallContext


def covered() -> CallContext | None:
    """The context to make such a call at, if it is a step here."""
    context = calls.current()
    return context if context and _is_covered(context, ("scope",)) else None


def takes_a_number(context: CallContext) -> bool:
    """Whether a call of a tool that has no decorator is a step here."""
    return _is_covered(context, ("scope", "attached"))


def _is_covered(context: CallContext, marks: tuple[str, ...]) -> bool:
    """Never in our own stages. Without `Sight.inside_tools`, only if each tool around it has one of these marks."""
    if context.handler is None or not context.handler.sight.more_clients:
        return False
    outer, sees_inside = context.inside, context.handler.sight.inside_tools
    while outer is not None:
        kind, about = outer.call.kind, outer.call.about or ()
        if kind == "stage" or (kind == "tool" and not sees_inside and not any(mark in about for mark in marks)):
            return False
        outer = outer.parent
    return True
