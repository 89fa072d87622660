"""Works out a call's implicit arguments, and which of them its body changed. `runopsy_core.implicit` compares them."""

import io
import re
import time
from collections.abc import Mapping
from typing import Any

import orjson

from runopsy_adapter.calls import Handler
from runopsy_adapter.object_content import ContentReader, Incomparable, is_handle, is_plain
from runopsy_core.implicit import ANY, UNKNOWN, Parts, attributes_in, differing_paths, digest
from runopsy_core.records import Alteration, Implicit
from runopsy_core.redaction import is_secret_field
from runopsy_core.trees import Tree, is_partial
from runopsy_core.values import attributes_of, type_name

_MAX_PARTS = 200
"""Beyond so many, an object is one part, however many attributes it has."""
_SCALARS = frozenset({str, int, float, bool, type(None)})
_MAX_KEYS = 40
_TALLY = re.compile(
    r"(?:.*_)?(?:calls|attempts|retries|hits|misses|counter|stats|metrics|elapsed|latency|tokens_used"
    r"|(?:call|request|step|turn|retry|error|token)s?_(?:count|made))"
)
_TOKEN = re.compile(r"(?:.*_)?(?:token|jwt|bearer)")
_IMPORTED = time.monotonic()


class ImplicitArguments:
    """The named objects as they are now, part by part."""

    def __init__(self, handler: Handler, key: str, objects: Mapping[str, Any]) -> None:
        self._handler, self._key, self._objects = handler, key, objects
        self._reader = ContentReader()
        self._parts: Parts = {}
        self._integers: dict[str, int] = {}
        self._handles: set[str] = set()
        for name, value in objects.items():
            self._add(name, name, value, ())

    @property
    def record(self) -> Implicit:
        return Implicit(key=self._key, parts=self._parts)

    def altered(self) -> dict[str, Alteration]:
        """The attributes that have changed since."""
        now = ImplicitArguments(self._handler, self._key, self._objects)
        found: dict[str, Alteration] = {}
        for path in differing_paths(self._parts, now._parts):
            if attributes := attributes_in(path):
                counted = path in self._integers and now._integers.get(path) == self._integers[path] + 1
                is_means = path in self._handles or path in now._handles
                found[attributes[-1]] = "incidental" if counted or is_means else "state"
        return found

    def _add(self, path: str, name: str, value: Any, enclosing: tuple[int, ...]) -> None:
        if id(value) in enclosing or (enclosing and _is_measurement(name, value)):
            return
        has_room = len(self._parts) < _MAX_PARTS
        if has_room and is_plain(value):
            self._parts[path] = digest(type_name(type(value)), self._key)
            for attribute, item in attributes_of(value).items():
                self._add(f"{path}/{type(value).__name__}.{attribute}", attribute, item, (*enclosing, id(value)))
        elif has_room and type(value) is dict and len(value) <= _MAX_KEYS and all(map(self._is_label, list(value))):
            self._parts[path] = digest("dict", self._key)
            for label, item in list(value.items()):
                self._add(f"{path}[{label}]", label, item, (*enclosing, id(value)))
        elif is_handle(value) or (enclosing and _is_log_file(value)):
            self._parts[path] = digest(type_name(type(value)), self._key)
            self._handles.add(path)
        else:
            self._parts[path] = self._part(name, value)
            if type(value) is int and not path.endswith("]"):
                self._integers[path] = value

    def _is_label(self, key: object) -> bool:
        """A key that may stand in a path, which is kept readable."""
        return type(key) is str and key.replace("-", "_").isidentifier() and not self._handler.redactor.spans(key)

    def _part(self, name: str, value: Any) -> str:
        if is_secret_field(name) or (_TOKEN.fullmatch(name) and isinstance(value, str | None)):
            return ANY
        try:
            tree = self._handler.as_recorded(self._reader.read(value))
        except Incomparable as error:
            return f"{UNKNOWN}{error}"
        text, redactor = tree if type(tree) is str else orjson.dumps(tree).decode(), self._handler.redactor
        if "REDACTED" in text or redactor.spans(text) or redactor.hides_field(name, tree):
            return ANY if type(value) is str else f"{UNKNOWN}{type(value).__name__} (it holds a secret)"
        return digest(tree, self._key)


def implicit_arguments(
    handler: Handler | None, receiver: object, given: Mapping[str, Any], args: Tree
) -> ImplicitArguments | None:
    """Of a tool call: `self`, and each argument that its tree in `args` does not hold whole."""
    objects = {} if receiver is None else {"self": receiver}
    for value in given.values():
        if type(value) not in _SCALARS:
            if is_partial(args):
                objects |= {name: item for name, item in given.items() if is_partial(args.get(name, args))}
            break
    if not objects or handler is None or handler.digest_key is None:
        return None
    try:
        return ImplicitArguments(handler, handler.digest_key, objects)
    except Exception as error:
        handler.fault(error)
        return None


def _is_measurement(name: str, value: Any) -> bool:
    """A tally, or a reading of the monotonic clock, which no replay gives back."""
    if type(value) is float and round(value, 4) != value and _IMPORTED - 60 <= value <= time.monotonic():
        return True
    numbers = list(value.values()) if isinstance(value, dict) else [value]
    return bool(_TALLY.fullmatch(name)) and all(type(number) in (int, float) for number in numbers)


def _is_log_file(value: Any) -> bool:
    return isinstance(value, io.TextIOWrapper) and (value.closed or not value.readable())
