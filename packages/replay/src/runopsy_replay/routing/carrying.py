"""Carries a change into every later request of its conversation, and into no other."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from runopsy_adapter import wire
from runopsy_adapter.wire import prompts
from runopsy_adapter.wire.conversation import Json
from runopsy_adapter.wire.shape import RequestArgs, Shape, history, history_key
from runopsy_adapter.wire.threads import Thread, thread_of
from runopsy_core.run.identity import first_difference
from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import Tree
from runopsy_replay.routing.conversations import Conversation, anchor_of
from runopsy_replay.routing.spec import STANDING_CHANGES, ReplaySpec
from runopsy_replay.routing.wire_results import Given, given_results, with_given


class StandingChange(NamedTuple):
    """A change of the model, the system prompt or a message that is in force."""

    kind: str
    value: Tree
    run: str | None
    step: int | None
    """With `run`: a request of the conversation that it is for. None means every conversation."""


def standing_changes(source: Run, spec: ReplaySpec) -> list[StandingChange]:
    """Oldest first. A fork's forks inherit them from its fork step on."""
    found: list[StandingChange] = []
    for run in reversed(source.lineage):
        if (run.header.at or 0) <= (spec.at or float("inf")):
            found += [it for it in map(StandingChange._make, run.notes.get("standing", ())) if it not in found]
    for change in spec.changes:
        if change["kind"] in STANDING_CHANGES:
            # Our own stages are one job, though each has a conversation of its own.
            anchor = anchor_of(source, spec.at) if spec.at and source.lineage[-1].kind != "stages" else None
            found.append(StandingChange(change["kind"], change["value"], source.id, anchor.index if anchor else None))
    return found


class Carrier:
    def __init__(self, source: Run, spec: ReplaySpec, reveal: Callable[[Tree], Tree]) -> None:
        self._source, self._spec, self._reveal = source, spec, reveal

    def carried(self, shape: Shape, args: RequestArgs, *, edits: bool) -> RequestArgs:
        """The request as the changes so far make it. Without `edits`, its history has been given already."""
        if not shape.messages(args):
            return args
        thread = thread_of(shape, args) if self._standing else None
        edited = self._with_edits(args) if edits else args
        changed = told = with_given(edited, {"shape": shape.name}, self._results)
        for standing, conversation in self._standing:
            assert thread is not None
            value = self._reveal(standing.value)
            if standing.kind == "message":
                changed = _with_message(shape, changed, thread, conversation, value)
            elif conversation is None or conversation.holds(thread):
                changed = with_change(shape, changed, standing.kind, value)
        is_altered = changed != told
        while (previous := shape.previous(changed)) in self._given and previous:
            changed = shape.inlined(changed, *self._given[previous])
        is_resigned = not edits or edited is not args or is_altered
        if is_resigned or self._given:
            changed = shape.without_signatures(changed, self._signatures if is_resigned else ())
        return changed

    @functools.cached_property
    def _results(self) -> list[Given]:
        return [given._replace(result=self._reveal(given.result)) for given in given_results(self._source, self._spec)]

    @functools.cached_property
    def _standing(self) -> list[tuple[StandingChange, Conversation | None]]:
        runs = {run.id: run for run in self._source.lineage}
        found: list[tuple[StandingChange, Conversation | None]] = []
        for standing in standing_changes(self._source, self._spec):
            # An imported fork's ancestors have new ids. A prefix keeps its step numbers, so its own step serves.
            run = runs.get(standing.run or "", self._source)
            step = run.by_index.get(standing.step or 0)
            found.append((standing, Conversation(run, step) if step else None))
        return found

    @functools.cached_property
    def _earlier_models(self) -> list[Step]:
        at = self._spec.at or float("inf")
        return [step for step in self._source.steps if step.kind == "model" and step.index <= at]

    @functools.cached_property
    def _edits(self) -> list[tuple[list[Json], list[Json]]]:
        """Each history that `--args` replaced, with what took its place. Newest first."""
        found = []
        for step in self._earlier_models:
            change = self._spec.change_at(step.index)
            if change and change["kind"] == "args":
                sent = {**step.asked_tree, **change["value"]}
            elif step.facts.get("edited"):
                sent = step.args_tree
            else:
                continue
            if history(sent) != history(step.asked_tree):
                found.append((history(step.asked_tree), self._reveal(history(sent))))
        return found[::-1]

    def _with_edits(self, args: RequestArgs) -> RequestArgs:
        for asked, sent in self._edits:
            items = history(args)
            if len(items) >= len(asked) and all(map(_is_same_item, asked, items)):
                return {**args, history_key(args): [*sent, *items[len(asked) :]]}
            # A program that drops or rebuilds old messages still sends some of those that were edited.
            for old, new in zip(asked, sent, strict=True) if len(asked) == len(sent) else ():
                place = next((n for n, item in enumerate(items) if _is_same_item(old, item)), None)
                if old != new and place is not None:
                    items[place] = new
                    args = {**args, history_key(args): items}
        return args

    @functools.cached_property
    def _given(self) -> dict[str | None, tuple[RequestArgs, list[Tree]]]:
        """By its id, each reply that a change gave: the request that it answered, and its documents."""
        found: dict[str | None, tuple[RequestArgs, list[Tree]]] = {}
        for step in self._earlier_models:
            change = self._spec.change_at(step.index)
            response = change["value"] if change and change["kind"] == "result" else None
            response = response or (step.result_tree if step.facts.get("given") else None)
            if wire.is_stored_response(response) and (reply_id := wire.read_reply(step.about, response).id):
                found[reply_id] = self._reveal(step.args_tree), wire.shape_of(step.about).documents(response)
        return found

    @functools.cached_property
    def _signatures(self) -> set[str]:
        """Those of the reasoning that was recorded before the fork step."""
        found: set[str] = set()
        for step in self._earlier_models:
            if step.index == self._spec.at or step is self._earlier_models[0]:
                found.update(_signatures_in(step.asked_tree))
            if wire.is_stored_response(step.result_tree):
                found.update(_signatures_in(wire.shape_of(step.about).documents(step.result_tree)))
        return found - {""}


def with_change(shape: Shape, args: RequestArgs, kind: str, value: Tree) -> RequestArgs:
    """A request with another model or system prompt."""
    if kind == "system_append":
        return prompts.with_appended(shape, args, value)
    if kind == "system_replace":
        return prompts.with_replaced(args, *value)
    return shape.with_model(args, value) if kind == "model" else shape.with_system(args, value)


def _with_message(
    shape: Shape, args: RequestArgs, thread: Thread, conversation: Conversation | None, text: str
) -> RequestArgs:
    found = conversation.find_message(shape, args, thread) if conversation else None
    return found[0].replaced(args, found[1], text) if found else args


def _is_same_item(recorded: Json, live: Json) -> bool:
    return first_difference(_uncached(recorded), _uncached(live)) is None


def _uncached(item: Json) -> Json:
    """Without the cache mark, which moves to the newest message each turn."""
    if not isinstance(blocks := item.get("content"), list):
        return item
    bare = [
        {key: it for key, it in block.items() if key != "cache_control"} if type(block) is dict else block
        for block in blocks
    ]
    is_one_text = len(bare) == 1 and type(bare[0]) is dict and bare[0].keys() == {"type", "text"}
    return {**item, "content": bare[0]["text"] if is_one_text else bare}


def _signatures_in(tree: Tree) -> Iterator[str]:
    if isinstance(tree, dict):
        signature = tree.get("data") if tree.get("type") == "redacted_thinking" else tree.get("signature")
        if isinstance(signature, str):
            yield signature
    for item in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _signatures_in(item)
