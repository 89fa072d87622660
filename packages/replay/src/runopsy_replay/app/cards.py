"""Some steps of a run, as the cards of a conversation. The work grows with the steps shown, not with the run."""

import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from runopsy_adapter import wire
from runopsy_adapter.wire.conversation import embedded
from runopsy_core.errors import RunopsyError
from runopsy_core.files.exclusions import is_of_git
from runopsy_core.files.restore import first_state
from runopsy_core.files.snapshots import Delta, read_delta
from runopsy_core.run.model import Checkpoint, Step
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import plain
from runopsy_replay.app.images import Image, images_of, without_images
from runopsy_replay.comparing.comparison import comparable_result
from runopsy_replay.finding.transcript import Said, transcript_of
from runopsy_replay.pages.page import Section
from runopsy_replay.pages.steps import Timeline
from runopsy_replay.pages.texts import as_text, side_by_side
from runopsy_replay.pages.timelines import file_text
from runopsy_replay.views.steps import stands_out

_LOOK_BACK = 100
"""How many earlier steps are read, to know what a conversation has already had."""
_DEEPEST = 6
_MOST_FILES = 8


@dataclass
class Card:
    step: Step
    reason: str
    images: list[Image]
    said: list[Said] = field(default_factory=list)
    """For a model step: what it was told that no earlier card shows."""
    reply: Said | None = None
    files: list[Section] = field(default_factory=list)
    inside: list["Card"] = field(default_factory=list)
    asked_as_steps: bool = False
    """Whether every tool call of the reply has a card of its own."""
    conversation: int = 1
    """Tells apart agents that take turns, as after a hand-off."""

    @property
    def given(self) -> str:
        args = self.step.args
        if self.step.kind == "http" and isinstance(args, dict):
            args = args.get("json", args.get("form", {key: it for key, it in args.items() if key != "headers"}))
        return as_text(without_images(args)) if args not in ({}, None) else ""

    @property
    def result(self) -> str:
        return readable_result(self.step) if self.step.has_result else ""

    @property
    def stands_out(self) -> bool:
        return stands_out(self.step)

    @property
    def all_inside(self) -> list["Card"]:
        return [card for child in self.inside for card in (child, *child.all_inside)]


def readable(value: Any) -> str:
    """A tool's result often reaches the model as JSON in a text."""
    return as_text(without_images(embedded(value)))


def readable_result(step: Step) -> str:
    result = plain(comparable_result(step))
    if step.kind == "http" and wire.is_stored_response(step.result_tree):
        return f"{result['status']}\n{readable(result.get('json', result.get('text', result.get('bytes', ''))))}"
    if step.kind == "process" and isinstance(result, dict):
        return readable({key: part for key, part in result.items() if part != ""})
    return readable(result)


class _Files:
    def __init__(self, run: Run, steps: Sequence[Step]) -> None:
        self._run, self._wanted = run, {step.index for step in steps}

    def _is_shown(self, point: Checkpoint) -> bool:
        return point.when in ("after", "before") and point.step in self._wanted

    @functools.cached_property
    def by_step(self) -> dict[int, list[Section]]:
        run, found = self._run, dict[int, list[Section]]()
        points = [point for point in run.checkpoints if not point.is_initial]
        last = max((n for n, point in enumerate(points) if self._is_shown(point)), default=-1)
        try:
            state: Delta = dict(first_state(run) or {}) if last >= 0 else {}
            for point in points[: last + 1]:
                delta = read_delta(run.blobs, point.ref)
                if self._is_shown(point):
                    found.setdefault(point.step, []).extend(self._changes(state, delta))
                state.update(delta)
        except RunopsyError as error:
            found.setdefault(points[last].step, []).append(Section("Files cannot be shown", str(error)))
        return found

    def _changes(self, state: Delta, delta: Delta) -> list[Section]:
        changes = []
        for path, new in sorted(delta.items()):
            old = state.get(path)
            if (entry := new or old) and entry[0] != "d" and old != new and not is_of_git(path):
                changes.append((f"{path} ({'added' if not old else 'changed' if new else 'removed'})", old, new))
        shown = [
            Section(title, side_by_side(file_text(self._run, old), file_text(self._run, new), most=120))
            for title, old, new in changes[:_MOST_FILES]
        ]
        rest = [title for title, _, _ in changes[_MOST_FILES:]]
        return [*shown, Section(f"{len(rest):,} more files", "\n".join(rest))] if rest else shown


def cards_of(run: Run, start: int, end: int) -> list[Card]:
    """The outermost cards of `run.steps[start:end]`, with the others inside them."""
    steps, stretch = run.steps[start:end], copy.copy(run)
    stretch.steps, stretch.by_index = run.steps[max(0, start - _LOOK_BACK) : end], run.by_index
    timeline, files = Timeline(stretch), _Files(run, steps).by_step
    cards: dict[int, Card] = {}
    outermost: list[Card] = []
    for step in steps:
        is_plain = step.source in ("live", "reused") and step.status == "ok"
        card = Card(step, "" if is_plain else timeline.reason(step), images_of(step), files=files.get(step.index, []))
        around = [cards[outer.index] for outer in run.enclosing(step) if outer.index in cards][-_DEEPEST:]
        (around[0].inside if around else outermost).append(card)
        cards[step.index] = card
    for said in transcript_of(stretch).messages:
        if (heard := cards.get(said.step)) and heard.step.kind == "model":
            _hear(heard, said)
    made = {(step.parent, step.name) for step in run.steps[start : end + _LOOK_BACK] if step.kind == "tool"}
    conversations: dict[int, int] = {}
    for card in cards.values():
        if card.reply:
            card.asked_as_steps = all((card.step.parent, call.name) in made for call in card.reply.tool_calls)
        if card.reply and card.step.parent is None:
            card.conversation = conversations.setdefault(card.reply.agent, len(conversations) + 1)
    return outermost


def _hear(card: Card, said: Said) -> None:
    if said.role == "assistant" and said.name is not None:
        card.reply = said
    else:
        card.said.append(said)
