"""The back end of each level of isolation, and what it can do. Code that depends on the level asks for the ability."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from runopsy_core.errors import Refused, RunopsyError
from runopsy_replay.effects.gate import Isolation
from runopsy_replay.isolation import bubblewrap
from runopsy_replay.isolation.access import Access
from runopsy_replay.isolation.kernel import walls


class Backend(NamedTuple):
    command: Callable[[Access, Sequence[str], str], list[str]]
    """The command line that runs a program in a folder, behind this wall."""
    has_mounts: bool
    """Whether a folder can appear at another path, as a fork's copy of the workspace does at the user's."""
    has_own_network: bool
    """Whether the program has a loopback of its own, and no other network."""


BACKENDS: dict[Isolation, Backend] = {
    "sandbox": Backend(bubblewrap.command, has_mounts=True, has_own_network=True),
    "guard": Backend(walls.command, has_mounts=False, has_own_network=False),
}


def choose_isolation(wanted: str | None) -> Isolation:
    """The sandbox wherever it works, unless told otherwise. A guard without the kernel's wall must be asked for."""
    if wanted not in (None, "sandbox", "guard"):
        raise RunopsyError(f"There is no isolation {wanted!r}; use sandbox or guard.")
    failure = None if wanted == "guard" else bubblewrap.problem()
    if wanted == "sandbox" and failure:
        raise RunopsyError(f"{failure}; or use --isolation guard.")
    if wanted is None and failure and walls.working_wall() is None:
        raise Refused(
            f"Nothing here can keep the program from repeating an effect. {failure}. The kernel has no working wall "
            "either (Landlock and seccomp, or Seatbelt). To rely on Python's audit hook alone, which C libraries and "
            "child processes pass, add --isolation guard."
        )
    return "guard" if wanted == "guard" or failure else "sandbox"
