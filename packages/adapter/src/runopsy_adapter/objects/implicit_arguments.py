"""Works out a call's implicit arguments, and which of them its body changed. `run.implicit` compares them."""

import re
import sys
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import orjson

from runopsy_adapter.calls import Handler
from runopsy_adapter.objects.content import ContentReader, Incomparable, is_handle, is_plain
from runopsy_adapter.objects.incidental import inherited_internals, is_bookkeeping, is_credential, is_log_file
from runopsy_core.run.implicit import ANY, UNKNOWN, Parts, attributes_in, differing_paths, digest
from runopsy_core.run.records import Alteration, Implicit
from runopsy_core.secrets.redaction import PLACEHOLDER, PLACEHOLDERS, SHORTEST_SECRET
from runopsy_core.values.encoding import attributes_of, type_name
from runopsy_core.values.trees import map_strings

_MAX_PARTS = 200
"""Beyond so many, an object is one part, however many attributes it has."""
_MAX_KEYS = 40
_MOST_KNOWN_BYTES, _ENTRY_BYTES = 4 << 20, 300
_TEMPORARY_NAME = re.compile(r"(?<=/)tmp[a-z0-9_]{8}\b")
_ONLY_A_SECRET = re.compile(rf"(?:\w+ )?{re.escape(PLACEHOLDER)}")
SCALARS = frozenset({str, int, float, bool, type(None)})


class MemberOutline:
    """The members of an object or a dict, by name and identity."""

    __slots__ = ("_marks", "_scalars", "inner")

    def __init__(self, members: Mapping[str, Any]) -> None:
        self._marks = [*members, *map(id, members.values())]
        # While these live, nothing else can have their ids.
        self._scalars = [value for value in members.values() if type(value) in SCALARS]
        self.inner: list[tuple[str, type, MemberOutline | None]] = []
        """Whoever reads the other members adds each one's name, type and outline; None if its type says all."""

    def fits(self, members: Mapping[str, Any]) -> bool:
        if [*members, *map(id, members.values())] != self._marks:
            return False
        for name, cls, outline in self.inner:
            value = members[name]
            if type(value) is not cls:
                return False
            if outline and not outline.fits(value.copy() if type(value) is dict else attributes_of(value)):
                return False
        return True


class _Kind(NamedTuple):
    """What follows from an object's type."""

    part: str
    is_plain: bool
    is_handle: bool
    internals: frozenset[str]


class _Reading(NamedTuple):
    """Calls share one: do not edit it."""

    parts: Parts
    integers: dict[str, int]
    handles: set[str]
    outline: MemberOutline
    is_outlined: bool
    """Whether the parts cannot change while the outline fits. Those of a list can, for one."""


class KnownParts:
    """What one run has worked out, since most of an object is the same at each call. It keeps no object alive."""

    def __init__(self) -> None:
        self.kinds: dict[type, _Kind] = {}
        self._forget(0)

    def _forget(self, secrets: int) -> None:
        self.scalars: dict[tuple[str, type, object], str | None] = {}
        """By path, type and value; None for one that is left out."""
        self.size = 0
        self._secrets = secrets
        self._latest: dict[type, _Reading] = {}
        """By the type of `self`."""

    def read(self, handler: Handler, key: str, objects: Mapping[str, Any]) -> _Reading:
        # A secret that has been learned since may be in any text.
        if (secrets := handler.redactor.known_count) != self._secrets or self.size > _MOST_KNOWN_BYTES:
            self._forget(secrets)
        latest, owner = self._latest, type(objects.get("self"))
        reading = latest.get(owner)
        if reading is None or not (reading.is_outlined and reading.outline.fits(objects)):
            reading = latest[owner] = _Reader(handler, key, self).read(objects)
        return reading


class ImplicitArguments:
    """The named objects as they are now, part by part."""

    def __init__(self, handler: Handler, key: str, objects: Mapping[str, Any], known: KnownParts | None = None) -> None:
        self._handler, self._key, self._objects, self._known = handler, key, objects, known or KnownParts()
        self._then = self._known.read(handler, key, objects)
        self.record: Implicit = {"key": key, "parts": self._then.parts}

    def altered(self) -> dict[str, Alteration]:
        """The attributes that have changed since."""
        then, now = self._then, self._known.read(self._handler, self._key, self._objects)
        found: dict[str, Alteration] = {}
        for path in () if now.parts == then.parts else differing_paths(then.parts, now.parts):
            if attributes := attributes_in(path):
                counted = path in then.integers and now.integers.get(path) == then.integers[path] + 1
                is_means = path in then.handles or path in now.handles
                found[attributes[-1]] = "incidental" if counted or is_means else "state"
        return found


class _Reader:
    """Makes one reading."""

    def __init__(self, handler: Handler, key: str, known: KnownParts) -> None:
        self._handler, self._key, self._known = handler, key, known
        self._content = ContentReader()
        self._parts: Parts = {}
        self._integers: dict[str, int] = {}
        self._handles: set[str] = set()
        self._is_outlined = True

    def read(self, objects: Mapping[str, Any]) -> _Reading:
        outline = self._add("", "", objects, ())
        return _Reading(self._parts, self._integers, self._handles, outline, self._is_outlined)

    def _add(
        self, before: str, after: str, members: Mapping[str, Any], enclosing: tuple[int, ...], skip: Container[str] = ()
    ) -> MemberOutline:
        """A member's path is its name, between `before` and `after`."""
        outline = MemberOutline(members)
        for name, value in members.items():
            if name in skip:
                continue
            path = f"{before}{name}{after}"
            if type(value) in SCALARS:
                self._add_scalar(path, name, value)
            elif id(value) in enclosing or _is_left_out(path, name, value):
                self._is_outlined = False
            else:
                outline.inner.append((name, type(value), self._add_object(path, name, value, enclosing)))
        return outline

    def _add_scalar(self, path: str, name: str, value: Any) -> None:
        cls, scalars = type(value), self._known.scalars
        key = (path, cls, repr(value) if cls is float else value)  # 0.0 equals -0.0.
        try:
            part = scalars[key]
        except KeyError:
            part = scalars[key] = None if _is_left_out(path, name, value) else self._part(name, value)
            self._known.size += sys.getsizeof(value) + _ENTRY_BYTES
        if part is not None:
            self._parts[path] = part
            if cls is int and not path.endswith("]"):
                self._integers[path] = value

    def _add_object(self, path: str, name: str, value: Any, enclosing: tuple[int, ...]) -> MemberOutline | None:
        cls: type = type(value)
        kind, has_room = self._known.kinds.get(cls) or self._kind_of(value), len(self._parts) < _MAX_PARTS
        self._parts[path], inside = kind.part, (*enclosing, id(value))
        if has_room and kind.is_plain:
            return self._add(f"{path}/{cls.__name__}.", "", attributes_of(value), inside, kind.internals)
        if has_room and cls is dict and len(value) <= _MAX_KEYS and all(map(self._is_label, items := value.copy())):
            return self._add(f"{path}[", "]", items, inside)
        if kind.is_handle or (enclosing and is_log_file(value)):
            self._handles.add(path)
        else:
            self._parts[path] = self._part(name, value)
        self._is_outlined = self._is_outlined and kind.is_handle
        return None

    def _kind_of(self, value: Any) -> _Kind:
        cls: type = type(value)
        part = digest("dict" if cls is dict else type_name(cls), self._key)
        internals = inherited_internals(cls) if is_plain(value) else frozenset()
        self._known.kinds[cls] = kind = _Kind(part, is_plain(value), is_handle(value), internals)
        return kind

    def _is_label(self, key: object) -> bool:
        """A key that may stand in a path, which is kept readable."""
        return type(key) is str and key.replace("-", "_").isidentifier() and self._masked(key) == key

    def _part(self, name: str, value: Any) -> str:
        if is_credential(name, value) or self._handler.redactor.hides_field(name, value):
            return ANY
        try:
            tree = self._handler.as_recorded(self._content.read(value))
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


def _is_left_out(path: str, name: str, value: Any) -> bool:
    return path.startswith("self/") and is_bookkeeping(name, value)
