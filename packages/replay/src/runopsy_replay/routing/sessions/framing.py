"""Makes a coding agent's live request of the recorded one and what has happened since.

The model is so sent the recorded system prompt, tools, hook output and notices, whatever today's agent would add.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from runopsy_adapter.wire.agent_requests import AgentRequest, ModelTurn, prompts_in, turn_of
from runopsy_adapter.wire.conversation import Json, as_text, joined, read_messages
from runopsy_adapter.wire.editing import find_results
from runopsy_adapter.wire.prompts import system_texts
from runopsy_adapter.wire.shape import RequestArgs, history, history_key
from runopsy_adapter.wire.user_messages import is_from_the_program, user_texts
from runopsy_core.values.trees import Tree, map_strings
from runopsy_replay.routing.steadying import OF_THE_SESSION, masked

_TODAYS = OF_THE_SESSION | {"url", "stream", "type", "thread", "store"}
"""How a request travels, and whose it is."""
GO_ON = "<system-reminder>Go on.</system-reminder>"
"""The prompt where nobody spoke. The model is sent what the session had in its place."""
_SAME_START = 24
_TASK_NOTICE = re.compile(r"<task-notification>\s*<task-id>([^<]+)</task-id>.*?</task-notification>", re.DOTALL)


class _Base(NamedTuple):
    sent: RequestArgs
    """What the model is sent in place of `live`."""
    opening: str
    turns: int
    last_turn: ModelTurn | None
    tools: frozenset[str]
    """These four are the live request's."""

    def leads_to(self, live: AgentRequest) -> bool:
        if live.opening != self.opening or len(live.spans) < self.turns + live.asks_for_summary:
            return False
        return self.last_turn is None or live.turn(self.turns - 1).key == self.last_turn.key


class Framing:
    def __init__(self, instruct: Callable[[RequestArgs, AgentRequest], RequestArgs]) -> None:
        """`instruct` puts changed instruction files into a recorded request, given the live one."""
        self._instruct = instruct
        self._bases: list[tuple[_Base, AgentRequest]] = []
        self.differed: dict[str, None] = {}
        """What today's agent would have sent otherwise, in words."""

    def pair(self, live: AgentRequest, recorded: RequestArgs, *, is_exact: bool) -> RequestArgs:
        """The recorded request, as it travels today. Unless that `is_exact`, it was made from the live one."""
        if is_exact and not self._bases:
            self._note_differences(self._instruct(recorded, live), live)
        sent = {key: it for key, it in recorded.items() if key not in _TODAYS}
        sent |= {key: it for key, it in live.args.items() if key in _TODAYS}
        base = _Base(sent, live.opening, len(live.spans), live.last_turn, frozenset(map(_name, _tools(live.args))))
        # A conversation's newest two are enough: a request for a summary goes on from the older one.
        older = [it for it in self._bases if it[0].opening == base.opening][:-1]
        self._bases = [*(it for it in self._bases if not any(it is old for old in older)), (base, live)]
        return sent

    def for_model(self, live: AgentRequest) -> RequestArgs:
        """A request that goes on from no paired one, such as a new sub-agent's, stays as it is."""
        base, paired = next((it for it in reversed(self._bases) if it[0].leads_to(live)), (None, None))
        if base is None or paired is None or live.is_aside:
            return live.args
        sent = self._instruct(base.sent, paired)
        head, later = history(sent), live.items[live.spans[base.turns].start :] if live.spans[base.turns :] else []
        if later:
            # A provider takes only a few cache marks, and the agent has moved its own to the newest message.
            head = [*map(_unmarked, head), *_notices_not_in(head, paired.items)]
            later = _without_notices_of(head, later)
        known = base.tools | set(map(_name, _tools(sent)))
        loaded = [tool for tool in _tools(live.args) if _name(tool) not in known]
        sent = {**sent, **{key: it for key, it in live.args.items() if key in _TODAYS}}
        return sent | {history_key(sent): [*head, *later]} | ({"tools": [*_tools(sent), *loaded]} if loaded else {})

    def only_repeats_notices(self, live: AgentRequest) -> bool:
        """Whether all the news in a request is the end of tasks, of which the recording has told the model."""
        tasks = _noticed(live.items[live.spans[-1].stop :]).keys()
        return bool(tasks) and any(tasks <= _noticed(history(base.sent)).keys() for base, _ in self._bases)

    def _note_differences(self, sent: RequestArgs, live: AgentRequest) -> None:
        parts: dict[str, Callable[[RequestArgs], object]] = {
            "its default model": lambda args: args.get("model"),
            "its version or system prompt": lambda args: system_texts({**args, history_key(args): history(args)[:1]}),
            "its tools": lambda args: sorted(map(as_text, _tools(args))),
            "its hooks' output or its notices": _added_texts,
        }
        for words, part in parts.items():
            if words not in self.differed and masked(as_text(part(sent))) != masked(as_text(part(live.args))):
                self.differed[words] = None


def from_trace(live: AgentRequest, traced: RequestArgs) -> RequestArgs:
    """The live request with just the turns that an imported session had at this point, and all that its user said.

    A session's file does not hold its requests, so what the agent adds to them is today's.
    """
    segments: dict[object, list[Json]] = {}
    for number, span in enumerate(live.spans):
        end = live.spans[number + 1].start if live.spans[number + 1 :] else len(live.items)
        segments[live.turn(number).key] = live.items[span.start : end]
    groups: list[tuple[list[Json], list[str]]] = [(live.preamble, [])]
    for message in read_messages(history(traced)):
        if message.role == "assistant":
            turn = turn_of(message.content, message.asks)
            groups.append(
                (segments.get(turn.key) or [{"role": "assistant", "content": turn.text}] * bool(turn.text), [])
            )
        elif message.role == "user":
            groups[-1][1].append(as_text(joined(message.content)))
    items = [item for segment, said in groups for item in _saying(segment, said)]
    return {**live.args, history_key(live.args): items}


def _saying(segment: list[Json], said: list[str]) -> list[Json]:
    """The items with these words of the user's in place of those that they have."""
    # The agent repeats some of its own words, such as a skill that the model loads, but not one that the user did.
    starts = {it.text[:_SAME_START] for it in user_texts({"messages": segment})}
    said = [text for text in said if not (is_from_the_program(text) and text[:_SAME_START] in starts)]
    has = prompts_in(segment)
    if " ".join(has).split() == " ".join(said).split():
        return segment
    has.append(GO_ON)
    items = [kept for item in segment if (kept := _without(item, has) if item.get("role") == "user" else item)]
    place = len(items)
    while place and items[place - 1].get("role") == "system":  # A provider takes such an item only after the user's.
        place -= 1
    if not said and place and items[place - 1].get("role") == "assistant":
        return items[:place]
    return [*items[:place], *({"role": "user", "content": text} for text in said), *items[place:]]


def _without(item: Json, texts: list[str]) -> Json | None:
    if isinstance(content := item.get("content"), list):
        rest = [block for block in content if block.get("text") not in texts]
        return {**item, "content": rest} if rest else None
    return None if content in texts else item


def _tools(args: RequestArgs) -> list[Json]:
    return list(args.get("tools") or ())


def _name(tool: Json) -> str:
    return str(tool.get("name") or tool.get("function", {}).get("name") or tool.get("type"))


def _added_texts(args: RequestArgs) -> list[str]:
    said = (it for it in read_messages(history(args)) if it.role not in ("assistant", "tool"))
    return " ".join(as_text(it.content) for it in said).split()


def _unmarked(item: Json) -> Json:
    if not isinstance(blocks := item.get("content"), list):
        return item
    return {**item, "content": [{key: it for key, it in block.items() if key != "cache_control"} for block in blocks]}


def _noticed(items: list[Json]) -> dict[str, Json]:
    """By the id of a background task, the item that says it has ended."""
    told = ((item, as_text(joined(item.get("content")))) for item in items if item.get("role") in ("system", "user"))
    return {task: item for item, text in told for task in re.findall(r"<task-id>([^<]+)</task-id>", text)}


def _notices_not_in(head: list[Json], live: list[Json]) -> list[Json]:
    """A task may end sooner than it did. The agent says so only once."""
    known = _noticed(head)
    early = (item for task, item in _noticed(live).items() if task not in known)
    return [_unmarked(item) for item in early if not find_results({"messages": [item]})]


def _without_notices_of(head: list[Json], later: list[Json]) -> list[Json]:
    """It may also end later, when the model has long been told."""
    known = _noticed(head)
    if not known.keys() & _noticed(later).keys():
        return later
    kept: list[Tree] = []
    for item in later:
        tasks = _noticed([item]).keys()
        if not (
            tasks and tasks <= known.keys() and item.get("role") == "system" and kept[-1].get("role") != "assistant"
        ):
            kept.append(map_strings(item, lambda text: _TASK_NOTICE.sub(_as_repeated(known), text)) if tasks else item)
    return kept


def _as_repeated(known: dict[str, Json]) -> Callable[[re.Match[str]], str]:
    return lambda notice: f"Task {notice[1]} has ended, as you were told." if notice[1] in known else notice[0]
