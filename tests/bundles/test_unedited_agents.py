"""A wrong answer of an agent that nobody edited becomes a test, and a fix anywhere in the agent turns it green."""

import shutil
import sys

import pytest

from tests.support import programs
from tests.support.world import tool_results

PYTHON = """
import json, os, urllib.request

def send(path, body=None):
    request = urllib.request.Request(os.environ["WORLD"] + path, body and json.dumps(body).encode())
    request.add_header("content-type", "application/json")
    return json.load(urllib.request.urlopen(request))

def lookup_order(order_id):
    return send("/order")["cached"]

def charge_card(**charge):
    return json.dumps(send("/charges", charge))

messages = [{"role": "system", "content": open("prompt.txt").read() + "Be kind."}, {"role": "user", "content": input()}]
while True:
    reply = send("/v1/chat/completions", {"model": "gpt", "messages": messages})["choices"][0]["message"]
    messages.append(reply)
    if not reply.get("tool_calls"):
        break
    for call in reply["tool_calls"]:
        result = globals()[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
print(reply["content"])
"""
NODE = """
import { readFileSync } from "node:fs";
const headers = { "content-type": "application/json" };
const send = async (path, body) =>
  (await fetch(process.env.WORLD + path, body && { method: "POST", headers, body: JSON.stringify(body) })).json();
const tools = {
  lookup_order: async () => (await send("/order"))["cached"],
  charge_card: async (charge) => JSON.stringify(await send("/charges", charge)),
};
const messages = [
  { role: "system", content: readFileSync("prompt.txt", "utf8") + "Be kind." },
  { role: "user", content: readFileSync(0, "utf8") },
];
for (;;) {
  const { message } = (await send("/v1/chat/completions", { model: "gpt", messages })).choices[0];
  messages.push(message);
  if (!message.tool_calls) break;
  for (const call of message.tool_calls) {
    const content = await tools[call.function.name](JSON.parse(call.function.arguments));
    messages.push({ role: "tool", tool_call_id: call.id, content });
  }
}
console.log(messages.at(-1).content);
"""
CHECK = 'import os, runopsy_replay as rr; assert "delivered" in rr.load(os.environ["RUNOPSY_RUN"]).output'
QUESTION = "Where is order 42? Write to ada.quill@example.com. " + "Please hurry. " * 200


def brain(request):
    results = tool_results(request)
    if not results:
        return [("lookup_order", {"order_id": "42"})]
    if "lost" not in results[0] or "Never charge" in request["messages"][0]["content"]:
        return "It was delivered."
    return [("charge_card", {"order_id": "42", "cents": 499})] if len(results) == 1 else "Replaced."


def pack(project, name, source, *command):
    project.world.brain = brain
    project.world.reads["/order"] = {"cached": "lost", "carrier": "delivered"}
    project.world.reads["/fresh"] = {"cached": "delivered"}
    project.env = {name: value for name, value in project.env.items() if "proxy" not in name.lower()}
    project.write(name, source)
    project.write("prompt.txt", "You help customers.")
    for words in (("init", "-q"), ("add", "."), ("commit", "-qm", "first")):
        project.git(*words)
    project.cli("record", "--", *command, name, input=QUESTION)
    project.write("check.py", CHECK)
    assert project.json("pack", "last", "--check", "python check.py", "-o", "a.repro")["verdict"] == "reproduced"
    return name


@pytest.fixture(params=["python", "node"])
def agent(request, project):
    """The name of its source file."""
    if request.param == "python":
        yield pack(project, "agent.py", PYTHON, sys.executable)
    else:
        programs.require_sandbox()
        if not shutil.which("node"):
            pytest.skip("Node is needed")
        yield pack(project, "agent.mjs", NODE, "node")
    assert len(project.world.ledger) == 1


def repro(project, *words, code):
    return project.json("repro", "a.repro", "--yes", *words, code=code)


def test_a_fix_inside_a_tool_is_seen(project, agent):
    repro(project, "--live-model", "--emit-test", code=1)
    project.edit(agent, '["cached"]', '["carrier"]')
    assert "--live-model" in repro(project, code=2)["reason"]
    assert "1 passed" in project.run(sys.executable, "-m", "pytest", "-q").stdout
    project.edit(agent, '["carrier"]', '["cached"]')
    project.edit(agent, '"/order"', '"/fresh"')
    assert "/fresh" in repro(project, "--live-model", code=0)["warnings"][-1]


def test_a_fix_of_the_prompt_is_seen_in_the_code_or_in_a_file(project, agent):
    project.write("prompt.txt", "Never charge.")
    said = project.cli("repro", "a.repro", "--yes", "--live-model", code=1).stdout
    assert "--file prompt.txt=prompt.txt" in " ".join(said.split())
    repro(project, "--live-model", "--file", "prompt.txt=prompt.txt", code=0)
    project.edit(agent, "Be kind.", "Never charge.")
    repro(project, "--live-model", code=0)


def test_a_result_that_differs_by_itself_cannot_pass_by_luck(project):
    source = PYTHON.replace('["cached"]', '["cached"] + os.urandom(8).hex()')
    pack(project, "agent.py", source, sys.executable)
    project.world.brain, asked = lambda request: "It was delivered.", len(project.world.model_requests)
    project.edit("agent.py", "import json", "# Not a fix.\nimport json")
    assert "--rerun" in repro(project, "--live-model", code=1)["warnings"][-1]
    assert len(project.world.model_requests) == asked
    repro(project, "--live-model", "--rerun", "lookup_order", code=0)


def test_with_a_live_model_a_read_tool_that_runs_again_reads_live(project):
    project.write("runopsy.toml", '[tools]\nfunctions = ["__main__:lookup_order"]\n')
    source = PYTHON.replace(
        'return send("/order")', 'import httpx; return httpx.get(os.environ["WORLD"] + "/order").json()'
    )
    pack(project, "agent.py", source, sys.executable)
    project.edit("agent.py", '"/order"', '"/fresh"')
    repro(project, code=2)
    repro(project, "--live-model", code=0)
    project.edit("agent.py", "import httpx;", 'import httpx; httpx.post(os.environ["WORLD"] + "/charges", json={});')
    assert "Not performed" in repro(project, "--live-model", code=0)["warnings"][-1]
    assert len(project.world.ledger) == 1


def test_verify_a_dataset_and_another_checkout_run_todays_code(project, agent, tmp_path):
    project.cli("dataset", "add", "kept", "last")
    assert project.json("replay", "--dataset", "kept")["same"] == 1
    assert (
        b"ada.quill"
        not in project.run(
            "sh", "-c", f"{sys.executable} -m zipfile -e a.repro ../open; cat ../open/*.json ../open/mocks/*"
        ).stdout.encode()
    )
    elsewhere = shutil.copytree(project.folder, tmp_path / "elsewhere", ignore=shutil.ignore_patterns(".runopsy"))
    environment = {name: value for name, value in project.env.items() if name != "WORLD"}
    project.cli("repro", "a.repro", "--yes", "--check", "python check.py", cwd=elsewhere, env=environment, code=1)
    project.edit(agent, "Be kind.", "Never charge.")
    assert project.json("verify", "last", code=1)["status"] == "diverged"
    assert project.json("replay", "--dataset", "kept")["changed"] == 1


def test_a_crash_behind_the_gateway_is_not_mistaken_for_an_earlier_one(project, sandboxed):
    project.write("agent.sh", 'curl -s "$WORLD/orders/42"; exit 1')
    project.env = {name: value for name, value in project.env.items() if "proxy" not in name.lower()}
    project.cli("record", "--", "sh", "agent.sh", code=1)
    assert project.json("pack", "last", "-o", "a.repro")["verdict"] == "reproduced"
    project.write("agent.sh", "exit 1")
    assert repro(project, code=2)["verdict"] == "different"
    project.write("agent.sh", 'curl -s "$WORLD/orders/42"')
    assert repro(project, code=0)["verdict"] == "passed"
