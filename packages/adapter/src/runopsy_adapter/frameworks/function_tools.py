"""For frameworks whose tool is an object that holds the user's function. The step is the call of that function.

So the framework's own validation, limits and error handling stay around it, in a replay too.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import wrapt

from runopsy_adapter import calls
from runopsy_adapter.calls import CallContext
from runopsy_adapter.frameworks.declared import describe_tool
from runopsy_adapter.frameworks.patching import around
from runopsy_adapter.objects.arguments import Keywords
from runopsy_adapter.seams.coverage import takes_a_number
from runopsy_adapter.tools import DECLARATION, wrap

Function = Callable[..., Any]
_warned: set[str] = set()


class _Replaced(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """An object with some attributes read as others. Threads share a tool, so it is not itself changed."""

    def __init__(self, wrapped: object, attributes: dict[str, Any]) -> None:
        super().__init__(wrapped)
        self._self_attributes = attributes

    def __getattr__(self, name: str) -> Any:
        return self._self_attributes[name] if name in self._self_attributes else getattr(self.__wrapped__, name)


def replacing(tool: object, **attributes: Any) -> Any:
    for name in attributes:
        getattr(tool, name)  # One that a new version has renamed would be replaced in vain.
    return _Replaced(tool, attributes)


class Framework:
    def __init__(self, name: str, *packages: str) -> None:
        """`name` is its key in `ADAPTERS`, and `packages` hold its own code."""
        self._name = name
        self._packages = tuple(f"{package}." for package in packages)

    def step(self, name: str, function: Function, written: Function | None = None) -> Function:
        """`function`, with its calls made steps. `written` is the user's own, where `function` only leads to it.

        A function of the framework's, or one that is handed the framework's state, steers the run, as a hand-off does.
        Its body has to run in a replay, so it is left to the wire.
        """
        written = written or function
        layers = (function, written, inspect.unwrap(written))
        is_decorated = any(not (it.about or {}).get("attached") for it in _declarations(layers))
        if is_decorated or self._is_own(written) or "mcp" in _module_of(written).split("."):
            return function
        spec = describe_tool(name, *layers)._replace(about={"attached": True}, applies=self._applies)
        return wrap(function if written is function else _with_signature_of(written, function), spec)

    def attach(self, owner: type, method: str, stand_in: Callable[[Any], Any]) -> None:
        """Run `owner.method` on `stand_in(self)`, which `replacing` makes."""

        def call(original: Function, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
            return original(self.attempt(lambda: stand_in(tool), tool), *args, **kwargs)

        async def acall(original: Function, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
            return await call(original, tool, *args, **kwargs)

        if method not in dir(owner):  # Every class answers to `__call__`, but with its constructor.
            raise AttributeError(f"{owner.__name__} has no method {method}")
        around(owner, method, acall if inspect.iscoroutinefunction(getattr(owner, method)) else call)

    def attempt(self, make: Callable[[], Any], unchanged: Any) -> Any:
        """What `make` gives; `unchanged` outside a run, or where this version keeps its tools otherwise."""
        if calls.current(adopt=True) is None:
            return unchanged
        try:
            return make()
        except (AttributeError, TypeError) as error:
            warn_of_version(self._name, error)
            return unchanged

    def _is_own(self, thing: object) -> bool:
        return f"{_module_of(thing)}.".startswith(self._packages)

    def _applies(self, context: CallContext, given: Keywords) -> bool:
        has_state = any(self._is_own(base) for value in given.values() for base in type(value).__mro__)
        return not has_state and takes_a_number(context)


def warn_of_version(library: str, error: Exception) -> None:
    if library in _warned:
        return
    _warned.add(library)
    print(
        f"runopsy: the adapter does not fit this version of {library} ({error!r}). Its tools are seen on the wire, "
        "so their bodies run again in a fork; naming them in [tools] functions avoids that.",
        file=sys.stderr,
    )


def _with_signature_of(written: Function, function: Function) -> Function:
    """So that a step has the same arguments whichever way the framework reaches the function."""
    if inspect.iscoroutinefunction(function):

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            return await function(*args, **kwargs)

        return functools.wraps(written)(coroutine)
    return functools.wraps(written)(lambda *args, **kwargs: function(*args, **kwargs))


def _declarations(functions: tuple[Function, ...]) -> list[Any]:
    return [spec for function in functions if (spec := getattr(function, DECLARATION, None))]


def _module_of(thing: object) -> str:
    while isinstance(thing, functools.partial):
        thing = thing.func
    return str(getattr(thing, "__module__", ""))
