"""Puts a wrapper around a framework's function, once however often it is asked."""

import functools
import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any

from runopsy_adapter import calls

_MARK = "__runopsy_wrapper__"
_lock = threading.RLock()


def _is_on() -> bool:
    """Asked at each call, since one process may hold runs that differ in this."""
    context = calls.current(adopt=True)
    return context is None or context.handler is None or context.handler.uses_adapters


def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Send calls of `owner.name` to `wrapper(original, ...)`. Frameworks read signatures, so that stays."""
    with _lock:
        original = getattr(owner, name)
        if getattr(original, _MARK, None) is original:
            return

        def plain(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs) if _is_on() else original(*args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            return await plain(*args, **kwargs)

        replacement = functools.wraps(original)(coroutine if inspect.iscoroutinefunction(wrapper) else plain)
        setattr(replacement, _MARK, replacement)
        setattr(owner, name, replacement)


def everywhere(module: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`around`, also for the modules that have already imported the function by name."""
    original = getattr(module, name)
    around(module, name, wrapper)
    for other in list(sys.modules.values()):
        if type(other) is type(sys) and other.__dict__.get(name) is original:
            setattr(other, name, getattr(module, name))


def definer(cls: type, method: str) -> type:
    return next(base for base in cls.__mro__ if method in vars(base))


def mcp_makes_the_step() -> bool:
    """A framework's tool that only calls an MCP server is left to the MCP adapter, which knows its annotations."""
    session = getattr(sys.modules.get("mcp.client.session"), "ClientSession", None)
    return hasattr(getattr(session, "_run_middleware", None), _MARK)
