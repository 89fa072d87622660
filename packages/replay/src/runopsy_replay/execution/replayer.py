"""The replayer: answers from a recorded prefix, then puts every call to the gate. It is recorded in turn.

Its one promise: a ticket leaves `begin` without an answer only if the plan lets that call run.
Any fault of our own therefore stops the run, where the recorder would carry on.
"""

import os
from collections.abc import Callable
from typing import Any, NoReturn

from runopsy_adapter import calls
from runopsy_adapter.calls import Call, Halt, Position, Ticket
from runopsy_adapter.seams.audit import Attempt
from runopsy_adapter.workspace import WorkspaceTracker
from runopsy_core.model import Run, Step
from runopsy_core.redaction import from_environment
from runopsy_core.trees import Tree, preview
from runopsy_core.writer import RunWriter
from runopsy_replay.effects import gate
from runopsy_replay.execution.alteration import Alteration
from runopsy_replay.execution.file_tape import FileTape
from runopsy_replay.execution.gatekeeper import Ruling
from runopsy_replay.execution.guard import Guard, grant_of
from runopsy_replay.execution.link import Link
from runopsy_replay.execution.matching import Probe
from runopsy_replay.execution.relocation import Relocation
from runopsy_replay.execution.serving import Serving
from runopsy_replay.planning.plan import Order


class Replayer(Serving):
    def __init__(
        self,
        writer: RunWriter,
        source: Run,
        order: Order,
        *,
        workspace: WorkspaceTracker | None = None,
        files: FileTape | None = None,
        relocation: Relocation | None = None,
        guard: Guard | None = None,
        link: Link | None = None,
        can_ask: bool = False,
    ) -> None:
        super().__init__(writer, source, order, workspace, files, relocation, link)
        self.importing = False
        self.forked = False
        self._guard, self._can_ask = guard, can_ask
        self._alteration = Alteration(source, order)
        self._file_changes = [change for change in order.changes if change["kind"] == "file"]
        with calls.unrecorded():
            self._advance()

    def begin(self, call: Call, position: Position) -> Ticket:
        if os.getpid() != self.process:
            self.met_other_process()
            raise Halt(f"{call.name} was called in a child process, which a fork cannot gate")
        ticket = Ticket(self, call, position.inside)
        with self.lock, calls.unrecorded():
            if self.stop is not None or self.closed:
                raise Halt(self.stop["reason"] if self.stop else "the run has ended")
            try:
                call.args = self.relocation.to_recorded(call.args)
                self._route(ticket, position.after)
                self._advance()
            except Exception as error:
                self.fault(error)
        return ticket

    def _route(self, ticket: Ticket, after: int) -> None:
        call, prefix = ticket.call, self._prefix
        probe = Probe(call, self.writer.redactor)
        if self.importing:
            call.about = {**(call.about or {}), "at_import": True}
            return self._to_gate(ticket, after, probe)
        outer = ticket.parent
        parent = self._counterparts.get(outer.index) if outer else 0
        step = None if parent is None else prefix.find(probe, parent)
        if step is not None and self.forked and not self.order.strict and self._keeper.is_outdated(self.source, step):
            step = None
        if step is not None and step.index <= prefix.at and (self.forked or prefix.in_order(step)):
            return self._from_prefix(ticket, after, probe, step)
        if not self.forked and parent is not None and not (outer and grant_of(outer).level != "reentered"):
            if step is not None and step.index > prefix.at and prefix.is_beside_fork_step(step):
                if step.has_result and not self._keeper.has_rule_for(step):
                    return self._reuse(ticket, after, self.source, step)
            elif self.order.strict:
                self.halt(prefix.explain(probe, parent))
            else:
                self.writer.note("divergence", prefix.explain(probe, parent))
                self.forked = True
                if step is not None:
                    return self._from_prefix(ticket, after, probe, step)
        return self._to_gate(ticket, after, probe)

    def hand_over(self, last: int) -> None:
        """Serve the steps up to `last` at once, for an agent that is given them as a conversation."""
        with self.lock, calls.unrecorded():
            after = 0
            for step in self.source.steps:
                if step.index > last or step in self._prefix.taken:
                    continue
                ticket = Ticket(self, Call(step.kind, step.name, step.args_tree, step.declared, step.about), None)
                if step.index == self._prefix.at:
                    self._give_change(ticket, after, step)
                    self.forked = True
                elif step.has_result:
                    self._reuse(ticket, after, self.source, step)
                else:  # In doubt then, and so now: an identical live call is held.
                    self._prefix.taken.add(step)
                    self._open_as(ticket, after, self._reuse_marks(ticket, self.source, step))
                    del self._open[ticket.index]
                after = ticket.index
            self._advance()

    def _from_prefix(self, ticket: Ticket, after: int, probe: Probe, step: Step) -> None:
        at, source = self._prefix.at, self.source
        if step.index == at:
            self._prefix.taken.add(step)
            self.forked = True
            self._change_files()
            if self._bound and self._bound["kind"] != "args":
                return self._give_change(ticket, after, step)
            return self._to_gate(ticket, after, probe, step)
        if step.fact("scope"):
            return self._reuse(ticket, after, source, step)
        if at in source.by_index and step in source.enclosing(source.by_index[at]):
            self._prefix.taken.add(step)
            return self._obey(ticket, after, self._keeper.reenter(ticket.call, at), {"x": step.index})
        if not step.has_result:
            self._prefix.taken.add(step)
            return self._to_gate(ticket, after, probe, step)
        return self._reuse(ticket, after, source, step)

    def _advance(self) -> None:
        """Make the changes that belong before the step that comes next."""
        upcoming = self._prefix.next_index()
        if self._files:
            self._files.reach(min(upcoming, self._prefix.at), self._count + 1)
        if upcoming >= self._prefix.at:
            self._change_files()
            self.forked = self.forked or self._bound is None

    def _change_files(self) -> None:
        while self._files and self._file_changes:
            self._files.change(self._file_changes.pop(0), self._count + 1)

    def _to_gate(self, ticket: Ticket, after: int, probe: Probe, step: Step | None = None) -> None:
        extra: dict[str, Any] = {"x": step.index} if step else {}
        asked = ticket.call.args
        args_change = self._bound["value"] if step and step.index == self._prefix.at and self._bound else None
        if (new_args := self._alteration.apply(ticket.call, step, args_change)) is not None:
            ticket.new_args = new_args
            extra["asked"] = self.writer.payload(asked)
            probe = Probe(ticket.call, self.writer.redactor)
        self._obey(ticket, after, self._keeper.judge(probe, ticket.parent.grant if ticket.parent else None), extra)

    def _obey(self, ticket: Ticket, after: int, ruling: Ruling, extra: dict[str, Any]) -> None:
        if ruling.reuse is not None:
            return self._reuse(ticket, after, *ruling.reuse, extra)
        decision = ruling.decision
        if decision.action == "ask" and self._ask(
            f"{ticket.call.name}({self._shown(ticket.call.args)}) is {decision.reason}"
        ):
            decision = decision._replace(action="run", grant=gate.ALLOWED)
        if decision.grant is not None:
            ticket.grant = decision.grant
            source = "changed" if "asked" in extra else "confined" if decision.action == "confine" else "live"
            self._open_as(ticket, after, {**extra, "src": source}, live=True)
            if ticket.call.kind != "tool":
                ticket.call.args = self.relocation.to_actual(ticket.call.args)
            return None
        stubbed = decision.action == "stub" or (self.order.rules.on_hold == "stub" and ruling.stub_allowed)
        self._open_as(ticket, after, {**extra, "src": "stubbed"} if stubbed else extra)
        if decision.action == "stub":
            return self._answer(ticket, "ok", from_environment(ruling.stand_in))
        if ruling.nearest is not None:
            ticket.learn("nearest", ruling.nearest)
        if stubbed:
            ticket.learn("held", decision.reason)
            return self._answer(ticket, "held", ruling.stand_in)
        self._hold(ticket, decision.reason)

    def _ask(self, question: str) -> bool:
        return self._can_ask and bool(self.ask_parent("ask", question=question)["yes"])

    def _shown(self, args: Tree) -> str:
        return preview(self.writer.redactor.tree(args), 300)

    def finish(self, ticket: Ticket, status: str, result: Tree) -> None:
        if ticket.call.kind == "model" and ticket.seen:
            self._keeper.tokens += sum(ticket.seen.get("tokens", ()))
        with calls.unrecorded():
            super().finish(ticket, status, self.relocation.to_recorded(result))
        if ticket.grant and ticket.call.kind == "tool" and ticket.grant.level != "read":
            self._keeper.wrote_unseen = self.workspace is None or not self.workspace.every_step

    def fail(self, ticket: Ticket, error: BaseException) -> None:
        if self.stop is None:
            super().fail(ticket, error)
        elif grant_of(ticket).level != "allowed":
            # Cut short by the stop, and with no outside effect: it simply has not happened.
            self.finish(ticket, "held", None)

    def value(self, caller: str, position: Position, read: Callable[[], Any]) -> Any:
        fresh = self.order.fresh_random and self.forked and ":random" in caller
        if self.importing:
            return read()
        if fresh or grant_of(position.inside).level == "allowed" or os.getpid() != self.process:
            return super().value(caller, position, read)
        place = f"{self._counterparts.get(position.after)}{position.branch}"
        tool = position.inside.call.name if position.inside else ""
        with self.lock:
            return super().value(caller, position, lambda: self._values.next(caller, tool, place, read))

    def observe(self, attempt: Attempt, position: Position) -> None:
        ticket = position.inside
        with calls.unrecorded():
            objection = self._guard.objection(attempt, ticket) if self._guard else None
            if objection is not None:
                who = ticket.call.name if ticket else "code at import time" if self.importing else "code between tools"
                reason = self.writer.redactor.text(f"{who} {objection.reason}")
                if self.stop or not (objection.askable and self._ask(reason)):
                    self._hold(ticket, reason, who)
            if not self.importing or attempt.kind in ("write", "database"):
                super().observe(attempt, position)

    def _hold(self, ticket: Ticket | None, reason: str, who: str = "") -> NoReturn:
        step = ticket.index if ticket and ticket.index in self._open else None
        if ticket and step and self.stop is None:
            ticket.learn("held", reason)
            self.finish(ticket, "held", None)
        self.halt({"status": "held", "step": step, "name": ticket.call.name if ticket else who, "reason": reason})
