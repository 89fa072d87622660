"""A coding agent names a sub-agent or a running command by a random id. The model goes on using the recorded ones."""

import re

from runopsy_adapter.wire import editing
from runopsy_adapter.wire.conversation import as_text
from runopsy_core.values.trees import Tree, map_strings

_GIVEN = re.compile(
    r"""(?:running with session ID|in background with ID:|agentId:|"agent_id":|task_id:) ?"?([\w-]{4,})"""
)


class Handles:
    def __init__(self) -> None:
        self._live: dict[str, str] = {}

    def learn(self, asked: Tree, restored: Tree) -> None:
        """From a request as the program sent it, and with the recorded results put in."""
        for now, then in zip(editing.find_results(asked), editing.find_results(restored), strict=False):
            if now.result.content != then.result.content:
                found = (_GIVEN.findall(as_text(it.result.content)) for it in (then, now))
                self._live |= {recorded: live for recorded, live in zip(*found, strict=False) if recorded != live}

    def for_model(self, args: Tree) -> Tree:
        recorded = {live: handle for handle, live in self._live.items()}
        return map_strings(args, lambda text: _renamed(text, recorded)) if recorded else args

    def for_program(self, chunk: bytes) -> bytes:
        return _renamed(chunk.decode("latin-1"), self._live).encode("latin-1") if self._live else chunk


def _renamed(text: str, names: dict[str, str]) -> str:
    for old, new in names.items():
        if old in text:
            text = re.sub(rf"(?<![A-Za-z0-9.]){re.escape(old)}(?![A-Za-z0-9])", new, text)
    return text
