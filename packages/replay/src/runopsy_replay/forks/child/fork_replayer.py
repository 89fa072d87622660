"""The replayer of a fork's process: it has a guard, and a line to its parent."""

from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.calls import AuditEvent, CallContext
from runopsy_core.records import Stop
from runopsy_replay.forks.child.broker_client import BrokerClient
from runopsy_replay.forks.child.guard import Guard
from runopsy_replay.forks.protocol import Ask, Stopping, UseService
from runopsy_replay.replaying.replayer import Replayer
from runopsy_replay.replaying.serving import grant_of


class ForkReplayer(Replayer):
    def __init__(self, *replay: Any, guard: Guard, broker: BrokerClient) -> None:
        self._guard, self._broker = guard, broker
        super().__init__(*replay)

    def ask(self, question: str) -> bool:
        return bool(self._broker.request(Ask(op="ask", question=question))[0])

    def ask_parent(self, service: str, request: object) -> Any:
        return self._broker.request(UseService(op="service", name=service, request=request))[0]

    def announce(self, why: Stop) -> None:
        super().announce(why)
        acting = any(grant_of(pending).level == "allowed" for pending in list(self._open.values()))
        self._broker.request(Stopping(op="stopping", grace=60 if acting else 5))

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
