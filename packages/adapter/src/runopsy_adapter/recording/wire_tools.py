"""Makes steps of the tools that nothing else sees: the model asks for one, and a later request holds its result.

A request for a tool waits here. If a decorator or an adapter makes a step of it, that is its step. Otherwise its
step is opened when the first call is made for it, or when its result is sent.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlsplit

from runopsy_adapter.calls import Call, PendingCall
from runopsy_adapter.recording import attribution
from runopsy_core.run.records import About
from runopsy_core.values.trees import Tree

if TYPE_CHECKING:  # The wire formats load with the first HTTP client, which not every program has.
    from runopsy_adapter.wire.conversation import ToolCall
    from runopsy_adapter.wire.editing import Answered

_MOST_WAITING = 256
"""A program that only uses tool calls to get structured output never answers them."""


class AskedTool:
    def __init__(self, call: "ToolCall", asker: PendingCall, place: int) -> None:
        self.call, self.asker, self.place = call, asker, place
        self.step: PendingCall | None = None
        self.served_by: str | None = None
        self.is_current = True
        """False once the conversation has gone on without it, or another has begun."""


class StepWriter(Protocol):
    def open_wire_step(self, asked: AskedTool, call: Call) -> PendingCall: ...
    def close_wire_step(self, step: PendingCall, answered: "Answered | None", request: Call | None) -> None: ...


class WireTools:
    """The recorder holds its lock around each method."""

    def __init__(self, writer: StepWriter, code: attribution.CodeView | None) -> None:
        self.waiting: list[AskedTool] = []
        self.is_certain = False
        """Whether the latest call can only have been made for the tool that it was put under."""
        self.writer, self.code = writer, code
        """There is no `code` behind the gateway, which sees only a program's requests."""

    def replied(self, pending: PendingCall, response: Tree) -> None:
        for asked in self.waiting:
            if asked.asker.within is pending.within and not self._is_beside(asked.asker, pending):
                asked.is_current = False
        if pending.seen and "asks" in pending.seen:
            from runopsy_adapter.wire import calls_seen
            from runopsy_adapter.wire.conversation import by_name

            calls = calls_seen(pending.call.about, response, pending.handler.sight)
            named = [call._replace(arguments=by_name(call.arguments)) for call in calls]
            self.waiting += [AskedTool(call, pending, place) for place, call in enumerate(named)]
            self._end(self.waiting[:-_MOST_WAITING])

    def _is_beside(self, asker: PendingCall, later: PendingCall) -> bool:
        """Whether a later reply may be a side request's, or another conversation's, which leaves this one waiting."""
        return not (later.seen and "asks" in later.seen) or asker.call.name != later.call.name

    def place(self, pending: PendingCall, next_index: Callable[[], int]) -> None:
        """Close the tools whose results a call carries, and say which tool it is made for."""
        call = pending.call
        if call.kind == "tool" and "asks_a_person" not in (call.about or ()) and self._claim(call):
            return
        if call.kind == "model" and (heard := self._heard(call)):
            pending.within = heard[0][0].asker.within
            steps = [(self._open(asked), answered) for asked, answered in heard]
            pending.heard = max(step.index for step, _ in steps)
            for (asked, _), (step, answered) in zip(heard, steps, strict=True):
                self.waiting.remove(asked)
                step.learn(heard_by=next_index(), heard_at=[answered.item, answered.block])
                self.writer.close_wire_step(step, answered, call)
        elif tool := self._working_for(call):
            for sibling in self.waiting:
                if sibling.asker is tool.asker and sibling.place < tool.place and not self._may_be_claimed(sibling):
                    self._open(sibling)
            pending.within = self._open(tool)

    def end(self) -> None:
        self._end(self.waiting[:])

    def _end(self, unanswered: list[AskedTool]) -> None:
        for asked in unanswered:
            self.waiting.remove(asked)
            if asked.step:
                self.writer.close_wire_step(asked.step, None, None)

    def _claim(self, call: Call) -> bool:
        unopened = [asked for asked in reversed(self.waiting) if asked.step is None]
        name = attribution.plain_name(call.name)
        named = [asked for asked in unopened if attribution.plain_name(asked.call.name) == name]
        alike = [asked for asked in named or unopened if _holds(call.args, asked.call.arguments)]
        if fitting := alike or named:
            self.waiting.remove(min(fitting, key=lambda asked: (not asked.is_current, -asked.asker.index, asked.place)))
        return bool(fitting)

    def _heard(self, call: Call) -> list[tuple[AskedTool, "Answered"]]:
        from runopsy_adapter.wire import editing

        heard: dict[AskedTool, Answered] = {}
        turns = max(asked.place for asked in self.waiting) + 1
        results = editing.newest_results(call.args, turns)
        for answered in reversed(results):
            fitting = [asked for asked in self.waiting if asked not in heard and _answers(answered, asked)]
            if fitting:
                heard[max(fitting, key=lambda asked: (asked.asker.index, asked.place))] = answered
        return sorted(heard.items(), key=lambda pair: (pair[0].asker.index, pair[0].place))

    def _working_for(self, call: Call) -> AskedTool | None:
        running = self.code.running_functions() if self.code else {}
        on_stack = [asked for asked in self.waiting if attribution.plain_name(asked.call.name) in running]
        # A sub-agent's own request is for the tool that it works in, and not for one that it asked for earlier.
        current = [asked for asked in self.waiting if asked.is_current and not self._may_be_claimed(asked)]
        outer = {asked.asker.within for asked in on_stack or current}
        candidates = [asked for asked in on_stack or current if asked.step is None or asked.step not in outer]
        if not candidates:
            return None
        shared = {asked: attribution.shared_values(asked.call.arguments, call.args) for asked in candidates}
        best = max(candidates, key=lambda asked: (asked.is_current, shared[asked], asked.asker.index, -asked.place))
        if call.kind == "model" and not on_stack and shared[best] < 8:
            return None
        has_evidence = bool(on_stack) or shared[best] > 0 or (not self.code and _names_host(best, call))
        self.is_certain = len({asked.call.name for asked in candidates}) == 1 and has_evidence
        if on_stack:
            best.served_by = running[attribution.plain_name(best.call.name)]
        return best

    def _may_be_claimed(self, asked: AskedTool) -> bool:
        return self.code is not None and asked.step is None and self.code.may_become_a_step(asked.call.name)

    def _open(self, asked: AskedTool) -> PendingCall:
        if asked.step is None:
            about = About(call_id=asked.call.id or "", place=asked.place)
            asked.step = self.writer.open_wire_step(
                asked, Call("tool", asked.call.name, asked.call.arguments, None, about)
            )
            if served_by := asked.served_by or (self.code and self.code.function_named(asked.call.name)):
                asked.step.learn(served_by=served_by)
        return asked.step


def _names_host(asked: AskedTool, call: Call) -> bool:
    """As a shell command does that holds the address which it calls."""
    host = urlsplit(call.args.get("url", "")).hostname
    return bool(host) and str(host) in str(asked.call.arguments)


def _holds(call_args: Tree, arguments: Tree) -> bool:
    return (
        bool(arguments) and isinstance(call_args, dict) and all(it in call_args.values() for it in arguments.values())
    )


def _answers(answered: "Answered", asked: AskedTool) -> bool:
    """By id. Where the model gave none, a program may send none or make one up, so the call itself must fit."""
    if asked.call.id and answered.result.answers:
        return answered.result.answers == asked.call.id
    if answered.call is not None:
        return (answered.call.name, answered.call.arguments) == (asked.call.name, asked.call.arguments)
    return answered.result.name == asked.call.name
