"""Which modules a warm parent loads ahead: those that a fork imported, from libraries known to only load."""

import contextlib
import importlib
import json
import os
import socket
import sqlite3
import sys
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, TypedDict

from runopsy_adapter import usercode

REPORT = "imported"
_LIBRARIES = """
    agents aiohttp annotated_types anthropic anyio attr attrs certifi charset_normalizer distro dotenv griffe h11 h2
    httpcore httpcore2 httpx httpx2 idna jinja2 jiter jsonschema langchain langchain_anthropic langchain_core
    langchain_openai langgraph mcp openai orjson pathspec pydantic pydantic_ai pydantic_core requests rich smolagents
    sniffio sqlalchemy sqlglot tenacity tree_sitter tree_sitter_bash typing_extensions typing_inspection urllib3
    wrapt yaml zstandard
"""
_NOT_INERT = {"antigravity", "idlelib", "readline", "rlcompleter", "test", "this", "tkinter", "turtle", "turtledemo"}
_LOADABLE = {*_LIBRARIES.split(), *usercode.OWN_PACKAGES, *sys.stdlib_module_names} - _NOT_INERT
_ACTS = ("socket.connect", "socket.sendto", "socket.getaddrinfo", "subprocess.Popen", "os.system", "os.exec")
_ACTS_TOO = ("os.posix_spawn", "os.fork", "os.mkdir", "os.remove", "os.rename", "sqlite3.connect")
_GUARDED = ((sqlite3, "connect"), (socket, "getaddrinfo"), (os, "write"), (os, "writev"))
"""A fork replaces these before it imports anything. What was loaded ahead has the originals, and must catch up."""


class WarmOrder(TypedDict):
    """What a warm parent is asked to run."""

    config: str
    program: list[str]
    env: dict[str, str]
    cwd: str
    sandboxed: bool
    watch: str | None
    """The order of the fork's `Watch`."""


def _is_loadable(name: str) -> bool:
    parts = name.split(".")
    return parts[0] in _LOADABLE and not {"__main__", "cli"} & {*parts}


class Preloads:
    """Lives in the warm parent, which it ends if an import does more than load library code."""

    def __init__(self) -> None:
        self._loading = False
        self._ours = set(sys.modules)
        self._known = set(sys.modules)
        self._variables_read: set[str] = set()
        self._aliases: list[tuple[dict[str, Any], str, ModuleType, str]] = []
        self._packages = {"sitecustomize"}
        sys.addaudithook(self._watch)

    def _watch(self, event: str, args: tuple[Any, ...]) -> None:
        if not self._loading:
            return
        file = getattr(args[0], "co_filename", "") if event == "exec" else ""
        users = os.path.isabs(file) and usercode.user_module_name({"__name__": "", "__file__": file}) is not None
        writes = event == "open" and not isinstance(args[0], int) and args[2] & (os.O_WRONLY | os.O_RDWR)
        if users or writes or event in _ACTS or event in _ACTS_TOO:
            os._exit(1)

    def load(self, names: Iterable[str], changed_variables: Iterable[str]) -> None:
        """`changed_variables` are set by the program itself, perhaps for a library that reads them on import."""
        if wanted := [name for name in names if name not in sys.modules and _is_loadable(name)]:
            self._import(wanted)
        if self._variables_read.intersection(changed_variables):
            os._exit(1)

    def _import(self, names: list[str]) -> None:
        environ: Any = type(os.environ)
        read, before = environ.__getitem__, (os.listdir("/proc/self/fd"), dict(os.environ))

        def noting(variables: Any, name: str) -> Any:
            self._variables_read.add(name)
            return read(variables, name)

        environ.__getitem__, self._loading = noting, True
        for name in names:
            with contextlib.suppress(Exception):  # The fork will import it, and meet the error itself.
                importlib.import_module(name)
        environ.__getitem__, self._loading = read, False
        if threading.active_count() > 1 or before != (os.listdir("/proc/self/fd"), dict(os.environ)):
            os._exit(1)
        self._find_aliases(sys.modules.keys() - self._known)
        self._known = set(sys.modules)
        self._packages |= {name.partition(".")[0] for name in self._known - self._ours}

    def _find_aliases(self, names: Iterable[str]) -> None:
        originals = {id(getattr(home, name)): (home, name) for home, name in _GUARDED}
        for module in map(sys.modules.get, names):
            if type(module) is ModuleType:
                for alias, value in vars(module).items():
                    if id(value) in originals:
                        self._aliases.append((vars(module), alias, *originals[id(value)]))

    def catch_up(self) -> None:
        """In a fork, once its guard is in place."""
        for namespace, alias, home, name in self._aliases:
            namespace[alias] = getattr(home, name)
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()  # Python's own generator is seeded anew by every os.fork.

    def is_shadowed_in(self, folders: Iterable[str]) -> bool:
        """Whether the user has a module by the name of one that was loaded ahead."""
        for folder in folders:
            if usercode.user_module_name({"__name__": "", "__file__": f"{folder}/"}) is not None:
                with contextlib.suppress(OSError):
                    for name in os.listdir(folder):
                        is_module = name.endswith(".py") or os.path.exists(f"{folder}/{name}/__init__.py")
                        if is_module and name.removesuffix(".py") in self._packages - {*usercode.OWN_PACKAGES}:
                            return True
        return False

    def report(self, scratch: Path, environment: Mapping[str, str]) -> None:
        """At a fork's end: what it had to import itself, and which variables it changed."""
        users = {module.__name__.partition(".")[0] for module in usercode.user_modules()}
        new = [name for name in list(sys.modules) if name not in self._known and _is_loadable(name)]
        modules = [name for name in new if name.partition(".")[0] not in users]
        variables = [name for name, _ in os.environ.items() ^ environment.items()]
        if modules or variables:
            (scratch / REPORT).write_text(json.dumps([modules, variables]))
