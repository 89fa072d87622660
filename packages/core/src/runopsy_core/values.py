"""Python values to trees. `revival` is the way back."""

import collections
import contextlib
import datetime
import enum
import math
import pathlib
import sys
import types
from typing import Any

from runopsy_core.trees import MAX_DEPTH, TAG, Tree, tagged

MAIN_ALIAS = "__runopsy_main__"
"""The name under which a fork imports the user's script, so that its `__main__` guard stays shut."""

TEXT_TYPES = frozenset(
    {
        "decimal:Decimal",
        "uuid:UUID",
        "fractions:Fraction",
        "builtins:complex",
        "ipaddress:IPv4Address",
        "ipaddress:IPv6Address",
        "ipaddress:IPv4Network",
        "ipaddress:IPv6Network",
        "pydantic.networks:AnyUrl",
        "pydantic.networks:HttpUrl",
        "pydantic.networks:AnyHttpUrl",
        "pydantic.types:SecretStr",
    }
)
"""Types that `str` takes apart and their constructor puts together."""

RECORD_TYPES = frozenset({"types:SimpleNamespace", "subprocess:CompletedProcess"})
BUILTIN_BASES: tuple[type, ...] = (str, int, float, tuple, list, dict, set, frozenset)


class _TooDeep(Exception):
    pass


def type_name(cls: type) -> str:
    module = "__main__" if cls.__module__ == MAIN_ALIAS else cls.__module__
    return f"{module}:{cls.__qualname__}"


def attributes_of(value: object) -> dict[str, Any]:
    """What an object holds in its `__dict__` and its slots. No property and no `__getattr__` runs."""
    try:
        found = dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        found = {}
    for cls in type(value).__mro__:
        for name, slot in vars(cls).items() if "__slots__" in vars(cls) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    found[name] = slot.__get__(value)
    return found


def encode(value: Any) -> Tree:
    """The tree of `value`. Never raises: what cannot be kept becomes an `opaque` node."""
    try:
        return _encode(value, 0)
    except _TooDeep:
        return tagged("opaque", f"{type(value).__name__}, circular or nested over {MAX_DEPTH} deep")
    except Exception:
        return tagged("opaque", type_name(type(value)))


def _encode(value: Any, depth: int) -> Tree:
    cls = type(value)
    if cls is str:
        return value if value.isascii() else _text(value)
    if cls is int:
        return value if -(2**63) <= value < 2**63 else tagged("int", hex(value))
    if cls is bool or value is None:
        return value
    if depth > MAX_DEPTH:
        raise _TooDeep
    depth += 1
    if cls is dict:
        tree = {}
        for key, item in value.items():
            if type(key) is not str or key == TAG or not (key.isascii() or _text(key) is key):
                return tagged("dict", [[_encode(k, depth + 1), _encode(v, depth + 1)] for k, v in value.items()])
            tree[key] = _encode(item, depth)
        return tree
    if cls is list:
        return [_encode(item, depth) for item in value]
    if cls is float:
        return value if math.isfinite(value) else tagged("float", repr(value))
    return _encode_other(value, cls, depth + 1)


def _text(value: str) -> Tree:
    try:
        value.encode()
    except UnicodeEncodeError:
        return tagged("surrogates", value.encode("utf-8", "surrogatepass").decode("latin-1"))
    return value


def _bytes(kind: str, value: bytes | bytearray) -> Tree:
    # Text, not base64, so that redaction sees inside.
    try:
        return tagged(kind, value.decode())
    except UnicodeDecodeError:
        return tagged(kind, value.decode("latin-1"), encoding="latin-1")


def _encode_other(value: Any, cls: type, depth: int) -> Tree:
    if cls is tuple or cls is collections.deque:
        return tagged(cls.__name__, [_encode(item, depth) for item in value])
    if cls is set or cls is frozenset:
        return tagged(cls.__name__, sorted((_encode(item, depth) for item in value), key=repr))
    if cls is bytes or cls is bytearray:
        return _bytes(cls.__name__, value)
    name = type_name(cls)
    if isinstance(value, enum.Enum):
        return tagged("enum", _encode(value.value, depth), type=name)
    if isinstance(value, BaseException):
        return _error(value, depth)
    if isinstance(value, datetime.datetime | datetime.time):
        zone = getattr(value.tzinfo, "key", None)
        kind = "datetime" if isinstance(value, datetime.datetime) else "time"
        return tagged(kind, value.isoformat(), **({"zone": zone, "fold": value.fold} if zone else {}))
    if isinstance(value, datetime.date):
        return tagged("date", value.isoformat())
    if isinstance(value, datetime.timedelta):
        return tagged("timedelta", [value.days, value.seconds, value.microseconds])
    if isinstance(value, pathlib.PurePath):
        return tagged("path", _text(str(value)), cls=cls.__name__)
    if name in TEXT_TYPES:
        return tagged("text", str(value), type=name)
    if "pydantic" in sys.modules and hasattr(cls, "__pydantic_fields_set__"):
        return _model(value, name, depth)
    if hasattr(cls, "__dataclass_fields__"):
        import dataclasses

        names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
        return tagged("object", {key: _encode(getattr(value, key), depth) for key in names}, type=name)
    if name in RECORD_TYPES:
        return tagged("object", _encode(dict(vars(value)), depth), type=name)
    for base in BUILTIN_BASES:
        if isinstance(value, base):
            return _subclass(value, base, name, depth)
    return tagged("opaque", name)


def _subclass(value: Any, base: type, name: str, depth: int) -> Tree:
    content = str.__str__(value)[:] + "" if base is str else base(value)
    tree = tagged("subclass", _encode(content, depth), type=name)
    if attributes := getattr(value, "__dict__", None):
        tree["attributes"] = _encode(dict(attributes), depth)
    if (factory := getattr(value, "default_factory", None)) in BUILTIN_BASES:
        tree["factory"] = factory.__name__
    return tree


def _model(value: Any, name: str, depth: int) -> Tree:
    extra = getattr(value, "__pydantic_extra__", None)
    fields = {key: item for key, item in vars(value).items() if key in type(value).model_fields}
    tree = tagged("model", _encode({**fields, **(extra or {})}, depth), type=name)
    if unset := sorted(set(fields) - value.__pydantic_fields_set__):
        tree["unset"] = unset
    if private := getattr(value, "__pydantic_private__", None):
        tree["private"] = _encode(private, depth)
    return tree


def _error(error: BaseException, depth: int) -> Tree:
    def kept(item: Any) -> Tree:
        # Errors drag sockets and responses along; losing those must not lose the error.
        try:
            tree = _encode(item, depth + 1)
        except _TooDeep:
            return None
        return None if "'opaque'" in repr(tree) else tree

    attributes = {key: kept(item) for key, item in vars(error).items() if not key.startswith("__")}
    for key in ("errno", "strerror", "filename", "code", "name"):
        if isinstance(getattr(type(error), key, None), types.MemberDescriptorType) and getattr(error, key):
            attributes[key] = kept(getattr(error, key))
    return tagged(
        "error",
        [kept(item) for item in error.args],
        type=type_name(type(error)),
        text=str(error).encode(errors="replace").decode(),
        attributes=attributes,
    )
