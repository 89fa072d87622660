"""The recorded requests of a coding agent, and which of them a live request stands for.

They are told apart by the model's own turns. All else in a request is the agent's, and varies with its version, its
hooks, its timing and whether it has a terminal.
"""

import functools
import sys
from collections.abc import Container
from typing import NamedTuple

from runopsy_adapter import wire
from runopsy_adapter.gateway.coding_agents import BY_NAME
from runopsy_adapter.wire.agent_requests import AgentRequest, ModelTurn, turn_of
from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import plain
from runopsy_replay.routing.conversations import is_conversation
from runopsy_replay.routing.exchanges import Exchanges
from runopsy_replay.routing.steadying import masked


def is_prompted(run: Run) -> bool:
    """Whether a replay gives the agent its prompts one by one, as a person or a program did."""
    first, agent = run.lineage[-1], BY_NAME.get(run.coding_agent or "")
    if agent is None or not agent.takes_prompts or not run.header.gateway:
        return False
    if first.kind == "import":
        return True
    return bool(first.notes.get("interactive")) or streams_prompts(run)


def streams_prompts(run: Run) -> bool:
    entry = run.lineage[-1].entry
    words = plain(entry["argv"]) if entry and entry["kind"] == "command" else []
    return "--input-format stream-json" in " ".join(map(str, words)).replace("=", " ")


class Prompt(NamedTuple):
    step: Step
    """The request that it led to."""
    text: str
    """Empty where the agent went on of its own accord, as at a background task's notice."""


class SessionLine:
    def __init__(self, source: Run, at: int | None) -> None:
        self._source, self._at = source, at or sys.maxsize
        self._exchanges = Exchanges(source, None)
        self.is_prompted = is_prompted(source)
        self._steps = [step for step in source.steps if is_conversation(step)]
        self._requests: dict[Step, AgentRequest] = {}
        self._latest: tuple[Step, str] | None = None
        """The main step that was paired last, and the opening of the live request."""

    def request(self, step: Step) -> AgentRequest:
        if step not in self._requests:
            self._requests[step] = AgentRequest(self._exchanges.whole(wire.shape_of(step.about), step.asked_tree))
        return self._requests[step]

    def reply(self, step: Step) -> ModelTurn:
        reply = wire.read_reply(step.about, step.result_tree)
        return turn_of(reply.text, reply.tool_calls)

    def is_aside(self, step: Step) -> bool:
        return self._source.kind != "import" and (not is_conversation(step) or self.request(step).is_aside)

    def is_optional(self, step: Step) -> bool:
        """A replay may do without a title, a summary, and a request that the user broke off."""
        if self.is_aside(step) or self.request(step).asks_for_summary:
            return True
        is_whole = step.ran_to_its_end and step.status == "ok" and any(self.reply(step))
        return self.is_prompted and not is_whole and step.index != self._at and step.status != "held"

    @functools.cached_property
    def _tasks(self) -> set[str]:
        tools = (step.args_tree for step in self._source.steps if step.kind == "tool")
        given = (args.get(key) for args in tools if isinstance(args, dict) for key in ("prompt", "message"))
        return {" ".join(text.split()) for text in given if isinstance(text, str)}

    def is_of_a_sub_agent(self, request: AgentRequest) -> bool:
        """Its conversation opens with what a tool was given."""
        return request.opening in self._tasks

    @functools.cached_property
    def main(self) -> list[Step]:
        """The requests of the user's own conversation."""
        steps = [step for step in self._steps if not (step.parent or self.is_optional(step))]
        own = {self.request(step).opening for step in steps[:1]}
        return [it for it in steps if self.request(it).opening in own or not self.is_of_a_sub_agent(self.request(it))]

    @functools.cached_property
    def prompts(self) -> list[Prompt]:
        """An agent waits for one whenever the model has asked for no tool."""
        found = []
        for before, step in zip([None, *self.main], self.main, strict=False):
            typed = self.request(step).typed
            if before is None or not self.reply(before).tools or (typed and step.index > self.until):
                found.append(Prompt(step, typed))
        return found

    @functools.cached_property
    def until(self) -> int:
        """The last step that a fork comes to as recorded. From between two prompts, it goes on to the next."""
        step = self._source.by_index.get(self._at)
        earlier = [it for it in self.main if it.index < self._at]
        is_between = step is not None and step not in self.main and not (earlier and self.reply(earlier[-1]).tools)
        if is_between or (step and step.kind == "tool" and self._source.kind == "import"):
            return next((it.index for it in self.main if it.index > self._at), self._at)
        return self._at

    @property
    def reached(self) -> int:
        return self._latest[0].index if self._latest else 0

    @property
    def has_ended(self) -> bool:
        return bool(self.main) and self.reached >= self.main[-1].index

    def pair(self, live: AgentRequest, taken: Container[Step]) -> Step | None:
        """The step that a request stands for. Asking moves the line on."""
        if live.is_aside:
            return None
        following = self._following(live)
        # We gave the prompt, so the recording says what came next, be it a rewind, a summary or an empty session.
        step = following if following and self.is_prompted else self._alike(live, taken) or following
        if step is None or step.index > self.until or step in taken:
            return None
        if step in self.main:
            self._latest = step, live.opening
        return step

    def _following(self, live: AgentRequest) -> Step | None:
        """The next main step, if the request goes on from the last one's reply."""
        if live.asks_for_summary:
            return None
        if self._latest:
            step, opening = self._latest
            if not (live.last_turn and live.last_turn.key == self.reply(step).key and live.opening == opening):
                return None
        return next((step for step in self.main if step.index > self.reached), None)

    def _alike(self, live: AgentRequest, taken: Container[Step]) -> Step | None:
        def place(request: AgentRequest) -> object:
            last = request.last_turn
            return len(request.spans), last and (last.tools or last.text), request.asks_for_summary

        if self._source.kind == "import":
            return None
        waiting = (it for it in self._steps if it.index <= self.until and it not in taken and not self.is_aside(it))
        alike = (it for it in waiting if place(self.request(it)) == place(live))
        found = None
        for step in (it for it in alike if masked(self.request(it).opening) == masked(live.opening)):
            # Some agents make up ids, so these only tell apart conversations that are otherwise alike.
            if self.request(step).last_turn == live.last_turn:
                return step
            found = found or step
        return found
