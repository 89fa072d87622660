"""What is declared of a framework's tool: by `@tool` on its function, or by a hook attached by hand."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

from runopsy_adapter.tools import DECLARATION, Effect, ToolSpec, check_effect

Effects = Mapping[str, Effect]
"""A tool's name -> its effect."""

_by_hook: ContextVar[tuple[str, str | None] | None] = ContextVar("runopsy_declared", default=None)


def describe_tool(name: str, *functions: object, effect: Effect | None = None) -> ToolSpec:
    """The tool that a framework knows as `name`, and that runs one of `functions`.

    If that function is also decorated with `@tool`, its declaration counts, and the two make one step.
    """
    check_effect(effect)
    hooked = _by_hook.get()
    said = (hooked[1] if hooked and hooked[0] == name else None) or effect
    for function in functions:
        if isinstance(own := getattr(function, DECLARATION, None), ToolSpec):
            renamed = own.name != getattr(function, "__name__", own.name)
            return ToolSpec(own.name if renamed else name, own.effect or said, own.about, duplicate_name=own.name)
    return ToolSpec(name, said)


def checked(effects: Effects | None) -> Effects:
    for effect in (effects or {}).values():
        check_effect(effect)
    return dict(effects or {})


@contextlib.contextmanager
def declaring(name: str, effects: Effects) -> Iterator[None]:
    """Inside a framework's hook: the call of `name` that follows has the effect that the hook was given."""
    token = _by_hook.set((name, effects.get(name)))
    try:
        yield
    finally:
        _by_hook.reset(token)
