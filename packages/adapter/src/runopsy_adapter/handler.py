"""What a seam can ask of the current handler, and what every handler does alike."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from runopsy_adapter.calls import Call, Position, Ticket
from runopsy_core.redaction import Redactor
from runopsy_core.trees import Tree
from runopsy_core.values import encode

if TYPE_CHECKING:
    from runopsy_adapter.seams.audit import Attempt
    from runopsy_adapter.seams.conversations import Conversations
    from runopsy_adapter.workspace import WorkspaceTracker


class Handler:
    """The recorder, the replayer that extends it, or the buffer that capture puts in front of the recorder."""

    replaying = False
    max_body_bytes = 256 << 20
    max_rows = 100_000
    workspace: "WorkspaceTracker | None" = None
    redactor: Redactor

    def __init__(self) -> None:
        self.closed = False
        self.shadows: dict[str, Any] = {}
        """For bursts of random draws, by caller."""
        self._open: dict[int, Ticket] = {}

    @functools.cached_property
    def conversations(self) -> "Conversations":
        from runopsy_adapter.seams.conversations import Conversations

        return Conversations()

    def begin(self, call: Call, position: Position) -> Ticket:
        raise NotImplementedError

    def finish(self, ticket: Ticket, status: str, result: Tree) -> None:
        raise NotImplementedError

    def describe(self, request: Callable[[], Call | None], size: int) -> Call | None:
        """The call that an HTTP request is, if any. Capture leaves the work for later, and counts `size` bytes."""
        return request()

    def finish_lazily(self, ticket: Ticket, status: str, result: Callable[[], Tree], size: Callable[[], int]) -> None:
        """`finish`, for a result that is costly to build from bytes that no longer change."""
        self.finish(ticket, status, result())

    def admit(self, size: int) -> bool:
        """Whether a seam may hold this many more bytes for us."""
        return True

    def fail(self, ticket: Ticket, error: BaseException) -> None:
        if type(error).__name__ == "CancelledError":
            ticket.learn("cancelled", True)
        elif not isinstance(error, Exception | SystemExit):
            self._open.pop(ticket.index, None)  # Interrupted: the call stays in doubt.
            return
        self.finish(ticket, "error", encode(error))

    def revive(self, ticket: Ticket, tree: Tree) -> Any:
        raise NotImplementedError("a recording has no answers")

    def ask_parent(self, service: str, **fields: Any) -> dict[str, Any]:
        """In a fork: have the parent process do what the isolation keeps this one from doing."""
        raise NotImplementedError("a recording has no parent")

    def value(self, caller: str, position: Position, read: Callable[[], Any]) -> Any:
        """A clock, random or uuid read. Recorded, but not a step."""
        value = read()
        self.write_value(caller, position, value)
        return value

    def write_value(self, caller: str, position: Position, value: Any) -> None:
        self.keep_value(caller, position, encode(value))

    def keep_value(self, caller: str, position: Position, tree: Tree) -> None:
        raise NotImplementedError

    def observe(self, attempt: "Attempt", position: Position) -> None:
        """Something that no seam turned into a call: a file write, a connection, a child process."""
        ticket = position.inside
        if attempt.kind in ("write", "database"):
            inside = self.workspace is not None and self.workspace.touch(attempt, ticket)
            if ticket and not inside and attempt.kind == "write" and not attempt.is_scratch:
                ticket.learn("wrote_outside", attempt.target)
        elif attempt.kind == "spawn":
            if self.workspace is not None:
                self.workspace.touch(attempt, ticket)
            if ticket:
                ticket.learn("spawned", True)
            else:
                self.gap(f"the child process `{attempt.target.split(' ')[0]}` ran outside any tool, unrecorded")
        elif attempt.kind == "connect" and not (ticket and ticket.call.kind in ("http", "model", "sql")):
            if ticket:
                ticket.learn("connected", attempt.target)
            self.gap(
                f"traffic to {attempt.target} passed no seam, and was not recorded", ticket.index if ticket else None
            )

    def gap(self, why: str, step: int | None = None) -> None:
        """Note something missing from the recording, once."""
        raise NotImplementedError

    def fault(self, error: Exception) -> None:
        """Our own failure must not become the agent's."""
        raise NotImplementedError

    def abandon_streams(self) -> None:
        for ticket in list(self._open.values()):
            if ticket.abandon:
                ticket.abandon()
