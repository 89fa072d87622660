"""The recorder: lets each call through, and writes it down. The replayer extends it."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

import orjson

from runopsy_adapter import calls
from runopsy_adapter.calls import Call, Position, Ticket
from runopsy_core.trees import Tree
from runopsy_core.values import encode
from runopsy_core.writer import OTHER_PROCESS, RunWriter

if TYPE_CHECKING:
    from runopsy_adapter.seams.audit import Attempt
    from runopsy_adapter.workspace import WorkspaceTracker

_DOLLAR = ord("$")
"""Every tag holds one, and one byte is far quicker to look for."""
MAX_VALUE_READS = 100_000
"""Per caller: a simulation's millions of draws must not fill the store."""


class Recorder:
    replaying = False
    max_body_bytes = 256 << 20
    max_rows = 100_000

    def __init__(self, writer: RunWriter, workspace: "WorkspaceTracker | None" = None) -> None:
        self.writer = writer
        self.workspace = workspace
        self.closed = False
        self.lock = threading.RLock()
        self.shadows: dict[str, Any] = {}
        """For bursts of random draws, by caller."""
        self._count = 0
        self._origin = perf_counter_ns()
        self.process = os.getpid()
        self._open: dict[int, Ticket] = {}
        self._reads: dict[str, int] = {}
        self._gaps: set[str] = set()
        self._faults = 0
        self._variables = len(os.environ)

    def begin(self, call: Call, position: Position) -> Ticket:
        ticket = Ticket(self, call, position.inside)
        try:
            self.open_step(ticket, position.after)
        except Exception as error:
            self.fault(error)
        return ticket

    def open_step(self, ticket: Ticket, after: int, extra: dict[str, Any] | None = None, live: bool = True) -> None:
        """Write a call's intent, durably unless it is a read."""
        if os.getpid() != self.process:
            return self.met_other_process()
        call, writer = ticket.call, self.writer
        if len(os.environ) != self._variables:
            # load_dotenv() and its like run after recording has begun.
            self._variables = len(os.environ)
            writer.redactor.learn_environment(os.environ)
        with self.lock:
            if self.workspace is not None and call.kind == "tool":
                self.workspace.before(ticket, self._count + 1)
            ticket.index = self._count = self._count + 1
            self._open[ticket.index] = ticket
            event = {
                "t": "call",
                "i": ticket.index,
                "k": call.kind,
                "n": call.name,
                "a": after,
                "t0": (perf_counter_ns() - self._origin) // 1000,
                "args": self.keep(call.args, ticket),
            }
            if ticket.parent is not None and ticket.parent.index:
                event["p"] = ticket.parent.index
            if call.effect:
                event["e"] = call.effect
            if call.about:
                event["m"] = call.about
            if extra:
                event.update(extra)
            writer.write(event, sync=live and call.effect != "read")
        return None

    def keep(self, tree: Tree, ticket: Ticket) -> Any:
        data = orjson.dumps(tree)
        if _DOLLAR in data and b'{"$rr":"opaque"' in data:
            name = data.partition(b'{"$rr":"opaque","v":"')[2].partition(b'"')[0].decode()
            self.writer.gap(f"a value of type {name.replace(':', '.')} could not be kept", ticket.index)
        redactions = self.writer.redactor.count
        stored = self.writer.payload(tree, data)
        if self.writer.redactor.count != redactions:
            ticket.learn("redacted", True)
        return stored

    def finish(self, ticket: Ticket, status: str, result: Tree) -> None:
        if self._open.pop(ticket.index, None) is None or os.getpid() != self.process:
            return
        try:
            ended = (perf_counter_ns() - self._origin) // 1000
            event = {"t": "done", "i": ticket.index, "s": status, "t1": ended, "r": self.keep(result, ticket)}
            if self.workspace is not None and ticket.answer is None:
                with self.lock:
                    self.workspace.after(ticket)
            if ticket.seen:
                event["f"] = self.writer.redactor.tree(ticket.seen)
            self.writer.write(event)
        except Exception as error:
            self.fault(error)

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
        count = self._reads[caller] = self._reads.get(caller, 0) + 1
        if count > MAX_VALUE_READS:
            return self.gap(f"{caller} read over {MAX_VALUE_READS:,} values; the rest were not recorded")
        if os.getpid() != self.process:
            return None
        try:
            event = {"t": "value", "c": caller, "a": f"{position.after}{position.branch}"}
            event["v"] = self.writer.payload(encode(value))
            self.writer.write({**event, "p": position.inside.index} if position.inside else event)
        except Exception as error:
            self.fault(error)
        return None

    def observe(self, attempt: "Attempt", position: Position) -> None:
        """Something that no seam turned into a call: a file write, a connection, a child process."""
        ticket = position.inside
        if attempt.kind in ("write", "database"):
            if attempt.target.startswith(f"{self.writer.folder.parent.parent}/"):
                return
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
        if why not in self._gaps and os.getpid() == self.process:
            self._gaps.add(why)
            try:
                self.writer.gap(why, step)
            except OSError as error:
                self.fault(error)

    def met_other_process(self) -> None:
        with calls.unrecorded():
            (self.writer.folder / OTHER_PROCESS).touch(0o600)

    def fault(self, error: Exception) -> None:
        """Our own failure must not become the agent's: warn once, and leave a gap."""
        self._faults += 1
        if self._faults == 1:
            cause = self.writer.redactor.text(f"{type(error).__name__}: {error}")
            print(f"runopsy: recording of run {self.writer.id} has a gap ({cause}).", file=sys.stderr)
            with contextlib.suppress(OSError):
                self.writer.gap(f"recording failed ({cause})")

    def close(self) -> None:
        """Stop handling calls. Whoever began the run ends it."""
        if os.getpid() != self.process:
            return
        for ticket in list(self._open.values()):
            if ticket.abandon:
                ticket.abandon()
        try:
            if self.workspace is not None:
                with self.lock:
                    self.workspace.finish(self._count + 1)
            if self._faults:
                self.writer.gap(f"recording failed {self._faults} time(s)")
        except Exception as error:
            self.fault(error)
        self.closed = True
