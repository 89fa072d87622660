"""How another process finds the application that a middleware is part of."""

import functools
import os
import sys
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from runopsy_adapter import usercode
from runopsy_adapter.recording.agents import function_entry
from runopsy_core.errors import RunopsyError
from runopsy_core.run.records import FunctionEntry


class FunctionPlace(NamedTuple):
    module: str
    function: str


def calling_place() -> FunctionPlace | None:
    """The nearest of the user's frames."""
    frame: Any = sys._getframe(1)
    while frame and not usercode.user_module_name(frame.f_globals):
        frame = frame.f_back
    return frame and FunctionPlace(frame.f_globals["__name__"], frame.f_code.co_qualname)


def check_target(target: str | None) -> None:
    if target is not None and not all(target.removesuffix("()").partition(":")):
        raise RunopsyError(f"target={target!r} is not valid; write 'module:app', or 'module:create_app()'.")


def find_target(objects: Sequence[object], places: Sequence[FunctionPlace | None]) -> str:
    """A global that holds one of `objects`, outermost first; failing that, the function that made them."""
    made_in = [place.module for place in places if place]
    modules = sorted(usercode.user_modules(), key=lambda it: (it.__name__ not in made_in, it.__name__ == "__main__"))
    for wanted in filter(lambda it: it is not None, objects):
        for module in modules:
            for name, value in list(vars(module).items()):
                # Under a main guard, `app = create_app()` is not there to be imported.
                if value is wanted and not (module.__name__ == "__main__" and _factory(places)):
                    return f"{module.__name__}:{name}"
    if factory := _factory(places):
        return factory
    raise RunopsyError("no module holds the application; give the middleware target='module:app'")


def _factory(places: Sequence[FunctionPlace | None]) -> str | None:
    for place in filter(None, places):
        function = getattr(sys.modules.get(place.module), place.function, None)
        code = getattr(function, "__code__", None)
        if code and code.co_argcount == len(getattr(function, "__defaults__", None) or ()):
            return f"{place.module}:{place.function}()"
    return None


def request_entry(target: str, protocol: Literal["asgi", "wsgi"]) -> FunctionEntry:
    module_name, _, name = target.removesuffix("()").partition(":")
    if not os.path.isfile(getattr(sys.modules.get(module_name), "__file__", None) or ""):
        raise RunopsyError(f"the application's module {module_name} has no file; give the middleware another target=")
    named: Any = functools.partial(str)
    named.__module__, named.__qualname__ = module_name, name
    return {**function_entry(named, (), {}), "protocol": protocol, "factory": target.endswith("()")}
