"""Refuses an edit of the user's message or the system prompt that could not be carried through."""

import difflib

from runopsy_adapter import wire
from runopsy_adapter.wire.prompts import system_texts
from runopsy_core.errors import RunopsyError
from runopsy_core.model import Step
from runopsy_core.store import Run
from runopsy_core.trees import preview
from runopsy_replay.routing.conversations import Conversation, anchor_of, is_conversation
from runopsy_replay.routing.spec import ChangeData


def check_edit(run: Run, step: Step, change: ChangeData) -> None:
    anchor = anchor_of(run, step.index)
    if anchor is None or not is_conversation(anchor):
        raise RunopsyError(
            f"Step {step.index} ({step.name}) is in no conversation with a model, so there is no message or prompt to "
            f"change; `runopsy show {run.id} --conversation` has the steps that are."
        )
    if change["kind"] == "system_replace":
        _check_replacement(anchor, change["value"][0])
    elif change["kind"] == "message":
        _check_message(Conversation(run, anchor))


def _check_replacement(anchor: Step, old: str) -> None:
    texts = system_texts(anchor.args_tree)
    if any(old in text for text in texts):
        return
    lines = [part for text in texts for line in text.splitlines() for part in line.split(". ")]
    close = "".join(f" It has {preview(line, 120)}." for line in difflib.get_close_matches(old, lines, 1, 0.5))
    raise RunopsyError(
        f"{preview(old, 80)} is not in the system prompt of step {anchor.index}; "
        f"`runopsy show RUN --at {anchor.index}` prints that.{close}"
    )


def _check_message(conversation: Conversation) -> None:
    anchor = conversation.anchor
    if not conversation.messages:
        is_kept = wire.shape_of(anchor.about).previous(anchor.asked_tree)
        why = "the provider keeps the history; fork at the step that first sent it" if is_kept else "use --args"
        raise RunopsyError(f"The request of step {anchor.index} holds no message of the user's: {why}.")
    for later, thread in conversation.later_requests():
        is_lost = not conversation.find_message(wire.shape_of(later.about), later.asked_tree, thread)
        if is_lost and conversation.holds(thread) and conversation.messages[-1].is_rebuilt_in(later.asked_tree):
            raise RunopsyError(
                f"The program writes the user's message anew for step {later.index}, so an edit would be lost there; "
                "change the program's input and record again, or give the whole request with --args."
            )
