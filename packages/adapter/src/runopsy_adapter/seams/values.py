"""Clock, random and uuid reads in the user's own code, and the date and time of day wherever they are read.

A library's `time.time`, and `time.monotonic` everywhere, stay real, so timeouts and event loops work.
"""

import contextlib
import ctypes
import datetime
import functools
import gc
import os
import random
import re
import sys
import time
import types
import uuid
from collections.abc import Callable
from typing import Any

from runopsy_adapter import calls, usercode
from runopsy_adapter.seams.draws import InstalledRead, Read, recorded_draw, words_in

_PASS_THROUGH = frozenset({"random", "uuid", "pydantic.main", "pydantic.fields", "pydantic._internal._fields"})
"""Modules that read on their caller's behalf."""
_CALL_DEFAULTS = frozenset({"sqlalchemy.sql.schema", "pydantic.type_adapter"})
_SECURITY = re.compile(
    r"auth(?!or)|(?<![a-z])sign|credential|token(?!iz)|jw[st]|jose|crypt|ssl|tls|cert|cookie|identity|security"
    r"|^(aio)?boto|^urllib3|^azure|^msal",
    re.IGNORECASE,
)
"""Modules that sign requests and judge expiry. A server would refuse a live call that carried the recorded time."""
_LOCKS = ("redis.lock", "redis.asyncio.lock")
"""These draw a token that becomes part of a call."""
_real_time_ns = time.time_ns
_replacements: dict[Any, Any] = {}
_modules_seen = 0


def _reader(*, is_calendar: bool = False) -> Read | None:
    """If the user's code, inside a run, called the function that calls this: how to read a value for it."""
    context = calls.current()
    if context is None or context.handler is None:
        return None
    frame: Any = sys._getframe(2)
    while frame.f_back and (frame.f_globals.get("__name__") in _PASS_THROUGH or frame.f_code is _Function.CALL):
        frame = frame.f_back
    if (name := frame.f_globals.get("__name__")) in _CALL_DEFAULTS:
        if name == "sqlalchemy.sql.schema":  # A column's `default=uuid.uuid4`.
            return Read(context, "sqlalchemy:default")
        if str(frame.f_back.f_globals.get("__name__")).startswith("fastapi."):  # A body's `default_factory`.
            return Read(context, "fastapi:default")
    module = usercode.user_module_name(frame.f_globals)
    is_users = module is not None
    if module is None and (module := _installed_reader(context, frame.f_globals, is_calendar)) is None:
        return None
    # A comprehension has a frame of its own only before Python 3.12.
    function = frame.f_code.co_qualname.removesuffix(".<locals>.<listcomp>")
    return (Read if is_users else InstalledRead)(context, f"{module}:{function}")


def _installed_reader(context: calls.CallContext, namespace: dict[str, Any], is_calendar: bool) -> str | None:
    """The name of an installed module whose read is replayed."""
    if (
        context.handler is None
        or not context.handler.sight.library_clock
        or (context.inside and context.inside.call.kind != "tool")
    ):
        return None
    found = usercode.installed_module(namespace)
    is_replayed = found and (is_calendar or found.is_users or found.module in _LOCKS)
    return found.module if found and is_replayed and not _checks_real_time(found.module) else None


@functools.cache
def _checks_real_time(module: str) -> bool:
    return _SECURITY.search(module) is not None


class _Function:
    """Stands in for a built-in function. Like one, and unlike a `def`, it does not bind as a method."""

    CALL: Any

    def __init__(self, original: Any, replacement: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._replacement = replacement
        self._name = original.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._replacement(*args, **kwargs)

    def __reduce__(self) -> Any:
        return self._name


_Function.CALL = _Function.__call__.__code__


def _patch_clock(name: str, derive: Callable[..., Any], arguments: int = 0) -> None:
    """`time.<name>` reads the clock when it is given only `arguments`."""
    original, is_calendar = getattr(time, name), not name.startswith("time")

    def replacement(*args: Any) -> Any:
        if len(args) == arguments and (read := _reader(is_calendar=is_calendar)):
            return derive(read("clock", _real_time_ns), *args)
        return original(*args)

    _replacements[original] = _Function(original, replacement)
    setattr(time, name, _replacements[original])


def _patch_now(cls: Any, name: str, derive: Callable[..., Any]) -> None:
    descriptor = vars(cls)[name]
    previous = getattr(cls, name)

    def replacement(owner: Any, *args: Any, **kwargs: Any) -> Any:
        if read := _reader(is_calendar=True):
            return derive(owner, read("clock", _real_time_ns) // 1000 / 1e6, *args, **kwargs)
        return descriptor.__get__(None, owner)(*args, **kwargs)

    replacement.__name__ = name
    # The type is immutable. A subclass would miss `from datetime import datetime` and break `type(x) is`.
    gc.get_referents(vars(cls))[0][name] = classmethod(replacement)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))
    _replacements[previous] = getattr(cls, name)


def _patch_draw(name: str) -> None:
    """Every other method of `random.Random` is built on these two."""
    original = getattr(random.Random, name)

    def draw(generator: Any, *args: Any) -> Any:
        value = original(generator, *args)  # Drawn even in a replay, so that a seeded generator keeps its place.
        generator._runopsy_words = getattr(generator, "_runopsy_words", 0) + words_in(args)
        read = _reader()
        return recorded_draw(read, generator, name, args, value) if read else value

    draw.__name__ = name
    previous = getattr(random, name)
    setattr(random.Random, name, draw)
    _replacements[previous] = getattr(previous.__self__, name)
    setattr(random, name, _replacements[previous])


class _OsForUuid:
    """`uuid4` draws through `uuid.os`, which reaches it under every name it was imported as."""

    def __getattr__(self, name: str) -> Any:
        return getattr(os, name)

    def urandom(self, size: int) -> bytes:
        read = _reader()
        return bytes.fromhex(read("uuid", lambda: os.urandom(size).hex())) if read else os.urandom(size)


def _patch_uuid1() -> None:
    original = uuid.uuid1

    def replacement(*args: Any, **kwargs: Any) -> uuid.UUID:
        value, read = original(*args, **kwargs), _reader()
        return uuid.UUID(read("uuid1", lambda: value.hex)) if read else value

    uuid.uuid1 = _replacements[original] = _Function(original, replacement)


def install() -> None:
    localtime, gmtime, strftime, ctime = time.localtime, time.gmtime, time.strftime, time.ctime
    _patch_clock("time", lambda ns: ns / 1e9)
    _patch_clock("time_ns", lambda ns: ns)
    _patch_clock("localtime", lambda ns: localtime(ns / 1e9))
    _patch_clock("gmtime", lambda ns: gmtime(ns / 1e9))
    _patch_clock("ctime", lambda ns: ctime(ns / 1e9))
    _patch_clock("strftime", lambda ns, form: strftime(form, localtime(ns / 1e9)), arguments=1)
    _patch_now(datetime.datetime, "now", lambda cls, now, tz=None: cls.fromtimestamp(now, tz))
    _patch_now(datetime.datetime, "utcnow", lambda cls, now: cls.fromtimestamp(now, datetime.UTC).replace(tzinfo=None))
    _patch_now(datetime.date, "today", lambda cls, now: cls.fromtimestamp(now))
    _patch_draw("random")
    _patch_draw("getrandbits")
    _patch_uuid1()
    vars(uuid)["os"] = _OsForUuid()


def _swapped(value: Any) -> Any:
    return _replacements.get(value, value) if type(value) in (types.BuiltinFunctionType, types.FunctionType) else value


def _rebind_column_defaults(table: Any) -> None:
    """SQLAlchemy keeps a column's `default=datetime.now` in a closure."""
    if (type(table).__module__, type(table).__name__) != ("sqlalchemy.sql.schema", "Table"):
        return
    for default in (default for column in table.columns for default in (column.default, column.onupdate)):
        wrapper = getattr(default, "arg", None)
        for cell in wrapper.__closure__ or () if type(wrapper) is types.FunctionType else ():
            with contextlib.suppress(ValueError):  # An empty cell.
                cell.cell_contents = _swapped(cell.cell_contents)


def rebind_user_imports() -> None:
    """Catch up with `from time import time` and `default_factory=datetime.now`, written before we patched."""
    global _modules_seen
    if _modules_seen == len(sys.modules):
        return
    _modules_seen = len(sys.modules)
    for module in usercode.user_modules():
        for name, value in list(vars(module).items()):
            if (swapped := _swapped(value)) is not value:
                setattr(module, name, swapped)
            _rebind_column_defaults(vars(value).get("__table__") if issubclass(type(value), type) else value)
            function = vars(value).get("__init__") if type(value) is type else value
            if type(function) is types.FunctionType and function.__globals__ is vars(module):
                function.__defaults__ = function.__defaults__ and tuple(map(_swapped, function.__defaults__))
                for cell in function.__closure__ or () if function is not value else ():
                    cell.cell_contents = _swapped(cell.cell_contents)
