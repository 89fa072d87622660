"""The replayer of a fork's process: it has a guard, and a line to its parent."""

import contextlib
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.calls import AuditEvent, CallContext, PendingCall
from runopsy_core.run.records import Marks, Stop
from runopsy_replay.forks.inside.broker_client import BrokerClient
from runopsy_replay.forks.inside.guard import Guard
from runopsy_replay.forks.protocol import Ask, Open, Stopping, UseService
from runopsy_replay.replaying.replayer import Replayer


class ForkReplayer(Replayer):
    def __init__(self, *replay: Any, guard: Guard, broker: BrokerClient) -> None:
        self._guard, self._broker = guard, broker
        super().__init__(*replay)

    def ask(self, question: str) -> bool:
        return bool(self._broker.request(Ask(op="ask", question=question))[0])

    def ask_parent(self, service: str, request: object) -> Any:
        return self._broker.request(UseService(op="service", name=service, request=request))[0]

    def open_step(self, pending: PendingCall, after: int, extra: Marks | None = None, live: bool = True) -> None:
        rules = self.spec.rules
        is_closed = (rules.allow_hosts or rules.allow_paths) and not self._guard.opened
        if is_closed and not self.importing and self.has_fork_step_come(extra):
            self._broker.request(Open(op="open"))
            self._guard.opened = True
        super().open_step(pending, after, extra, live)

    def check_relay(self, target: str) -> None:
        """A child process or a C library is connecting to an allowed host."""
        if not self._guard.opened:
            with contextlib.suppress(calls.Halt):
                reason = f"it tried to reach {target} before the fork step, which would repeat the past"
                self.hold(None, reason, "escape", "a child process")
            raise ConnectionRefusedError

    def announce(self, why: Stop) -> None:
        super().announce(why)
        self._broker.request(Stopping(op="stopping", grace=60 if self.is_acting() else 5))

    def observe(self, event: AuditEvent, context: CallContext) -> None:
        pending = context.inside
        with calls.unrecorded():
            if objection := self._guard.objection(event, pending):
                outside = "code at import time" if self.importing else "code between tools"
                who = pending.call.name if pending else outside
                reason = self.redactor.text(f"{who} {objection.reason}")
                if self.stop or not (objection.askable and self.ask(reason)):
                    self.hold(pending, reason, "escape", who)
            if not self.importing or event.kind in ("write", "database"):
                super().observe(event, context)
