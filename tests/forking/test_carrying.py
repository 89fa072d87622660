"""A change reaches the provider intact, in every later request of its conversation and in no other."""

import json

import pytest

from runopsy_adapter import wire
from runopsy_adapter.wire.http import is_telemetry
from runopsy_core.store.upgrades import Sight

CHAT = """
import openai
client = openai.OpenAI()
def ask(system, messages):
    return client.chat.completions.create(model="gpt", messages=[{"role": "system", "content": system}, *messages]).choices[0].message.content
messages = [{"role": "user", "content": "Refund my order."}]
for turn in range(2):
    messages += [{"role": "assistant", "content": ask(f"You are the support desk. It is turn {turn}", messages)}, {"role": "user", "content": "And?"}]
    ask("Write a title.", [{"role": "user", "content": "A title?"}])
"""


def forked_requests(project, source, *change):
    project.agent(source, call="pass")
    project.cli("record", "--", "python", "agent.py")
    project.world.model_requests.clear()
    project.world.requests.clear()
    project.fork(*change)
    return project.world.model_requests


def test_a_prompt_and_a_model_stay_in_their_conversation(project):
    project.world.brain = lambda request: "Yes."
    sent = forked_requests(project, CHAT, "--at", "1", "--system", "Be brief.", "--model", "new")
    assert [(it["model"], it["messages"][0]["content"]) for it in sent] == [
        ("new", "Be brief."),
        ("gpt", "Write a title."),
    ] * 2


def test_an_edited_history_is_in_later_requests_and_in_a_forks_fork(project):
    project.world.brain = lambda request: "Yes."
    system = {"role": "system", "content": "You are the support desk. It is turn 0"}
    change = {"messages": [system, {"role": "user", "content": "Where is it?"}], "temperature": 0}
    sent = forked_requests(project, CHAT, "--at", "1", "--args", json.dumps(change))
    assert [it["messages"][1]["content"] for it in sent] == ["Where is it?", "A title?"] * 2
    assert ["temperature" in it for it in sent] == [True, False, False, False]
    project.fork("--at", "2")
    assert sent[-2]["messages"][1]["content"] == "Where is it?"


@pytest.mark.parametrize(
    "call",
    [
        "openai.AzureOpenAI(azure_endpoint=URL, api_key='none', api_version='1').chat.completions.create(model='old', messages=M)",
        "anthropic.AnthropicVertex(base_url=URL, region='r', project_id='p', access_token='none').messages.create(model='old', max_tokens=5, messages=M)",
    ],
)
def test_a_model_in_the_url_is_changed_there(project, call):
    for name in ("old", "new"):
        route = f"/projects/p/locations/r/publishers/anthropic/models/{name}:rawPredict"
        project.world.routes[route] = lambda handler: handler.reply({"type": "message", "content": []})
    source = f"import {call.partition('.')[0]}\nM = [{{'role': 'user', 'content': 'Hi'}}]\n{call}"
    forked_requests(project, source, "--at", "1", "--model", "new")
    ((_, path),) = project.world.requests
    assert "/new" in path and "old" not in path


def test_thinking_that_was_signed_for_another_prompt_is_dropped(project):
    seen = []

    def claude(handler):
        seen.append(json.loads(handler.body))
        thinking = {"type": "thinking", "thinking": "Hm.", "signature": f"for {seen[-1]['system']} {len(seen)}"}
        handler.reply({"type": "message", "role": "assistant", "content": [thinking, {"type": "text", "text": "Yes."}]})

    project.world.routes["/v1/messages"] = claude
    source = """
        import anthropic
        messages = []
        for _ in range(3):
            messages.append({"role": "user", "content": "And?"})
            reply = anthropic.Anthropic().messages.create(model="c", max_tokens=9, system="old", messages=messages)
            messages.append({"role": "assistant", "content": reply.content})
    """
    forked_requests(project, source, "--at", "2", "--system", "new")
    blocks = [block for message in seen[-1]["messages"][1::2] for block in message["content"]]
    assert [block["signature"] for block in blocks if "signature" in block] == ["for new 4"]


def test_an_invented_reply_is_spelled_out_for_a_provider_that_keeps_history(project):
    project.world.brain = lambda request: "Rome"
    source = """
        import openai
        first = openai.OpenAI().responses.create(model="gpt", input="Pick a city.")
        openai.OpenAI().responses.create(model="gpt", input="Which?", previous_response_id=first.id)
    """
    (sent,) = forked_requests(project, source, "--at", "1", "--result", '"Oslo"')
    assert "previous_response_id" not in sent and "id" not in sent["input"][1]
    assert [sent["input"][0]["content"], sent["input"][1]["content"][0]["text"], sent["input"][2]["content"]] == [
        "Pick a city.",
        "Oslo",
        "Which?",
    ]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1beta/models/gemini-3:generateContent", {"contents": []}),
        ("/v1beta/interactions", {"model": "g", "input": "Hi"}),
        ("/api/chat", {"model": "llama", "messages": []}),
        ("/model/nova/converse", {"messages": []}),
        ("/model/nova/converse-stream", {"messages": []}),
    ],
)
def test_a_given_call_is_written_in_each_apis_form(path, body):
    shape = wire.recognise(path, body)
    effect, about = wire.judge(shape, args := {"url": f"http://host{path}", **body})
    response = wire.as_response({"tool_calls": [{"name": "look", "arguments": {"id": 1}}]}, about, args)
    assert [(effect, *call[1:]) for call in wire.read_reply(about, response).tool_calls] == [
        ("read", "look", {"id": 1})
    ]
    assert ("thoughtSignature" in str(response)) == (shape.name == "gemini")


def test_thinking_tokens_count():
    usage = {"promptTokenCount": 7, "candidatesTokenCount": 3, "thoughtsTokenCount": 5000}
    assert wire.facts({"shape": "gemini"}, {"status": 200, "json": {"usageMetadata": usage}})["tokens"] == [7, 5003]


@pytest.mark.parametrize(
    ("method", "url", "dropped"),
    [
        ("POST", "https://api.smith.langchain.com/runs/multipart", True),
        ("GET", "https://api.smith.langchain.com/datasets", False),
        ("POST", "https://api.smith.langchain.com/feedback", False),
        ("POST", "https://gateway.pydantic.dev/proxy/openai/chat/completions", False),
        ("POST", "https://shop.example/v1/traces", False),
    ],
)
def test_only_traces_are_telemetry(method, url, dropped):
    assert is_telemetry(method, url, {}, b"{}", Sight()) == dropped
