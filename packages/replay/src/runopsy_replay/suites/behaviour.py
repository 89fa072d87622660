"""What a run did, apart from its requests to the model; and how much of a difference is only the model's noise."""

import difflib
import json
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from runopsy_adapter.wire.conversation import as_text
from runopsy_adapter.wire.prompts import system_texts
from runopsy_core.run.identity import canonical, first_difference, without_more
from runopsy_core.run.model import Step
from runopsy_core.run.records import Divergence, called_function
from runopsy_core.store.runs import Run
from runopsy_replay.comparing.comparison import comparable_result
from runopsy_replay.forks.owner.outcome import PROGRAM, at_end, place_of
from runopsy_replay.routing.conversations import is_conversation, sub_agent_tools
from runopsy_replay.routing.prefix import replayable
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.routing.verdicts import Verdicts
from runopsy_replay.text.ranges import some

_SLACK = 1.25
"""A few controls seldom show the widest that the noise can be."""


def calls_of(run: Run) -> list[Step]:
    """Its tool calls, a sub-agent's among them, and the calls that it made outside any tool."""
    made = (step for step in replayable(run) if step.kind != "model" and not step.facts.get("scope"))
    return [step for step in made if step.kind == "tool" or run.caller_of(step) is None]


def _spelled(step: Step) -> str:
    return f"{step.name} {json.dumps(canonical(step.kind, step.asked_tree), sort_keys=True)}"


def _in_order(run: Run, source: Run) -> list[Step]:
    """Calls that ran side by side start in any order."""
    recorded = calls_of(source)
    is_concurrent = len({(step.parent, step.after) for step in recorded}) < len(recorded)
    return sorted(calls_of(run), key=_spelled) if is_concurrent else calls_of(run)


def other_calls(source: Run, replay: Run) -> Divergence | None:
    then, now = _in_order(source, source), _in_order(replay, source)
    if [step.name for step in then] != [step.name for step in now]:
        old, new = (Counter(step.name for step in steps) for steps in (then, now))
        parts = [f"{verb} {some(list(names))}" for verb, names in (("calls", new - old), ("omits", old - new)) if names]
        first = next((a for a, b in zip(then, now, strict=False) if a.name != b.name), None)
        first = first or max(then, now, key=len)[min(len(then), len(now))]
        reason = f"it now {' and '.join(parts)}" if parts else "it calls its tools in another order"
        return Divergence(step=first.index, name=first.name, field="name", reason=reason)
    for a, b in zip(then, now, strict=True):
        if found := first_difference(canonical(a.kind, a.asked_tree), canonical(b.kind, b.asked_tree)):
            return Divergence(step=a.index, name=a.name, field=found.field, reason=str(found))
    return None


def has_the_same_effects(source: Run, replay: Run, spec: ReplaySpec) -> bool:
    """Whether both ask the same of the outside world. No noise of the model's excuses a difference there."""
    verdicts = Verdicts(source, spec)

    def effects(run: Run) -> Counter[str]:
        speaking = sub_agent_tools(run)
        own = (step for step in calls_of(run) if not (step.is_wire or step in speaking or step.facts.get("scope")))
        acting = {step for step in own if verdicts.of_step(run, step).effect not in ("read", "write")}
        return Counter(_spelled(step) for step in acting if acting.isdisjoint(run.enclosing(step)))

    return effects(source) == effects(replay)


def other_result(source: Run, replay: Run) -> Divergence | None:
    """In the status, or in what a function returned."""
    if source.status != replay.status:
        reason = f"status: {source.status} -> {replay.status}"
        return Divergence(step=None, name=PROGRAM, field="status", reason=reason)
    trees = (without_more(run.output_tree) for run in (source, replay))
    found = at_end("output", *trees) if called_function(source.entry) else None
    return found and place_of(found)


class PromptEdit(NamedTuple):
    step: Step
    """The first recorded request that it is in."""
    old: str
    new: str


def prompt_edits(source: Run, replay: Run) -> list[PromptEdit]:
    """Each recorded system prompt that the replay never sent, with the likest one that is new."""

    def prompts(run: Run) -> dict[str, Step]:
        requests = reversed([step for step in run.steps if is_conversation(step)])
        return {text: step for step in requests for text in system_texts(step.asked_tree)}

    then, now = prompts(source), prompts(replay)
    gone, edits = [text for text in then if text not in now], []
    for new in (text for text in now if text not in then):
        if gone:
            old = min(gone, key=lambda text: _distance(text, new))
            edits.append(PromptEdit(then[old], old, new))
    return edits


def _distance(old: str, new: str) -> int:
    """In words."""
    matcher = difflib.SequenceMatcher(None, old.split(), new.split())
    return sum(max(a2 - a1, b2 - b1) for kind, a1, a2, b1, b2 in matcher.get_opcodes() if kind != "equal")


def answered_otherwise(source: Run, control: Run) -> bool:
    """Whether the model gave a recorded request another reply. Only then does a control show the model's noise."""
    recorded = [step for step in source.steps if step.kind == "model"]
    for step in (it for it in control.steps if it.kind == "model" and it.source != "reused"):
        sent = canonical("model", step.args_tree)
        twins = [it for it in recorded if first_difference(canonical("model", it.args_tree), sent) is None]
        if twins and all(first_difference(comparable_result(it), comparable_result(step)) for it in twins):
            return True
    return False


def is_noise(source: Run, replay: Run, controls: Sequence[Run]) -> bool:
    """Whether the replay is no further from the recording than runs without the edit are."""

    def course(run: Run) -> tuple[str, list[str]]:
        return run.status, [step.name for step in _in_order(run, source)]

    def words(run: Run) -> tuple[str, str]:
        return " ".join(map(_spelled, _in_order(run, source))), as_text(run.output)

    alike = [run for run in (source, *controls) if course(run) == course(replay)]
    if not (alike and controls):
        return False
    for part, text in enumerate(words(replay)):
        texts = [words(run)[part] for run in alike]
        spread = max(_distance(a, b) for a in texts for b in texts)
        if min(_distance(other, text) for other in texts) > spread * _SLACK:
            return False
    return True
