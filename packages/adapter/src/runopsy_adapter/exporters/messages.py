"""A run as a list of OpenAI Chat Completions messages."""

from typing import Any

from runopsy_adapter.exporters.exact import exact_run
from runopsy_adapter.importers.exact import KEY
from runopsy_adapter.wire.conversation import ChatMessage, write_message
from runopsy_adapter.wire.turns import turns
from runopsy_core.store.runs import Run


def export(run: Run, exact: bool) -> Any:
    said: list[ChatMessage] = []
    for turn in turns(step for step in run.steps if step.parent is None):
        said += turn.context
        if turn.text or turn.uses:
            said += [turn.reply, *filter(None, (use.answer for use in turn.uses))]
    messages = [write_message(message) for message in said or [ChatMessage("user", "")]]
    if exact:
        messages[-1] = {**messages[-1], KEY: exact_run(run, messages)}
    return messages
