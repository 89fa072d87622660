"""A call's implicit arguments: `self`, the content of plain objects, and a request's headers.

They decide what a call does, so they are part of its identity. They also hold what nobody chose to record, so only a
keyed digest of each part is kept. A part's path is like `self/Shop.account/Account.name` or `headers/range`.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from runopsy_core.run.identity import fingerprint
from runopsy_core.run.records import About, Alteration
from runopsy_core.values.trees import Tree, opaque_types

if TYPE_CHECKING:  # It brings pydantic, which a program that only imports us does not need.
    from runopsy_core.run.model import Step

ANY = "*"
"""Stands for a credential or the present time. It matches anything, since a fresh one does not make another call."""
UNKNOWN = "?"
"""Begins a part that could not be compared, and is followed by its type."""
Parts = dict[str, str]
_OWNER = re.compile(r"/\w+\.")


def digest(tree: Tree, key: str) -> str:
    return fingerprint(tree, key.encode().ljust(32))[:20]


def parts_of(about: About | None) -> Parts | None:
    """None where nothing is known: the first release, a capture and a bundle keep no implicit arguments."""
    return about["implicit"]["parts"] if about and "implicit" in about else None


def key_of(about: About | None) -> str | None:
    return about["implicit"]["key"] if about and "implicit" in about else None


def attributes_in(path: str) -> list[str]:
    """Each `Type.attribute` on the way to a part, outermost first."""
    return [segment.partition("[")[0] for segment in path.split("/")[1:]]


def field_of(path: str) -> str:
    """The path as a person would write it: `self.account.name`."""
    return _OWNER.sub(".", path).replace("/", ".")


def differing_paths(then: Parts, now: Parts) -> Iterator[str]:
    for path in {**then, **now}:
        old, new = then.get(path), now.get(path)
        if old != new and ANY not in (old, new):
            yield path


class AlteredAttributes:
    """The attributes that tools' bodies changed. A served tool has no body, so in a replay they fall behind."""

    def __init__(self, steps: Iterable["Step"]) -> None:
        self._first: dict[str, int] = {}
        self._incidental: set[str] = set()
        for step in steps:
            if step.seen and "altered" in step.seen:
                self.add(step.seen["altered"], step.index)

    def add(self, altered: dict[str, Alteration], index: int) -> None:
        for attribute, kind in altered.items():
            self._first[attribute] = min(index, self._first.get(attribute, index))
            if kind == "incidental":
                self._incidental.add(attribute)

    def _before(self, path: str, index: int) -> list[str]:
        """A counter may have run in earlier runs of the same process too, so it never counts."""
        return [
            name for name in attributes_in(path) if name in self._incidental or self._first.get(name, index) < index
        ]

    def _is_state(self, altered: list[str]) -> bool:
        return bool(altered) and self._incidental.isdisjoint(altered)

    def state_of(self, step: "Step") -> set[str]:
        """What `step` may have read that tools change, other than counters and clients."""
        found = (self._before(path, sys.maxsize) for path in parts_of(step.about) or ())
        return {attribute for altered in found if self._is_state(altered) for attribute in altered}

    def first_difference(self, step: "Step", live: About | None, *, in_self: bool = True) -> str | None:
        """The first implicit argument in which a live call is other than `step`."""
        then, now = parts_of(step.about), parts_of(live)
        if then is None or then == now:
            return None
        paths = (path for path in differing_paths(then, now or {}) if in_self or not path.startswith("self/"))
        return next((field_of(path) for path in paths if not self._before(path, step.index)), None)

    def left_out(self, step: "Step") -> Iterator[str]:
        """What matching passes over in `step`, because an earlier tool had changed it."""
        for path in parts_of(step.about) or ():
            if self._is_state(altered := self._before(path, step.index)):
                yield f"{altered[0]}, which an earlier tool changed"


def unknown_parts(step: "Step") -> list[str]:
    """The arguments of `step` of which the recording knows only the type."""
    parts = parts_of(step.about)
    if parts is None:
        return [f"an argument of type {name}" for name in opaque_types(step.args_tree)] if step.kind != "model" else []
    return [f"{field_of(path)}, of type {part[1:]}" for path, part in parts.items() if part.startswith(UNKNOWN)]
