"""What the parent tells a fork's process. Paths are as that process sees them."""

from typing import Any

from runopsy_replay.effects.policy import Record
from runopsy_replay.planning.plan import Order


class Job(Record):
    order: Order
    run: str
    """The fork's own id."""
    store: str
    scratch: str
    entry: dict[str, Any]
    settings: dict[str, Any]
    workspace: str | None = None
    start: str | None = None
    """The digest of the first checkpoint."""
    lent: list[str] = []
    writable: list[str] = []
    read_only: list[str] = []
    """Exceptions within `writable`; the longest match decides."""
    relays: dict[str, str] = {}
    """An address inside the sandbox -> the allowed host that it leads to."""
    can_ask: bool = False
    plugins: list[tuple[str, Any]] = []
    """Modules of ours whose `prepare(job, replayer, argument)` runs before the program does."""
