"""Results that mention the turn they were made in: a `Command`, a `Send` or a `ToolMessage`.

Such a result names its tool call's id, and a hand-off carries the whole conversation. Both differ in a
replay, so the recording holds a marker for each, and the replay's own take their place.
"""

import dataclasses
import sys
from collections.abc import Callable, Iterable
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.messages.tool import ToolOutputMixin

_THIS_CALL = "<this call>"


@dataclasses.dataclass
class GraphThread:
    """The messages of the graph's state, but for the last few."""

    but_last: int


@dataclasses.dataclass
class Sent:
    """A `Send`, in a form that can be kept."""

    node: str
    arg: Any


def keepable(value: Any) -> Any:
    send = getattr(sys.modules.get("langgraph.types"), "Send", None)
    return _rebuilt(value, lambda item: Sent(item.node, item.arg) if type(item) is send else item)


def restored(value: Any) -> Any:
    def restore(item: Any) -> Any:
        return sys.modules["langgraph.types"].Send(item.node, restored(item.arg)) if isinstance(item, Sent) else item

    return _rebuilt(value, restore)


class GraphTurn:
    def __init__(self, call_id: str | None, arguments: Iterable[Any]) -> None:
        self._call_id = call_id
        self._messages = next(filter(None, map(_messages_in, arguments)), [])
        self._live: list[Any] = []

    def detach(self, result: Any) -> Any:
        """What to record for a live result."""
        self._live.append(result)
        return _rebuilt(keepable(result), self._to_marker) if _mentions_turn(result) else result

    def attach(self, recorded: Any) -> Any:
        """What to give the graph."""
        if self._live:
            return self._live[0]
        return restored(_rebuilt(recorded, self._from_marker)) if _mentions_turn(recorded) else recorded

    def _to_marker(self, value: Any) -> Any:
        if isinstance(value, list):
            pairs = enumerate(zip(value, self._messages, strict=False))
            shared = next((i for i, (a, b) in pairs if a != b), min(len(value), len(self._messages)))
            return [GraphThread(len(self._messages) - shared), *value[shared:]] if shared else value
        if isinstance(value, ToolMessage) and value.tool_call_id == self._call_id:
            return value.model_copy(update={"tool_call_id": _THIS_CALL})
        return _THIS_CALL if isinstance(value, str) and value == self._call_id else value

    def _from_marker(self, value: Any) -> Any:
        if isinstance(value, list) and value and isinstance(value[0], GraphThread):
            return [*self._messages[: len(self._messages) - value[0].but_last], *value[1:]]
        if isinstance(value, ToolMessage) and value.tool_call_id == _THIS_CALL:
            return value.model_copy(update={"tool_call_id": self._call_id})
        return self._call_id if isinstance(value, str) and value == _THIS_CALL else value


def _messages_in(argument: Any) -> list[Any]:
    """The conversation in an injected runtime, state, or field of the state."""
    state = getattr(argument, "state", argument)
    found = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    return found if isinstance(found, list) and found and isinstance(found[0], BaseMessage) else []


def _mentions_turn(result: Any) -> bool:
    return isinstance(result[0] if type(result) is list and result else result, ToolOutputMixin)


def _rebuilt(value: Any, swap: Callable[[Any], Any]) -> Any:
    value = swap(value)
    if type(value) in (list, tuple):
        return type(value)(_rebuilt(item, swap) for item in value)
    if type(value) is dict:
        return {key: _rebuilt(item, swap) for key, item in value.items()}
    if isinstance(value, ToolOutputMixin | Sent) and dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: _rebuilt(getattr(value, field.name), swap) for field in dataclasses.fields(value)}
        return dataclasses.replace(value, **fields)
    return value
