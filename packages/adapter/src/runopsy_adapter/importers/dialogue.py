"""Turns a conversation, told message by message, into model and tool steps."""

from dataclasses import dataclass, field
from typing import Any

from runopsy_adapter.importers.history import History
from runopsy_adapter.importers.trace import NOT_KEPT, ForeignRun, Tokens
from runopsy_adapter.wire.conversation import ChatMessage, Json, ToolCall, merged, read_message
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import Tree

_NO_TOKENS = Tokens()
_ROLES = ("system", "developer", "user", "assistant", "tool")


@dataclass
class _Reply:
    """A reply that more pieces may join. Its calls' results wait with it, to follow it in the history."""

    step: int | None
    key: Any
    ended: int
    tokens: Tokens = _NO_TOKENS
    parts: list[ChatMessage] = field(default_factory=list)
    results: list[Tree] = field(default_factory=list)
    made: list[tuple[ToolCall, int]] = field(default_factory=list)
    restated: list[ToolCall] = field(default_factory=list)
    """Calls that a later piece gave again while they had no result. Each is a call only if it gets one of its own."""


class Dialogue:
    """One agent's conversation. A sub-agent's has the step that started it as `parent`."""

    def __init__(self, transcript: ForeignRun, parent: int | None = None) -> None:
        self.transcript, self.parent = transcript, parent
        self.model: Any = None
        self._history = History()
        self._reply: _Reply | None = None
        self._replies = 0
        self._waiting: dict[str, list[tuple[int, int]]] = {}
        """By id, the calls with no result yet: each one's reply and step."""
        self._latest: list[str] = []

    @property
    def history(self) -> History:
        self.close()
        return self._history

    def restart(self, history: History | None = None) -> None:
        """From here on the model sees only this, as after a summary or a rewind."""
        self.close()
        self._history = history or History()

    def _remember(self, stored: Tree) -> None:
        self._history = self._history.add(stored, self.transcript.keep)

    def tell(self, message: ChatMessage) -> None:
        """A message that is no step: a user's, a system's, or earlier context."""
        self.close()
        if message.role not in _ROLES:
            self.transcript.gap(f"the role {message.role[:40]!r} is not known, so its messages are read as a user's")
            message = message._replace(role="user")
        self._remember(self.transcript.keep_message(message))

    def is_replying(self, key: Any) -> bool:
        return self._reply is not None and key is not None and key == self._reply.key

    def reply(
        self,
        message: ChatMessage,
        tokens: Tokens = _NO_TOKENS,
        *,
        key: Any = None,
        shell: bool = False,
        model: bool = True,
    ) -> list[int]:
        """A reply, or one more piece of the reply with this `key`. Returns the steps of its tool calls.

        Without `model` the program made the calls on its own.
        """
        transcript = self.transcript
        if self._reply is None or not self.is_replying(key):
            history = self.history
            step = transcript.begin_model(self.model, history, self.parent) if model else None
            self._reply, self._replies, self._latest = _Reply(step, key, transcript.now), self._replies + 1, []
        asks: list[ToolCall] = []
        steps = []
        unanswered = [(ask, step) for ask, step in self._reply.made if self._is_waiting(ask, step)]
        for ask in message.asks:
            if (earlier := next((step for made, step in unanswered if made == ask), None)) is not None:
                self._reply.restated.append(ask)
                steps.append(earlier)
            else:
                self._begin_call(self._reply, ask, shell)
                asks.append(self._reply.made[-1][0])
                steps.append(self._reply.made[-1][1])
        is_restated = len(asks) < len(steps) and any(part.content == message.content for part in self._reply.parts)
        self._reply.parts.append(message._replace(asks=tuple(asks), content=None if is_restated else message.content))
        self.count(tokens)
        if message.content and self.parent is None:
            transcript.output = message.content
        return steps

    def _is_waiting(self, ask: ToolCall, step: int) -> bool:
        return (self._replies, step) in self._waiting.get(str(ask.id), ())

    def _begin_call(self, reply: _Reply, ask: ToolCall, shell: bool = False) -> None:
        step = self.transcript.begin_tool(ask.name, ask.arguments, self.parent, shell=shell)
        call_id = ask.id or f"call_{step}"
        self._waiting.setdefault(call_id, []).append((self._replies, step))
        self._latest.append(call_id)
        reply.made.append((ask._replace(id=call_id), step))

    def _begin_restated(self, call_id: str | None) -> None:
        if self._reply and (ask := next((ask for ask in self._reply.restated if ask.id == call_id), None)):
            self._reply.restated.remove(ask)
            self._begin_call(self._reply, ask)
            self._reply.parts.append(ChatMessage("assistant", None, (ask,)))

    def count(self, tokens: Tokens) -> None:
        if self._reply and any(tokens):
            self._reply.tokens = tokens

    def awaits(self, call_id: str | None = None) -> str | None:
        """The id, if its call has no result yet. With none given: that of the latest reply's first such call."""
        return next((known for known in ([call_id] if call_id else self._latest) if known in self._waiting), None)

    def answer(self, message: ChatMessage, *, refused: bool = False) -> None:
        if not self.awaits(message.answers):
            self._begin_restated(message.answers)
        call_id = self.awaits(message.answers)
        if call_id is None:
            self.transcript.gap("a result answers a tool call that the trace does not hold")
            return
        # Ids repeat in real files, so this is for the latest reply's first unanswered call with its id.
        calls = self._waiting[call_id]
        place = len(calls) - 1
        while place and calls[place - 1][0] == calls[-1][0]:
            place -= 1
        _, step = calls.pop(place)
        if not calls:
            del self._waiting[call_id]
        result = self.transcript.finish_tool(step, message.content, message.failed, refused=refused)
        if isinstance(message.content, str):  # Most of a transcript's bytes, so they are redacted and cut only once.
            stored = self.transcript.keep({"role": "tool", "tool_call_id": encode(call_id), "content": result})
        else:
            content = "" if message.content is NOT_KEPT else message.content
            stored = self.transcript.keep_message(message._replace(answers=call_id, content=content))
        if self._reply:
            self._reply.results.append(stored)
        else:
            self._remember(stored)

    def hear(self, item: Json, tokens: Tokens = _NO_TOKENS) -> None:
        """A message, or an item of the Responses API, in any provider's form."""
        for message in read_message(item):
            if message.role == "tool":
                self.answer(message)
            elif message.role != "assistant":
                self.tell(message)
            else:
                # The Responses API lists a reply's text and each of its calls apart.
                joins = self._reply and not self._reply.results and "role" not in item and "call_id" in item
                self.reply(message, tokens, key=self._reply.key if joins and self._reply else object())

    def close(self) -> None:
        """Finish the reply in progress."""
        reply, self._reply = self._reply, None
        if reply is not None:
            whole = merged(reply.parts)
            if reply.step is None:
                self._remember(self.transcript.keep_message(whole))
            else:
                self._remember(self.transcript.finish_model(reply.step, whole, reply.tokens, reply.ended))
            for result in reply.results:
                self._remember(result)
