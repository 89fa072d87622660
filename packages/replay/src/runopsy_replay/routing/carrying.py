"""Carries a change into every later request of its conversation, and into no other."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from runopsy_adapter import wire
from runopsy_adapter.wire import prompts
from runopsy_adapter.wire.conversation import Json
from runopsy_adapter.wire.shape import RequestArgs, Shape, history, history_key
from runopsy_adapter.wire.threads import Thread
from runopsy_core.errors import RunopsyError
from runopsy_core.run.identity import first_difference
from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import Tree, preview
from runopsy_replay.routing.conversations import Conversation, anchor_of
from runopsy_replay.routing.exchanges import Exchanges
from runopsy_replay.routing.spec import STANDING_CHANGES, ReplaySpec
from runopsy_replay.routing.wire_results import Given, given_results, why_lost, with_given

PromptChanges = list[tuple[str, Tree]]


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


class ChangeLost(RunopsyError):
    """A live request of a change's conversation would go to the model without the change."""

    def __init__(self, why: str) -> None:
        self.reason = f"the change did not reach the model, since {why}"
        super().__init__(f"The change cannot reach the model, since {why}.")


class Carrier:
    def __init__(self, source: Run, spec: ReplaySpec, reveal: Callable[[Tree], Tree]) -> None:
        self._source, self._spec, self._reveal = source, spec, reveal
        change = spec.call_change
        given = change["value"] if change and change["kind"] == "result" else None
        self.exchanges = Exchanges(source, spec.at, given if wire.is_stored_response(given) else None, reveal)

    def carried(self, shape: Shape, args: RequestArgs, *, edits: bool) -> RequestArgs:
        """The request as the changes so far make it. Without `edits`, its history has been given already.

        Raises `ChangeLost` if a change belongs in it and cannot be put there.
        """
        if not shape.messages(args):
            return args
        edited = self._with_edits(args) if edits else args
        told = with_given(edited, {"shape": shape.name}, self._results)
        for given in self._results if edits else ():
            why = why_lost(given, edited, {"shape": shape.name}, self.exchanges.live_calls)
            conversation = Conversation(self._source, given.heard_by) if why and given.heard_by else None
            if why and conversation and conversation.holds(self.exchanges.thread(shape, args)):
                raise ChangeLost(why)
        changed, prompt_changes = self._with_standing(shape, told, args) if self._standing else (told, [])
        is_altered = changed != told
        if self._spec.rules.network and self.exchanges.cannot_continue(shape, changed):
            changed = self.exchanges.whole(shape, changed)
        if prompt_changes:
            changed = self._with_prompt(shape, before := changed, prompt_changes, continues=bool(shape.previous(args)))
            is_altered = is_altered or changed != before
        is_resigned = not edits or edited is not args or is_altered
        if is_resigned or self._has_given_replies:
            changed = shape.without_signatures(changed, self._signatures if is_resigned else ())
        return changed

    def _with_standing(self, shape: Shape, args: RequestArgs, asked: RequestArgs) -> tuple[RequestArgs, PromptChanges]:
        """The request with its model and messages changed, and the changes that are due in its system prompt."""
        thread, prompt_changes = self.exchanges.thread(shape, asked), []
        for standing, conversation in self._standing:
            value = self._reveal(standing.value)
            if standing.kind == "message":
                args = _with_message(shape, args, thread, conversation, value)
            elif conversation and not conversation.goes_on_in(thread, self.exchanges.openings(asked)):
                continue
            elif standing.kind == "model":
                args = shape.with_model(args, value)
            else:
                prompt_changes.append((standing.kind, value))
        return args, prompt_changes

    def _with_prompt(self, shape: Shape, args: RequestArgs, changes: PromptChanges, *, continues: bool) -> RequestArgs:
        """Where the provider keeps the prompt, what counts is what it will put before the model."""
        whole = self.exchanges.whole(shape, args)
        if continues:  # What it keeps was sent with the changes that were in force then.
            kept = "\n\n".join(["", *prompts.system_texts(whole), ""])
            changes = [it for it in changes if it[0] != "system_append" or f"\n\n{it[1]}\n\n" not in kept]
        wanted = _with_changes(shape, whole, changes)
        for sent in (args, _with_changes(shape, args, changes), wanted) if shape.previous(args) else (wanted,):
            is_rejected = shape.previous(sent) and sent.keys() & shape.kept_fields
            heard = prompts.system_texts(self.exchanges.whole(shape, sent))
            if not is_rejected and heard == prompts.system_texts(wanted):
                return sent
        raise ChangeLost("the provider keeps the system prompt of a thread that began before the recording")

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
    def _has_given_replies(self) -> bool:
        steps = self._earlier_models
        return any(it.facts.get("given") or (it.index == self._spec.at and self._spec.gives_result) for it in steps)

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


def _with_changes(shape: Shape, args: RequestArgs, changes: PromptChanges) -> RequestArgs:
    for number, (kind, value) in enumerate(changes, 1):
        args = with_change(shape, args, kind, value)
        texts = prompts.system_texts(args)
        # A later change may have edited the new passage again, in what the provider keeps.
        if kind == "system_replace" and number == len(changes) and texts and not any(value[1] in it for it in texts):
            raise ChangeLost(f"the program's system prompt no longer holds {preview(value[0])}")
    return args


def _with_message(
    shape: Shape, args: RequestArgs, thread: Thread, conversation: Conversation | None, text: str
) -> RequestArgs:
    found = conversation.find_message(shape, args, thread) if conversation else None
    if found:
        return found[0].replaced(args, found[1], text)
    if conversation and conversation.holds(thread) and any(it.is_rebuilt_in(args) for it in conversation.messages[-1:]):
        raise ChangeLost("the program wrote the user's message anew, with its old words")
    return args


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
