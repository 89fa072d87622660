"""Tools seen on the wire, in a replay. Their bodies run again, and the model is told what the plan says."""

from collections.abc import Callable
from typing import NamedTuple

from runopsy_adapter.calls import Call, PendingCall
from runopsy_adapter.wire import editing
from runopsy_adapter.wire.conversation import Json, as_text
from runopsy_adapter.wire.editing import Answered
from runopsy_core.run.identity import first_difference
from runopsy_core.run.model import Step
from runopsy_core.run.records import Marks
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import Tree, tag_of
from runopsy_replay.effects.policy import matching
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.routing.wire_results import Given, ResultAddress, address_of, as_said, is_settled, with_given


class _Restored(NamedTuple):
    address: ResultAddress
    holder: Json
    """The part of the recorded request that held the result."""
    heard: Tree
    """What the body gave this time."""


class WireSteps:
    def __init__(self, source: Run, spec: ReplaySpec, reveal: Callable[[Tree], Tree]) -> None:
        self._source, self._spec, self._reveal = source, spec, reveal
        self._recorded = {(step.after, step.facts["place"]): step for step in source.steps if step.is_wire}
        self._counterparts: dict[PendingCall, Step] = {}
        self._restored: list[_Restored] = []
        self._stubbed: list[Given] = []

    def marks(self, pending: PendingCall, asker: int | None, place: int) -> Marks:
        """`asker` is the recorded model step whose reply was served, if the request for this tool came from one."""
        step = self._recorded.get((asker or 0, place))
        if step is None:
            return {"src": "stubbed" if self._stub(pending) else "confined"}
        self._counterparts[pending] = step
        if not is_settled(step, self._spec):
            return {"src": "stubbed" if self._stub(pending) else "confined", "x": step.index}
        is_changed = self._spec.wire_change and self._spec.wire_change[0] == step.index
        return {"src": "changed" if is_changed else "reused", "x": step.index, "o": self._source.root_of(step)}

    def ending(self, pending: PendingCall, answered: Answered, request: Call) -> tuple[str, Tree]:
        """A step's status and result, now that `request` holds what its body gave."""
        step, said = self._counterparts.pop(pending, None), answered.result
        if step and is_settled(step, self._spec):
            self._restore(pending, step, answered, request)
            change = self._spec.wire_change
            if change and change[0] == step.index:
                pending.learn(given=True)
                return "error" if tag_of(change[1]["value"]) == "error" else "ok", change[1]["value"]
            if step.facts.get("given"):
                pending.learn(given=True)
            return step.status, step.result_tree
        if patterns := self._stub(pending):
            value = self._spec.rules.stubs[patterns[0]]
            self._stubbed.append(Given(_address(pending, answered, request), self._reveal(as_said(value)), False))
            return "ok", value
        return "error" if said.failed else "ok", said.content

    def restore(self, request: Call) -> bool:
        """Put the recorded results into a request, where the bodies gave others. True if that altered it."""
        if not (self._restored or self._stubbed):
            return False
        args, results = request.args, editing.find_results(request.args)
        for address, holder, heard in self._restored:
            answered = address.find(request.args, request.about, results)
            # A program that has since cleared or cut an old result did so in the recording too.
            if answered and _still_says(answered.result.content, heard):
                own = editing.holder_of(args, answered.item, answered.block)
                args = editing.with_holder(args, answered, editing.with_content_of(own, holder))
        args = with_given(args, request.about, self._stubbed)
        altered, request.args = args is not request.args, args
        return altered

    def _stub(self, pending: PendingCall) -> list[str]:
        return matching(self._spec.rules.stubs, pending.call.name)

    def _restore(self, pending: PendingCall, step: Step, answered: Answered, request: Call) -> None:
        said = answered.result
        is_plain = not step.facts.get("given") and said.failed == (step.status == "error")
        if is_plain and first_difference(step.result_tree, said.content) is None:
            return
        item, block = step.facts["heard_at"]
        holder = editing.holder_of(self._source.step(step.facts["heard_by"]).asked_tree, item or 0, block)
        own = editing.holder_of(request.args, answered.item, answered.block)
        if first_difference(editing.with_content_of(own, holder), own):
            pending.learn(body_differed=True)
            if self._spec.at is None:
                pending.learn(
                    body_gave=("Error: " if said.failed and step.status != "error" else "") + as_text(said.content)
                )
            self._restored.append(_Restored(_address(pending, answered, request), self._reveal(holder), said.content))


def _address(pending: PendingCall, answered: Answered, request: Call) -> ResultAddress:
    has_id = bool(pending.call.about and pending.call.about.get("call_id"))
    return address_of(request.args, request.about, [answered.item, answered.block], has_id)


def _still_says(content: Tree, heard: Tree) -> bool:
    if isinstance(content, str) and isinstance(heard, str):
        return content.startswith(heard) or (len(content) > len(heard) // 2 and heard.startswith(content))
    return bool(content == heard)
