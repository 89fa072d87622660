"""Which of the tools that a model asked for a piece of code is working for."""

import functools
import inspect
import sys
from types import FrameType
from typing import Any

import orjson

from runopsy_adapter import usercode
from runopsy_adapter.calls import Handler
from runopsy_adapter.frameworks import FRAMEWORKS
from runopsy_adapter.tools import DECLARATION
from runopsy_core.values.trees import Tree


def plain_name(name: str) -> str:
    """Libraries prefix a tool's name with its server or plugin, and respell it."""
    return name.rpartition("__")[2].rpartition(".")[2].rpartition("-")[2].replace("_", "").replace(" ", "").lower()


class CodeView:
    """What the code in this process shows about its tools. A fork's owner is sent the same, as data."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    def running_functions(self) -> dict[str, str]:
        """The user's functions on this stack: each plain name, and its `module:qualname`."""
        found: dict[str, str] = {}
        frame: FrameType | None = sys._getframe(1)
        while frame:
            if module := usercode.user_module_name(frame.f_globals):
                found.setdefault(plain_name(frame.f_code.co_name), f"{module}:{frame.f_code.co_qualname}")
            frame = frame.f_back
        return found

    def function_named(self, name: str) -> str | None:
        return (function := _user_function(name)) and f"{function.__module__}:{function.__qualname__}"

    def may_become_a_step(self, name: str) -> bool:
        """Whether a decorator or an adapter is likely to make a step of this tool when it is called."""
        has_adapter = self._handler.uses_adapters and not sys.modules.keys().isdisjoint(FRAMEWORKS)
        return has_adapter or hasattr(_user_function(name), DECLARATION)


def shared_values(arguments: Tree, call_args: Tree) -> int:
    """How much of a tool's arguments shows in a call, in characters. Short values prove nothing."""
    said = orjson.dumps(call_args)[-100_000:]
    values = arguments.values() if isinstance(arguments, dict) else ()
    spelled = (orjson.dumps(value).strip(b'"') for value in values if isinstance(value, str | int | float))
    return sum(len(value) for value in spelled if len(value) > 1 and value in said)


@functools.lru_cache(1024)
def _user_function(name: str) -> Any:
    """The one function of this name in the user's modules, if there is just one."""
    found = {id(it): it for module in usercode.user_modules() if inspect.isfunction(it := vars(module).get(name))}
    return next(iter(found.values())) if len(found) == 1 else None
