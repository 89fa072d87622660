"""The results of tools seen on the wire. Their bodies run again, so a result can only be set in the requests."""

from collections.abc import Container, Iterator
from typing import NamedTuple

from runopsy_adapter import wire
from runopsy_adapter.wire import editing, prompts
from runopsy_adapter.wire.conversation import as_text
from runopsy_adapter.wire.editing import Answered
from runopsy_adapter.wire.shape import RequestArgs
from runopsy_adapter.wire.threads import Thread, thread_of
from runopsy_adapter.wire.user_messages import user_texts
from runopsy_core.run.identity import fingerprint
from runopsy_core.run.model import Step
from runopsy_core.run.records import About
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import Tree, error_text, plain, preview, tag_of
from runopsy_replay.effects.classification import classify_shell_call
from runopsy_replay.effects.verdict import Verdict
from runopsy_replay.routing.spec import CALL_CHANGES, SAME_CALL, ReplaySpec

_DISTINCTIVE_CHARS = 12
"""A shorter result may be in a request by chance."""


class ResultAddress(NamedTuple):
    """Finds one result again in later requests: by its call's id, or else by the call and what it said."""

    key: str
    nth: int
    """Among the results of a request that have this key. A poll, or a server that repeats its ids, makes several."""
    thread: Thread | None
    """Without an id, the conversation tells apart calls that are otherwise alike."""

    def find(self, args: RequestArgs, about: About | None, results: list[Answered]) -> Answered | None:
        if self.thread and not self.thread.is_same(thread_of(wire.shape_of(about), args)):
            return None
        alike = [answered for answered in results if _key(answered, self.thread is None) == self.key]
        return alike[min(self.nth, len(alike) - 1)] if alike else None


def _key(answered: Answered, has_id: bool) -> str:
    if has_id:
        return answered.result.answers or ""
    call = answered.call
    return fingerprint([call.name if call else answered.result.name, call and call.arguments, answered.result.content])


def address_of(args: RequestArgs, about: About | None, place: list[int | None], has_id: bool) -> ResultAddress:
    """`place` is the item and block of `args` that hold the result."""
    results = editing.find_results(args)
    number = [[answered.item, answered.block] for answered in results].index(place)
    has_id = has_id and bool(results[number].result.answers)
    key = _key(results[number], has_id)
    nth = sum(_key(earlier, has_id) == key for earlier in results[:number])
    return ResultAddress(key, nth, None if has_id else thread_of(wire.shape_of(about), args))


def as_said(result: Tree) -> Tree:
    """What a model is told of a result or an error."""
    return f"Error: {error_text(plain(result))}" if tag_of(result) == "error" else plain(result)


def aimed(source: Run, spec: ReplaySpec) -> ReplaySpec:
    """The spec as the router takes it. A wire step's result is changed in the first request that carries it."""
    inner = [
        it.index
        for index in spec.rules.repeat
        if source.step(index).is_wire
        for it in source.descendants(source.step(index))
    ]
    if inner:
        spec = spec.with_rules(repeat=[*spec.rules.repeat, *inner])
    step, change = source.by_index.get(spec.at or 0), spec.call_change
    if not (step and step.is_wire and change):
        return spec
    others = [other for other in spec.changes if other["kind"] not in CALL_CHANGES]
    wire_change = None if change["kind"] == "args" else (step.index, change)
    return spec.model_copy(
        update={"at": step.facts["heard_by"], "changes": [*others, SAME_CALL], "wire_change": wire_change}
    )


def is_settled(step: Step, spec: ReplaySpec) -> bool:
    """Whether the model had this wire step's result by the fork step, and so gets the recorded one."""
    heard_by = step.facts.get("heard_by")
    return heard_by is not None and (spec.at is None or heard_by <= spec.at)


class Given(NamedTuple):
    address: ResultAddress
    result: Tree
    failed: bool
    replaces: str = ""
    """The result that the tool's body gave, if it is text that came from nowhere else."""
    heard_by: Step | None = None


def given_results(source: Run, spec: ReplaySpec) -> list[Given]:
    """Those that this fork's change gives, and those that its ancestors' did."""
    values = {step: step.result_tree for step in source.steps if step.is_wire and step.facts.get("given")}
    if spec.wire_change:
        values[source.step(spec.wire_change[0])] = spec.wire_change[1]["value"]
    found = []
    for step, value in values.items():
        if is_settled(step, spec):
            request = source.step(step.facts["heard_by"])
            address = address_of(request.asked_tree, request.about, step.facts["heard_at"], bool(step.facts["call_id"]))
            found.append(
                Given(address, as_said(value), tag_of(value) == "error", _only_from(source, step, value), request)
            )
    return found


def _only_from(source: Run, step: Step, given: Tree) -> str:
    request = source.step(step.facts["heard_by"]).asked_tree
    results = editing.find_results(request)
    old = next(it.result.content for it in results if [it.item, it.block] == step.facts["heard_at"])
    if not isinstance(old, str) or len(old) < _DISTINCTIVE_CHARS or old in as_text(as_said(given)):
        return ""
    asker = source.by_index.get(step.after)
    is_repeated = sum(it.result.content == old for it in results) > 1
    return "" if is_repeated or (asker and any(old in text for text in _told(asker.asked_tree, ()))) else old


def _told(args: RequestArgs, but_for_calls: Container[str | None]) -> Iterator[str]:
    """What a request tells the model, without the model's own words."""
    yield from prompts.system_texts(args)
    yield from (spoken.text for spoken in user_texts(args))
    yield from (
        as_text(it.result.content) for it in editing.find_results(args) if it.result.answers not in but_for_calls
    )


def why_lost(given: Given, args: RequestArgs, about: About | None, live_calls: set[str | None]) -> str | None:
    """A program that renames its calls, or pastes a result into a prompt, tells the model the old result again."""
    if not given.replaces or given.address.thread or given.address.find(args, about, editing.find_results(args)):
        return None
    if any(given.replaces in text for text in _told(args, live_calls)):
        return (
            f"the program copied the tool's own result, {preview(given.replaces)}, to another place in its request; "
            "name the tool's function in [tools] functions, and record again"
        )
    return None


def with_given(args: RequestArgs, about: About | None, given: list[Given]) -> RequestArgs:
    results = editing.find_results(args) if given else []
    places = [(address.find(args, about, results), result, failed) for address, result, failed, *_ in given]
    for answered, result, failed in places:
        if answered:
            args = editing.with_result(args, answered, result, failed=failed)
    return args


def wire_verdict(step: Step, spec: ReplaySpec) -> Verdict:
    """What a wire step did, for the plan's reader. The gate judges its calls, and not this."""
    verdict, args = spec.effects[step.name], step.args_tree
    if verdict.source != "policy" and isinstance(args, dict):
        for parameter in ("command", "cmd"):
            if isinstance(args.get(parameter), str):
                return classify_shell_call(About(shell=parameter), args, spec.policy)
    return verdict
