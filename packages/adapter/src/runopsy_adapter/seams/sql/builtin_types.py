"""Patches a type that is written in C, so that the objects which exist already are patched too."""

import ctypes
from typing import Any

_IMMUTABLE = 1 << 8
_FLAGS_OFFSET = object.__basicsize__ + 19 * ctypes.sizeof(ctypes.c_void_p)


def replace(cls: type, **members: Any) -> None:
    """`setattr` on a built-in type. Writing to its dict instead would leave slots such as `__next__` stale."""
    flags = ctypes.c_ulong.from_address(id(cls) + _FLAGS_OFFSET)
    if flags.value != cls.__flags__:
        raise RuntimeError("this Python lays its types out in an unknown way")
    immutable = flags.value & _IMMUTABLE
    flags.value &= ~_IMMUTABLE
    try:
        for name, member in members.items():
            setattr(cls, name, member)
    finally:
        flags.value |= immutable
