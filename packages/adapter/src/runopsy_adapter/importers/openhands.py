"""OpenHands' event streams: the older actions and observations, and the SDK's events."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from runopsy_adapter.importers.dialogue import Dialogue
from runopsy_adapter.importers.sources import Source
from runopsy_adapter.importers.trace import ForeignRun, ForeignTrace, Tokens, seconds
from runopsy_adapter.wire.conversation import ChatMessage, Json, ToolCall, first, joined, read_ask, read_message
from runopsy_core.errors import RunopsyError

_NOT_CALLS = ("message", "system", "null", "change_agent_state", "recall", "condensation", "condensation_request")
_SDK_RESULTS = ("ObservationEvent", "AgentErrorEvent", "UserRejectObservation")
_CONDENSED = "the conversation was condensed, so the model saw less of it than the steps show"
_ENDINGS = {"finished": "ok", "error": "failed", "stopped": "interrupted"}


def _is_event(record: Any) -> bool:
    if not isinstance(record, dict) or "source" not in record:
        return False
    older = record.keys() >= {"action", "args"} or record.keys() >= {"observation", "extras"}
    return older or str(record.get("kind")).endswith("Event")


def _events(record: Any) -> list[Any] | None:
    """Evaluation results and the server's replies wrap a run's events; the oldest pair them up."""
    found = first(record, "history", "trajectory", "events", "items") if isinstance(record, dict) else record
    if not isinstance(found, list):
        return None
    events = [event for item in found for event in (item if isinstance(item, list) else [item])]
    return events if any(map(_is_event, events)) else None


def recognises(record: Any) -> bool:
    return _is_event(record) or _events(record) is not None


def read(source: Source) -> Iterator[ForeignTrace]:
    if _is_event(next(filter(recognises, source), None)):
        yield ForeignTrace("", source, partial(_write, source))
        return
    for number, record in enumerate(source, 1):
        wrapper = record if isinstance(record, dict) else {}
        if not (recognises(record) or "instance_id" in wrapper):
            raise RunopsyError(f"Record {number} of {source.path} holds no events, as the others do; remove it.")
        yield ForeignTrace(str(wrapper.get("instance_id") or ""), [record], partial(_write, _events(record) or []))


def _write(events: Iterable[Any], transcript: ForeignRun) -> None:
    stream = _Stream(Dialogue(transcript))
    transcript.each(events, stream.read, "event")
    stream.dialogue.close()


class _Stream:
    def __init__(self, dialogue: Dialogue) -> None:
        self.dialogue = dialogue
        self._calls: dict[str, str] = {}
        """An action's event id -> the id of its tool call."""
        self._response: Any = None

    def read(self, event: Json) -> None:
        self.dialogue.transcript.set_time(seconds(event.get("timestamp")))
        if "kind" in event:
            self._read_sdk(event)
        elif "action" in event:
            self._read_action(event)
        else:
            self._read_observation(event)

    def _read_action(self, event: Json) -> None:
        dialogue, action, args = self.dialogue, event["action"], event.get("args") or {}
        metadata = event.get("tool_call_metadata")
        if metadata or (event["source"] == "agent" and action not in _NOT_CALLS):
            self._read_call(event, metadata or {})
        elif action == "system":
            dialogue.tell(ChatMessage("system", args.get("content")))
        elif action == "message":
            role = "assistant" if event["source"] == "agent" else "user"
            dialogue.hear({"role": role, "content": args.get("content") or event.get("message")})
        elif action == "condensation":
            dialogue.transcript.gap(_CONDENSED)

    def _read_call(self, event: Json, metadata: Json) -> None:
        args, response = event.get("args") or {}, metadata.get("model_response") or {}
        said = (response.get("choices") or [{}])[0].get("message") or {}
        call_id = metadata.get("tool_call_id") or f"call_event_{event.get('id')}"
        # `args` is what the harness made of the call; what the model sent is in its response.
        sent = (read_ask(call) for call in said.get("tool_calls") or () if call.get("id") == call_id)
        own = {key: value for key, value in args.items() if key != "thought"}
        ask = next(sent, ToolCall(call_id, metadata.get("function_name") or event["action"], own))
        self.dialogue.model = response.get("model") or self.dialogue.model
        self._calls[str(event.get("id"))] = call_id
        text = joined(said.get("content")) or args.get("thought")
        self._reply(text, ask, response.get("id"), Tokens.of(response.get("usage")), shell=event["action"] == "run")
        if event["action"] == "finish":
            self.dialogue.transcript.status = "ok"

    def _reply(self, text: Any, ask: ToolCall, response: Any, tokens: Tokens, *, shell: bool = False) -> None:
        """Each call of a response is an event of its own, with the same text."""
        repeated, self._response = response and response == self._response, response
        message = ChatMessage("assistant", None if repeated or not text else str(text), (ask,))
        self.dialogue.reply(message, tokens, key=response or None, shell=shell)

    def _read_observation(self, event: Json) -> None:
        kind, extras = event["observation"], event.get("extras") or {}
        transcript = self.dialogue.transcript
        if kind == "agent_state_changed":
            transcript.status = _ENDINGS.get(str(extras.get("agent_state")), transcript.status)
        elif kind != "null":
            named = (event.get("tool_call_metadata") or {}).get("tool_call_id")
            call_id = self._calls.pop(str(event.get("cause")), named)
            code = (extras.get("metadata") or {}).get("exit_code", extras.get("exit_code"))
            if call_id:
                # -1 is a command that was still running, which is no failure.
                failed = kind == "error" or code not in (None, 0, -1, "0")
                message = ChatMessage("tool", event.get("content"), (), call_id, failed)
                self.dialogue.answer(message, refused=kind == "user_rejected")

    def _read_sdk(self, event: Json) -> None:
        dialogue, kind = self.dialogue, event["kind"]
        if kind == "SystemPromptEvent":
            dialogue.hear({"role": "system", "content": [event["system_prompt"]]})
        elif kind == "MessageEvent":
            dialogue.hear(event["llm_message"])
        elif kind == "ActionEvent":
            ask = read_ask({**event["tool_call"], "call_id": event["tool_call_id"]})
            text = read_message({"role": "assistant", "content": event.get("thought")})[0].content
            self._reply(text, ask, event.get("llm_response_id"), Tokens())
            if ask.name == "finish":
                dialogue.transcript.status = "ok"
        elif kind in _SDK_RESULTS:
            seen = event.get("observation") or {}
            content = first(seen, "content", "output") if seen else first(event, "error", "rejection_reason")
            failed = not seen or bool(seen.get("is_error")) or seen.get("exit_code") not in (None, 0, -1)
            message = ChatMessage(
                "tool", seen if content is None else joined(content), (), event["tool_call_id"], failed
            )
            dialogue.answer(message, refused=kind == "UserRejectObservation")
        elif kind == "Condensation":
            dialogue.transcript.gap(_CONDENSED)
        elif kind == "ConversationErrorEvent":
            dialogue.transcript.status = "failed"
