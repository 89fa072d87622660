"""Finds the source of a `module:function`, and of the user's modules that it imports, without running any of it."""

import ast
import os
import re
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from runopsy_adapter.usercode import source_digest, user_module_name
from runopsy_core.errors import RunopsyError


class AgentSource(NamedTuple):
    target: str
    file: str
    path: list[str]
    """Where its imports are looked for."""
    code: dict[str, str | None]
    """The digest of each source file."""


def _specs(module: str, path: list[str]) -> list[ModuleSpec]:
    """Those of the packages around a module, then its own, as far as they are found."""
    found: list[ModuleSpec] = []
    for part in module.split("."):
        # By its last name alone: given a dotted one, the finder expects the package to have been imported.
        if not part or (spec := PathFinder.find_spec(part, path)) is None:
            break
        found.append(spec)
        folders = (os.path.join(folder, part) for folder in path)
        path = [folder for folder in folders if os.path.isdir(folder)] if spec.submodule_search_locations else []
    return found


def _parse(file: str) -> ast.Module:
    try:
        return ast.parse(Path(file).read_bytes(), file)
    except (SyntaxError, ValueError) as error:
        raise RunopsyError(f"{file} is not valid Python ({error}); correct it, then plan again.") from None


def _imports(tree: ast.Module, package: list[str]) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            yield from (".".join([*base, *filter(None, [node.module]), alias.name]) for alias in node.names)


def _code(module: str, path: list[str]) -> dict[str, str | None]:
    code: dict[str, str | None] = {}
    modules, own = [module], module.partition(".")[0]
    for name in modules:
        for depth, spec in enumerate(_specs(name, path), 1):
            file, parts = os.path.realpath(spec.origin or ""), name.split(".")[:depth]
            is_users = parts[0] == own or user_module_name({"__name__": ".".join(parts), "__file__": file})
            if file.endswith(".py") and file not in code and is_users:
                code[file] = source_digest(file)
                modules += _imports(_parse(file), parts if spec.submodule_search_locations else parts[:-1])
    return code


def _binds(tree: ast.Module, name: str) -> bool:
    """Whether the module may define the name. Only running it would tell for certain."""
    names = (getattr(node, field, None) for node in ast.walk(tree) for field in ("name", "asname", "id"))
    return any(found in (name, "*", "__getattr__") for found in names)


def find_agent(target: str, folder: str) -> AgentSource:
    """`target` is `package.module:function` or `path/to/file.py:function`, seen from `folder`."""
    module, _, function = str(target).strip().rpartition(":")
    folders = [folder]
    if module.endswith(".py"):
        folders, module = [str(Path(folder, module).parent), folder], Path(module).stem
    if not (module and re.fullmatch(r"\w+(\.\w+)*", function)):
        raise RunopsyError(f"--agent takes module:function, as in support:reply, not {target!r}.")
    path = list(dict.fromkeys(os.path.realpath(entry) for entry in (*folders, *sys.path)))
    specs = _specs(module, path)
    file = specs[-1].origin if len(specs) == module.count(".") + 1 else None
    if not (file and file.endswith(".py")):
        raise RunopsyError(f"There is no Python module {module} in {folders[0]} or on the path; check --agent.")
    if not _binds(_parse(file), function.partition(".")[0]):
        raise RunopsyError(f"{file} does not define {function}; check --agent.")
    return AgentSource(f"{module}:{function}", os.path.realpath(file), path, _code(module, path))
