"""Tells quickly that objects hold what they held before, and keeps none of them alive for it."""

from collections.abc import Mapping
from typing import Any

from runopsy_core.values import attributes_of

SCALARS = frozenset({str, int, float, bool, type(None)})


class Outline:
    """The members of an object or a dict, by name and identity."""

    __slots__ = ("_marks", "_scalars", "inner")

    def __init__(self, members: Mapping[str, Any]) -> None:
        self._marks = [*members, *map(id, members.values())]
        # While these live, nothing else can have their ids.
        self._scalars = [value for value in members.values() if type(value) in SCALARS]
        self.inner: list[tuple[str, type, Outline | None]] = []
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
