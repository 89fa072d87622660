"""Where the seams that came after the first release may make steps."""

from runopsy_adapter import calls
from runopsy_adapter.calls import CallContext


def newly_covered() -> CallContext | None:
    """The context to make such a call at. None in the replay of an older run, and inside a tool's own step."""
    context = calls.current()
    if context is None or context.handler is None or context.handler.coverage < 2:
        return None
    outer = context.inside
    while outer is not None:
        only_groups = outer.call.about is not None and "scope" in outer.call.about
        if outer.call.kind in ("tool", "stage") and not only_groups:
            return None
        outer = outer.parent
    return context
