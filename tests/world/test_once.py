"""No way on that we offer makes an outside effect twice."""

import json
import shlex
import socket
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import runopsy_replay as rr
from runopsy_adapter.calls import Call
from runopsy_core.store.writer import UNWRITTEN
from runopsy_replay.routing.routes import Hold, Perform, Reuse
from tests.routing.replays import RESULT, Replay, recording, spec_of
from tests.support.programs import require_program
from tests.support.world import tool_results

PAYS = """
import urllib.request

def send(path):
    urllib.request.urlopen(URL + path, sys.argv[1].encode()).read()

@rr.tool(effect="read")
def lookup():
    return "delivered"

def main():
    send("/greeting")
    if lookup() == "lost":
        for path in ("/pay", "/mail", "/greeting", "/pay"):
            send(path)
"""
LOST = ("--at", "lookup", "--result", '"lost"')


def recorded(project, name="a"):
    project.agent(PAYS)
    project.cli("record", "--", sys.executable, "agent.py", name)
    return project.load()


def apply_and_kill(project):
    """It dies once its first effect has reached the ledger, and before that is answered."""
    arrived, killed = threading.Event(), threading.Event()
    project.world.on_request = lambda handler: (arrived.set(), killed.wait())
    command = [sys.executable, "-m", "runopsy_replay", "apply", project.folder.parent / "plan.json", "--yes"]
    with subprocess.Popen(command, cwd=project.folder, env=project.env, stdout=subprocess.DEVNULL) as applying:
        while applying.poll() is None and not arrived.wait(0.02):
            pass
        applying.kill()
    killed.set()


def test_every_way_on_in_any_order_with_kills(project):
    names = iter(range(100))

    @settings(max_examples=4, phases=[Phase.generate])
    @given(st.randoms(use_true_random=True))
    def check(dice):
        run = recorded(project, str(next(names))).id
        ways = [[run, *LOST], [run, *LOST, "--allow", "POST *"], [run, *LOST, "--on-hold", "stub"]]
        for _ in range(7):
            project.cli("plan", *dice.choice(ways[-2:] + ways), "-o", project.folder.parent / "plan.json")
            if dice.random() < 0.2:
                apply_and_kill(project)
            else:
                ways += [shlex.split(way)[2:-2] for way in project.apply(code=None)["continue"].values()]
        assert max(Counter(project.world.ledger).values()) == 1

    check()
    assert {path for path, _ in project.world.ledger} == {"/greeting", "/pay", "/mail"}


def test_a_way_on_pays_once_and_only_that_forks_own_step_pays_again(project):
    held = project.fork(*LOST, run=recorded(project).id, code=3)
    first, second = (project.fork("--at", 3, "--repeat", 3, run=held.id, code=3) for _ in range(2))
    assert (second.step(3).source, second.step(3).origin, len(project.world.ledger)) == ("reused", (first.id, 3), 2)
    assert first.id[:8] in project.caveats("--at", 3, "--repeat", 3, run=held.id)["already_made"]
    assert (
        f"AGAIN what step 3 of run {first.id[:8]}"
        in project.caveats("--at", 3, "--repeat", 3, run=first.id)["already_made"]
    )
    project.apply(code=3)
    assert len(project.world.ledger) == 3


def test_a_hold_on_a_duplicate_says_so_first_and_offers_no_repeat(project):
    run = recorded(project)
    project.plan(*LOST, "--allow", "POST *")
    applied = project.apply(code=3)
    assert applied["held"][0]["reason"].startswith(
        f"a duplicate: the same call already happened, as step 1 in run {run.id[:8]}"
    )
    assert list(applied["continue"]) == ["stub"]
    project.cli("rm", applied["run"])
    again = project.fork(*LOST, "--allow", "POST *", run=run.id, code=3)
    assert (applied["run"][:8] in again.stop["reason"], len(project.world.ledger)) == (True, 3)


def test_two_forks_at_once_pay_once(here):
    run = recorded(here)
    plans = [rr.plan(run, "lookup", rr.Result("lost"), allow="POST *") for _ in range(2)]
    threads = [threading.Thread(target=rr.execute, args=[plan.approve()]) for plan in plans]
    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, threads))
    assert [path for path, _ in here.world.ledger] == ["/greeting", "/pay", "/mail"]


def test_after_a_recording_lost_calls_allow_performs_nothing(project):
    (project.store.run_folder(recorded(project).id) / UNWRITTEN).touch()
    assert "lost calls" in project.fork(*LOST, "--allow", "POST *", code=3).stop["reason"]
    assert len(project.world.ledger) == 1


@pytest.mark.parametrize(
    "query", ["X-Amz-Date={0}&X-Amz-Signature={0}", "se={0}&sig={0}", "oauth_nonce={0}&oauth_signature={0}"]
)
def test_a_signed_url_is_known_by_what_it_asks(query):
    def upload(time, name="a"):
        return Call("http", "PUT s3/a", {"url": f"http://s3/a?{query.format(time)}&part={name}"}, "external", None)

    run = recording("look", upload(1))
    replay = Replay(run, spec_of(run, 1, RESULT, allow=["PUT s3/a"]))
    routes = [replay.make(call) for call in ("look", upload(2), upload(2, "b"), upload(3))]
    assert list(map(type, routes[1:])) == [Reuse, Perform, Hold]


def test_a_get_for_a_tool_whose_name_says_that_it_acts():
    run = recording("look")
    for tool, expected in (("send_sms", Hold), ("lookup_order", Perform), ("frobnicate", Perform)):
        replay = Replay(run, spec_of(run, 1, RESULT))
        replay.make("look")
        assert isinstance(replay.make("GET shop/a", wire_tool=tool), expected)


MCP_SERVER = """
import sys
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("shop", log_level="CRITICAL")

def tool(name, **hints):
    def call(number: int) -> str:
        with open(sys.argv[2], "a") as ledger:
            print(name, number, file=ledger)
        return f"{name} {number}"
    server.add_tool(call, name=name, annotations=ToolAnnotations(**hints))

tool("lookup_order"), tool("charge_card"), tool("get_and_forget", destructive_hint=True)
server.run("streamable-http", port=int(sys.argv[1]))
"""
MCP_CLIENT = """
let id = 0, session;
async function ask(method, params, verb = "POST") {
  const headers = { "content-type": "application/json", accept: "application/json, text/event-stream" };
  const message = { jsonrpc: "2.0", method, params, ...(method.includes("notif") ? {} : { id: ++id }) };
  const response = await fetch(process.env.MCP, {
    method: verb, headers: session ? { ...headers, "mcp-session-id": session } : headers,
    body: verb === "POST" ? JSON.stringify(message) : undefined,
  });
  session ??= response.headers.get("mcp-session-id");
  const reply = JSON.parse((await response.text()).match(/^(?:data: )?(\\{.*)/m)?.[1] ?? "{}");
  if (verb === "POST" && reply.id !== message.id) throw new Error(`${response.status}: no reply to ${method}`);
  return reply.result;
}
await ask("initialize", { protocolVersion: "2025-06-18", capabilities: {}, clientInfo: { name: "a", version: "1" } });
await ask("notifications/initialized");
await ask("tools/list");
const messages = [{ role: "user", content: "Go" }];
for (;;) {
  const body = JSON.stringify({ model: "m", messages }), url = `${process.env.OPENAI_BASE_URL}/chat/completions`;
  const { message } = (await (await fetch(url, { method: "POST", body })).json()).choices[0];
  if (!message.tool_calls) break;
  const [{ id: tool_call_id, function: asked }] = message.tool_calls;
  const params = { name: asked.name.split("__")[2], arguments: JSON.parse(asked.arguments), _meta: { progressToken: id } };
  messages.push(message, { role: "tool", tool_call_id, content: (await ask("tools/call", params)).content[0].text });
}
await ask("", {}, "DELETE");
console.log(messages.filter((it) => it.role === "tool").map((it) => it.content).join());
"""


def test_mcp_over_http_through_the_gateway(project, sandboxed, tmp_path):
    def brain(request):
        results = tool_results(request)
        extra = json.loads(results[0]) if results and results[0].startswith("[") else []
        moves = [("lookup_order", 1), *extra, ("charge_card", 1)][len(results) :]
        return [(f"mcp__shop__{name}", {"number": number}) for name, number in moves[:1]] or "Done."

    def fork(extra, *rules, code=0):
        change = ("--at", "mcp__shop__lookup_order", "--result", json.dumps(json.dumps(extra)))
        return project.fork(*change, *rules, run=run.id, code=code)

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    project.world.brain, ledger = brain, tmp_path / "ledger"
    project.env["MCP"] = f"http://127.0.0.1:{port}/mcp"
    project.write("agent.mjs", MCP_CLIENT)
    with subprocess.Popen([sys.executable, "-c", MCP_SERVER, str(port), ledger]) as server:
        try:
            while socket.socket().connect_ex(("127.0.0.1", port)):
                time.sleep(0.05)
            project.cli("record", "--", require_program("node"), "agent.mjs")
            run = project.load()
            assert [step.name for step in run.steps if "mcp_tool" in step.facts] == [
                "mcp lookup_order",
                "mcp charge_card",
            ]
            assert project.json("verify", run.id)["status"] == "ok"
            assert fork([["lookup_order", 2]], "--allow", "POST *").output.endswith("lookup_order 2,charge_card 1\n")
            assert fork([["get_and_forget", 1]], code=3).held[0]["name"] == "mcp get_and_forget"
            assert ",gone," in fork([["get_and_forget", 1]], "--stub", 'get_and_forget="gone"').output
            assert fork([["charge_card", 2]], "--allow", "charge_card").status == "ok"
        finally:
            server.kill()
    assert ledger.read_text().splitlines() == ["lookup_order 1", "charge_card 1", "lookup_order 2", "charge_card 2"]


def test_a_request_that_the_recordings_child_may_have_sent_is_not_sent_again(project, sandboxed):
    project.write("pay.sh", "curl -s -d @amount $WORLD/pay")
    source = """
    import subprocess

    @rr.tool(effect="read")
    def lookup():
        return "499"

    @rr.agent(workspace=".")
    def main():
        Path("amount").write_text("499"), Path("note").write_text(lookup())
        subprocess.run(["sh", "pay.sh"])
    """
    run = project.record(source)
    project.plan(*LOST, "--allow", "POST *", run=run.id)
    assert "perform" not in project.apply(code=None)["continue"]
    assert len(project.world.ledger) == 1


def test_a_json_rpc_call_is_the_same_under_another_id(project):
    def pay(handler):
        project.world.ledger.append(handler.body)
        handler.reply({"jsonrpc": "2.0", "id": json.loads(handler.body)["id"], "result": "paid"})

    project.world.routes["/rpc"] = pay
    source = """
    @rr.tool(effect="read")
    def lookup():
        return "delivered"

    @rr.agent
    def main():
        return post("/rpc", jsonrpc="2.0", id=len(lookup()), method="transfer", params=[499])
    """
    fork = project.fork(*LOST, "--allow", "POST *", run=project.record(source).id)
    assert (fork.output, len(project.world.ledger)) == ({"jsonrpc": "2.0", "id": 4, "result": "paid"}, 1)
