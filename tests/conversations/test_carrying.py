"""A change is in every later request of its conversation, whoever keeps the history; or the fork stops."""

import json

import pytest

from runopsy_adapter import wire
from runopsy_adapter.frameworks import mcp_results
from runopsy_adapter.wire import editing
from runopsy_core.errors import RunopsyError
from runopsy_core.store.upgrades import Sight, sight_of
from runopsy_replay.drivers.turns import with_answers


class KeptThreads:
    """A provider that keeps each conversation. `heard` has the model and the system prompt of each answer."""

    def __init__(self, world):
        self.prompts, self.heard, self.continued = {}, [], set()
        world.routes["/v1/messages"], world.routes["/v1/responses"] = self.anthropic, self.responses

    def answer(self, body, prompt):
        self.heard.append((body["model"], prompt))
        self.prompts[reply_id := f"reply_{len(self.prompts)}"] = prompt
        return reply_id

    def anthropic(self, handler):
        body = json.loads(handler.body)
        previous = body["thread"].get("previous_message_id")
        if previous and (previous in self.continued or body.keys() & {"system", "tools"}):
            return handler.reply({"error": "refused"}, 400)
        self.continued.add(previous)
        reply_id = self.answer(body, self.prompts[previous] if previous else body["system"])
        return handler.reply({"id": reply_id, "type": "message", "content": [{"type": "text", "text": reply_id}]})

    def responses(self, handler):
        body = json.loads(handler.body)
        own = [item["content"] for item in body["input"] if item.get("role") == "system"]
        parts = [body.get("instructions"), self.prompts.get(body.get("previous_response_id")), *own]
        reply_id = self.answer(body, " + ".join(filter(None, parts)))
        said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply_id}]}
        handler.reply({"id": reply_id, "object": "response", "output": [said]})


ANTHROPIC = """
def ask(text, previous, prompt, **more):
    thread = {"type": "continue", "previous_message_id": previous} if previous else {"type": "create"}
    kept = {} if previous else {"system": prompt, **more}
    messages = [{"role": "user", "content": text}]
    return post("/v1/messages", model="big", max_tokens=9, thread=thread, messages=messages, **kept)["id"]
"""
RESPONSES = """
def ask(text, previous, prompt):
    items = [{"role": "system", "content": prompt}] * (not previous) + [{"role": "user", "content": text}]
    return post("/v1/responses", model="big", input=items, previous_response_id=previous)["id"]
"""
TWO_AGENTS = """
@rr.agent
def main():
    own = other = None
    for turn in range(3):
        own = ask(f"turn {turn}", own, "Never refund.")
        other = ask(f"title {turn}", other, "Write titles for these texts, please.")
"""


@pytest.mark.parametrize("client", [ANTHROPIC, RESPONSES], ids=["anthropic", "responses"])
def test_a_change_holds_in_a_thread_that_the_provider_keeps_and_in_no_other(project, client):
    provider, other = KeptThreads(project.world), ("big", "Write titles for these texts, please.")
    run = project.record(client + TWO_AGENTS)
    for flags, wanted in (
        (["--system", "Be kind."], ("big", "Be kind.")),
        (
            ["--system-append", "Smile.", "--system-replace", "Never", "Do", "--model", "small"],
            ("small", "Do refund.\n\nSmile."),
        ),
    ):
        provider.heard.clear()
        assert project.fork("--at", "3", *flags, run=run.id).status == "ok"
        assert provider.heard == [wanted, other, wanted, other]


def test_a_thread_keeps_the_effect_of_its_providers_tools(project):
    provider = KeptThreads(project.world)
    project.record(
        ANTHROPIC
        + """
@rr.agent
def main():
    ask("Delete it.", ask("Write it.", None, "Be brief.", tools=[{"type": "code_execution_1"}]), None)
"""
    )
    fork = project.fork("--at", "2", "--model", "small", code=3)
    assert "the provider runs the tool code_execution_1" in fork.held[0]["reason"]
    assert len(provider.heard) == 2


CHAT = """
def ask(*messages):
    return post("/v1/chat/completions", model="m", messages=messages)["choices"][0]["message"]
def said(role, text):
    return {"role": role, "content": text}
"""


def test_a_change_outlasts_a_sliding_window_under_a_prompt_that_is_rebuilt(project):
    project.world.brain = lambda request: f"reply to {request['messages'][-1]['content']}"
    project.record(
        CHAT
        + """
@rr.agent
def main():
    window = []
    for turn in "abcd":
        window = [*window[-2:], said("user", turn)]
        window.append(ask(said("system", f"You help in a small shop. The turn is {turn}"), *window))
"""
    )
    project.fork("--at", "1", "--model", "small")
    assert [request["model"] for request in project.world.model_requests[4:]] == ["small"] * 4


def test_a_fork_stops_where_the_passage_to_replace_is_gone(project):
    project.world.brain = lambda request: "Yes."
    project.record(
        CHAT
        + """
@rr.agent
def main():
    for rule in ("Never refund.", "Never  refund."):
        ask(said("system", f"You help in a small shop. {rule}"), said("user", "Hi"))
"""
    )
    fork = project.fork("--at", "1", "--system-replace", "Never refund.", "Refund.", code=None)
    assert (fork.status, len(project.world.model_requests)) == ("diverged", 3)
    assert "did not reach the model" in fork.stop["reason"]


def test_a_fork_stops_where_the_program_pastes_the_old_result_back(project):
    project.world.brain = lambda request: [("lookup", {})] if request["messages"][-1]["content"] == "Hi" else "Done."
    project.record(
        CHAT
        + """
@rr.agent
def main():
    reply, found = ask(said("user", "Hi")), "lost at depot seven"
    ask(said("user", "Hi"), reply, {**said("tool", found), "tool_call_id": reply["tool_calls"][0]["id"]})
    ask(said("user", f"So far: {found}"))
"""
    )
    fork = project.fork("--at", "lookup", "--result", '"delivered"', code=None)
    assert (fork.status, "depot seven" in str(project.world.model_requests[3:])) == ("diverged", False)


def response(*documents):
    text = "".join(f"data: {json.dumps(document)}\n\n" for document in documents)
    return {"status": 200, "headers": {"content-type": "text/event-stream"}, "text": text}


def delta(*calls, **more):
    return {"choices": [{"index": 0, "delta": {"tool_calls": list(calls), **more}}]}


def weather(city, **more):
    return {**more, "function": {"name": "weather", "arguments": json.dumps({"city": city})}}


OSLO, ROME = ("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})
SHELL = {"type": "shell_call", "call_id": "a", "action": {"commands": ["ls"]}}


@pytest.mark.parametrize(
    ("shape", "documents", "calls", "in_an_old_run"),
    [
        ("openai-chat", [delta(weather("Oslo", id="a", index=0)), delta(weather("Rome", id="b", index=0))], [OSLO, ROME], 1),
        ("openai-chat", [delta(weather("Oslo")), delta(weather("Rome"))], [OSLO, ROME], 1),
        ("openai-chat", [delta({"id": "a", "function": {"name": "weather", "arguments": '{"city":'}}), delta({"id": "b", "function": {"arguments": '"Oslo"}'}})], [OSLO], 1),
        ("openai-chat", [delta(weather("Oslo"), content=[{"type": "thinking"}])], [OSLO], 0),
        ("openai-chat", [delta(function_call=weather("Oslo")["function"])], [OSLO], 0),
        ("openai-chat", [delta({"id": "a", "custom": {"name": "sql", "input": "SELECT 1"}})], [("sql", "SELECT 1")], 1),
        ("openai-responses", [{"output": [SHELL]}], [("shell", {"commands": ["ls"]})], 0),
        ("openai-responses", [{"output": [SHELL, {"type": "shell_call_output", "call_id": "a"}]}], [], 0),
        ("openai-responses", [{"output": [{"type": "apply_patch_call", "call_id": "a", "operation": {"path": "b"}}]}], [("apply_patch", {"path": "b"})], 0),
        ("openai-responses", [{"output": [{"type": "computer_call", "call_id": "a", "actions": [1]}]}], [("computer", {"actions": [1]})], 0),
    ],
)  # fmt: skip
def test_each_call_that_the_program_answers_is_read(shape, documents, calls, in_an_old_run):
    about, stored = {"shape": shape}, response(*documents)
    assert [call[1:] for call in wire.calls_seen(about, stored, Sight())] == calls
    assert len(wire.calls_seen(about, stored, sight_of(2))) == in_an_old_run


def test_a_changed_result_has_the_form_that_the_provider_takes():
    def changed(kind, content):
        args = {"input": [{"type": f"{kind}_call_output", "call_id": "a", "output": []}]}
        return editing.with_result(args, editing.find_results(args)[0], content)["input"][0]["output"]

    assert changed("shell", "hi") == [{"stdout": "hi", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
    assert changed("computer", {"file_id": "f"}) == {"type": "computer_screenshot", "file_id": "f"}
    with pytest.raises(RunopsyError, match="only a screenshot"):
        changed("computer", "a blue window")


def test_a_text_fits_an_mcp_tools_output_schema_or_is_refused():
    one = {"type": "object", "properties": {"content": {"type": "string"}}, "required": ["content"]}
    two = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {}}, "required": ["a"]}
    assert mcp_results.wrap("new", one)["structuredContent"] == {"content": "new"}
    assert [mcp_results.misfit(value, two) for value in ('{"a": 1}', "new", {"b": 1}, {"a": "1"})] == [
        None,
        "it returns an object with the keys a, b",
        "its result must have the key 'a'",
        "the 'a' of its result must be of the type integer",
    ]


def turn(role, text):
    return {"role": role, "content": text}


@pytest.mark.parametrize(
    ("kwargs", "wanted"),
    [
        ({"message": "yes"}, {"message": "yes"}),
        ({"last_answer": "yes"}, {"last_answer": "maybe"}),
        ({"history": ["yes", "yes", "yes", "yes"]}, {"history": ["yes", "no", "yes", "maybe"]}),
        ({"history": [["user", "yes"], ["assistant", "yes"]]}, {"history": [["user", "yes"], ["assistant", "maybe"]]}),
        ({"h": [turn("assistant", "yes"), turn("user", "yes")]}, {"h": [turn("assistant", "maybe"), turn("user", "yes")]}),
    ],
)  # fmt: skip
def test_a_followed_thread_replaces_the_agents_words_and_not_the_users(kwargs, wanted):
    assert with_answers([], kwargs, [], {"yes": ["no", "maybe"]}) == [[], wanted]
