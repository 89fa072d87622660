"""OpenCode's sessions, as `opencode export` writes them: messages, each with its parts."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from runopsy_adapter.importers.editable import EditableDialogue
from runopsy_adapter.importers.sources import Source
from runopsy_adapter.importers.trace import ForeignRun, ForeignTrace, Tokens
from runopsy_adapter.wire.conversation import ChatMessage, Json, ToolCall, by_name
from runopsy_core.errors import RunopsyError

_REFUSALS = ("The user rejected permission", "The user has specified a rule")
_SAID_FOR = {"compaction": "What did we do so far?", "subtask": "The following tool was executed by the user"}


def recognises(record: Any) -> bool:
    if not (isinstance(record, dict) and isinstance(record.get("info"), dict)):
        return False
    messages = record.get("messages")
    if not isinstance(messages, list):
        return False
    is_session = str(record["info"].get("id")).startswith("ses_")
    return is_session or any(isinstance(item, dict) and item.keys() >= {"info", "parts"} for item in messages[:1])


def read(source: Source) -> Iterator[ForeignTrace]:
    for number, record in enumerate(source, 1):
        if not recognises(record):
            raise RunopsyError(f"Record {number} of {source.path} is no OpenCode session, as others are; remove it.")
        yield trace_of(record, {})


def trace_of(session: Json, below: Mapping[str, Json]) -> ForeignTrace:
    """`below` has the sessions of its sub-agents, by id."""
    return ForeignTrace(
        str(session["info"].get("title") or ""), [session, *below.values()], partial(_write, session, below)
    )


def _write(session: Json, below: Mapping[str, Json], transcript: ForeignRun) -> None:
    waiting = dict(below)

    def write(document: Json, parent: int | None) -> None:
        _Session(EditableDialogue(transcript, parent), start_sub_agent).write(document)

    def start_sub_agent(session_id: str, step: int) -> None:
        if session_id in waiting:
            write(waiting.pop(session_id), step)
        elif session_id not in below:
            transcript.gap("sub-agents' own calls are in sessions of their own; import OpenCode's database", step)

    write(session, None)
    if waiting:
        transcript.gap(f"no call started the sub-agents' sessions {', '.join(waiting)}, so they were left out")


def _moment(times: Any, edge: str) -> float | None:
    return float(times[edge]) / 1000 if times and times.get(edge) else None


def _tokens(counts: Json) -> Tokens:
    """OpenCode counts cached input and reasoning apart."""
    cache = counts.get("cache") or {}
    read = sum(int(count or 0) for count in (counts.get("input"), cache.get("read"), cache.get("write")))
    return Tokens(read, int(counts.get("output") or 0) + int(counts.get("reasoning") or 0))


def _text(parts: list[Json]) -> str:
    texts = []
    for part in parts:
        if part["type"] == "text" and not part.get("ignored"):
            texts.append(part["text"])
        elif part["type"] == "file" and part.get("mime") not in ("text/plain", "application/x-directory"):
            texts.append("[file]")
        elif part["type"] in _SAID_FOR:
            texts.append(_SAID_FOR[part["type"]])
    return "\n".join(filter(None, texts))


def _replies(parts: list[Json]) -> list[list[Json]]:
    """Early versions kept several replies in one message."""
    groups: list[list[Json]] = [[]]
    for part in parts:
        if part["type"] == "step-start" and groups[-1]:
            groups.append([])
        groups[-1].append(part)
    return [group for group in groups if any(part["type"] in ("text", "tool", "step-finish") for part in group)]


class _Session:
    def __init__(self, dialogue: EditableDialogue, start_sub_agent: Callable[[str, int], None]) -> None:
        self._dialogue, self._transcript = dialogue, dialogue.transcript
        self._start_sub_agent = start_sub_agent
        self._tails: dict[str, str | None] = {}
        """By the id of a request for a summary, the first of the earlier messages that stay."""

    def write(self, session: Json) -> None:
        self._transcript.each(session["messages"], self._read_message, "message")
        self._dialogue.close()
        if session["info"].get("revert"):
            self._transcript.gap("the user undid the last turns; their calls were made, and are among the steps")

    def _read_message(self, message: Json) -> None:
        info, parts, dialogue = message["info"], message["parts"], self._dialogue
        self._transcript.set_time(_moment(info.get("time"), "created"))
        dialogue.begin_entry(info["id"])
        if info["role"] != "assistant":
            if text := _text(parts):
                dialogue.tell(ChatMessage(info["role"], text))
            for part in parts:
                if part["type"] == "compaction":
                    self._tails[info["id"]] = part.get("tail_start_id")
            return
        dialogue.model = info.get("modelID") or dialogue.model
        replies = _replies(parts)
        for reply in replies:
            self._reply(reply, info)
        if error := info.get("error"):
            self._fail(error, info["id"], has_replied=bool(replies))
        elif info.get("summary") and info.get("finish"):
            self._compact(info.get("parentID"), info["id"])

    def _reply(self, parts: list[Json], info: Json) -> None:
        calls = [part for part in parts if part["type"] == "tool"]
        asks = tuple(ToolCall(call["callID"], call["tool"], by_name(call["state"].get("input"))) for call in calls)
        ending = next((part for part in parts if part["type"] == "step-finish"), info)
        steps = self._dialogue.reply(ChatMessage("assistant", _text(parts), asks), _tokens(ending.get("tokens") or {}))
        for call, step in zip(calls, steps, strict=True):
            state = call["state"]
            metadata, times = state.get("metadata") or {}, state.get("time") or {}
            if call["tool"] == "task" and metadata.get("sessionId"):
                self._start_sub_agent(metadata["sessionId"], step)
            self._transcript.set_time(_moment(times, "end"))
            if state["status"] == "completed":
                failed = call["tool"] == "bash" and bool(metadata.get("exit"))
                self._dialogue.answer(ChatMessage("tool", state["output"], (), call["callID"], failed))
            elif state["status"] == "error":
                refused = str(state["error"]).startswith(_REFUSALS)
                self._dialogue.answer(ChatMessage("tool", state["error"], (), call["callID"], True), refused=refused)
            if times.get("compacted"):
                self._transcript.gap("earlier results were cleared, so the model saw less than the steps show")

    def _fail(self, error: Json, message_id: str, *, has_replied: bool) -> None:
        dialogue = self._dialogue
        if not has_replied:
            step = self._transcript.begin_model(dialogue.model, dialogue.history, dialogue.parent)
            self._transcript.finish_tool(step, (error.get("data") or {}).get("message") or error.get("name"), True)
        elif error.get("name") != "MessageAbortedError":  # Only a reply that the user cut short is sent again.
            dialogue.keep_only(key for key in dialogue.ids if key != message_id)

    def _compact(self, request: Any, summary: str) -> None:
        ids, first = self._dialogue.ids, self._tails.get(request)
        tail = ids[ids.index(first) : ids.index(request)] if first is not None and first in ids else []
        head = [request, summary] if request in self._tails else [summary]
        self._dialogue.keep_only([*head, *tail])
