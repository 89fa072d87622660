"""Wraps a library's function once the library is imported, under every name that it was imported as."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt

Wrapper = Callable[[Callable[..., Any], Any, tuple[Any, ...], dict[str, Any]], Any]
"""As wrapt calls it: with the function, its instance, and the arguments."""


def wrap_on_import(target: str, wrapper: Wrapper) -> None:
    """`target` is `module:function` or `module:Class.method`. A version that lacks it is left alone."""
    module, _, path = target.partition(":")
    wrapt.register_post_import_hook(functools.partial(_wrap, path, wrapper), module)


def _wrap(path: str, wrapper: Wrapper, module: ModuleType) -> None:
    try:
        original = wrapt.resolve_path(module, path)[2]
    except AttributeError:
        return
    wrapped = wrapt.wrap_function_wrapper(module, path, wrapper)
    for other in list(sys.modules.values()) if "." not in path else ():
        # Not isinstance: lazy modules import themselves when looked at.
        if type(other) is ModuleType and not other.__name__.startswith("_"):
            for name in [name for name, value in list(vars(other).items()) if value is original]:
                setattr(other, name, wrapped)
