"""The rules of the `detect-secrets` library: vendors' key formats, and words that name a secret.

They are read from its installed files, the first time that a value could match one. It is never imported, because
that would change the recorded program: it takes over the program's warnings, and loads `requests`.
"""

import functools
import re
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from runopsy_core.own_imports import own_module

_LEFT_OUT = (
    "ip_public",  # Addresses and Twilio's ids are no secrets.
    "twilio",
    "jwt",  # These match more or less than the secret itself, so `shapes` and `assignments` have them.
    "npm",
    "private_key",
)


def _plugins() -> Path:
    found = PathFinder.find_spec("detect_secrets")
    if found is None or found.origin is None:
        raise ModuleNotFoundError("The package detect-secrets is missing; install runopsy-replay again.")
    return Path(found.origin).with_name("plugins")


def _assigned(path: Path, name: str) -> Iterator[Any]:
    """Every node of what a module, or a class in it, assigns to `name`."""
    ast = own_module("ast")
    module = ast.parse(path.read_bytes())
    classes = [node for node in module.body if isinstance(node, ast.ClassDef)]
    for body in (module.body, *(node.body for node in classes)):
        for statement in body:
            if isinstance(statement, ast.Assign) and getattr(statement.targets[0], "id", None) == name:
                yield from ast.walk(statement.value)


def _any_of(patterns: list[str]) -> str:
    if not patterns:  # An empty pattern would match everywhere, and none at all would let secrets into the store.
        raise ImportError("No rule was found in this version of detect-secrets; install runopsy-replay again.")
    return "|".join(patterns)


@functools.cache
def key_formats() -> re.Pattern[str]:
    """Every format that the library spells out in full, as one pattern."""
    ast = own_module("ast")
    patterns = []
    for path in sorted(_plugins().glob("*.py")):
        if path.stem in _LEFT_OUT or b"denylist = " not in path.read_bytes():
            continue
        for node in _assigned(path, "denylist"):
            match node:
                case ast.Call(func=ast.Attribute(attr="compile"), args=[ast.Constant(value=str(pattern))]):
                    patterns.append(pattern)
    return re.compile(_any_of(patterns))


@functools.cache
def keywords() -> re.Pattern[str]:
    """Matches a lower-case name that ends in one of the library's words."""
    ast = own_module("ast")
    nodes = _assigned(_plugins() / "keyword.py", "DENYLIST")
    words = [str(node.value) for node in nodes if isinstance(node, ast.Constant)]
    return re.compile(f".*(?:{_any_of(words)})")
