"""The prefix of an imported run, for a program that we never recorded: a conversation, in no provider's form."""

import sys
from collections.abc import Iterable

from runopsy_adapter.calls import Call
from runopsy_adapter.wire import editing, turns
from runopsy_adapter.wire.conversation import (
    INSTRUCTING,
    ChatMessage,
    ToolCall,
    as_text,
    embedded,
    joined,
    merged,
    read_messages,
)
from runopsy_adapter.wire.shape import Reply, RequestArgs, Shape
from runopsy_adapter.wire.turns import ToolUse
from runopsy_core.run.identity import first_difference
from runopsy_core.run.model import Step, Trace
from runopsy_core.run.records import Stop, stop
from runopsy_core.values.trees import Tree, plain, tag_of
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.routing.wire_results import as_said


def is_call_of(step: Step, call: Call) -> bool:
    """A trace has the arguments that the model gave, and the function may have more."""
    given = step.args_tree
    if step.kind != "tool" or step.name != call.name or not isinstance(call.args, dict):
        return False
    return first_difference(given, {key: value for key, value in call.args.items() if key in given}) is None


def conversation_of(messages: Iterable[ChatMessage]) -> Tree:
    """What two providers' requests have in common. Results are left out, since the model is given the trace's."""
    found: list[ChatMessage] = []
    for message in messages:
        if message.role == "assistant" and found and found[-1].role == "assistant":
            message = merged([found.pop(), message])
        found.append(message)
    return {"messages": [_comparable(message) for message in found]}


def _comparable(message: ChatMessage) -> Tree:
    if message.role == "tool":
        return {"role": "tool"}
    text = " ".join(as_text(joined(message.content) or "").split())
    calls = [{"name": ask.name, "arguments": ask.arguments} for ask in message.asks]
    return {"role": "system" if message.role in INSTRUCTING else message.role, "content": text, "tool_calls": calls}


class TracePrefix:
    def __init__(self, source: Trace, spec: ReplaySpec) -> None:
        assert spec.at is not None
        self._at, self._change = spec.at, spec.call_change
        target, levels = source.step(spec.at), [[it for it in source.steps if not it.parent], *source.children.values()]
        self._turns = {turn.step: turn for level in levels for turn in turns.turns(level) if turn.step}
        later = (it for it in source.steps if it.kind == "model" and it.parent == target.parent and it.index > spec.at)
        self._first_live = target if target.kind == "model" else next(later, None)
        self._until = spec.at + bool(self._change)
        if self._change and target.kind == "tool":  # The other calls of the same reply keep their results.
            self._until = self._first_live.index if self._first_live else sys.maxsize
        elif self._change or target.kind == "tool":
            self._first_live = None  # It follows a reply or a result that the trace does not hold.
        self.settled = [step for step in source.steps if step.index < self._until]
        self._waiting = [step for step in self.settled if step.kind == "model"]
        self._around = set(source.enclosing(target))
        self._asked: list[ToolUse] = []
        """The calls that the served replies asked for, and whose results the trace holds."""
        self._claimed: set[Step] = set()

    @property
    def expected(self) -> Step | None:
        """The next reply to serve. A sub-agent's is not waited for, as its tool may be served whole."""
        return next((it for it in self._waiting if not it.parent or it.parent in {s.index for s in self._around}), None)

    def find(self, said: list[Tree]) -> Step | None:
        """`said` has the request's conversation: as it is, and with what the provider keeps for it."""
        return next((step for step in self._waiting if self.difference(step, said) is None), None)

    def difference(self, step: Step | None, said: list[Tree]) -> Stop | None:
        """Without a step, it is the difference from the request that the trace has next."""
        if (step := step or self.expected or self._first_live) is None:
            return None
        traced = conversation_of(turns.request(step))
        if not all(found := [first_difference(traced, it) for it in said]) or found[0] is None:
            return None
        return stop("diverged", "call", step.name, str(found[0]), step.index, found[0].field)

    def serve(self, step: Step) -> Reply:
        self._waiting.remove(step)
        turn, calls = self._turns[step], []
        for number, use in enumerate(turn.uses):
            if str(use.ask.id).startswith("call_changed_"):  # The trace has no id, and each reply counts from 1.
                use.ask = use.ask._replace(id=f"call_{step.index}_{number}")
            calls.append(ToolCall(use.ask.id, use.ask.name, use.ask.arguments))
            if use.step is None or step.index < use.step.index < self._until:
                self._asked += [use] * (step.index != self._at)
        return Reply(turn.text, tuple(calls))

    def pass_over(self, before: Step) -> None:
        """The program has gone on without the earlier requests, such as one that the user broke off."""
        self._waiting = [step for step in self._waiting if step.index >= before.index]

    def answer(self, ask: ToolCall, step: Step) -> None:
        """The live model has asked for a call that the trace made, and is to get that one's result."""
        self._asked.append(ToolUse(ask, step))

    def has_result_of(self, ask: ToolCall) -> bool:
        return any(use.ask.id == ask.id for use in self._asked)

    def claim(self, call: Call) -> Step | None:
        """The settled tool step that a call is, once."""
        step = next((it for it in self.settled if it not in self._claimed and is_call_of(it, call)), None)
        if step is None or step in self._around:
            return None
        self._claimed.add(step)
        return step

    def with_results(self, args: RequestArgs) -> RequestArgs:
        """The request with the trace's results, or the change's, whatever the program's tools gave today."""
        left = list(self._asked)
        for answered in editing.find_results(args) if left else ():
            fitting = (use for use in left if _answers(answered, use))
            if (use := next(fitting, None)) is None:
                continue
            left.remove(use)
            if (told := self._told(use)) and embedded(told.content) != embedded(answered.result.content):
                args = editing.with_result(args, answered, told.content, failed=told.failed)
        return args

    def _told(self, use: ToolUse) -> ChatMessage | None:
        if use.step and use.step.index == self._at and self._change:
            value = self._change["value"]
            return ChatMessage("tool", as_said(value), failed=tag_of(value) == "error")
        is_kept = use.step is not None and not tag_of(use.step.result_tree)
        return use.heard or (use.answer if is_kept else None)


def conversations_in(shape: Shape, *requests: RequestArgs) -> list[Tree]:
    return [conversation_of(read_messages(map(plain, shape.messages(args)))) for args in requests]


def _answers(answered: editing.Answered, use: ToolUse) -> bool:
    if answered.result.answers == use.ask.id:
        return True
    has_own_id = not answered.result.answers or answered.result.answers.startswith(("adk-", use.ask.name))
    return has_own_id and answered.call is not None and answered.call[1:] == use.ask[1:]
