"""A tool's result and a user's message are found and replaced in each provider's request."""

import copy

import pytest

from runopsy_adapter.wire import editing
from runopsy_adapter.wire.conversation import read_messages
from runopsy_adapter.wire.shape import Shape, history
from runopsy_adapter.wire.user_messages import latest_message

NAMES = {"a": "lookup", "b": "charge"}
REQUESTS = {
    "chat": {
        "messages": [
            {"role": "user", "content": "hello"},
            {
                "role": "assistant",
                "tool_calls": [{"id": i, "function": {"name": n, "arguments": "{}"}} for i, n in NAMES.items()],
            },
            *({"role": "tool", "tool_call_id": i, "content": f"old {i}"} for i in "ba"),
        ]
    },
    "responses": {
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "hello"}]},
            *({"type": "function_call", "call_id": i, "name": n, "arguments": "{}"} for i, n in NAMES.items()),
            *({"type": "function_call_output", "call_id": i, "output": f"old {i}"} for i in "ba"),
        ]
    },
    "anthropic": {
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "hello"}]},
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": i, "name": n, "input": {}} for i, n in NAMES.items()],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": i, "content": f"old {i}"} for i in "ba"],
            },
        ]
    },
    "gemini": {
        "contents": [
            {"role": "user", "parts": [{"text": "hello"}]},
            {"role": "model", "parts": [{"functionCall": {"name": n, "args": {}}} for n in NAMES.values()]},
            {
                "role": "user",
                "parts": [{"functionResponse": {"name": NAMES[i], "response": {"result": f"old {i}"}}} for i in "ba"],
            },
        ]
    },
}


@pytest.mark.parametrize("shape", REQUESTS)
def test_one_result_and_the_message_are_replaced(shape):
    request = copy.deepcopy(REQUESTS[shape])
    found = {answered.call.name: answered for answered in editing.find_results(request)}
    changed = editing.with_result(request, found["lookup"], "new")
    message = latest_message(Shape(), changed)
    changed = message.replaced(changed, message.find(Shape(), changed), "goodbye")
    said = [message.content for message in read_messages(history(changed)) if message.role != "assistant"]
    results = ["old b", "new"]
    assert said == ["goodbye", *([{"result": text} for text in results] if shape == "gemini" else results)]
    assert request == REQUESTS[shape]
