"""Codex names a command that is still running by a random number. The model goes on using the recorded ones."""

import re

from runopsy_adapter.wire import editing
from runopsy_adapter.wire.conversation import as_text
from runopsy_core.trees import Tree, map_strings

_GIVEN = re.compile(r"(Process running with session ID )(\d+)")
_USED = re.compile(r"""(session_id\\?": ?)(\d+)""")


class ProcessHandles:
    def __init__(self) -> None:
        self._live: dict[str, str] = {}

    def learn(self, asked: Tree, restored: Tree) -> None:
        """From a request as the program sent it, and with the recorded results put in."""
        for now, then in zip(editing.find_results(asked), editing.find_results(restored), strict=False):
            live, recorded = (_GIVEN.search(as_text(it.result.content)[:300]) for it in (now, then))
            if live and recorded and live[2] != recorded[2]:
                self._live[recorded[2]] = live[2]

    def for_model(self, args: Tree) -> Tree:
        recorded = {live: number for number, live in self._live.items()}

        def renumbered(text: str) -> str:
            return _renumbered(_GIVEN, _renumbered(_USED, text, recorded), recorded)

        return map_strings(args, renumbered) if recorded else args

    def for_program(self, chunk: bytes) -> bytes:
        return _renumbered(_USED, chunk.decode("latin-1"), self._live).encode("latin-1") if self._live else chunk


def _renumbered(pattern: re.Pattern[str], text: str, numbers: dict[str, str]) -> str:
    return pattern.sub(lambda found: found[1] + numbers.get(found[2], found[2]), text)
