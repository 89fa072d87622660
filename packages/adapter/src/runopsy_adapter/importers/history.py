"""A conversation in the vault, kept so that each model step can hold all of it at the cost of what is new."""

from collections.abc import Callable
from typing import Any, NamedTuple

from runopsy_core.values.trees import Tree, tagged

_FAN_OUT = 8


class History(NamedTuple):
    """Immutable, so that an earlier state can be gone back to."""

    groups: tuple[tuple[int, Tree], ...] = ()
    """Stored messages and stored runs of them, oldest first, each with its height."""
    older: tuple[Tree, ...] = ()
    """All the runs as one stored tree, if there are any."""

    def add(self, stored: Tree, keep: Callable[[Tree], Tree]) -> "History":
        groups = (*self.groups, (0, stored))
        while len(groups) >= _FAN_OUT and groups[-_FAN_OUT][0] == (height := groups[-1][0]):
            group = keep(tagged("cat", [part for _, part in groups[-_FAN_OUT:]]))
            groups = (*groups[:-_FAN_OUT], (height + 1, group))
        older = self.older if groups[-1][0] == 0 else (keep(tagged("cat", [part for _, part in groups])),)
        return History(groups, older)

    def tree(self) -> Any:
        """What the vault reads back as the list of messages."""
        return tagged("cat", [*self.older, *(part for height, part in self.groups if not height)])
