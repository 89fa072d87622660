"""A model's reply as it streams through the gateway, as server-sent events or over a WebSocket."""

import json
import os
import signal
import subprocess
import sys
import threading

import pytest
from websockets.sync.server import serve

from tests.support.world import PROTOCOLS, shop_brain

AGENT = """
import { execSync } from "node:child_process";

const socket = new WebSocket(`${process.env.SOCKET}/v1/responses`);
const ask = more => socket.send(JSON.stringify({ type: "response.create", model: "gpt", store: false, ...more }));
socket.onopen = () => ask({ input: [{ role: "user", content: "Where is 42?" }] });
socket.onmessage = async ({ data }) => {
  const { type, response } = JSON.parse(data);
  if (type !== "response.completed") return;
  const [item] = response.output;
  if (item.type === "message") return console.log(item.content[0].text), socket.close();
  const output = item.name === "lookup_order" ? "lost" : execSync("curl -s -d 499 $WORLD/charges").toString();
  ask({ previous_response_id: response.id, input: [{ type: "function_call_output", call_id: item.call_id, output }] });
};
"""


@pytest.fixture
def provider(outsider):
    """It remembers a response only on the connection that asked for it, as OpenAI does without `store`."""
    asked = []

    def talk(connection):
        kept = {None: []}
        for message in connection:
            asked.append(request := json.loads(message))
            request["input"] = kept[request.get("previous_response_id")] + request["input"]
            for event in PROTOCOLS["/responses"](shop_brain(request), {**request, "stream": True}, len(asked)):
                connection.send(data := event.decode().partition("data: ")[2].strip())
            response = json.loads(data)["response"]
            kept[response["id"]] = request["input"] + response["output"]

    with serve(talk, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        outsider.env["SOCKET"] = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
        yield asked


def test_responses_over_a_websocket_are_steps_that_verify_and_fork(outsider, world, provider):
    outsider.write("agent.mjs", AGENT)
    assert outsider.cli("record", "--", "node", "--experimental-websocket", "agent.mjs").stdout == "Replaced.\n"
    run = outsider.load()
    assert ([step.kind for step in run.steps], run.gaps) == (["model", "tool", "model", "tool", "http", "model"], [])
    assert (outsider.json("verify", run.id)["status"], len(provider)) == ("ok", 3)
    fork = outsider.fork("--at", "lookup_order", "--result", '"delivered"', run=run.id)
    assert (fork.output, len(provider)) == ("It was delivered.\n", 4)
    assert [item.get("output") for item in provider[-1]["input"]] == [None, None, "delivered"]
    assert outsider.fork("--at", "gpt#2", "--model", "other", run=run.id).output == "Replaced.\n"
    assert ([request["model"] for request in provider[4:]], len(world.ledger)) == (["other", "other"], 1)


def test_openais_own_sdk_verifies_over_a_websocket(outsider, provider):
    outsider.env["OPENAI_BASE_URL"] = outsider.env["SOCKET"].replace("ws", "http") + "/v1"
    source = """
        import openai

        with openai.OpenAI().responses.connect() as connection:
            connection.response.create(model="gpt", input=[{"role": "user", "content": "Where is 42?"}])
            print(next(it for it in connection if it.type == "response.completed").response.output[0].name)
    """
    outsider.write("agent.py", source)
    assert outsider.cli("record", "--gateway", "--", "python", "agent.py").stdout == "lookup_order\n"
    assert [(step.kind, step.status) for step in outsider.load().steps] == [("model", "ok")]
    assert (outsider.json("verify", "last")["status"], len(provider)) == ("ok", 1)


@pytest.mark.parametrize(
    ("path", "last"),
    [("/v1/chat/completions", "DONE"), ("/v1/messages", "message_stop"), ("/v1/responses", "completed")],
)
def test_a_reply_is_written_down_before_the_program_has_its_last_event(outsider, world, path, last):
    request = {
        "model": "m",
        "stream": True,
        "max_tokens": 9,
        "input": "Hi",
        "messages": [{"role": "user", "content": "Hi"}],
    }
    speak, released = PROTOCOLS[path if "messages" in path else path[3:]], threading.Event()

    def lingering():
        yield from speak("Hello", request, 1)
        released.wait(30)

    world.routes[path] = lambda handler: handler.stream(lingering())
    argv = [sys.executable, "-m", "runopsy_replay", "record", "--", "curl", "-sN", "--json", json.dumps(request)]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([*argv, world.url + path], cwd=outsider.folder, env=outsider.env, **options) as process:
        assert any(line.startswith("data") and last in line[:40] for line in process.stdout)
        os.killpg(process.pid, signal.SIGKILL)
    released.set()
    assert [(step.kind, step.status) for step in outsider.load().steps] == [("model", "ok")]
