"""An agent with no line of ours, and no adapter, is forked at a tool's result."""

import json

import pytest

from tests.support.world import tool_results

TOOLS = """
import json, os, urllib.request
from pathlib import Path
URL = os.environ["WORLD"]

def lookup_order(order_id):
    return json.dumps({"status": json.load(urllib.request.urlopen(f"{URL}/orders/{order_id}"))["status"], "noise": os.urandom(4).hex()})

def write_note(text):
    with open("note.txt", "a") as notes:
        notes.write(text)
    return "saved"

def charge_card(order_id, cents):
    return urllib.request.urlopen(f"{URL}/charges", json.dumps({"cents": cents}).encode()).read().decode()

def run(name, arguments):
    return globals()[name](**arguments)
"""
LOOPS = {
    "chat": """
import openai
messages = [{"role": "user", "content": "Where is 42?"}]
while True:
    with openai.OpenAI().chat.completions.stream(model="gpt", messages=messages) as stream:
        reply = stream.get_final_completion().choices[0].message
    if not reply.tool_calls:
        break
    calls = [{"id": c.id, "type": "function", "function": {"name": c.function.name, "arguments": c.function.arguments}} for c in reply.tool_calls]
    messages.append({"role": "assistant", "tool_calls": calls})
    messages += [{"role": "tool", "tool_call_id": c.id, "content": run(c.function.name, json.loads(c.function.arguments))} for c in reply.tool_calls]
print(reply.content)
""",
    "kept by the server": """
import openai
client = openai.OpenAI()
reply = client.responses.create(model="gpt", input="Where is 42?")
while calls := [item for item in reply.output if item.type == "function_call"]:
    results = [{"type": "function_call_output", "call_id": c.call_id, "output": run(c.name, json.loads(c.arguments))} for c in calls]
    reply = client.responses.create(model="gpt", input=results, previous_response_id=reply.id)
print(reply.output_text)
""",
    "anthropic": """
import anthropic
from concurrent.futures import ThreadPoolExecutor
messages = [{"role": "user", "content": "Where is 42?"}]
while (reply := anthropic.Anthropic().messages.create(model="c", max_tokens=9, messages=messages)).stop_reason == "tool_use":
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda use: {"type": "tool_result", "tool_use_id": use.id, "content": run(use.name, use.input)}, reply.content))
    messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
print(reply.content[0].text)
""",
    "gemini, with no ids": """
def ask(contents):
    request = urllib.request.Request(f"{URL}/v1beta/models/g:generateContent", json.dumps({"contents": contents}).encode(), {"content-type": "application/json"})
    return json.load(urllib.request.urlopen(request))["candidates"][0]["content"]
contents = [{"role": "user", "parts": [{"text": "Where is 42?"}]}]
while "functionCall" in (reply := ask(contents))["parts"][0]:
    calls = [part["functionCall"] for part in reply["parts"]]
    contents += [reply, {"role": "user", "parts": [{"functionResponse": {"name": c["name"], "response": {"result": run(c["name"], c["args"])}}} for c in calls]}]
print(reply["parts"][0]["text"])
""",
}


def shop(world):
    """Looks the order up, then notes and charges in one reply."""

    def brain(request):
        said = json.dumps(tool_results(request))
        if "saved" in said:
            return "Done."
        if status := next((status for status in ("damaged", "delivered", "lost") if status in said), None):
            charges = {"lost": [499], "damaged": [999], "delivered": []}[status]
            return [
                ("write_note", {"text": status}),
                *(("charge_card", {"order_id": "42", "cents": c}) for c in charges),
            ]
        return [("lookup_order", {"order_id": "42"})]

    world.brain = brain


def record(project, loop="chat"):
    shop(project.world)
    project.write("agent.py", TOOLS + LOOPS[loop])
    project.cli("record", "--", "python", "agent.py")
    return project.load()


def result(status):
    return "--at", "lookup_order", "--result", json.dumps({"status": status})


@pytest.mark.parametrize("loop", LOOPS)
def test_record_verify_fork_and_hold(project, loop):
    run, world = record(project, loop), project.world
    files, shown = project.files(), project.json("show", run.id)["steps"]
    tools = [(step["index"], step["name"], step["seen_by"]) for step in shown if step["kind"] == "tool"]
    assert tools == [(2, "lookup_order", "wire"), (5, "write_note", "wire"), (6, "charge_card", "wire")]
    assert [step["parent"] for step in shown if step["kind"] == "http"] == [2, 6]
    assert run.step(6).args == {"order_id": "42", "cents": 499}
    before = len(world.requests)
    assert project.json("verify", run.id)["status"] == "ok"
    assert len(world.requests) == before

    assert "__main__:lookup_order" in project.caveats(*result("delivered"), run=run.id)["tool_body_runs"]
    fork = project.fork(*result("delivered"), run=run.id)
    assert (fork.step(2).source, (fork.workspace / "note.txt").read_text()) == ("changed", "delivered")
    assert all("lost" not in json.dumps(request) for request in world.model_requests[3:])
    assert project.json("diff", fork.id)["first_difference"] == 2
    assert project.fork(*result("lost"), run=run.id).step(7).source == "reused"
    assert project.fork(*result("damaged"), run=run.id, code=3).held[0]["name"].endswith("/charges")
    assert (len(world.ledger), project.files()) == (1, files)
    assert ("GET", "/orders/42") not in world.requests[before:]


def test_a_later_fork_sends_the_recorded_result_and_inherits_a_change(project):
    run, sent = record(project), project.world.model_requests
    project.fork("--at", "gpt#3", run=run.id)
    assert sent[-1] == sent[2]
    fork = project.fork(*result("delivered"), run=run.id)
    assert project.json("verify", fork.id)["status"] == "ok"
    project.fork("--at", "write_note", "--error", "OSError: full", "--stub", 'write_note="saved"', run=fork.id)
    assert tool_results(sent[-1])[:2] == ['{"status": "delivered"}', "Error: OSError: full"]


def test_rules_name_a_wire_tool(project):
    run, world = record(project), project.world
    project.fork(*result("damaged"), "--stub", 'charge_card="waived"', run=run.id)
    assert (tool_results(world.model_requests[-1])[-1], len(world.ledger)) == ("waived", 1)
    project.fork(*result("damaged"), "--allow", "charge_card", run=run.id)
    assert [json.loads(body)["cents"] for _, body in world.ledger] == [499, 999]
    project.write("runopsy.toml", '[tools]\nlookup_order = "external"')
    assert project.fork("--at", "lookup_order", run=run.id).step(3).source == "reused"
    assert "only on the wire" in project.cli("plan", run.id, "--at", "2", "--args", '{"order_id": "1"}', code=2).stderr
    assert "did you mean lookup_order" in project.cli("plan", run.id, "--at", "lokup_order", code=2).stderr


def test_a_sub_agents_tools_are_inside_the_tool_that_runs_it(project):
    def brain(request):
        opening, results = request["messages"][0]["content"], tool_results(request)
        if opening == "Where is 42?":
            return f"It says: {results[0]}" if results else [("ask_desk", {"question": "Is order 42 lost?"})]
        return results[0] if results else [("lookup_order", {"order_id": "42"})]

    loop = LOOPS["chat"].replace('"Where is 42?"', "question").replace("print(reply.content)", "return reply.content")
    body = "".join(f"    {line}\n" for line in loop.splitlines())
    project.write(
        "agent.py",
        f"{TOOLS}\ndef talk(question):\n{body}\ndef ask_desk(question):\n    return talk(question)\nprint(talk('Where is 42?'))",
    )
    project.world.brain = brain
    project.cli("record", "--", "python", "agent.py")
    steps = [(step.kind, step.parent) for step in project.load().steps]
    assert steps == [
        ("model", None),
        ("tool", None),
        ("model", 2),
        ("tool", 2),
        ("http", 4),
        ("model", 2),
        ("model", None),
    ]
    assert project.fork(*result("found")).output == 'It says: {"status": "found"}\n'


def test_blame_bundles_and_suites_take_wire_steps(project):
    project.world.reads["/orders/42"] = {"status": "delivered"}
    good = record(project)
    project.world.reads["/orders/42"] = {"status": "lost"}
    (project.folder / "note.txt").unlink()
    bad = record(project)
    project.world.reads["/orders/42"] = {"status": "delivered"}
    search = ("blame", bad.id, "--check", "grep -q delivered note.txt", "--live", "lookup_order", "--yes")
    assert project.json(*search)["step"] == 2
    quick = project.json(*search, "--deterministic")
    assert (quick["step"], quick["forks"], "deterministic" in quick["reason"]) == (2, 2, True)
    assert project.json("replay", good.id, bad.id)["same"] == 2
    assert project.json("pack", bad.id, "-o", "../run.repro")["verdict"] == "passed"


def test_verify_tells_a_noisy_body_from_an_edited_one(project):
    run = record(project)
    assert project.json("verify", run.id)["replaced_results"] == [2]
    project.edit("agent.py", 'return "saved"', 'return "kept"')
    found = project.json("verify", run.id, code=1)["divergence"]
    assert (found["name"], found["field"]) == ("write_note", "result")
