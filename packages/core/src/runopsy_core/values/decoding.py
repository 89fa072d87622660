"""Trees back to Python values.

This imports the modules that a tree names, so only a replay calls it, behind the gate; reading a
store uses `trees.plain`. Objects are filled in without calling their constructors.
"""

import builtins
import collections
import contextlib
import datetime
import enum
import importlib
import pathlib
import typing
from collections.abc import Callable
from typing import Any

from runopsy_core.errors import CannotRestore
from runopsy_core.values.encoding import BUILTIN_BASES, RECORD_TYPES, TEXT_TYPES, type_name
from runopsy_core.values.http_objects import build_request, build_response
from runopsy_core.values.trees import MORE, TAG, Tree, contains_tag, tag_of


def decode(tree: Tree) -> Any:
    if type(tree) is list:
        return [decode(item) for item in tree]
    if type(tree) is not dict:
        return tree
    kind = tree.get(TAG)
    if kind is None:
        return {key: decode(item) for key, item in tree.items()}
    if kind not in _REVIVERS:
        raise CannotRestore(f"a value of type {tree.get('v')} was not kept in the recording")
    try:
        value = _REVIVERS[kind](tree)
        for name, item in tree.get(MORE, {}).get("attributes", {}).items():
            if tag_of(item) != "lost":
                object.__setattr__(value, name, decode(item))
        return value
    except CannotRestore:
        raise
    except Exception as error:
        raise CannotRestore(f"a value of type {tree.get('type', kind)} cannot be rebuilt ({error})") from error


def _find_type(name: str) -> Any:
    module_name, _, qualname = name.partition(":")
    try:
        found: Any = importlib.import_module(module_name)
    except ImportError:
        found = None
    for part in qualname.split("."):
        found = getattr(found, part, None)
    if isinstance(found, type):
        return found
    # A class made inside a function has no import path, but is among the live subclasses.
    waiting: list[type] = [object]
    seen: set[int] = set()
    while waiting:
        cls = waiting.pop()
        if cls.__qualname__ == qualname and type_name(cls) == name:
            return cls
        below: list[type] = type.__subclasses__(cls)
        children = [child for child in below if id(child) not in seen]
        seen.update(map(id, children))
        waiting.extend(children)
    raise CannotRestore(f"the type {module_name}.{qualname} cannot be imported")


def _type(tree: Tree) -> Any:
    parameters, form = tuple(decode(tree["v"])), tree.get("form")
    if form in ("none", "ellipsis"):
        return None if form == "none" else ...
    forms: dict[str, Any] = {"literal": typing.Literal, "union": typing.Union}
    origin = forms[form] if form else _find_type(tree["type"])
    return origin[parameters if len(parameters) > 1 else parameters[0]] if parameters else origin


def _more(tree: Tree, key: str) -> Any:
    """None if that was not kept."""
    found = tree.get(MORE, {}).get(key)
    return None if contains_tag(found, "lost") else decode(found)


def _checked(tree: Tree, fits: Callable[[type], bool]) -> Any:
    cls = _more(tree, "generic") or _find_type(tree["type"])
    if not fits(cls):
        raise CannotRestore(f"{tree['type']} is no longer the kind of type that was recorded")
    return cls


def _object(tree: Tree) -> Any:
    cls = _checked(tree, lambda c: hasattr(c, "__dataclass_fields__") or type_name(c) in RECORD_TYPES)
    value = cls.__new__(cls)
    for key, item in decode(tree["v"]).items():
        object.__setattr__(value, key, item)
    return value


def _model(tree: Tree) -> Any:
    cls = _checked(tree, lambda c: hasattr(c, "__pydantic_fields_set__"))
    items = decode(tree["v"])
    extra = {key: item for key, item in items.items() if key not in cls.model_fields}
    value = cls.__new__(cls)
    state = {
        "__dict__": {key: item for key, item in items.items() if key not in extra},
        "__pydantic_fields_set__": set(items) - set(tree.get("unset", ())),
        "__pydantic_extra__": extra if cls.model_config.get("extra") == "allow" else None,
        "__pydantic_private__": decode(tree.get("private")),
    }
    # A root model has no slots for the last two.
    for key, item in state.items():
        with contextlib.suppress(AttributeError):
            object.__setattr__(value, key, item)
    return value


def _subclass(tree: Tree) -> Any:
    cls = _checked(tree, lambda c: issubclass(c, BUILTIN_BASES))
    content = decode(tree["v"])
    base: Any = type(content)
    if base in (list, dict, set):
        value = cls.__new__(cls)
        filler: Any = collections.OrderedDict if issubclass(cls, collections.OrderedDict) else base
        filler.__init__(value, content)
    elif (named := _more(tree, "named")) and hasattr(cls, "n_sequence_fields"):
        value = cls(content, *named)
    else:
        value = base.__new__(cls, content)
    if "attributes" in tree:
        vars(value).update(decode(tree["attributes"]))
    for factory in BUILTIN_BASES:
        if factory.__name__ == tree.get("factory"):
            value.default_factory = factory
    if other_factory := _more(tree, "factory"):
        value.default_factory = other_factory
    return value


def _error(tree: Tree) -> BaseException:
    cls = _checked(tree, lambda c: issubclass(c, BaseException))
    args, text = decode(tree["v"]), tree["text"]

    def build(kind: Any) -> BaseException:
        error: BaseException = kind.__new__(kind, *args)
        error.args = tuple(args)
        for key, item in decode(tree["attributes"]).items():
            with contextlib.suppress(AttributeError):
                setattr(error, key, item)
        return error

    with contextlib.suppress(Exception):
        if str(error := build(cls)) == text:
            return error
    # The message lives where we cannot put it back: a look-alike subclass says it instead.
    body = {"__str__": lambda _: text, "__module__": cls.__module__, "__qualname__": cls.__qualname__}
    for base in cls.__mro__:
        with contextlib.suppress(Exception):
            return build(type(cls.__name__, (base,), body))
    raise CannotRestore(f"the exception {tree['type']} cannot be rebuilt")


def _moment(tree: Tree) -> Any:
    value = getattr(datetime, tree[TAG]).fromisoformat(tree["v"])
    if name := _more(tree, "zone_name"):
        value = value.replace(tzinfo=datetime.timezone(value.utcoffset(), name))
    if "zone" not in tree:
        return value.replace(fold=1) if _more(tree, "fold") else value
    import zoneinfo

    return value.replace(tzinfo=zoneinfo.ZoneInfo(tree["zone"]), fold=tree["fold"])


def _path(tree: Tree) -> Any:
    pure = {"PurePosixPath": pathlib.PurePosixPath, "PureWindowsPath": pathlib.PureWindowsPath}
    return pure.get(tree["cls"], pathlib.Path)(decode(tree["v"]))


def _collection(tree: Tree) -> Any:
    return getattr(builtins, tree[TAG])(map(decode, tree["v"]))


_REVIVERS: dict[str, Callable[[Tree], Any]] = {
    "int": lambda tree: int(tree["v"], 16),
    "float": lambda tree: float(tree["v"]),
    "surrogates": lambda tree: tree["v"].encode("latin-1").decode("utf-8", "surrogatepass"),
    "bytes": lambda tree: tree["v"].encode(tree.get("encoding", "utf-8")),
    "bytearray": lambda tree: bytearray(tree["v"].encode(tree.get("encoding", "utf-8"))),
    "dict": lambda tree: {decode(key): decode(item) for key, item in tree["v"]},
    "tuple": _collection,
    "set": _collection,
    "frozenset": _collection,
    "deque": lambda tree: collections.deque(map(decode, tree["v"]), _more(tree, "maxlen")),
    "datetime": _moment,
    "date": _moment,
    "time": _moment,
    "timedelta": lambda tree: datetime.timedelta(*tree["v"]),
    "path": _path,
    "text": lambda tree: _checked(tree, lambda c: type_name(c) in TEXT_TYPES)(tree["v"]),
    "enum": lambda tree: _checked(tree, lambda c: issubclass(c, enum.Enum))(decode(tree["v"])),
    "object": _object,
    "model": _model,
    "subclass": _subclass,
    "error": _error,
    "type": _type,
    "request": lambda tree: build_request(decode(tree["v"])),
    "response": lambda tree: build_response(decode(tree["v"])),
    "stream": lambda tree: decode(tree["v"]),
}
