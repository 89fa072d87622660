"""Makes steps, or jobs, of the functions that the settings name as `module:qualname`. It imports nothing for them."""

import builtins
import gc
import inspect
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from importlib.machinery import PathFinder
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import wrapt

from runopsy_adapter.calls import CallContext
from runopsy_adapter.frameworks.redirecting import redirect
from runopsy_adapter.objects.arguments import Keywords
from runopsy_adapter.seams.coverage import takes_a_number
from runopsy_adapter.tools import DECLARATION, ToolSpec, wrap
from runopsy_core.values.encoding import MAIN_ALIAS

_SCRIPTS = ("__main__", "__mp_main__", MAIN_ALIAS)
_lock = threading.RLock()
_wanted: set[str] = set()
_awaited: set[tuple[str, str]] = set()
"""A module's key in `sys.modules`, and a name that has been looked for there."""
_found: set[str] = set()
MakeJob = Callable[[FunctionType, object], None]
"""It is given the function, and what its module holds under its name."""
_job_makers: dict[str, MakeJob] = {}
_jobs: weakref.WeakSet[FunctionType] = weakref.WeakSet()
_names_of: weakref.WeakKeyDictionary[FunctionType, set[str]] = weakref.WeakKeyDictionary()


class _NotYetDefined:
    """Holds a name's place in a module that is running. The `def` or `class` that takes the name drops this.

    A script's functions are called before any import hook could see them, and tracing it would slow its imports.
    """

    def __init__(self, module: ModuleType) -> None:
        self._module = module
        self.names: list[str] = []

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        for name in () if is_finalizing() else self.names:
            _attach(self._module, name)


def watch_for(names: Iterable[str], make_job: MakeJob | None = None) -> None:
    """Attach to each function now, or as soon as it is defined."""
    with _lock:
        if new := set(names) - _wanted:
            _job_makers.update(dict.fromkeys(new, make_job) if make_job else {})
            if not _wanted:
                sys.addaudithook(_on_audit_event)
            _wanted.update(new)
            for module in {name.partition(":")[0] for name in new} - sys.modules.keys():
                wrapt.register_post_import_hook(_stop_waiting, module)
            _look_in_modules()


def _stop_waiting(module: ModuleType) -> None:
    for name in [name for name, value in vars(module).items() if type(value) is _NotYetDefined]:
        del vars(module)[name]


def _on_audit_event(event: str, args: tuple[Any, ...]) -> None:
    if event == "exec" and getattr(args[0], "co_name", None) == "<module>":
        with _lock:
            _look_in_modules()


def _look_in_modules() -> None:
    for name in list(_wanted):
        top = name.partition(":")[2].partition(".")[0]
        for key, module in _modules_of(name):
            if (key, name) in _awaited:
                continue
            _awaited.add((key, name))
            is_running = key in _SCRIPTS or getattr(module.__spec__, "_initializing", False)
            if is_running and top not in vars(module) and not hasattr(builtins, top):
                vars(module)[top] = _NotYetDefined(module)
            if isinstance(vars(module).get(top), _NotYetDefined):
                vars(module)[top].names.append(name)
            else:
                _attach(module, name)


def _modules_of(name: str) -> Iterator[tuple[str, ModuleType]]:
    """A script answers to `__main__`, and to the name under which it could be imported."""
    wanted = name.partition(":")[0]
    if wanted != "__main__" and (module := sys.modules.get(wanted)):
        yield wanted, module
    for key in _SCRIPTS:
        if (script := sys.modules.get(key)) and (file := vars(script).get("__file__")):
            own_name = getattr(vars(script).get("__spec__"), "name", Path(file).stem)
            if wanted in ("__main__", own_name):
                yield key, script


def _attach(module: ModuleType, name: str) -> None:
    named = _lookup(module, name.partition(":")[2])
    with _lock:
        if (function := function_behind(named, module, name.partition(":")[2])) is None:
            return
        _found.add(name)
        if name in _job_makers:
            if function not in _jobs:
                _jobs.add(function)
                _job_makers[name](function, named)
        elif function in _names_of:
            _names_of[function].add(name)
        elif not isinstance(getattr(named, DECLARATION, None), ToolSpec):
            _make_a_step(function, name)


def _make_a_step(function: FunctionType, name: str) -> None:
    names = _names_of[function] = {name}

    def applies(context: CallContext, _given: Keywords) -> bool:
        is_named = context.handler is not None and not names.isdisjoint(context.handler.named_functions)
        return is_named and takes_a_number(context)

    spec = ToolSpec(name.partition(":")[2].rpartition(".")[2], about={"attached": True}, applies=applies)
    redirect(function, lambda body: wrap(body, spec))
    setattr(function, DECLARATION, spec)


def _lookup(module: ModuleType, qualname: str) -> Any:
    found: Any = module
    for part in qualname.split("."):
        found = inspect.getattr_static(found, part, None)
    return None if isinstance(found, _NotYetDefined) else found


def function_behind(named: Any, module: ModuleType, qualname: str) -> FunctionType | None:
    """The function that was written under this name, whatever a decorator has made of it."""
    if named is None or inspect.isclass(named):
        return None
    function = inspect.unwrap(named.__func__ if inspect.ismethod(named) else named)
    if not (isinstance(function, FunctionType) and function.__code__.co_qualname == qualname):
        for holder in gc.get_referrers(vars(module)):
            if isinstance(holder, FunctionType) and holder.__code__.co_qualname == qualname:
                return holder
    return function if isinstance(function, FunctionType) else None


def problem_with(name: str) -> str | None:
    """At the end of a run: why this name made no step. None if it could, or if its module was simply not used."""
    if name in _found:
        return None
    wanted, _, qualname = name.partition(":")
    module = next((module for _, module in _modules_of(name)), sys.modules.get(wanted))
    if module is None:
        return None if _exists(wanted) else f"there is no module {wanted}"
    if _lookup(module, qualname) is not None:
        return f"{qualname} is not defined as a Python function; name a function, or a method as Class.method"
    near = get_close_matches(qualname, list(_qualnames(module)), 1)
    return f"{wanted} has no function {qualname}" + (f"; did you mean {wanted}:{near[0]}?" if near else "")


def _exists(module: str) -> bool:
    folders: Any = None
    parts = module.split(".")
    for length in range(1, len(parts) + 1):
        known = sys.modules.get(".".join(parts[:length]))
        spec = getattr(known, "__spec__", None) or PathFinder.find_spec(parts[length - 1], folders)
        if spec is None:
            return False
        folders = list(spec.submodule_search_locations or ())
    return True


def _qualnames(module: ModuleType) -> Iterator[str]:
    for name, value in list(vars(module).items()):
        if isinstance(value, FunctionType):
            yield name
        elif inspect.isclass(value) and value.__module__ == module.__name__:
            yield from (f"{name}.{member}" for member in vars(value) if not member.startswith("__"))
