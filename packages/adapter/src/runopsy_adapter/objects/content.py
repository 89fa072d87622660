"""The content of any object as a tree, to compare it by. Unlike `values.encode`, there is no way back."""

import contextvars
import copyreg
import enum
import functools
import io
import itertools
import logging
import os
import random
import re
import sys
import threading
import types
import weakref
from collections import deque
from collections.abc import ItemsView, Iterator, KeysView, ValuesView
from typing import Any

from runopsy_adapter import usercode
from runopsy_core.store.blobs import content_digest
from runopsy_core.values.encoding import attributes_of, encode, type_name
from runopsy_core.values.trees import Tree, contains_tag

MAX_OBJECTS = 20_000
_MAX_DEPTH = 40
_HANDLES = (
    logging.Logger,
    logging.LoggerAdapter,
    random.Random,
    itertools.count,
    threading.Thread,
    threading.local,
    contextvars.ContextVar,
)
_HANDLE_METHODS = ("close", "aclose", "acquire", "dispose", "shutdown", "is_set", "task_done", "put_nowait", "cleanup")
_HANDLE_NAME = re.compile(
    r"(Client|Session|Engine|Pool|Connection|Tracer|Meter|Limiter|Barrier|Console|SSLContext|maker)$"
)


class Incomparable(Exception):
    """Its argument is the type whose content cannot be read."""


def is_users_type(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    return type(module) is types.ModuleType and usercode.user_module_name(module.__dict__) is not None


def is_handle(value: object) -> bool:
    """A library's client, lock or logger: the means of a call, and no part of what it asks for."""
    cls = type(value)
    if is_users_type(cls) or issubclass(cls, io.IOBase | types.GeneratorType | types.AsyncGeneratorType):
        return False
    if issubclass(cls, _HANDLES) or cls is type(os.environ) or _HANDLE_NAME.search(cls.__name__):
        return True
    holds_data = hasattr(cls, "read") or hasattr(cls, "tobytes")
    return not holds_data and any(hasattr(cls, method) for method in _HANDLE_METHODS)


class ContentReader:
    """Reads the objects of one call, up to `MAX_OBJECTS` of them. It moves no iterator and no file position."""

    def __init__(self) -> None:
        self._left = MAX_OBJECTS
        self._enclosing: list[int] = []

    def read(self, value: Any) -> Tree:
        if value is None or type(value) in (str, int, float, bool):
            return encode(value)
        if id(value) in self._enclosing:
            return ["cycle", self._enclosing.index(id(value))]
        self._left -= 1
        if self._left < 0 or len(self._enclosing) > _MAX_DEPTH:
            raise Incomparable(f"{type(value).__name__} (too large)")
        self._enclosing.append(id(value))
        try:
            return [type_name(type(value)), self._content(value)]
        except Incomparable:
            raise
        except Exception:
            raise Incomparable(type(value).__name__) from None
        finally:
            self._enclosing.pop()

    def _content(self, value: Any) -> Tree:
        if isinstance(value, dict | types.MappingProxyType):
            pairs = sorted(([self.read(key), self.read(item)] for key, item in list(value.items())), key=repr)
            return [pairs, self._attributes(value)]
        if isinstance(value, list | tuple | deque | KeysView | ValuesView | ItemsView):
            return [[self.read(item) for item in list(value)], self._attributes(value)]
        if isinstance(value, set | frozenset):
            return sorted(map(self.read, list(value)), key=repr)
        if isinstance(value, bytes | bytearray | memoryview):
            return content_digest(bytes(value))
        if isinstance(value, enum.Enum | str | int | float):
            return [encode(value), {} if isinstance(value, enum.Enum) else self._attributes(value)]
        if isinstance(value, weakref.ref):
            return self.read(value())
        if isinstance(value, type | types.ModuleType | types.BuiltinFunctionType):
            return getattr(value, "__qualname__", value.__name__)
        return self._object(value)

    def _object(self, value: Any) -> Tree:
        if isinstance(value, types.FunctionType | types.MethodType | functools.partial):
            return self._function(value)
        if isinstance(value, io.BytesIO | io.StringIO):
            return [self.read(value.getvalue()), value.tell()]
        if is_handle(value):
            return None
        if isinstance(value, Iterator) and not is_users_type(type(value)):
            raise Incomparable(type(value).__name__)
        if is_plain(value):
            return self._attributes(value)
        if not (contains_tag(tree := encode(value), "opaque") or contains_tag(tree, "lost")):
            return tree
        # What `copy` would use. Arrays, frames and patterns give their content this way.
        reduce = copyreg.dispatch_table.get(type(value))
        reduced: Any = reduce(value) if reduce else value.__reduce_ex__(4)
        state = [reduced] if isinstance(reduced, str) else reduced[1:]
        return [self.read(list(part) if isinstance(part, Iterator) else part) for part in state]

    def _attributes(self, value: Any) -> Tree:
        return {name: self.read(item) for name, item in attributes_of(value).items()}

    def _function(self, function: Any) -> Tree:
        if isinstance(function, functools.partial):
            return self.read([function.func, function.args, function.keywords])
        if isinstance(function, types.MethodType):
            return [function.__qualname__, self.read(function.__self__)]
        if not usercode.user_module_name(function.__globals__):
            return function.__qualname__
        captured = [cell.cell_contents for cell in function.__closure__ or ()]
        constants = [item for item in function.__code__.co_consts if not isinstance(item, types.CodeType)]
        # A lambda has no name to know it by.
        body = [function.__code__.co_code, function.__code__.co_names, constants] * (function.__name__ == "<lambda>")
        return [function.__qualname__, self.read([captured, function.__defaults__, body])]


def is_plain(value: object) -> bool:
    """An object of the user's whose attributes are all that it holds."""
    if not is_users_type(type(value)) or isinstance(value, enum.Enum):
        return False
    return not any(
        isinstance(vars(base).get("__new__"), types.BuiltinFunctionType) for base in type(value).__mro__[:-1]
    )
