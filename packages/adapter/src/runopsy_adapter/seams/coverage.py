"""Where the seams and adapters that came after the first release may make steps."""

from runopsy_adapter import calls
from runopsy_adapter.calls import CallContext


def newly_covered() -> CallContext | None:
    """The context to make such a call at. None in the replay of an older run, and inside a tool's own step."""
    context = calls.current()
    return context if context and _is_covered(context, ("scope",)) else None


def takes_a_number(context: CallContext) -> bool:
    """Whether a tool that the first release did not see is a step here. It is one inside another such tool."""
    return _is_covered(context, ("scope", "attached"))


def _is_covered(context: CallContext, marks: tuple[str, ...]) -> bool:
    """Whether the run is new enough, and each enclosing tool has one of these marks."""
    if context.handler is None or context.handler.coverage < 2:
        return False
    outer = context.inside
    while outer is not None:
        if outer.call.kind in ("tool", "stage") and not any(mark in (outer.call.about or ()) for mark in marks):
            return False
        outer = outer.parent
    return True
