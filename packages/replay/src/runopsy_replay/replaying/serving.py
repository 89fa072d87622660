"""Writes a replay's steps from the recording: their answers, their files, and the values read inside them."""

from collections.abc import Callable

from runopsy_adapter import wire
from runopsy_adapter.calls import Answer, Call, CallContext, Grant, PendingCall
from runopsy_adapter.recording.recorder import Recorder
from runopsy_adapter.recording.wire_tools import AskedTool
from runopsy_adapter.wire.editing import Answered
from runopsy_core.run.model import Step, ValueRead
from runopsy_core.run.records import Marks
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import Tree
from runopsy_replay.replaying.file_tape import FileTape
from runopsy_replay.replaying.relocation import Relocation
from runopsy_replay.replaying.wire_steps import WireSteps
from runopsy_replay.routing.spec import ChangeData, ReplaySpec
from runopsy_replay.routing.verdicts import call_of


class Serving:
    """The replayer says when, and holds its lock meanwhile."""

    def __init__(
        self, recorder: Recorder, source: Run, spec: ReplaySpec, files: FileTape | None, reveal: Callable[[Tree], Tree]
    ) -> None:
        self._recorder, self._source, self._files, self._reveal = recorder, source, files, reveal
        self.wire_steps = WireSteps(source, spec, reveal)
        self.relocation = Relocation(None, None)
        self.counterparts: dict[int, int] = {0: 0}
        """Our steps' indexes -> the source's."""
        self.unread_steps: list[int] = []
        """The served steps that had read values. Their bodies do not run, so the program is not given those."""
        self.has_stopped = False
        self._served_replies: dict[int, int] = {}
        self._reads: dict[int, list[ValueRead]] = {}
        for read in source.values:
            self._reads.setdefault(read.step, []).append(read)

    def open_as(self, pending: PendingCall, after: int, marks: Marks, *, live: bool = False) -> None:
        self._recorder.open_step(pending, after, marks, live)
        if counterpart := marks.get("x"):
            self.counterparts[pending.index] = counterpart

    def open_wire_step(self, asked: AskedTool, call: Call) -> PendingCall:
        step = PendingCall(self._recorder, call, None)
        step.within = asked.asker.within
        marks = self.wire_steps.marks(step, self._served_replies.get(asked.asker.index), asked.place)
        self.open_as(step, asked.asker.index, marks)
        return step

    def close_wire_step(self, step: PendingCall, answered: Answered | None, request: Call | None) -> None:
        if answered and request:
            self._recorder.finish(step, *self.wire_steps.ending(step, answered, request))
        else:
            self._recorder.finish(step, "held" if self.has_stopped else "ok", None)

    def answer(self, pending: PendingCall, status: str, tree: Tree, cancelled_after: float | None = None) -> None:
        pending.answer = Answer(self.relocation.to_actual(tree), status == "error", cancelled_after)
        self._recorder.finish(pending, status, tree)

    def give(self, pending: PendingCall, after: int, step: Step, change: ChangeData) -> None:
        marks = Marks(src="changed", x=step.index)
        if step.status != "held":
            marks["o"] = self._source.root_of(step)
        self.open_as(pending, after, marks)
        inner = [step, *self._source.descendants(step)]
        for member in inner:
            self._reads_inside(member.index)
        failed = change["kind"] == "error"
        if self._files and not failed:
            self._files.serve(self._source, [(member, pending.index) for member in inner])
        value = self._reveal(change["value"])
        pending.seen = wire.facts(step.about, value) if step.kind == "model" else None
        pending.learn(given=True)
        self.answer(pending, "error" if failed else "ok", value)

    def reuse(self, pending: PendingCall, after: int, run: Run, step: Step, marks: Marks, again: bool = False) -> None:
        """Serve a step, and copy the calls that were made inside it. With `again`, another step has its place."""
        if step.facts.get("scope"):
            pending.grant = Grant("reentered")
            return self.open_as(pending, after, self.reuse_marks(pending, run, step))
        result = step.result_tree
        self._copy(pending, after, run, step, marks, again)
        if run is self._source and step.kind == "model":
            self._served_replies[pending.index] = step.index
        opened, inner = {step.index: pending}, run.descendants(step)
        for member in inner:
            opened[member.index] = PendingCall(self._recorder, call_of(member), opened[member.parent or 0])
            self._copy(opened[member.index], opened.get(member.after, pending).index, run, member, {})
        if self._files:
            self._files.serve(run, [(member, opened[member.index].index) for member in (step, *inner)])
        for member in reversed(inner):
            if member.has_result:
                self.answer(opened[member.index], _served_status(member), member.result_tree)
        waited = ((step.ended or 0) - step.began) / 1e6 if step.facts.get("cancelled") else None
        return self.answer(pending, _served_status(step), result, waited)

    def _copy(self, pending: PendingCall, after: int, run: Run, step: Step, marks: Marks, again: bool = False) -> None:
        marks = self.reuse_marks(pending, run, step) | marks
        if again:
            marks.pop("x", None)
        self.open_as(pending, after, marks)
        pending.seen = seen = step.seen.copy() if step.seen else {}
        seen.pop("held", None)
        seen.pop("held_for", None)
        seen.pop("nearest", None)
        seen.pop("duplicate_of", None)
        if run is self._source:
            for read in self._reads_inside(step.index):
                self._recorder.keep_value(read.caller, CallContext(None, pending, pending.index), read.value)

    def _reads_inside(self, index: int) -> list[ValueRead]:
        if index in self._reads:
            self.unread_steps.append(index)
        return self._reads.pop(index, [])

    def reuse_marks(self, pending: PendingCall, run: Run, step: Step) -> Marks:
        marks: Marks = {"src": "reused", "o": run.root_of(step)}
        if run is self._source:
            marks["x"] = step.index
        if pending.call.about and "implicit" in pending.call.about:
            # A later fork must be compared with the call that was really made.
            pending.call.about = {**pending.call.about}
            del pending.call.about["implicit"]
            if step.about and "implicit" in step.about:
                pending.call.about["implicit"] = step.about["implicit"]
        if step.about and "later_world" in step.about:
            pending.call.about = {**(pending.call.about or {}), "later_world": step.about["later_world"]}
        if step.source == "stubbed":
            pending.call.about = {**(pending.call.about or {}), "given": True}
        if step.was_altered:
            marks["asked"] = self._recorder.writer.payload(step.asked_tree)
            pending.call.args, pending.call.name, pending.call.about = step.args_tree, step.name, step.about
        return marks


def _served_status(step: Step) -> str:
    return "error" if step.status == "error" else "ok"
