"""Which requests belong to the conversation that a change was made in."""

import functools
from collections.abc import Iterable

from runopsy_adapter import wire
from runopsy_adapter.wire.prompts import system_texts
from runopsy_adapter.wire.shape import RequestArgs, Shape
from runopsy_adapter.wire.threads import Thread, thread_of
from runopsy_adapter.wire.user_messages import Spoken, UserMessage, has_replies, latest_message
from runopsy_core.run.model import Step, Trace
from runopsy_core.values.trees import tag_of
from runopsy_replay.routing.exchanges import Exchanges


def is_conversation(step: Step) -> bool:
    args = step.asked_tree if step.kind == "model" else None
    return isinstance(args, dict) and not tag_of(args) and bool(wire.shape_of(step.about).messages(args))


def anchor_of(source: Trace, at: int) -> Step | None:
    """A request of the conversation that a step belongs to."""
    step = source.step(at)
    if is_conversation(step):
        return step
    if step.is_wire and step.after in source.by_index:
        return source.step(step.after)
    askers = (it for it in reversed(source.steps) if it.index < at and step.name in it.facts.get("asks", ()))
    later = (it for it in source.steps if it.index > at and it.parent == step.parent)
    anywhere = (it for it in source.steps if it.index > at)
    return next((it for steps in (askers, later, anywhere) for it in steps if is_conversation(it)), None)


def sub_agent_tools(run: Trace) -> set[Step]:
    """The tools whose bodies spoke to a model, and would be served from the recording."""
    inner = (step for step in run.steps if step.kind == "model" and step.parent)
    around = (outer for step in inner for outer in run.enclosing(step))
    return {step for step in around if step.kind == "tool" and not (step.is_wire or step.facts.get("scope"))}


def thread_of_step(step: Step) -> Thread:
    return thread_of(wire.shape_of(step.about), step.asked_tree)


class Conversation:
    """The one that a recorded request, its anchor, belongs to."""

    def __init__(self, run: Trace, anchor: Step) -> None:
        self._run, self.anchor, self._exchanges = run, anchor, Exchanges(run, anchor.index)
        self._thread = self._thread_of(anchor)

    def _thread_of(self, step: Step) -> Thread:
        return self._exchanges.thread(wire.shape_of(step.about), step.asked_tree)

    @property
    def system_texts(self) -> list[str]:
        """The system prompt that the model had at the anchor, also where the provider kept it."""
        return system_texts(self._exchanges.whole(wire.shape_of(self.anchor.about), self.anchor.args_tree))

    def goes_on_in(self, thread: Thread, earlier_openings: Iterable[str]) -> bool:
        """Whether a request is this conversation's, though it may have lost its first messages."""
        if self.holds(thread):
            return True
        opening = self._thread.opening
        return self.holds(thread._replace(opening=opening)) and opening in earlier_openings

    def holds(self, thread: Thread) -> bool:
        if self._run.kind == "import":  # A trace has the first message in its tracer's words.
            thread = thread._replace(opening=self._thread.opening)
        if not self._thread.is_same(thread):
            return False
        return thread.system == self._thread.system or thread.system not in self._prompts_elsewhere

    @functools.cached_property
    def _prompts_elsewhere(self) -> set[str]:
        """A sub-agent runs inside a tool. That tells it apart, however like its caller's its prompt is."""

        def place(step: Step) -> list[str]:
            return [outer.name for outer in self._run.enclosing(step) if not outer.facts.get("scope")]

        models = (step for step in self._run.steps if step.kind == "model" and place(step) != place(self.anchor))
        return {thread_of_step(step).system for step in models if is_conversation(step)} - {""}

    @functools.cached_property
    def messages(self) -> list[UserMessage]:
        """The user's latest message at the anchor: as it was sent, and as the program had it."""
        shape, trees = wire.shape_of(self.anchor.about), (self.anchor.args_tree, self.anchor.asked_tree)
        return [found for args in trees if (found := latest_message(shape, args))]

    def find_message(self, shape: Shape, args: RequestArgs, thread: Thread) -> tuple[UserMessage, Spoken] | None:
        """It is also in the requests of an agent that was handed the history, and not in one that starts afresh."""
        for message in self.messages:
            if spoken := message.find(shape, args):
                is_ours = self.holds(thread) or self._was_handed.setdefault(thread.system, has_replies(args))
                return (message, spoken) if is_ours else None
        return None

    @functools.cached_property
    def _was_handed(self) -> dict[str, bool]:
        """By system prompt: whether that agent's first request had replies in it."""
        found: dict[str, bool] = {}
        for step in filter(is_conversation, self._run.steps):
            if (system := thread_of_step(step).system) not in found:
                found[system] = has_replies(step.asked_tree)
        return found

    def later_requests(self) -> list[tuple[Step, Thread]]:
        later = (step for step in self._run.steps if step.index > self.anchor.index and is_conversation(step))
        return [(step, self._thread_of(step)) for step in later]
