"""Works out a call's implicit arguments, and which of them its body changed. `runopsy_core.implicit` compares them."""

import re
from collections.abc import Mapping
from typing import Any

import orjson

from runopsy_adapter.calls import Handler
from runopsy_adapter.incidental import inherited_internals, is_bookkeeping, is_credential, is_log_file
from runopsy_adapter.object_content import ContentReader, Incomparable, is_handle, is_plain
from runopsy_core.implicit import ANY, UNKNOWN, Parts, attributes_in, differing_paths, digest
from runopsy_core.records import Alteration, Implicit
from runopsy_core.redaction import PLACEHOLDER, PLACEHOLDERS, SHORTEST_SECRET
from runopsy_core.trees import map_strings
from runopsy_core.values import attributes_of, type_name

_MAX_PARTS = 200
"""Beyond so many, an object is one part, however many attributes it has."""
_SCALARS = frozenset({str, int, float, bool, type(None)})
_MAX_KEYS = 40
_TEMPORARY_NAME = re.compile(r"(?<=/)tmp[a-z0-9_]{8}\b")
_ONLY_A_SECRET = re.compile(rf"(?:\w+ )?{re.escape(PLACEHOLDER)}")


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
        if id(value) in enclosing or (path.startswith("self/") and is_bookkeeping(name, value)):
            return
        has_room = len(self._parts) < _MAX_PARTS
        if type(value) in _SCALARS:
            self._parts[path] = self._part(name, value)
            if type(value) is int and not path.endswith("]"):
                self._integers[path] = value
        elif has_room and is_plain(value):
            self._parts[path] = digest(type_name(type(value)), self._key)
            cls: type = type(value)
            for attribute, item in attributes_of(value).items():
                if attribute not in inherited_internals(cls):
                    self._add(f"{path}/{cls.__name__}.{attribute}", attribute, item, (*enclosing, id(value)))
        elif has_room and type(value) is dict and len(value) <= _MAX_KEYS and all(map(self._is_label, list(value))):
            self._parts[path] = digest("dict", self._key)
            for label, item in list(value.items()):
                self._add(f"{path}[{label}]", label, item, (*enclosing, id(value)))
        elif is_handle(value) or (enclosing and is_log_file(value)):
            self._parts[path] = digest(type_name(type(value)), self._key)
            self._handles.add(path)
        else:
            self._parts[path] = self._part(name, value)

    def _is_label(self, key: object) -> bool:
        """A key that may stand in a path, which is kept readable."""
        return type(key) is str and key.replace("-", "_").isidentifier() and self._masked(key) == key

    def _part(self, name: str, value: Any) -> str:
        if is_credential(name, value) or self._handler.redactor.hides_field(name, value):
            return ANY
        try:
            tree = self._handler.as_recorded(self._reader.read(value))
        except Incomparable as error:
            return f"{UNKNOWN}{error}"
        tree = map_strings(tree, self._masked)
        return ANY if type(tree) is str and _ONLY_A_SECRET.fullmatch(tree) else digest(tree, self._key)

    def _masked(self, text: str) -> str:
        """Without secrets, and without the random names that `tempfile` gives."""
        if len(text) < SHORTEST_SECRET:
            return text
        if self._handler.redactor.suspects(orjson.dumps(text)):
            for start, end, _ in reversed(self._handler.redactor.spans(text)):
                text = text[:start] + PLACEHOLDER + text[end:]
        return _TEMPORARY_NAME.sub("tmp", PLACEHOLDERS.sub(PLACEHOLDER, text))
