"""A message, a part of the prompt and some keys of a result are changed, in each provider's form of a request."""

import dataclasses
import json

import pytest

import runopsy_replay as rr
from runopsy_adapter import wire
from runopsy_adapter.wire import prompts
from runopsy_adapter.wire.user_messages import latest_message
from tests.support.world import tool_results

RULE, ASKED = "Never refund.", "Where is it?"
CACHED = {"cache_control": {"type": "ephemeral"}}
REMINDER = {"type": "text", "text": "<system-reminder>Keep a list.</system-reminder>"}
REQUESTS = {
    "openai-chat": {"messages": [{"role": "developer", "content": [{"type": "text", "text": RULE}]}, {"role": "user", "content": ASKED}]},
    "ollama": {"messages": [{"role": "system", "content": RULE}, {"role": "user", "content": ASKED, "images": ["a"]}]},
    "openai-responses": {"instructions": RULE, "input": ASKED},
    "anthropic-messages": {
        "system": [{"type": "text", "text": "You are a CLI."}, {"type": "text", "text": RULE, **CACHED}],
        "messages": [{"role": "user", "content": [REMINDER, {"type": "text", "text": ASKED, **CACHED}, REMINDER]}],
    },
    "gemini": {"systemInstruction": {"parts": [{"text": RULE}]}, "contents": [{"role": "user", "parts": [{"text": ASKED}]}]},
    wire.Bedrock.name: {"system": [{"text": RULE}, {"cachePoint": {}}], "messages": [{"role": "user", "content": [{"text": ASKED}]}]},
    wire.GeminiInteractions.name: {"system_instruction": RULE, "input": [{"type": "user_input", "content": [{"type": "text", "text": ASKED}]}]},
}  # fmt: skip


@pytest.mark.parametrize("name", REQUESTS)
def test_only_the_text_is_edited(name):
    shape, args = wire.SHAPES[name], REQUESTS[name]
    text = json.dumps(args)
    message = latest_message(shape, args)
    assert message.replaced(args, message.find(shape, args), "Hi") == json.loads(text.replace(ASKED, "Hi"))
    assert prompts.with_replaced(args, "Never", "Do") == json.loads(text.replace("Never", "Do"))
    assert prompts.with_appended(shape, args, "Smile.") == json.loads(text.replace(RULE, rf"{RULE}\n\nSmile."))
    assert '"text": ""' not in json.dumps(prompts.with_replaced(args, RULE, ""))
    assert json.dumps(args) == text


def chat(*texts):
    """Replies are in capitals."""
    return {"messages": [{"role": "assistant" if text.isupper() else "user", "content": text} for text in texts]}


@pytest.mark.parametrize(
    ("later", "item"),
    [
        (("yes", "SURE?", "yes", "REALLY?", "yes"), 2),
        (("SURE?", "yes", "REALLY?", "yes"), 1),
        (("yes", "REALLY?", "yes"), 0),
        (("REALLY?", "yes"), None),
    ],
)
def test_a_repeated_message_is_told_from_its_twins_in_a_trimmed_history(later, item):
    shape = wire.shape_of(None)
    spoken = latest_message(shape, chat("yes", "SURE?", "yes")).find(shape, chat(*later))
    assert (spoken and spoken.item) == item


LOOP = """
def ask(system, messages):
    return post("/v1/chat/completions", model="m", messages=[{"role": "system", "content": system}, *messages])["choices"][0]["message"]
def lookup_order(order_id):
    ask("You are the billing agent of the shop.", [{"role": "user", "content": QUESTION}])
    return str({"status": "lost", "box": {"size": 1, "seal": None}})
QUESTION = "Where is my order?"
def main():
    messages = [{"role": "user", "content": QUESTION}]
    while (reply := ask("You are the support agent of the shop.", messages)).get("tool_calls"):
        messages += [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": lookup_order("42")}]
    print(ask("Review this conversation.", [*messages, reply])["content"])
"""


@pytest.fixture
def looped(project):
    def brain(request):
        is_first = "support" in request["messages"][0]["content"] and not tool_results(request)
        return [("lookup_order", {"order_id": "42"})] if is_first else "Done."

    project.world.brain = brain
    project.agent(LOOP)
    project.cli("record", "--", "python", "agent.py")
    project.world.model_requests.clear()
    return project


def test_edits_reach_their_conversation_and_a_forks_fork_but_no_sub_agent(looped):
    edits = ["--message", "Cancel it.", "--system-replace", "shop", "big shop", "--system-append", "Smile."]
    looped.fork("--at", "1", *edits)
    sent = looped.world.model_requests
    main = ("You are the support agent of the big shop.\n\nSmile.", "Cancel it.")
    sub = ("You are the billing agent of the shop.", "Where is my order?")
    said = [tuple(it["content"] for it in request["messages"][:2]) for request in sent]
    assert said == [main, sub, main, ("Review this conversation.", "Cancel it.")]
    looped.fork("--at", "4", "--message", "Keep it.")
    assert [it["content"] for it in sent[-2]["messages"][:2]] == [main[0], "Keep it."]


def test_a_wire_tools_keys_are_merged_along_with_a_message(looped):
    looped.fork("--at", "lookup_order", "--merge", '{"box": {"size": 2}}', "--message", "Hello?")
    merged = str({"status": "lost", "box": {"size": 2, "seal": None}})
    assert [(it["messages"][1]["content"], tool_results(it)) for it in looped.world.model_requests] == [
        ("Hello?", [merged])
    ] * 2


def test_an_edit_that_cannot_be_made_is_refused(looped):
    for words, said in [
        (("--system-replace", "billing agent", "x"), "is not in the system prompt"),
        (("--message", " "), "not empty"),
        (("--merge", "[1]"), "must be a JSON object"),
        (("--merge", '{"a": 1}'), "no keys to merge into"),
    ]:
        assert said in looped.cli("plan", "last", "--at", "1", *words, code=2).stderr


def test_a_message_that_the_program_writes_anew_is_refused(project):
    project.world.brain = lambda request: "Go on."
    run = project.record("""
        @rr.agent
        def main():
            for notes in ("", "I looked."):
                text = f"Question: where is my order? Notes: {notes} Now say what comes next."
                post("/v1/chat/completions", model="m", messages=[{"role": "user", "content": text}])
    """)
    with pytest.raises(rr.RunopsyError, match="anew for step 2"):
        rr.plan(run, 1, rr.Message("Hi"))


@dataclasses.dataclass
class Order:
    status: str
    cents: int


def test_a_merge_keeps_a_results_type(here):
    @rr.tool(effect="read")
    def lookup():
        return Order("lost", 499)

    rr.agent(lambda: lookup())()
    (change,) = rr.plan("last", "lookup", rr.Result(merge={"status": "found"})).changes
    assert change["value"] == rr.Result(Order("found", 499)).data["value"]
    with pytest.raises(rr.RunopsyError, match="no field 'state'"):
        rr.plan("last", "lookup", rr.Result(merge={"state": "found"}))


BLOCKS = """
import httpx
def ask(**body):
    return httpx.post(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", json=body).json()
SYSTEM = [{"type": "text", "text": "You are a CLI."}, {"type": "text", "text": "Never refund.", "cache_control": {"type": "ephemeral"}}]
def main():
    messages = [{"role": "user", "content": [{"type": "text", "text": "<system-reminder>Hm.</system-reminder>"}, {"type": "text", "text": "Help."}]}]
    while (reply := ask(model="m", max_tokens=9, system=SYSTEM, messages=messages))["stop_reason"] == "tool_use":
        result = {"type": "tool_result", "tool_use_id": reply["content"][0]["id"], "content": '{"status": "lost", "cents": 4}'}
        messages += [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": [result]}]
"""


def test_edits_pass_through_the_gateway(project, sandboxed):
    project.world.brain = lambda request: "Done." if tool_results(request) else [("lookup_order", {})]
    project.agent(BLOCKS)
    project.cli("record", "--gateway", "--tag", "user=u7", "--", "python", "agent.py")
    assert project.load().tags == {"user": "u7"}
    project.fork("--at", "lookup_order", "--merge", '{"cents": 5}', "--message", "Go.", "--system-append", "Smile.")
    sent = project.world.model_requests[-1]
    assert sent["system"][1] == {"type": "text", "text": "Never refund.\n\nSmile.", **CACHED}
    assert sent["messages"][0]["content"][1]["text"] == "Go."
    assert tool_results(sent) == ['{"status": "lost", "cents": 5}']
