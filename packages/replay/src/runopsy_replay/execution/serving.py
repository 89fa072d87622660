"""The half of a replay that answers calls from the recording, and can stop it. `replayer` decides when."""

import os
from typing import Any, NoReturn

from runopsy_adapter import calls, wire
from runopsy_adapter.calls import Answer, Call, Halt, Position, Ticket
from runopsy_adapter.recorder import Recorder
from runopsy_adapter.workspace import WorkspaceTracker
from runopsy_core.errors import CannotRestore
from runopsy_core.model import Run, Step
from runopsy_core.redaction import from_environment
from runopsy_core.revival import decode
from runopsy_core.trees import Tree, contains_tag
from runopsy_core.writer import RunWriter
from runopsy_replay.effects import gate
from runopsy_replay.execution.file_tape import FileTape
from runopsy_replay.execution.gatekeeper import Gatekeeper
from runopsy_replay.execution.guard import grant_of
from runopsy_replay.execution.link import Link
from runopsy_replay.execution.prefix import Prefix
from runopsy_replay.execution.relocation import Relocation
from runopsy_replay.execution.value_tape import ValueTape
from runopsy_replay.planning.changes import BOUND
from runopsy_replay.planning.plan import Order


class Serving(Recorder):
    replaying = True

    def __init__(
        self,
        writer: RunWriter,
        source: Run,
        order: Order,
        workspace: WorkspaceTracker | None,
        files: FileTape | None,
        relocation: Relocation | None,
        link: Link | None,
    ) -> None:
        super().__init__(writer, workspace)
        self.source, self.order, self.link = source, order, link
        self.relocation = relocation or Relocation(None, None)
        self.stop: dict[str, Any] | None = None
        """Why the gate is shut. It never opens again."""
        self._files = files
        self._prefix = Prefix(source, order.at)
        self._values = ValueTape(source)
        self._keeper = Gatekeeper(source, order, files)
        self._bound = next((change for change in order.changes if change["kind"] in BOUND), None)
        self._counterparts: dict[int, int] = {0: 0}
        """Our steps' indexes -> the source's."""

    def _open_as(self, ticket: Ticket, after: int, extra: dict[str, Any], *, live: bool = False) -> None:
        self.open_step(ticket, after, extra, live)
        if "x" in extra:
            self._counterparts[ticket.index] = extra["x"]

    def _answer(self, ticket: Ticket, status: str, tree: Tree, cancelled_after: float | None = None) -> None:
        ticket.answer = Answer(self.relocation.to_actual(tree), status == "error", cancelled_after)
        super().finish(ticket, status, tree)

    def _give_change(self, ticket: Ticket, after: int, step: Step) -> None:
        assert self._bound is not None
        origin = {"o": self.source.root_of(step)} if step.status != "held" else {}
        self._open_as(ticket, after, {"src": "changed", "x": step.index, **origin})
        self._keeper.note_replaced(step)
        inner = [step, *self.source.descendants(step)]
        for member in inner:
            self._prefix.taken.add(member)
            self._values.skip_inside(member.index)
        failed = self._bound["kind"] == "error"
        if self._files and not failed:
            self._files.serve(self.source, [(member, ticket.index) for member in inner])
        value = from_environment(self._bound["value"])
        ticket.seen = {"given": True, **(wire.facts(step.about, value) if step.kind == "model" else {})}
        self._answer(ticket, "error" if failed else "ok", value)

    def _reuse(self, ticket: Ticket, after: int, run: Run, step: Step, extra: dict[str, Any] | None = None) -> None:
        """Serve a step, and copy the calls that were made inside it."""
        if step.fact("scope"):  # A hand-off only groups steps, and each of those is served by itself.
            self._prefix.taken.add(step)
            ticket.grant = gate.Grant("reentered")
            return self._open_as(ticket, after, self._reuse_marks(ticket, run, step))
        result = step.result_tree
        if run.gaps and contains_tag(result, "missing"):
            reason = "its result is missing from the store"
            self.halt(
                {"status": "diverged", "step": step.index, "name": step.name, "field": "result", "reason": reason}
            )
        tickets: dict[int, Ticket] = {}
        members = [step, *run.descendants(step)]
        for member in members:
            own = ticket
            if member is not step:
                call = Call(member.kind, member.name, member.args_tree, member.declared, member.about)
                own = Ticket(self, call, tickets[member.parent or 0])
                after = tickets[member.after].index if member.after in tickets else ticket.index
            marks = self._reuse_marks(own, run, member)
            self._open_as(own, after, {**marks, **(extra or {})} if own is ticket else marks)
            own.seen = {key: fact for key, fact in (member.seen or {}).items() if key not in ("held", "nearest")}
            tickets[member.index] = own
            self._keeper.ancestry.use(run, member)
            if run is self.source:
                self._prefix.taken.add(member)
                for read in self._values.skip_inside(member.index):
                    self.write_value(read.caller, Position(self, own, own.index), decode(read.value))
        if self._files:
            self._files.serve(run, [(member, tickets[member.index].index) for member in members])
        for member in reversed(members[1:]):
            if member.has_result:
                self._answer(tickets[member.index], _served_status(member), member.result_tree)
        waited = ((step.ended or 0) - step.began) / 1e6 if step.fact("cancelled") else None
        self._answer(ticket, _served_status(step), result, waited)

    def _reuse_marks(self, ticket: Ticket, run: Run, step: Step) -> dict[str, Any]:
        marks: dict[str, Any] = {"src": "reused", "o": run.root_of(step)}
        if run is self.source:
            marks["x"] = step.index
        if step.source == "stubbed":
            ticket.call.about = {**(ticket.call.about or {}), "given": True}
        if step.was_altered:
            marks["asked"] = self.writer.payload(step.asked_tree)
            ticket.call.args, ticket.call.name, ticket.call.about = step.args_tree, step.name, step.about
        return marks

    def revive(self, ticket: Ticket, tree: Tree) -> Any:
        try:
            return decode(self.relocation.to_actual(tree) if tree is ticket.new_args else tree)
        except CannotRestore as error:
            step = self._counterparts.get(ticket.index, ticket.index)
            self.halt(
                {"status": "diverged", "step": step, "name": ticket.call.name, "field": "result", "reason": str(error)}
            )

    def ask_parent(self, service: str, **fields: Any) -> dict[str, Any]:
        assert self.link is not None
        return self.link.request(service, **fields)[0]

    def halt(self, stop: dict[str, Any]) -> NoReturn:
        with self.lock, calls.unrecorded():
            if self.stop is None:
                self.stop = stop
                if os.getpid() != self.process:
                    self.met_other_process()
                    raise Halt(stop["reason"])
                try:
                    self.writer.note("stop", stop)
                    if self.link:
                        acting = any(grant_of(ticket).level == "allowed" for ticket in list(self._open.values()))
                        self.link.request("stopping", grace=60 if acting else 5)
                except OSError as error:
                    raise Halt(f"{stop['reason']} ({error})") from None
        raise Halt(self.stop["reason"])

    def fault(self, error: Exception) -> NoReturn:
        reason = f"runopsy could not go on safely ({type(error).__name__}: {error})"
        self.halt({"status": "interrupted", "step": None, "name": "runopsy", "reason": reason})


def _served_status(step: Step) -> str:
    return "error" if step.status == "error" else "ok"
