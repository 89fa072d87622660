"""A function's arguments by parameter name, so that two spellings of one call are the same call."""

import inspect
from collections.abc import Callable
from typing import Any

from runopsy_core.errors import RunopsyError

Keywords = dict[str, Any]
"""Any function's arguments, by name."""
RECEIVER = "$self"
"""The key under which `by_name` gives the object that a method is called on."""
_SIMPLE = (str, int, float, bool, type(None))


def _bound_object(function: Callable[..., Any]) -> object:
    """What a callable brings along to each call: a method's object, a partial's arguments, or its own state."""
    function = inspect.unwrap(function, stop=inspect.ismethod)
    if inspect.ismethod(function):
        return function.__self__
    return None if inspect.isroutine(function) or inspect.isclass(function) else function


class Arguments:
    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # Some built-in functions have no signature.
            parameters = [inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)]
        self._names = {p.name for p in parameters}
        self._open = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "*")
        self._defaults = {p.name: p.default for p in parameters if type(p.default) in _SIMPLE}
        self._receiver = self._positional[0] if self._positional[:1] in (["self"], ["cls"]) else None
        self._bound = _bound_object(function)

    def by_name(self, args: tuple[Any, ...], kwargs: Keywords) -> Keywords:
        named, place = {}, 0
        for name in self._positional:  # Twice as quick as `dict(zip(...))`, for the few that a tool has.
            if place == len(args):
                break
            named[name] = args[place]
            place += 1
        if place < len(args):
            named[self._rest] = list(args[place:])
        if kwargs:
            named.update(kwargs)
        for name in self._defaults:
            if name not in named:
                named[name] = self._defaults[name]
        if self._receiver:
            named[RECEIVER] = named.pop(self._receiver, None)
        elif self._bound is not None:
            named[RECEIVER] = self._bound
        return named

    def replaced(self, args: tuple[Any, ...], kwargs: Keywords, changes: Keywords) -> tuple[list[Any], Keywords]:
        new_args, new_kwargs = list(args), dict(kwargs)
        for name, value in changes.items():
            if name in self._positional[: len(args)]:
                new_args[self._positional.index(name)] = value
            elif name == self._rest:
                new_args[len(self._positional) :] = value
            elif name in self._names or self._open:
                new_kwargs[name] = value
            else:
                raise RunopsyError(f"The tool has no parameter {name!r}.")
        return new_args, new_kwargs
