"""The back end of each level of isolation, and what it can do. Code that depends on the level asks for the ability."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from runopsy_core.errors import RunopsyError
from runopsy_replay.effects.gate import Isolation
from runopsy_replay.isolation import bubblewrap
from runopsy_replay.isolation.access import Access


class Backend(NamedTuple):
    command: Callable[[Access, Sequence[str], str], list[str]]
    """The command line that runs a program in a folder, behind this wall."""
    has_mounts: bool
    """Whether a folder can appear at another path, as a fork's copy of the workspace does at the user's."""
    has_own_network: bool
    """Whether the program has a loopback of its own, and no other network."""


BACKENDS: dict[Isolation, Backend] = {
    "sandbox": Backend(bubblewrap.command, has_mounts=True, has_own_network=True),
    "guard": Backend(lambda access, argv, cwd: list(argv), has_mounts=False, has_own_network=False),
}


def choose_isolation(wanted: str | None) -> Isolation:
    """The sandbox wherever it works, unless told otherwise."""
    if wanted not in (None, "sandbox", "guard"):
        raise RunopsyError(f"There is no isolation {wanted!r}; use sandbox or guard.")
    failure = None if wanted == "guard" else bubblewrap.problem()
    if wanted == "sandbox" and failure:
        raise RunopsyError(f"{failure}; or use --isolation guard.")
    return "guard" if wanted == "guard" or failure else "sandbox"
