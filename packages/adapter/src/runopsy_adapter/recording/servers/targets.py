"""How another process finds the application that took a request."""

import functools
import os
import re
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, Literal, NamedTuple

from runopsy_adapter import usercode
from runopsy_adapter.recording.agents import function_entry
from runopsy_core.errors import RunopsyError
from runopsy_core.run.records import FunctionEntry, Served

_SERVER_COMMANDS = ("uvicorn", "gunicorn", "hypercorn", "daphne", "granian", "waitress", "waitress-serve", "flask")
_SET_BY_A_COMMAND = ("DJANGO_SETTINGS_MODULE", "FLASK_DEBUG", "QUART_DEBUG")
"""`manage.py` and `flask run` set these before they import the application."""
first_process = 0
"""The id of the process that the recorded command itself is, if this is it or was forked from it."""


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
    return {**function_entry(_named(module_name, name), (), {}), "protocol": protocol, "factory": target.endswith("()")}


def _named(module: str, name: str) -> Any:
    named: Any = functools.partial(str)
    named.__module__, named.__qualname__ = module, name
    return named


def served_entry(app: object, interface: Literal["asgi", "wsgi"], name: str | None) -> FunctionEntry:
    """For a recorded request. A program that sets its server up itself is started again, and any other is imported."""
    main = vars(sys.modules["__main__"])
    module = getattr(main.get("__spec__"), "name", None)
    is_a_servers_command = (module or os.path.basename(sys.argv[0])).partition(".")[0] in _SERVER_COMMANDS
    target = name if name and re.fullmatch(r"[\w.]+:[\w.]+(\(\))?", name) else _held_as(app)
    served = Served(is_importable=target is not None)
    if variables := {name: os.environ[name] for name in _SET_BY_A_COMMAND if name in os.environ}:
        served["variables"] = variables
    needs_starting = target is None or not is_a_servers_command or "--env-file" in sys.argv
    if needs_starting and os.getpid() == first_process and main.get("__file__"):
        served["program"] = ["module", module] if module else ["script", os.path.realpath(main["__file__"])]
    if target is None:
        entry = function_entry(_named("__main__", "app"), (), {})
        return {**entry, "protocol": interface, "served": served}
    return {**request_entry(target, interface), "served": served}


_targets: dict[int, str | None] = {}


def _held_as(app: object) -> str | None:
    """Servers put layers of their own around an application, such as a debugger or a handler of static files."""
    if id(app) not in _targets:
        layers = [app]
        while len(layers) < 8 and (inner := getattr(layers[-1], "app", getattr(layers[-1], "application", None))):
            layers.append(inner)
        # Flask's command calls a factory of this name, in the module that it is given.
        makers = [FunctionPlace(module.__name__, "create_app") for module in usercode.user_modules()]
        try:
            _targets[id(app)] = find_target(layers, [])
        except RunopsyError:
            _targets[id(app)] = _in_a_library(layers) or _factory(makers)
    return _targets[id(app)]


def _in_a_library(layers: list[object]) -> str | None:
    modules = [
        it for it in list(sys.modules.values()) if type(it) is ModuleType and usercode.installed_module(vars(it))
    ]
    held = ((module, name, value) for module in modules for name, value in list(vars(module).items()))
    return next(
        (f"{module.__name__}:{name}" for module, name, value in held if any(value is it for it in layers)), None
    )
