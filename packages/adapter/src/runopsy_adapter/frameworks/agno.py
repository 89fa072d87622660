"""Agno. The step is inside a tool's hooks and its cache."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from runopsy_adapter.frameworks.function_tools import Framework, replacing
from runopsy_adapter.frameworks.patching import around

_FRAMEWORK = Framework("agno.tools", "agno")


def patch(_module: object = None) -> None:
    from agno.tools.function import FunctionCall

    around(FunctionCall, "execute", _execute)
    around(FunctionCall, "aexecute", _aexecute)


def _execute(execute: Callable[..., Any], call: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _stepping(call):
        return execute(call, *args, **kwargs)


async def _aexecute(execute: Callable[..., Any], call: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _stepping(call):
        return await execute(call, *args, **kwargs)


@contextlib.contextmanager
def _stepping(call: Any) -> Iterator[None]:
    """A `FunctionCall` serves one call only, and reaches its function from several methods."""
    before = vars(call).get("function")
    stand_in = _FRAMEWORK.attempt(lambda: _stand_in(call.function), None)
    if stand_in is None:
        yield
        return
    call.function = stand_in
    try:
        yield
    finally:
        call.function = before


def _stand_in(tool: Any) -> Any:
    return tool.entrypoint and replacing(tool, entrypoint=_FRAMEWORK.step(tool.name, tool.entrypoint))
