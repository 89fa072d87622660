"""Gemini CLI's sessions: one JSON document, or a log that writes a message again each time that it grows."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from runopsy_adapter.importers.editable import EditableDialogue
from runopsy_adapter.importers.sources import Source
from runopsy_adapter.importers.trace import NOT_KEPT, ForeignRun, ForeignTrace, Tokens, digest, seconds
from runopsy_adapter.wire.conversation import ChatMessage, Json, merged, read_ask, read_message

_ENDED = ("success", "error", "cancelled")
_REFUSAL = re.compile(r"User (?:denied|did not allow)|denied by policy")
_EXIT_CODE = re.compile(r"^Exit Code: -?[1-9]\d*$", re.MULTILINE)


def recognises(record: Any) -> bool:
    if not isinstance(record, dict):
        return False
    return record.keys() >= {"sessionId", "projectHash"} or (record.get("type") == "gemini" and "id" in record)


def read(source: Source) -> Iterator[ForeignTrace]:
    documents = source.records or []
    if len(documents) > 1 and all(recognises(document) and "messages" in document for document in documents):
        for number, document in enumerate(documents, 1):
            yield ForeignTrace(f"row {number}", [document], partial(_write, [document]))
    else:
        yield ForeignTrace("", source, partial(_write, source))


def _write(records: Source | list[Any], transcript: ForeignRun) -> None:
    session = _Session(EditableDialogue(transcript))
    transcript.each(records, session.read)
    session.flush()


def _said(role: str, content: Any) -> list[ChatMessage]:
    return read_message({"role": role, "content": content}) if content else []


def _result_of(response: Any) -> Any:
    is_wrapped = isinstance(response, dict) and len(response) == 1 and response.keys() & {"output", "error"}
    return next(iter(response.values())) if is_wrapped else response


def _response_of(call: Json) -> Any:
    """A call's `result` may hold the responses of the whole turn."""
    answers = [message for message in _said("user", call.get("result")) if message.role == "tool"]
    own = [message for message in answers if message.answers == call.get("id")] or answers
    return _result_of(own[0].content) if own else call.get("result") or NOT_KEPT


class _Session:
    def __init__(self, dialogue: EditableDialogue) -> None:
        self._dialogue, self._transcript = dialogue, dialogue.transcript
        self._growing: dict[str, Json] = {}
        """The latest reply and what has followed it. Any of these may be written again."""
        self._written: set[str] = set()
        self._results: dict[str, str] = {}
        """By call id, a digest of the result."""
        self._copied_calls: set[str | None] = set()

    def read(self, record: Json) -> None:
        if "$rewindTo" in record:
            self.flush()
            ids = self._dialogue.ids
            self._dialogue.keep_only(ids[: ids.index(record["$rewindTo"])] if record["$rewindTo"] in ids else [])
        elif "$patch" in record:
            self.flush()
            self._patch(record["$patch"])
        elif "id" in record:
            self._add(record)
        elif (messages := record.get("$set", record).get("messages")) is not None:
            self._transcript.each(messages, self._add, "message")
            self.flush()
            self._dialogue.keep_only(str(message.get("id")) for message in messages if isinstance(message, dict))

    def _add(self, message: Json) -> None:
        if message["id"] in self._written:
            for call in message.get("toolCalls") or ():
                self._answer(call)
            return
        if message["type"] == "gemini" and message["id"] not in self._growing:
            self.flush()
        self._growing[message["id"]] = message

    def flush(self) -> None:
        messages, self._growing = self._growing, {}
        self._written |= messages.keys()
        self._transcript.each(messages.values(), self._write_message, "after a reply, message")
        self._dialogue.close()

    def _write_message(self, message: Json) -> None:
        self._transcript.set_time(seconds(message.get("timestamp")))
        self._dialogue.begin_entry(message["id"])
        content = message.get("content")
        if message["type"] == "user":
            self._prompt(content)
        elif message["type"] != "gemini":
            if message["type"] not in ("info", "error", "warning"):  # Those are only shown to the user.
                self._transcript.gap(f"messages of the type {message['type']!r} are not known, and were left out")
        elif isinstance(content, list) and not message.keys() & {"model", "tokens", "toolCalls"}:
            # No model said this now: it is history that a compression wrote.
            copied = merged(_said("model", content))
            self._copied_calls |= {ask.id for ask in copied.asks}
            self._dialogue.tell(copied)
        else:
            self._reply(message)

    def _prompt(self, content: Any) -> None:
        for said in _said("user", content):
            if said.role != "tool":
                self._dialogue.tell(said)
            elif said.answers in self._copied_calls:
                self._dialogue.tell(said._replace(content=_result_of(said.content)))
            elif self._dialogue.awaits(said.answers):
                failed = isinstance(said.content, dict) and "error" in said.content
                self._dialogue.answer(said._replace(content=_result_of(said.content), failed=failed))

    def _reply(self, message: Json) -> None:
        said, calls = merged(_said("model", message.get("content"))), message.get("toolCalls") or []
        counts = message.get("tokens") or {}
        tokens = Tokens(counts.get("input"), int(counts.get("output") or 0) + int(counts.get("thoughts") or 0))
        self._dialogue.model = message.get("model") or self._dialogue.model
        steps = self._dialogue.reply(said._replace(asks=tuple(map(read_ask, calls)) or said.asks), tokens)
        for call, step in zip(calls, steps, strict=False):
            self._transcript.set_time(seconds(call.get("timestamp")))
            self._answer(call)
            if call.get("agentId"):
                self._transcript.gap("sub-agents' own calls are in session files of their own", step)

    def _answer(self, call: Json) -> None:
        status, result = call.get("status"), _response_of(call)
        if status not in _ENDED or not self._dialogue.awaits(call.get("id")):
            return
        exited_badly = call["name"] == "run_shell_command" and bool(_EXIT_CODE.search(str(result)))
        refused = status != "success" and bool(_REFUSAL.search(str(result)[:200]))
        message = ChatMessage("tool", result, (), call.get("id"), status != "success" or exited_badly)
        self._dialogue.answer(message, refused=refused)
        if result is not NOT_KEPT:
            self._results[str(call.get("id"))] = digest([result])

    def _patch(self, patch: Json) -> None:
        standing = dict.fromkeys(self._dialogue.ids)
        for update in (patch, *(patch.get("updates") or ())):
            if update.get("id") in standing:
                self._update(update)
        removed, ordered = set(patch.get("removeIds") or ()), dict.fromkeys(patch.get("orderIds") or ())
        ids = [*(key for key in standing if key not in ordered), *ordered]
        self._dialogue.keep_only(key for key in ids if key not in removed)

    def _update(self, update: Json) -> None:
        for call in update.get("toolCalls") or ():
            result = _response_of(call)
            if result is not NOT_KEPT and self._results.get(call["id"]) not in (None, digest([result])):
                self._transcript.gap("earlier results were shortened, so the model saw less than the steps show")
        said = _said("user", update.get("content"))
        if said and str(said[0].content).startswith("<session_context>"):  # It is written anew on resuming.
            self._dialogue.begin_entry(update["id"])
            self._dialogue.tell(said[0])
