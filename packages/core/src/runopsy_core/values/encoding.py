"""Python values to trees. `decoding` is the way back."""

import collections
import contextlib
import datetime
import enum
import functools
import math
import pathlib
import sys
import types
import typing
from contextvars import ContextVar
from typing import Any

from runopsy_core.values.http_objects import request_parts, response_parts
from runopsy_core.values.trees import MAX_DEPTH, MORE, TAG, Tree, contains_tag, tag_of, tagged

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
_MAX_ASIDES = 6
_asides: ContextVar[tuple[int, ...]] = ContextVar("runopsy_asides", default=())
"""The objects whose further state is being encoded, outermost first. Such state often points back at them."""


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
    for cls in type(value).__mro__[:-1]:
        if "__slots__" not in cls.__dict__:
            continue
        for name, slot in vars(cls).items():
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
            tree[key] = item if type(item) is str and item.isascii() else _encode(item, depth)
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
    if cls is tuple:
        return tagged("tuple", [_encode(item, depth) for item in value])
    if cls is collections.deque:
        return _with_more(tagged("deque", [_encode(item, depth) for item in value]), maxlen=value.maxlen)
    if cls is set or cls is frozenset:
        return tagged(cls.__name__, sorted((_encode(item, depth) for item in value), key=repr))
    if cls is bytes or cls is bytearray:
        return _bytes(cls.__name__, value)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return _with_more(_moment(value), lost=_lost_of_moment(value))
    if isinstance(value, pathlib.PurePath):
        is_standard = cls.__module__.startswith("pathlib")
        tree = tagged("path", _text(str(value)), cls=cls.__name__)
        return _with_more(tree, lost=None if is_standard else _lost(f"the type {cls.__name__}"))
    return _instance(value, cls, depth)


def _with_more(tree: Tree, **more: Tree) -> Tree:
    if kept := {key: item for key, item in more.items() if item is not None and item != {}}:
        tree[MORE] = kept
    return tree


def _lost(what: str) -> Tree:
    """Marks a part that a replay goes without. The rest of the value still comes back."""
    return tagged("lost", what)


def _aside(owner: object, name: str, item: Any, depth: int) -> Tree:
    """The tree of something that hangs on `owner`. Losing it must not lose the owner."""
    enclosing = _asides.get()
    if id(item) not in enclosing and len(enclosing) < _MAX_ASIDES:
        token = _asides.set((*enclosing, id(owner)))
        try:
            if parts := response_parts(item):
                return tagged("response", _encode(parts, depth))
            if request := request_parts(item):
                return tagged("request", _encode(request, depth))
            if not contains_tag(tree := _encode(item, depth + 1), "opaque"):
                return tree
        except Exception:
            pass
        finally:
            _asides.reset(token)
    return _lost(f"{type(owner).__name__}.{name}")


def _other_attributes(value: Any, known: typing.Container[str], depth: int) -> Tree:
    """Those that are no field. A cached property is left out, since it is worked out again."""
    return {
        name: _aside(value, name, item, depth)
        for name, item in attributes_of(value).items()
        if name not in known
        and not name.startswith("__")
        and not isinstance(getattr(type(value), name, None), functools.cached_property)
    }


def _moment(value: datetime.date | datetime.time | datetime.timedelta) -> Tree:
    if isinstance(value, datetime.datetime | datetime.time):
        zone = getattr(value.tzinfo, "key", None)
        kind = "datetime" if isinstance(value, datetime.datetime) else "time"
        tree = tagged(kind, value.isoformat(), **({"zone": zone, "fold": value.fold} if zone else {}))
        return tree if zone else _with_more(tree, fold=value.fold or None, zone_name=_own_zone_name(value.tzinfo))
    if isinstance(value, datetime.date):
        return tagged("date", value.isoformat())
    return tagged("timedelta", [value.days, value.seconds, value.microseconds])


def _own_zone_name(zone: datetime.tzinfo | None) -> str | None:
    name = zone.tzname(None) if type(zone) is datetime.timezone else None
    return None if name is None or name.startswith("UTC") else name


def _lost_of_moment(value: Any) -> Tree:
    if type(value).__module__ != "datetime":
        return _lost(f"the type {type(value).__name__}")
    zone = getattr(value, "tzinfo", None)
    has_rules = zone is not None and not hasattr(zone, "key") and zone.utcoffset(None) is None
    return _lost(f"the time zone {type(zone).__name__}") if has_rules else None


def _instance(value: Any, cls: type, depth: int) -> Tree:
    name = type_name(cls)
    if isinstance(value, enum.Enum):
        return tagged("enum", _encode(value.value, depth), type=name)
    if isinstance(value, BaseException):
        return _error(value, depth)
    if name in TEXT_TYPES:
        hidden = _lost("the content of a SecretStr") if cls.__name__ == "SecretStr" else None
        return _with_more(tagged("text", str(value), type=name), lost=hidden)
    if "pydantic" in sys.modules and hasattr(cls, "__pydantic_fields_set__"):
        return _model(value, name, depth)
    if hasattr(cls, "__dataclass_fields__"):
        return _dataclass(value, name, depth)
    if name in RECORD_TYPES:
        return tagged("object", _encode(dict(vars(value)), depth), type=name)
    for base in BUILTIN_BASES:
        if isinstance(value, base):
            return _subclass(value, base, name, depth)
    return tagged("opaque", name)


def _dataclass(value: Any, name: str, depth: int) -> Tree:
    import dataclasses

    names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
    tree = tagged("object", {key: _encode(getattr(value, key), depth) for key in names}, type=name)
    items = _lost(f"the items of {type(value).__name__}") if isinstance(value, BUILTIN_BASES) else None
    return _with_more(tree, attributes=_other_attributes(value, names, depth), lost=items)


def _subclass(value: Any, base: type, name: str, depth: int) -> Tree:
    content = str.__str__(value)[:] + "" if base is str else base(value)
    tree = tagged("subclass", _encode(content, depth), type=name)
    if attributes := getattr(value, "__dict__", None):
        tree["attributes"] = _encode(dict(attributes), depth)
    if (factory := getattr(value, "default_factory", None)) in BUILTIN_BASES:
        tree["factory"] = factory.__name__
    elif factory is not None and isinstance(value, collections.defaultdict):
        _with_more(tree, factory=_type_tree(factory, "the factory of a defaultdict"))
    if base is tuple and hasattr(value, "n_sequence_fields"):  # Such as `os.stat_result`.
        return _with_more(tree, named=_encode([value.__reduce__()[1][1]], depth))
    return _with_more(tree, **tree.get(MORE, {}), attributes=_other_attributes(value, attributes or (), depth))


def _type_tree(hint: Any, what: str) -> Tree:
    """A class, or a generic one with its parameters."""
    generic = getattr(hint, "__pydantic_generic_metadata__", None) or {}
    origin = generic.get("origin") or typing.get_origin(hint)
    parameters = generic.get("args") or typing.get_args(hint)
    if origin is typing.Literal:
        return tagged("type", encode(list(parameters)), form="literal")
    if origin is None and hint in (None, type(None), ...):
        return tagged("type", [], form="ellipsis" if hint is ... else "none")
    trees = [_type_tree(parameter, what) for parameter in parameters]
    if origin in (typing.Union, types.UnionType):
        return tagged("type", trees, form="union")
    cls = origin or hint
    is_class = isinstance(cls, type) and cls is not typing.Annotated  # type: ignore[comparison-overlap]
    return tagged("type", trees, type=type_name(cls)) if is_class else _lost(what)


def _model(value: Any, name: str, depth: int) -> Tree:
    extra = getattr(value, "__pydantic_extra__", None)
    fields = {key: item for key, item in vars(value).items() if key in type(value).model_fields}
    tree = tagged("model", _encode({**fields, **(extra or {})}, depth), type=name)
    if unset := sorted(set(fields) - value.__pydantic_fields_set__):
        tree["unset"] = unset
    if private := getattr(value, "__pydantic_private__", None):
        tree["private"] = _encode(private, depth)
    is_generic = getattr(value, "__pydantic_generic_metadata__", {}).get("origin")
    generic = _type_tree(type(value), f"the type {type(value).__name__}") if is_generic else None
    return _with_more(tree, generic=generic, attributes=_other_attributes(value, fields, depth))


def _error(error: BaseException, depth: int) -> Tree:
    held = {key: item for key, item in attributes_of(error).items() if not key.startswith("__")}
    for key in ("errno", "strerror", "filename", "code", "name"):
        if isinstance(getattr(type(error), key, None), types.MemberDescriptorType) and getattr(error, key):
            held[key] = getattr(error, key)
    attributes = {key: _aside(error, key, item, depth) for key, item in held.items()}
    args = [_aside(error, "args", item, depth) for item in error.args]
    tree = tagged(
        "error",
        [None if _is_apart(item) else item for item in args],
        type=type_name(type(error)),
        text=str(error).encode(errors="replace").decode(),
        attributes={key: None if _is_apart(item) else item for key, item in attributes.items()},
    )
    more = {key: item for key, item in attributes.items() if _is_apart(item)}
    for key in ("__cause__", "__context__", "__notes__", "filename2"):
        item = getattr(error, key, None) if key != "filename2" or isinstance(error, OSError) else None
        if item is not None and not (key == "__context__" and error.__suppress_context__):
            more[key] = _aside(error, key, item, depth)
    return _with_more(
        tree, attributes=more, lost=_lost(f"{type(error).__name__}.args") if any(map(_is_apart, args)) else None
    )


def _is_apart(tree: Tree) -> bool:
    """The first release kept None in such a place, and calls are still compared in that form."""
    return tag_of(tree) in ("lost", "request", "response")
