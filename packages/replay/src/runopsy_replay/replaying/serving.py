"""The half of a replay that writes answers and files from the recording, and can stop it. `replayer` says when."""

import os
import sys
import time
from collections.abc import Iterable
from typing import Any, NoReturn

from runopsy_adapter import calls, wire
from runopsy_adapter.calls import Answer, Call, CallContext, Halt, PendingCall
from runopsy_adapter.frameworks.sources import NOTE as SOURCES_NOTE
from runopsy_adapter.frameworks.sources import recorded_sources
from runopsy_adapter.recording.recorder import Recorder
from runopsy_adapter.recording.wire_tools import AskedTool
from runopsy_adapter.seams.uploads import is_digest
from runopsy_adapter.wire.editing import Answered
from runopsy_core.errors import CannotRestore
from runopsy_core.run.model import Step
from runopsy_core.run.records import Marks, Stop, stop
from runopsy_core.secrets.redaction import from_environment
from runopsy_core.store.runs import Run
from runopsy_core.store.writer import RunWriter
from runopsy_core.values.decoding import decode
from runopsy_core.values.trees import Tree, contains_tag
from runopsy_replay.effects.gate import Grant
from runopsy_replay.replaying.file_tape import FileTape
from runopsy_replay.replaying.finish_order import FinishOrder
from runopsy_replay.replaying.relocation import Relocation
from runopsy_replay.replaying.value_tape import ValueTape
from runopsy_replay.replaying.wire_steps import WireSteps
from runopsy_replay.routing.playhead import Playhead
from runopsy_replay.routing.router import Router
from runopsy_replay.routing.spec import ChangeData, ReplaySpec
from runopsy_replay.routing.wire_results import aimed


def grant_of(pending: PendingCall | None) -> Grant:
    return pending.grant if pending and pending.grant else Grant("read")


def call_of(step: Step) -> Call:
    return Call(step.kind, step.name, step.args_tree, step.declared, step.about)


class Serving(Recorder):
    replaying = True

    def __init__(self, writer: RunWriter, source: Run, spec: ReplaySpec, files: FileTape | None = None) -> None:
        super().__init__(writer, files.tracker if files else None)
        spec = aimed(source, spec)
        self.wire_steps = WireSteps(source, spec)
        self._served_replies: dict[int, int] = {}
        self.source, self.spec, self.coverage = source, spec, source.header.coverage
        self.see_tools_by(recorded_sources(source.notes.get(SOURCES_NOTE)))
        self.relocation = Relocation(source.header.workspace, files.tracker.root if files else None)
        self.router = Router(source, spec, has_copy=files is not None, reveal=from_environment)
        self.playhead = Playhead(source, spec, writer.redactor, self._files_differ)
        self.values = ValueTape(source)
        self.finish_order = FinishOrder(source, self.playhead.prefix.at, self.playhead.prefix.taken)
        self.digest_key = _digest_key(source) or self.digest_key
        self.counterparts: dict[int, int] = {0: 0}
        """Our steps' indexes -> the source's."""
        self.wrote_unseen = False
        """Whether a live tool may have changed files with no checkpoint to say so."""
        self._files = files
        self._file_changes = [change for change in spec.changes if change["kind"] == "file"]
        with calls.unrecorded():
            self.roll_files_forward()

    @property
    def stop(self) -> Stop | None:
        return self.playhead.stop

    def keeps_upload(self, size: int) -> bool:
        """Older recordings kept large uploads whole, and a request must be described as they describe it."""
        if super().keeps_upload(size):
            return True
        requests = (step for run in self.source.lineage for step in run.steps if step.kind == "http")
        return size <= self.max_body_bytes and not any(is_digest(step.asked_tree) for step in requests)

    def as_recorded(self, tree: Tree) -> Tree:
        return self.relocation.to_recorded(tree)

    def pauses(self, pending: PendingCall) -> Iterable[float]:
        recorded = self.counterparts.get(pending.index, 0)
        return self.finish_order.pauses(recorded) if self.finish_order.raced(recorded) else ()

    def wait_for_turn(self, pending: PendingCall) -> None:
        """A thread waits here, outside the lock. A task must not block its loop, so its seam awaits `pauses`."""
        if pending.answer is not None and (pauses := self.pauses(pending)) and not _in_event_loop():
            for seconds in pauses:
                time.sleep(seconds)

    def _files_differ(self, run: Run, step: Step) -> bool:
        return self.wrote_unseen or bool(self._files and self._files.differs_from(run, step))

    def roll_files_forward(self) -> None:
        """Make the changes that belong before the step that comes next."""
        if self._files:
            prefix = self.playhead.prefix
            self._files.reach(min(prefix.next_index(), prefix.at), self._count + 1)
            if prefix.next_index() >= prefix.at:
                self.change_files()

    def change_files(self) -> None:
        while self._files and self._file_changes:
            self._files.change(self._file_changes.pop(0), self._count + 1)

    def open_as(self, pending: PendingCall, after: int, marks: Marks, *, live: bool = False) -> None:
        self.open_step(pending, after, marks, live)
        if counterpart := marks.get("x"):
            self.counterparts[pending.index] = counterpart

    def open_wire_step(self, asked: AskedTool, call: Call) -> PendingCall:
        step = PendingCall(self, call, None)
        step.within = asked.asker.within
        marks = self.wire_steps.marks(step, self._served_replies.get(asked.asker.index), asked.place)
        self.open_as(step, asked.asker.index, marks)
        return step

    def close_wire_step(self, step: PendingCall, answered: Answered | None, request: Call | None) -> None:
        if answered and request:
            Recorder.finish(self, step, *self.wire_steps.ending(step, answered, request))
        else:
            Recorder.finish(self, step, "held" if self.stop else "ok", None)

    def answer(self, pending: PendingCall, status: str, tree: Tree, cancelled_after: float | None = None) -> None:
        pending.answer = Answer(self.relocation.to_actual(tree), status == "error", cancelled_after)
        super().finish(pending, status, tree)

    def give(self, pending: PendingCall, after: int, step: Step, change: ChangeData) -> None:
        marks = Marks(src="changed", x=step.index)
        if step.status != "held":
            marks["o"] = self.source.root_of(step)
        self.open_as(pending, after, marks)
        inner = [step, *self.source.descendants(step)]
        for member in inner:
            self.values.skip_inside(member.index)
        failed = change["kind"] == "error"
        if self._files and not failed:
            self._files.serve(self.source, [(member, pending.index) for member in inner])
        value = from_environment(change["value"])
        pending.seen = wire.facts(step.about, value) if step.kind == "model" else None
        pending.learn(given=True)
        self.answer(pending, "error" if failed else "ok", value)

    def reuse(self, pending: PendingCall, after: int, run: Run, step: Step, marks: Marks) -> None:
        """Serve a step, and copy the calls that were made inside it."""
        if step.facts.get("scope"):
            pending.grant = Grant("reentered")
            return self.open_as(pending, after, self.reuse_marks(pending, run, step))
        result = step.result_tree
        if run.gaps and contains_tag(result, "missing"):
            self.halt(stop("diverged", "call", step.name, "its result is missing from the store", step.index, "result"))
        self._copy(pending, after, run, step, marks)
        if run is self.source and step.kind == "model":
            self._served_replies[pending.index] = step.index
        opened, inner = {step.index: pending}, run.descendants(step)
        for member in inner:
            opened[member.index] = PendingCall(self, call_of(member), opened[member.parent or 0])
            self._copy(opened[member.index], opened.get(member.after, pending).index, run, member, {})
        if self._files:
            self._files.serve(run, [(member, opened[member.index].index) for member in (step, *inner)])
        for member in reversed(inner):
            if member.has_result:
                self.answer(opened[member.index], _served_status(member), member.result_tree)
        waited = ((step.ended or 0) - step.began) / 1e6 if step.facts.get("cancelled") else None
        return self.answer(pending, _served_status(step), result, waited)

    def _copy(self, pending: PendingCall, after: int, run: Run, step: Step, marks: Marks) -> None:
        self.open_as(pending, after, self.reuse_marks(pending, run, step) | marks)
        pending.seen = seen = step.seen.copy() if step.seen else {}
        seen.pop("held", None)
        seen.pop("held_for", None)
        seen.pop("nearest", None)
        if run is self.source:
            for read in self.values.skip_inside(step.index):
                self.write_value(read.caller, CallContext(self, pending, pending.index), decode(read.value))

    def reuse_marks(self, pending: PendingCall, run: Run, step: Step) -> Marks:
        marks: Marks = {"src": "reused", "o": run.root_of(step)}
        if run is self.source:
            marks["x"] = step.index
        if pending.call.about and "implicit" in pending.call.about:
            # A later fork must be compared with the call that was really made.
            pending.call.about = {**pending.call.about}
            del pending.call.about["implicit"]
            if step.about and "implicit" in step.about:
                pending.call.about["implicit"] = step.about["implicit"]
        if step.source == "stubbed":
            pending.call.about = {**(pending.call.about or {}), "given": True}
        if step.was_altered:
            marks["asked"] = self.writer.payload(step.asked_tree)
            pending.call.args, pending.call.name, pending.call.about = step.args_tree, step.name, step.about
        return marks

    def revive(self, pending: PendingCall, tree: Tree) -> Any:
        try:
            return decode(self.relocation.to_actual(tree) if tree is pending.new_args else tree)
        except CannotRestore as error:
            step = self.counterparts.get(pending.index, pending.index)
            self.halt(stop("diverged", "call", pending.call.name, str(error), step, "result"))

    def disown(self, pending: PendingCall, field: str, reason: str) -> NoReturn:
        step = self.counterparts.get(pending.index, pending.index)
        if self.playhead.forked and step >= self.playhead.prefix.at:
            why = f"{pending.call.name} was not run, and is not the recorded call after all ({reason})"
            self.halt(stop("held", "effect", pending.call.name, why))
        self.halt(stop("diverged", "call", pending.call.name, reason, step, field))

    def halt(self, why: Stop) -> NoReturn:
        with self.lock, calls.unrecorded():
            first = self.playhead.stop = self.playhead.stop or why
            if first is why and os.getpid() != self.process:
                self.met_other_process()
            elif first is why:
                try:
                    self.announce(why)
                except OSError as error:
                    raise Halt(f"{why['reason']} ({error})") from None
        raise Halt(first["reason"])

    def announce(self, why: Stop) -> None:
        self.writer.note("stop", why)

    def refuse_to_start(self, reason: str) -> NoReturn:
        self.halt(stop("diverged", "unusable", "start", reason, field="entry"))

    def fault(self, error: Exception) -> NoReturn:
        reason = f"runopsy could not go on safely ({type(error).__name__}: {error})"
        self.halt(stop("interrupted", "fault", "runopsy", reason))


def _digest_key(source: Run) -> str | None:
    """A lineage has one key, so that its digests can be compared."""
    steps = (step for run in source.lineage for step in run.steps)
    return next((step.about["implicit"]["key"] for step in steps if step.about and "implicit" in step.about), None)


def _in_event_loop() -> bool:
    asyncio = sys.modules.get("asyncio")
    return asyncio is not None and asyncio._get_running_loop() is not None


def _served_status(step: Step) -> str:
    return "error" if step.status == "error" else "ok"
