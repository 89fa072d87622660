"""Codex's rollouts: items of the Responses API, among events that repeat them."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from runopsy_adapter.importers import sessions
from runopsy_adapter.importers.dialogue import Dialogue
from runopsy_adapter.importers.history import History
from runopsy_adapter.importers.sources import Source
from runopsy_adapter.importers.trace import NOT_KEPT, ForeignRun, ForeignTrace, Tokens, seconds
from runopsy_adapter.wire.conversation import (
    ChatMessage,
    Json,
    ToolCall,
    by_name,
    embedded,
    read_message,
    read_messages,
)

_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d+)", re.MULTILINE)
_FAILURES = ("Script failed", "apply_patch verification failed", "execution error", "failed ", "aborted")
_REFUSALS = ("exec command rejected by user", "patch rejected")
_CONTEXT = re.compile(
    r"\s*(?:# AGENTS\.md instructions|<(?:environment_context|user_instructions|user_shell_command|turn_aborted"
    r"|skill|subagent_notification|hook_prompt)\b)"
)
"""What Codex itself says in the user's name. It begins no turn."""
_PROVIDER_CALLS = ("web_search_call", "image_generation_call")


def recognises(record: Any) -> bool:
    if not isinstance(record, dict):
        return False
    wrapped = record.get("type") in ("session_meta", "response_item") and isinstance(record.get("payload"), dict)
    # Early versions wrote a header, then bare items.
    return wrapped or record.keys() >= {"id", "timestamp", "instructions"} or record.get("record_type") == "state"


def read(source: Source) -> Iterator[ForeignTrace]:
    yield ForeignTrace("", source, partial(_write, source))


def _write(source: Source, transcript: ForeignRun) -> None:
    dialogue = Dialogue(transcript)
    transcript.each(source, (rollout := _Rollout(dialogue)).read)
    transcript.note(sessions.NOTE, rollout.start)
    dialogue.close()


def _failed(output: Any) -> bool:
    fields = embedded(output)
    if isinstance(fields, dict):
        metadata = fields.get("metadata")
        return fields.get("success") is False or (isinstance(metadata, dict) and bool(metadata.get("exit_code")))
    # Only the harness's heading counts, not what the command printed.
    heading = str(output)[:400].partition("Output:")[0]
    code = _EXIT_CODE.search(heading)
    return code[1] != "0" if code else heading.startswith(_FAILURES)


class _Rollout:
    def __init__(self, dialogue: Dialogue) -> None:
        self._dialogue, self.start = dialogue, sessions.SessionStart(agent="codex")
        self._system: ChatMessage | None = None
        self._turn = 0
        """Goes up whenever the next piece of a reply must be of a new one."""
        self._before_turns: list[History] = []
        self._turns_summarised = 0

    def read(self, line: Json) -> None:
        dialogue, kind, payload = self._dialogue, line.get("type"), line.get("payload")
        sessions.learn_start(self.start, line)
        dialogue.transcript.set_time(seconds(line.get("timestamp")))
        if kind == "response_item" or (kind and "payload" not in line):
            self._read_item(line.get("payload", line))
        elif kind == "session_meta" or "instructions" in line:
            meta = line.get("payload", line)
            text = meta.get("base_instructions") or meta.get("instructions")
            if text and self._system is None:
                self._system = ChatMessage("system", text["text"] if isinstance(text, dict) else text)
                dialogue.tell(self._system)
        elif not isinstance(payload, dict):
            return
        elif kind == "turn_context":
            dialogue.model = payload.get("model") or dialogue.model
        elif kind == "compacted":
            kept = [item for item in payload.get("replacement_history") or () if "role" in item]
            dialogue.restart()
            self._turns_summarised = len(self._before_turns)
            for message in (self._system, *(read_messages(kept) or [ChatMessage("user", payload.get("message"))])):
                if message:
                    dialogue.tell(message)
        elif payload.get("type") == "thread_rolled_back":
            self._roll_back(payload.get("num_turns"))
        elif payload.get("type") == "token_count" and payload.get("info"):
            dialogue.count(Tokens.of(payload["info"].get("last_token_usage")))

    def _roll_back(self, count: Any) -> None:
        """The turns' calls were made, and stay steps. The model no longer sees them."""
        if type(count) is not int or count < 0:
            raise ValueError(count)
        standing = max(0, len(self._before_turns) - count)
        if standing == len(self._before_turns):
            return
        if standing < self._turns_summarised:
            self._dialogue.transcript.gap("turns were rolled back past a summary, so what the model then saw is unsure")
            self._turns_summarised = 0
        self._turn += 1
        self._dialogue.restart(self._before_turns[standing])
        del self._before_turns[standing:]

    def _read_item(self, item: Json) -> None:
        dialogue, kind = self._dialogue, item["type"]
        if kind in _PROVIDER_CALLS:
            ask = ToolCall(item.get("id"), kind.removesuffix("_call"), by_name(item.get("action")))
            (step,) = dialogue.reply(ChatMessage("assistant", None, (ask,)), key=self._turn)
            dialogue.answer(ChatMessage("tool", NOT_KEPT, (), ask.id or f"call_{step}", item.get("status") == "failed"))
        elif kind == "message" or kind.endswith(("_call", "_output")):
            for message in read_message(item):
                if message.role == "assistant":
                    dialogue.reply(message, key=self._turn)
                    continue
                self._turn += 1
                if message.role == "tool":
                    refused = str(message.content).startswith(_REFUSALS)
                    dialogue.answer(message._replace(failed=_failed(message.content)), refused=refused)
                    continue
                if message.role == "user" and not _CONTEXT.match(str(message.content)):
                    self._before_turns.append(dialogue.history)
                dialogue.tell(message)
