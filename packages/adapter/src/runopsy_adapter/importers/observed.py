"""Turns calls that were observed one by one, each model call with its whole request, into steps.

A tool call that only a model's reply tells of is a step too. Its result is looked for in later requests.
"""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from runopsy_adapter.importers.history import History
from runopsy_adapter.importers.trace import NOT_KEPT, ForeignRun, Tokens
from runopsy_adapter.wire.conversation import ChatMessage, Json, ToolCall


class _Unanswered(NamedTuple):
    step: int
    ask: ToolCall
    reply: int
    """The model step that came last before it."""
    failed: bool | None
    """None if it is not even known to have ended."""


def _results(messages: list[ChatMessage], start: int) -> list[tuple[ToolCall | None, ChatMessage]]:
    """The results from `start` on, each with the call that it answers there; those of the latest reply first."""
    first = next((n for n in range(start - 1, -1, -1) if messages[n].role == "assistant"), 0)
    replies: list[list[tuple[ToolCall | None, ChatMessage]]] = [[]]
    asks: list[ToolCall] = []
    for number, message in enumerate(messages[first:], first):
        if message.asks:
            asks = list(message.asks)
            replies.append([])
        elif message.answers or message.name:
            if ask := next(
                (it for it in asks if it.id == message.answers and (it.id or it.name == message.name)), None
            ):
                asks.remove(ask)
            if number >= start:
                replies[-1].append((ask, message))
    return [pair for reply in reversed(replies) for pair in reply]


def _was_given(ask: ToolCall, arguments: Json | None) -> bool:
    """Whether a function that got these arguments got all that the model gave."""
    if arguments is None or arguments == ask.arguments:
        return True
    if isinstance(text := arguments.get("input"), str) and len(arguments) == 1 and text == str(ask.arguments):
        return True
    values = [*arguments.values()]
    for box in (arguments.get(key) for key in ("args", "kwargs", "input", "arguments")):
        values += box.values() if isinstance(box, dict) else box if isinstance(box, list) else ()
    return ask.arguments in values or all(value in values for value in ask.arguments.values())


class Observer:
    def __init__(self, transcript: ForeignRun, tools: Iterable[tuple[str | None, str]]) -> None:
        """`tools` has the call id, if known, and the name of each tool call that was observed itself."""
        self._transcript = transcript
        self._coming = Counter[Hashable](("id", call_id) if call_id else ("name", name) for call_id, name in tools)
        self._asked: dict[Hashable, list[ToolCall]] = {}
        self._unanswered: dict[str | None, list[_Unanswered]] = {}
        """By call id. Some providers give every call the same one."""
        self._reply = 0
        self._request: list[ChatMessage] = []
        self._states = [History()]
        """The history after each message of the last request."""

    def _history(self, request: list[ChatMessage]) -> History:
        pairs = enumerate(zip(self._request, request, strict=False))
        shared = next((n for n, (old, new) in pairs if old != new), min(len(request), len(self._request)))
        del self._states[shared + 1 :]
        for message in request[shared:]:
            self._states.append(self._states[-1].add(self._transcript.keep_message(message), self._transcript.keep))
        self._request = request
        self.look_for_results(request, shared)
        return self._states[-1]

    def look_for_results(self, messages: list[ChatMessage], start: int = 0) -> None:
        for ask, message in _results(messages, start):
            calls = self._unanswered.get(message.answers, [])
            named = [call for call in calls if ask is None or call.ask.name == ask.name]
            if fitting := [call for call in named if call.ask == ask] or named:
                call = max(fitting, key=lambda call: (call.reply, -call.step))
                calls.remove(call)
                self._transcript.finish_tool(call.step, message.content, bool(call.failed) or message.failed)

    def model(
        self,
        name: Any,
        request: list[ChatMessage],
        reply: ChatMessage | None,
        *,
        tokens: Tokens,
        error: Any,
        parent: int | None,
        times: tuple[float | None, float | None],
    ) -> None:
        transcript = self._transcript
        transcript.set_time(times[0])
        step = self._reply = transcript.begin_model(name, self._history(request), parent)
        transcript.set_time(times[1])
        if not request:
            transcript.gap("the trace does not hold what the model was sent", step)
        if error or reply is None:
            transcript.finish_tool(step, error or NOT_KEPT, bool(error))
            return
        transcript.finish_model(step, reply, tokens)
        if reply.content and parent is None:
            transcript.output = reply.content
        for ask in reply.asks:
            if key := next((key for key in (("id", ask.id), ("name", ask.name)) if self._coming[key] > 0), None):
                self._coming[key] -= 1
                self._asked.setdefault(key, []).append(ask)
            elif ask.id or not any(isinstance(key, tuple) and key[0] == "id" for key in self._coming):
                self._await(ask, transcript.begin_tool(ask.name, ask.arguments, parent), None)

    def _await(self, ask: ToolCall, step: int, failed: bool | None) -> None:
        self._unanswered.setdefault(ask.id, []).append(_Unanswered(step, ask, self._reply, failed))

    def tool(
        self,
        call_id: str | None,
        name: str,
        arguments: Json | None,
        result: Any,
        *,
        failed: bool | None,
        parent: int | None,
        times: tuple[float | None, float | None],
        refused: bool = False,
    ) -> int:
        """`failed` is None for a call that had not ended."""
        transcript, key = self._transcript, ("id", call_id) if call_id else ("name", name)
        asked = self._asked.get(key, [])
        if ask := next((it for it in asked if _was_given(it, arguments)), asked[0] if asked else None):
            asked.remove(ask)
            # A tracer sees a function's arguments, with the program's own and perhaps without their names.
            arguments = ask.arguments if _was_given(ask, arguments) else arguments
        self._coming[key] -= ask is None
        transcript.set_time(times[0])
        step = transcript.begin_tool(name, ask.arguments if arguments is None and ask else arguments or {}, parent)
        if arguments is None and ask is None:
            transcript.gap(f"the trace does not hold the arguments of {name}", step)
        transcript.set_time(times[1])
        if result is NOT_KEPT or failed is None:
            self._await(ask or ToolCall(call_id, name, arguments), step, failed)
        else:
            transcript.finish_tool(step, result, failed, refused=refused)
        return step

    def close(self) -> None:
        for calls in self._unanswered.values():
            for call in calls:
                if call.failed is not None:
                    self._transcript.finish_tool(call.step, NOT_KEPT, call.failed)
        self._unanswered.clear()
