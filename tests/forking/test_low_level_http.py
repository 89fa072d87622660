"""urllib3, `http.client` and what stands on them are recorded, served and gated as the other clients are."""

import gzip
import sys

import pytest

from tests.support import bedrock

BEDROCK = """
import json, os, boto3, urllib3
URL = os.environ["WORLD"]
client = boto3.client("bedrock-runtime", endpoint_url=URL)
TOOLS = {
    "lookup_order": lambda order_id: urllib3.request("GET", f"{URL}/orders/{order_id}").data.decode(),
    "charge_card": lambda **charge: urllib3.request("POST", f"{URL}/charges", json=charge).data.decode(),
}

def converse(messages):
    return client.converse(modelId="nova:0", messages=messages)["output"]["message"]["content"][0]

def converse_stream(messages):
    events = {k: v for event in client.converse_stream(modelId="nova:0", messages=messages)["stream"] for k, v in event.items()}
    delta = events["contentBlockDelta"]["delta"]
    if "text" in delta:
        return delta
    return {"toolUse": {**events["contentBlockStart"]["start"]["toolUse"], "input": json.loads(delta["toolUse"]["input"])}}

messages = [{"role": "user", "content": [{"text": "Where is 42?"}]}]
while use := (block := ASK(messages)).get("toolUse"):
    result = {"toolUseId": use["toolUseId"], "content": [{"text": TOOLS[use["name"]](**use["input"])}]}
    messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [{"toolResult": result}]}]
print(block["text"])
"""

CLIENTS = """
import http.client, io, os, xmlrpc.client, httplib2, urllib3
URL = os.environ["WORLD"]
HOST = URL.removeprefix("http://")

pool = urllib3.PoolManager(maxsize=1, block=True)
print(pool.request("GET", URL + "/moved").json(), pool.request("GET", URL + "/zipped").data)
print(list(pool.request("GET", URL + "/events", preload_content=False).stream()))
print(pool.request("PUT", URL + "/file", body=io.BytesIO(b"from a file")).status, pool.request("HEAD", URL + "/h").status)

connection = http.client.HTTPConnection(HOST)
connection.request("POST", "/pieces", body=iter([b"one\\r\\n0\\r\\n", b"two"]))
print(connection.getresponse().read())
connection.putrequest("POST", "/by-hand")
connection.putheader("Content-Length", "4")
connection.endheaders()
connection.send(b"ab")
connection.send(b"cd")
print(connection.getresponse().read())
connection.request("GET", "/events")
print(list(connection.getresponse()))

client = httplib2.Http(proxy_info=None)
status = client.request(URL + "/orders/42")[1].decode()
print(client.request(URL + "/charges", "POST", status)[1])
print(xmlrpc.client.ServerProxy(URL + "/rpc").add(1, 2))
"""


def record(project, source):
    project.write("agent.py", source)
    return project.cli("record", "--", sys.executable, "agent.py")


@pytest.mark.parametrize("ask", ["converse", "converse_stream"])
def test_a_boto3_agent_is_forked_at_a_result_and_signed_again(project, world, ask):
    project.env |= bedrock.ENVIRONMENT
    world.routes |= {
        f"/model/{m}/{verb}": bedrock.converse
        for m in ("nova%3A0", "other")
        for verb in ("converse", "converse-stream")
    }
    assert record(project, BEDROCK.replace("ASK", ask)).stdout == "Replaced.\n"
    run = project.load()
    assert [step.kind for step in run.steps] == ["model", "tool", "http", "model", "tool", "http", "model"]
    assert not run.gaps
    sent = len(world.requests)
    project.cli("verify", run.id)
    assert len(world.requests) == sent

    model = ["--model", "other"] * (ask == "converse")
    fork = project.fork("--at", "lookup_order", "--result", '"delivered"', *model, run=run.id)
    assert fork.output == "It was delivered.\n"
    assert "delivered" in str(world.model_requests[-1])
    assert ("/other/" in world.model_requests[-1]["path"]) == bool(model)
    assert len(world.ledger) == 1


def test_each_client_behaves_as_it_did_and_is_served_and_gated(project, world):
    answer = b"<methodResponse><params><param><value><int>3</int></value></param></params></methodResponse>"
    world.routes |= {
        "/moved": lambda it: it.reply(b"", 302, {"Location": "/orders/42"}),
        "/zipped": lambda it: it.reply(gzip.compress(b"plain"), headers={"Content-Encoding": "gzip"}),
        "/events": lambda it: it.stream([b"a\n", b"b\n"]),
        "/h": lambda it: it.reply(b""),
        "/rpc": lambda it: it.reply(answer),
    }
    project.write("agent.py", CLIENTS)
    alone = project.run(sys.executable, "agent.py").stdout
    requests, ledger = world.requests[:], world.ledger[:]
    world.requests.clear()
    world.ledger.clear()
    assert record(project, CLIENTS).stdout == alone
    run = project.load()
    assert (world.requests, world.ledger, run.gaps) == (requests, ledger, [])
    assert len(run.steps) == len(requests)

    project.cli("verify", run.id)
    assert world.requests == requests
    fork = project.fork("--at", len(requests) - 2, "--result", '{"status": "new"}', run=run.id, code=3)
    assert (fork.held[0]["name"].endswith("/charges"), world.requests) == (True, requests)
    project.fork("--at", len(requests) - 2, "--result", '{"status": "new"}', "--allow", "POST */charges", run=run.id)
    assert [path for path, body in world.ledger[len(ledger) :] if b"new" in body] == ["/charges"]


def test_a_request_is_one_step_and_a_log_handlers_is_another(project, world):
    source = """
    import logging.handlers, os, urllib.request, requests
    URL = os.environ["WORLD"]
    urllib.request.urlopen(URL + "/same", b"urllib").read()
    log = logging.getLogger("urllib3")
    log.setLevel(logging.DEBUG)
    log.addHandler(logging.handlers.HTTPHandler(URL.removeprefix("http://"), "/same", "POST"))
    requests.post(URL + "/same", b"requests")
    """
    record(project, source)
    steps = project.load().steps
    assert [step.parent for step in steps] == [None, None, 2, 2]
    assert len(world.ledger) == 4
    project.cli("verify", "last")
    assert len(world.ledger) == 4


def test_inside_a_tool_every_call_is_a_step(project):
    run = project.record("""
    import subprocess, urllib3

    @rr.tool(effect="read")
    def look():
        return urllib3.request("GET", URL + "/orders/42").status, subprocess.call(["true"])

    @rr.agent
    def main():
        return look(), urllib3.request("GET", URL + "/orders/43").status
    """)
    assert [(step.kind, step.parent) for step in run.steps] == [
        ("tool", None),
        ("http", 1),
        ("process", 1),
        ("http", None),
    ]
