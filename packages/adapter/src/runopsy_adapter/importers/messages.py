"""Message lists of OpenAI, Anthropic and Gemini: bare, in a request, a data set's rows, or tau-bench results."""

import contextlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from runopsy_adapter.importers import exact
from runopsy_adapter.importers.dialogue import Dialogue
from runopsy_adapter.importers.sources import Source
from runopsy_adapter.importers.trace import ForeignRun, ForeignTrace, Tokens, row_title
from runopsy_adapter.wire.conversation import Json, first
from runopsy_core.errors import RunopsyError


def _is_message(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    has_role = isinstance(item.get("role"), str) or item.get("type") in ("human", "ai", "system")
    return has_role and bool(item.keys() & {"content", "parts", "tool_calls"})


def _conversation(record: Any) -> list[Any] | None:
    found = first(record, "traj", "messages", "contents") if isinstance(record, dict) else record
    return found if isinstance(found, list) and any(map(_is_message, found)) else None


def recognises(record: Any) -> bool:
    return _is_message(record) or _conversation(record) is not None


def read(source: Source) -> Iterator[ForeignTrace]:
    if _is_message(next(filter(recognises, source), None)):
        yield ForeignTrace("", source, partial(_write, source.records or source, {}))
        return
    for number, record in enumerate(source, 1):
        wrapper = record if isinstance(record, dict) else {}
        messages = _conversation(record)
        # A tau-bench run that crashed has an empty `traj`, and a cut file may end in an empty row.
        if messages is None and "traj" not in wrapper:
            if source.gaps:
                continue
            raise RunopsyError(f"Record {number} of {source.path} holds no messages, as the others do; remove it.")
        title = f"task {wrapper['task_id']}" if "task_id" in wrapper else row_title(number)
        yield ForeignTrace(title, [record], partial(_write, messages or [], wrapper))


def _write(messages: Iterable[Any], wrapper: Json, transcript: ForeignRun) -> None:
    if isinstance(messages, list) and messages and isinstance(messages[-1], dict):
        last = dict(messages[-1])
        if exact.restore(transcript, last.pop(exact.KEY, None), [*messages[:-1], last]):
            return
    dialogue = Dialogue(transcript)
    if system := wrapper.get("system"):
        dialogue.hear({"role": "system", "content": system})

    def hear(message: Json) -> None:
        dialogue.model = message.get("model") or wrapper.get("model")
        dialogue.hear(message, Tokens.of(message.get("usage")))

    transcript.each(messages, hear, "message")
    dialogue.close()
    with contextlib.suppress(KeyError, TypeError, ValueError):
        transcript.status = "ok" if float(wrapper["reward"]) >= 1 else "failed"
