"""Tells the user's own code from libraries, and lists its source files."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from runopsy_core.store.blobs import content_digest
from runopsy_core.values.encoding import MAIN_ALIAS, encode
from runopsy_core.values.trees import Tree, tag_of

OWN_PACKAGES = ("runopsy_core", "runopsy_adapter", "runopsy_replay")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_INTERPRETER = "smolagents.local_python_executor"
"""It reads the clock on behalf of code that a model wrote."""
agent_packages: set[str] = set()
"""Packages that hold an agent: the user's code even when installed among libraries."""


def is_users_package(package: str, file: str) -> bool:
    """Installed from a folder, an archive or a repository; started as the program; or put there by no installer."""
    site, is_in_site, _ = file.rpartition("/site-packages/")
    if not is_in_site:
        return False
    started = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", "")
    return package == started.partition(".")[0] or package not in _published(f"{site}/site-packages")


@functools.cache
def _published(site: str) -> frozenset[str]:
    packages: set[str] = set()
    for folder in (*Path(site).glob("*.dist-info"), *Path(site).glob("*.egg-info")):
        # conda builds from a folder, and leaves that folder's address in every package.
        is_direct = (folder / "direct_url.json").exists() and _read(folder / "INSTALLER").strip() != "conda"
        if not (is_direct or _has_the_program(folder)):
            listing = _read(folder / "RECORD") or _read(folder / "top_level.txt") or folder.name.partition("-")[0]
            packages.update(re.findall(r"^\w+", listing, re.MULTILINE))
    return frozenset(packages)


def _has_the_program(distribution: Path) -> bool:
    program = os.path.basename((sys.argv or [""])[0])
    scripts = _read(distribution / "entry_points.txt").partition("[console_scripts]")[2].partition("\n[")[0]
    return any(line.partition("=")[0].strip() == program for line in scripts.splitlines() if "=" in line)


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(errors="replace")
    return ""


def user_module_name(namespace: Mapping[str, Any]) -> str | None:
    """The name of the module with these globals, if it is the user's."""
    name, file = namespace.get("__name__"), namespace.get("__file__")
    return _judge(name, file, len(agent_packages)) if type(name) is str and type(file) in (str, type(None)) else None


@functools.cache
def _judge(name: str, file: str | None, _known_packages: int) -> str | None:
    name = "__main__" if name == MAIN_ALIAS else name
    package = name.partition(".")[0]
    if name == _INTERPRETER:
        return name
    if file is None:
        return name if name == "__main__" else None
    if package in OWN_PACKAGES or name == "sitecustomize" or any(f"/{own}/" in file for own in OWN_PACKAGES):
        return None
    installed = file.startswith(_STANDARD_LIBRARY) or "/site-packages/" in file or "/dist-packages/" in file
    return name if package in agent_packages or not installed else None


class Installed(NamedTuple):
    module: str
    is_users: bool


def installed_module(namespace: Mapping[str, Any]) -> Installed | None:
    """The module with these globals, if it is installed, and is neither Python's nor ours."""
    name, file = namespace.get("__name__"), namespace.get("__file__")
    return _judge_installed(name, file) if type(name) is str and type(file) is str else None


@functools.cache
def _judge_installed(name: str, file: str) -> Installed | None:
    package = name.partition(".")[0]
    if package in OWN_PACKAGES or not ("/site-packages/" in file or "/dist-packages/" in file):
        return None
    return Installed(name, name == "__main__" or is_users_package(package, file))


def user_modules() -> Iterator[ModuleType]:
    for module in list(sys.modules.values()):
        # Not isinstance, nor vars(): lazy modules import themselves when looked at.
        if type(module) is ModuleType and user_module_name(module.__dict__) not in (None, _INTERPRETER):
            yield module


SOURCE_SUFFIXES = (
    *(".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx"),
    *(".py", ".sh", ".rb", ".php", ".go", ".rs", ".java", ".kt", ".cs"),
)
"""The gateway cannot see what a program loads, so the workspace's files of these kinds are taken as its code."""


def source_digest(path: str) -> str | None:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return content_digest(file.read())
    return None


def source_files() -> list[str]:
    files = (module.__dict__.get("__file__") or "" for module in user_modules())
    return sorted(set(map(os.path.realpath, [*(file for file in files if file.endswith(".py")), *_script()])))


def _script() -> list[str]:
    """The user's main script, which need not end in .py. Once it has ended, only its loader still knows it."""
    main = getattr(sys.modules.get("__main__"), "__dict__", {})
    file = main.get("__file__") or getattr(main.get("__loader__"), "path", None)
    return [file] if file and user_module_name({"__name__": "__main__", "__file__": file}) else []


class SourceLog:
    """Each source file of the user's, with its digest when it was first seen loaded."""

    def __init__(self) -> None:
        self.digests: dict[str, str] = {}

    def refresh(self) -> bool:
        """Look for newly imported modules. True if there were any."""
        new = {path: digest for path in source_files() if path not in self.digests and (digest := source_digest(path))}
        self.digests.update(new)
        return bool(new)


def raised_in(error: BaseException) -> str | None:
    """The user's innermost function in a traceback, outside any tool: a served tool has no body."""
    found, link = None, error.__traceback__
    while link is not None:
        frame, link = link.tb_frame, link.tb_next
        if found and frame.f_globals.get("__name__") == "runopsy_adapter.tools":
            break
        if user_module_name(frame.f_globals):
            found = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_code.co_qualname}"
    return found


def encode_failure(error: BaseException) -> Tree:
    """The exception that ended a run, with where it was raised."""
    tree = encode(error)
    return {**tree, "at": raised_in(error)} if tag_of(tree) == "error" else tree
