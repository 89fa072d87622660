"""`--command`: an imported trace is forked with the user's own program, unedited."""

import json
import re
import shutil

import pytest

from tests.importers.test_platforms import each, langfuse
from tests.support.project import REPOSITORY

TOOLS = """
import json, os, sys, urllib.request

def post(path, body):
    request = urllib.request.Request(os.environ["WORLD"] + path, json.dumps(body).encode(), {"Content-Type": "application/json"})
    return json.load(urllib.request.urlopen(request))

def lookup_order(order_id):
    open("seen.txt", "w").write(order_id)
    return "found today"

def charge_card(order_id, cents, currency="EUR"):
    return json.dumps(post("/charges", {"cents": cents}))
"""
CHAT = """
messages = [{"role": "system", "content": "You help."}, {"role": "user", "content": sys.argv[1]}]
while (reply := post("/v1/chat/completions", {"model": "m", "messages": messages})["choices"][0]["message"]).get("tool_calls"):
    messages.append(reply)
    for call in reply["tool_calls"]:
        result = globals()[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
print(reply["content"])
"""
ANTHROPIC = """
messages = [{"role": "user", "content": sys.argv[1]}]
while (reply := post("/v1/messages", {"model": "m", "max_tokens": 9, "system": "You help.", "messages": messages}))["stop_reason"] == "tool_use":
    results = [{"type": "tool_result", "tool_use_id": it["id"], "content": globals()[it["name"]](**it["input"])} for it in reply["content"]]
    messages += [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": results}]
print(reply["content"][0]["text"])
"""
GEMINI = """
contents, system = [{"role": "user", "parts": [{"text": sys.argv[1]}]}], {"parts": [{"text": "You help."}]}
while True:
    reply = post("/v1beta/models/m:generateContent", {"contents": contents, "systemInstruction": system})["candidates"][0]["content"]
    if not (call := reply["parts"][0].get("functionCall")):
        break
    response = {"result": globals()[call["name"]](**call["args"])}
    contents += [reply, {"role": "user", "parts": [{"functionResponse": {"name": call["name"], "response": response}}]}]
print(reply["parts"][0]["text"])
"""
KEPT_RESPONSES = """
items, previous = [{"role": "user", "content": sys.argv[1]}], None
while True:
    reply = post("/v1/responses", {"model": "m", "instructions": "You help.", "input": items, "previous_response_id": previous})
    if (call := reply["output"][0])["type"] == "message":
        break
    result = globals()[call["name"]](**json.loads(call["arguments"]))
    items, previous = [{"type": "function_call_output", "call_id": call["call_id"], "output": result}], reply["id"]
print(call["content"][0]["text"])
"""
NODE = """
const post = async (path, body) => (await fetch(process.env.WORLD + path, {method: "POST", body: JSON.stringify(body),
  headers: {"content-type": "application/json", authorization: process.env.OPENAI_API_KEY}})).json();
const tools = {lookup_order: () => "found today", charge_card: async ({cents}) => JSON.stringify(await post("/charges", {cents}))};
const messages = [{role: "system", content: "You help."}, {role: "user", content: process.argv[2]}];
for (;;) {
  const {message} = (await post("/v1/chat/completions", {model: "m", messages})).choices[0];
  messages.push(message);
  if (!message.tool_calls) break;
  for (const {id, function: call} of message.tool_calls)
    messages.push({role: "tool", tool_call_id: id, content: await tools[call.name](JSON.parse(call.arguments))});
}
console.log(messages.at(-1).content);
"""
PYTHON = "python app.py 'Where is order 42?'"


def turn(name, arguments, result):
    call = {"id": f"call_{name}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
    ]


@pytest.fixture
def trace(imported):
    opening = [{"role": "system", "content": "You help."}, {"role": "user", "content": "Where is order 42?"}]
    calls = [
        *turn("lookup_order", {"order_id": "42"}, "lost"),
        *turn("charge_card", {"order_id": "42", "cents": 499}, "receipt 7"),
    ]
    return imported([*opening, *calls, {"role": "assistant", "content": "Replaced."}]).id


def forks_at_a_result_and_at_the_last_request(here, trace, command):
    fork = here.fork("--at", "lookup_order", "--result", '"delivered"', "--command", command, run=trace)
    assert (fork.status, fork.output) == ("ok", "It was delivered.\n")
    assert [(step.kind, step.source) for step in fork.steps][:2] == [("model", "reused"), ("tool", "changed")]
    fork = here.fork("--at", "5", "--system-append", "Be kind.", "--command", command, run=trace)
    assert (fork.status, fork.output) == ("ok", "Replaced.\n")
    first, last = map(str, here.world.model_requests)
    assert "delivered" in first and all(text in last for text in ("lost", "receipt 7", "Be kind."))
    assert "today" not in first + last and "resp_changed" not in first + last
    assert (here.world.ledger, (here.folder / "seen.txt").exists()) == ([], False)


@pytest.mark.parametrize("loop", [CHAT, ANTHROPIC, GEMINI, KEPT_RESPONSES], ids=["chat", "anthropic", "gemini", "kept"])
def test_the_prefix_is_served_in_the_form_of_the_programs_provider(here, trace, loop):
    here.write("app.py", TOOLS + loop)
    forks_at_a_result_and_at_the_last_request(here, trace, PYTHON)


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_a_program_in_another_language_is_forked_and_the_provider_gets_its_key(here, trace, sandboxed):
    keys, here.env["OPENAI_API_KEY"] = [], "sk-dummy-0123456789"
    here.world.on_request = lambda handler: keys.append(handler.headers["authorization"])
    here.write("app.mjs", NODE)
    forks_at_a_result_and_at_the_last_request(here, trace, "node app.mjs 'Where is order 42?'")
    assert keys == ["sk-dummy-0123456789"] * 2


def test_the_traces_charge_counts_as_made(here, trace):
    here.write("app.py", TOOLS + CHAT)
    flags = ["--at", "2", "--result", '"lost again"', "--command", PYTHON, "--allow", "charge_card"]
    assert "already happened" in here.fork(*flags, run=trace, code=3).held[0]["reason"]
    here.write("runopsy.toml", '[tools]\nfunctions = ["app:lookup_order", "app:charge_card"]\n')
    fork = here.fork(*flags, run=trace)
    assert (fork.output, fork.find("charge_card").result, here.world.ledger) == ("Replaced.\n", "receipt 7", [])


def test_another_question_diverges_and_a_fork_can_be_forked(here, trace):
    here.write("app.py", TOOLS + CHAT)
    fork = here.fork("--at", "3", "--command", "python app.py 'Where is order 43?'", run=trace, code=None)
    assert (fork.status, fork.stop["step"], here.world.requests) == ("diverged", 1, [])
    assert "42" in fork.stop["reason"] and "43" in fork.stop["reason"]
    fork = here.fork("--at", "5", "--command", PYTHON, run=trace)
    again = here.fork("--at", "lookup_order", "--result", '"delivered"', run=fork.id)
    assert (again.output, here.world.ledger) == ("It was delivered.\n", [])


def test_nothing_reaches_the_world_before_the_fork_step(here, trace):
    here.write("app.py", TOOLS + "post('/audit', {})" + CHAT)
    fork = here.fork("--at", "5", "--command", PYTHON, "--allow", "POST *", run=trace, code=3)
    assert ("the trace holds no answer" in fork.held[0]["reason"], here.world.requests) == (True, [])


@pytest.mark.parametrize(
    ("command", "said"), [("python 'app.py", "quote it"), ("no-such-app", "no program"), ("", "no program")]
)
def test_a_command_that_cannot_run_is_refused(here, trace, command, said):
    assert said in here.cli("plan", trace, "--at", "1", "--command", command, code=2).stderr


def test_an_experiment_runs_the_program_in_both_arms(here, trace):
    here.write("app.py", TOOLS + CHAT + "sys.exit('delivered' not in reply['content'])")
    here.plan("--at", "2", "--result", '"delivered"', "--command", PYTHON, "--samples", "2", run=trace)
    report = here.apply(code=None)
    assert (report["treatment"]["passed"], report["control"]["failed"], here.world.ledger) == (2, 2, [])


def test_the_guide_runs_as_written(project, sandboxed):
    guide = (REPOSITORY / "docs/importing.md").read_text()
    commands = re.search(r"```sh\n(runopsy import langfuse-trace.json\n.*?)```", guide, re.DOTALL)[1]
    observations = json.dumps(each(langfuse)).replace("Where?", "Where is order 42?")
    project.write("langfuse-trace.json", f'{{"trace": {{"id": "t"}}, "observations": {observations}}}')
    project.write("app.py", TOOLS + CHAT)
    assert "It was delivered." in project.run("sh", "-ec", commands.replace("apply", "apply --yes")).stdout
    assert (len(project.world.model_requests), project.world.ledger) == (1, [])
