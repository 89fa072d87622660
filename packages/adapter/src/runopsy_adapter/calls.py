"""Calls, and the handler that each one is handed to.

Whatever an agent asks of the world is a call. A seam turns its own kind of call into a `Call`, and
`begin` hands that to the current handler, which returns a `Ticket`. If the ticket has an answer,
the seam gives it to the agent and performs nothing. Otherwise the seam performs the call inside
`with ticket:` and reports the outcome on the ticket.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from runopsy_core.trees import Tree

if TYPE_CHECKING:
    from runopsy_adapter.handler import Handler


class Halt(BaseException):
    """Ends a replay. Not an `Exception`, so that retry loops and frameworks do not swallow it."""


class Call:
    __slots__ = ("about", "args", "effect", "kind", "name")

    def __init__(
        self, kind: str, name: str, args: Tree, effect: str | None = None, about: dict[str, Any] | None = None
    ) -> None:
        self.kind = kind
        self.name = name
        self.args = args
        self.effect = effect
        """What the tool or the seam declares."""
        self.about = about
        """Small facts that stay readable in a hashes-only run; see `Step.about`."""


class Answer(NamedTuple):
    """What a replay gives the agent in place of performing a call."""

    tree: Tree
    failed: bool = False
    cancelled_after: float | None = None
    """Seconds that the original ran before its task was cancelled."""


class Ticket:
    """One call in progress."""

    __slots__ = (
        *("_token", "abandon", "answer", "call", "grant", "handler"),
        *("index", "new_args", "parent", "seen", "twin"),
    )

    def __init__(self, handler: "Handler", call: Call, parent: "Ticket | None") -> None:
        self.handler = handler
        self.call = call
        self.parent = parent
        self.index = 0
        self.answer: Answer | None = None
        self.new_args: Tree = None
        """The arguments to perform the call with, when a change replaced them."""
        self.seen: dict[str, Any] | None = None
        self.grant: Any = None
        """What the gate lets this call do."""
        self.twin: str | None = None
        """The name of a call that may come inside this one and is this same call."""
        self.abandon: Callable[[], None] | None = None
        """Finishes a stream that is still open when the run ends."""

    def __enter__(self) -> "Ticket":
        self._token = _position.set(Position(self.handler, self, self.index))
        return self

    def __exit__(self, *exception: object) -> None:
        try:  # noqa: SIM105 - as in `at`
            _position.reset(self._token)
        except ValueError:
            pass

    def learn(self, key: str, value: Any) -> None:
        self.seen = {**(self.seen or {}), key: value}

    def finish(self, result: Tree) -> None:
        self.handler.finish(self, "ok", result)

    def fail(self, error: BaseException) -> None:
        self.handler.fail(self, error)

    def revive(self, tree: Tree) -> Any:
        """The Python value of a recorded tree. One that cannot be rebuilt ends the replay."""
        return self.handler.revive(self, tree)


class Position:
    """Where in a run a task or thread stands."""

    __slots__ = ("after", "branch", "draws", "handler", "inside", "spawned")

    def __init__(self, handler: "Handler | None", inside: Ticket | None = None, after: int = 0, branch: str = ""):
        self.handler = handler
        self.inside = inside
        self.after = after
        """The last step that began here."""
        self.branch = branch
        """Which thread or job this is, among those started since that step."""
        self.spawned = 0
        self.draws: dict[Any, Any] | None = None

    def spawn(self) -> "Position":
        self.spawned += 1
        return Position(self.handler, self.inside, self.after, f"{self.branch}/{self.spawned}")


_position: ContextVar[Position | None] = ContextVar("runopsy_position", default=None)
UNRECORDED = Position(None)
NOWHERE = Position(None)
"""Outside any run of its own, and passing nothing on to the threads that it starts."""
_whole_process: Position | None = None
_agent_runs: list["Handler"] = []


def current(*, adopt: bool = False) -> Position | None:
    """The position in the run that this code belongs to, if any.

    With `adopt`, a thread older than the run joins it, provided that only one run is being recorded.
    """
    position = _position.get()
    if position is not None:
        if position is UNRECORDED:
            return None
        if position.handler is not None and not position.handler.closed:
            return position
    if adopt and _whole_process is None and len(runs := _agent_runs[:]) == 1:
        return Position(runs[0])
    return _whole_process


def begin(position: Position, call: Call) -> Ticket:
    """Hand a call to the handler. In a replay this raises `Halt` if the call is held or diverges."""
    handler = position.handler
    assert handler is not None
    ticket = handler.begin(call, position)
    _position.set(Position(handler, position.inside, ticket.index))
    return ticket


class at:
    """Run a block at a position; None is outside any run of its own."""

    __slots__ = ("_token", "position")

    def __init__(self, position: Position | None) -> None:
        self.position = position

    def __enter__(self) -> None:
        self._token = _position.set(self.position)

    def __exit__(self, *exception: object) -> None:
        # A coroutine that is thrown away unfinished is closed in some other context.
        try:  # noqa: SIM105
            _position.reset(self._token)
        except ValueError:
            pass


class Scope(at):
    """Calls made inside `with scope:` go to its handler. Entered again, it goes on from where it was left."""

    def __init__(self, handler: "Handler") -> None:
        self.position = Position(handler)

    def __exit__(self, *exception: object) -> None:
        self.position = current()
        super().__exit__()


def unrecorded() -> at:
    """For our own work, which is neither recorded nor gated."""
    return at(UNRECORDED)


def inherited() -> Position | None:
    """The position for a thread or job that starts here."""
    position = _position.get() or _whole_process
    if position is None or position is NOWHERE:
        return None
    return position if position is UNRECORDED else position.spawn()


def handle_whole_process(handler: "Handler") -> None:
    global _whole_process
    _whole_process = Position(handler)


def offer_adoption(handler: "Handler") -> Callable[[], None]:
    """Let `current(adopt=True)` find this run, until the returned function is called."""
    _agent_runs.append(handler)
    return lambda: _agent_runs.remove(handler)
