"""Our imports inside a user's process, kept apart from the user's modules of the same names.

A program with its own `queue.py` or `sqlglot.py` must get that file, and we must get the library.
"""

import contextlib
import functools
import os
import sys
from _thread import RLock
from collections.abc import Collection, Iterator
from importlib.machinery import FrozenImporter, PathFinder
from types import ModuleType
from typing import Any

from runopsy_core.gc_pause import gc_paused

_DEPENDENCIES = frozenset(
    {
        *("annotated_types", "blake3", "cloudpickle", "dotenv", "jinja2", "networkx", "orjson", "pathspec"),
        *("pydantic", "pydantic_core", "rich", "sqlglot", "tomlkit", "tree_sitter", "wrapt", "zstandard"),
    }
)
_lock = RLock()
_set_aside: dict[str, ModuleType] = {}
"""Our modules whose names are the user's."""
_is_inside = False
_told_folders: list[str] = []


def _renew_lock() -> None:
    global _lock
    _lock = RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def _program_folders() -> tuple[str, ...]:
    """The script's folder, which at start-up is not on the path yet, and the current one if that is."""
    if _told_folders:
        return tuple(_told_folders)
    program = (getattr(sys, "argv", None) or [""])[0]
    try:
        here = os.getcwd()
    except OSError:
        return ()
    folders = [here] if program in ("", "-c", "-m") else [os.path.dirname(os.path.realpath(program))]
    return (*folders, here) if here in sys.path or "" in sys.path else tuple(folders)


@functools.cache
def _clashing_names(folders: tuple[str, ...]) -> frozenset[str]:
    names: set[str] = set()
    for folder in folders:
        with contextlib.suppress(OSError):
            names.update(entry.partition(".")[0] for entry in os.listdir(folder))
    elsewhere = _path_without(folders)
    return frozenset(
        name
        for name in names & (_DEPENDENCIES | sys.stdlib_module_names)
        # A bare folder has no loader, and gives way to a real module.
        if getattr(PathFinder.find_spec(name, folders), "loader", None) and PathFinder.find_spec(name, elsewhere)
    )


def _path_without(folders: tuple[str, ...]) -> list[str]:
    return [entry for entry in sys.path if os.path.realpath(entry) not in folders]


def _take(names: Collection[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}


def _is_users(name: str, folders: tuple[str, ...]) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return os.path.realpath(file).startswith(tuple(os.path.join(folder, name) for folder in folders))


@contextlib.contextmanager
def own_imports(loaded_before: Collection[str] | None = None) -> Iterator[None]:
    """Import inside this, one thread at a time. It changes nothing unless a name clashes.

    `loaded_before` names the modules that the program would have found loaded without us; by default, all that are.
    """
    global _is_inside
    with _lock, gc_paused():
        folders = _program_folders()
        if _is_inside or not (clashing := _clashing_names(folders)):
            yield
            return
        loaded = sys.modules if loaded_before is None else loaded_before
        names = {name for name in clashing if name not in loaded or _is_users(name, folders)}
        theirs = _take({name for name in names if _is_users(name, folders)})
        kept = _path_without(folders)
        removed = [(place, entry) for place, entry in enumerate(sys.path) if entry not in kept]
        sys.modules.update({name: module for name, module in _set_aside.items() if name.partition(".")[0] in names})
        sys.path[:], _is_inside = kept, True
        try:
            yield
        finally:
            _is_inside = False
            for place, entry in removed:
                sys.path.insert(place, entry)
            _set_aside.update(_take(names))
            sys.modules.update(theirs)


def make_way_for(folder: str) -> None:
    """In a process that was ours first: the program in `folder` is about to be imported."""
    _told_folders[:] = [os.path.realpath(folder)]
    # Those that are built into Python come before any folder.
    names = _clashing_names(tuple(_told_folders))
    _set_aside.update(_take([name for name in names if not FrozenImporter.find_spec(name)]))


@functools.cache
def own_module(name: str) -> Any:
    """A library that we load on first use."""
    with own_imports():
        __import__(name)
        return sys.modules[name]
