"""A conversation whose earlier messages the program may later drop or reorder, by their ids."""

from collections.abc import Iterable

from runopsy_adapter.importers.dialogue import Dialogue
from runopsy_adapter.importers.history import History
from runopsy_adapter.importers.trace import ForeignRun
from runopsy_core.values.trees import Tree


class EditableDialogue(Dialogue):
    def __init__(self, transcript: ForeignRun, parent: int | None = None) -> None:
        super().__init__(transcript, parent)
        self._entries: dict[str, list[Tree]] = {}
        self._current: list[Tree] = []

    @property
    def ids(self) -> list[str]:
        """Of the messages that the model sees, in order."""
        return list(self._entries)

    def begin_entry(self, message_id: str) -> None:
        """What is said from here on belongs to this message. One that is known keeps its place, and is said anew."""
        self.close()
        self._current = self._entries[message_id] = []

    def _remember(self, stored: Tree) -> None:
        super()._remember(stored)
        self._current.append(stored)

    def keep_only(self, ids: Iterable[str]) -> None:
        self.close()
        self._entries = {key: self._entries[key] for key in ids if key in self._entries}
        history = History()
        for entry in self._entries.values():
            for stored in entry:
                history = history.add(stored, self.transcript.keep)
        self.restart(history)
