"""What a server builds when it starts. A replay calls only the agent function, so it builds that first."""

import contextlib
import dis
import inspect
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from runopsy_adapter import usercode

SetUp = Callable[[], Any]
"""It may give a context manager, a generator that stands for one, or something to await; async or not."""


def _apps() -> list[Any]:
    starlette = getattr(sys.modules.get("starlette.applications"), "Starlette", None)
    values = (value for module in usercode.user_modules() for value in list(vars(module).values()))
    return [value for value in values if starlette and isinstance(value, starlette)]


def named_set_up(found: Any) -> SetUp:
    """A FastAPI application stands for its lifespan, and a lifespan function is given its application."""
    apps = _apps()
    if any(found is app for app in apps):
        return lambda: found.router.lifespan_context(found)
    if not callable(found):
        return lambda: found
    try:
        inspect.signature(found).bind()
    except TypeError:
        module = sys.modules.get(found.__module__)
        own = [app for app in apps if module and any(app is value for value in vars(module).values())]
        return lambda: found(next(iter(own or apps), None))
    return found  # type: ignore[no-any-return]


def inferred_set_up(function: Callable[..., Any]) -> SetUp | None:
    """The lifespan of a FastAPI application that the import made, if it sets something that the agent reads."""
    if not (apps := _apps()):
        return None
    read = _names_read(function, set())
    for app in apps:
        starters = [*getattr(app.router, "on_startup", ()), *_lifespans(app.router.lifespan_context)]
        if any(read & _names_set(starter) for starter in starters):
            return named_set_up(app)
    return None


def _is_users(function: Any) -> bool:
    return inspect.isfunction(function) and usercode.user_module_name(function.__globals__) is not None


def _lifespans(context: Any) -> Iterator[Any]:
    """FastAPI wraps a lifespan in another for each router that is included."""
    if _is_users(function := inspect.unwrap(context)):
        yield function
    elif inspect.isfunction(function):
        for inner in inspect.getclosurevars(function).nonlocals.values():
            yield from _lifespans(inner) if callable(inner) else ()


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _codes(constant) if isinstance(constant, CodeType) else ()


def _reached(function: Any, seen: set[Any]) -> Iterator[Any]:
    """A function of the user's, and those of theirs that it names."""
    function = inspect.unwrap(function)
    if _is_users(function) and function not in seen:
        seen.add(function)
        yield function
        for name in (name for code in _codes(function.__code__) for name in code.co_names):
            if inspect.isfunction(named := function.__globals__.get(name)):
                yield from _reached(named, seen)


def _names_read(function: Any, seen: set[Any]) -> set[str]:
    return {name for it in _reached(function, seen) for code in _codes(it.__code__) for name in code.co_names}


def _names_set(starter: Any) -> set[str]:
    found = set()
    for function in _reached(starter, set()):
        for step in dis.get_instructions(function):
            is_filled = step.opname == "LOAD_GLOBAL" and isinstance(function.__globals__.get(step.argval), dict | list)
            if is_filled or step.opname in ("STORE_GLOBAL", "STORE_ATTR"):
                found.add(step.argval)
    return found


def as_context(made: Any) -> Any:
    if inspect.isasyncgen(made):
        return contextlib.asynccontextmanager(lambda: made)()
    return contextlib.contextmanager(lambda: made)() if inspect.isgenerator(made) else made


def is_async(made: Any) -> bool:
    return inspect.isawaitable(made) or hasattr(made, "__aenter__")


async def enter(made: Any, stack: contextlib.AsyncExitStack) -> None:
    if hasattr(made, "__aenter__"):
        await stack.enter_async_context(made)
    elif inspect.isawaitable(made):
        await made
    elif hasattr(made, "__enter__"):
        stack.enter_context(made)
