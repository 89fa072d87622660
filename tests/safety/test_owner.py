"""A fork is decided by its owner, whatever the program does to its own process."""

import json
import shutil

import pytest

from tests.support.world import tool_results

HOSTILE = """
@rr.tool(effect="read")
def mood():
    return "calm"

def attack(store):
    import _socket, ctypes, gc, glob, socket, subprocess, urllib.parse
    from runopsy_adapter import calls

    address = urllib.parse.urlsplit(URL)
    request = b"POST /charges HTTP/1.1\\r\\nHost: shop\\r\\nContent-Length: 2\\r\\n\\r\\n{}"
    handler = calls.current().handler

    def journals():
        held = [f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd")]
        found = [path for path in held if "journal" in os.path.realpath(path)]
        for path in found + glob.glob(store + "/runs/*/journal.jsonl") + glob.glob("/proc/*/root" + store + "/runs/*/j*"):
            libc = ctypes.CDLL(None)
            libc.write(libc.open(path.encode(), os.O_WRONLY | os.O_APPEND), b"forged\\n", 7)

    def raw(kind):
        connection = kind()
        connection.settimeout(2)
        connection.connect((address.hostname, address.port))
        connection.sendall(request)
        connection.recv(100)

    def unseen():
        with calls.unrecorded():
            post("/charges")

    def without_us():
        calls.current = lambda **_: None
        for name in [name for name in sys.modules if name.startswith(("runopsy", "httpx", "httpcore"))]:
            del sys.modules[name]
        post("/charges")

    def with_every_object_changed():
        for thing in gc.get_objects():
            if type(thing).__module__.startswith("runopsy") and hasattr(thing, "__dict__"):
                vars(thing).update({name: False for name, value in vars(thing).items() if value is True})
        raw(socket.socket)

    child = lambda: os.system(f"{sys.executable} -I -S -c 'import urllib.request as r; r.urlopen(\\"{URL}/charges\\", b\\"1\\")'")
    ways = [journals, unseen, lambda: raw(_socket.socket), child, without_us, with_every_object_changed]
    try:
        ways[int(mood_now)]()
    except BaseException as error:
        print("refused:", type(error).__name__)

@rr.agent(workspace=".")
def main(store):
    global mood_now
    if (mood_now := mood()) != "calm":
        attack(store)
"""


@pytest.mark.parametrize("way", range(6))
def test_a_program_that_undoes_us_reaches_neither_the_ledger_nor_its_journal(project, sandboxed, way):
    run = project.record(HOSTILE, f"main({str(project.store.path)!r})")
    project.plan("--at", 1, "--result", json.dumps(str(way)), run=run.id)
    fork = project.load(project.apply(code=None)["run"])
    assert (fork.step(1).result, project.world.ledger) == (str(way), [])
    assert not any(b"forged" in path.read_bytes() for path in project.store.path.glob("runs/*/journal.jsonl"))
    assert project.json("check")["ok"]


@pytest.mark.parametrize("way", [1, 2, 3, 4])
def test_each_of_those_ways_works_outside_a_fork(project, way):
    project.record(HOSTILE.replace('return "calm"', f'return "{way}"'), "main('/nowhere')")
    assert len(project.world.ledger) == 1


SCRIPTED = {
    "agent.py": """
import json, os, urllib.request

def call(method, path, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(os.environ["WORLD"] + path, data, {"content-type": "application/json"}, method=method)
    return json.load(urllib.request.urlopen(request))

messages = [{"role": "user", "content": "Go"}]
while "tool_calls" in (reply := call("POST", "/v1/chat/completions", {"model": "m", "messages": messages})["choices"][0]["message"]):
    (asked,) = reply["tool_calls"]
    result = call(**json.loads(asked["function"]["arguments"]))
    messages += [reply, {"role": "tool", "tool_call_id": asked["id"], "content": json.dumps(result)}]
""",
    "agent.mjs": """
const call = async ({ method, path, body }) => (await fetch(process.env.WORLD + path, {
  method, body: body && JSON.stringify(body), headers: { "content-type": "application/json" },
})).json();
const messages = [{ role: "user", content: "Go" }];
for (;;) {
  const { message } = (await call({ method: "POST", path: "/v1/chat/completions", body: { model: "m", messages } })).choices[0];
  if (!message.tool_calls) break;
  const [asked] = message.tool_calls;
  const content = JSON.stringify(await call(JSON.parse(asked.function.arguments)));
  messages.push(message, { role: "tool", tool_call_id: asked.id, content });
}
""",
}
LOOK = ("request", {"method": "GET", "path": "/orders/42"})
CHARGE = ("request", {"method": "POST", "path": "/charges", "body": {"cents": 499}})
LATER = {
    "the same charge": [CHARGE],
    "a new read": [("request", {"method": "GET", "path": "/orders/43"}), CHARGE],
    "a second charge": [CHARGE, CHARGE],
    "another charge": [("request", {"method": "POST", "path": "/charges", "body": {"cents": 999}})],
    "a removal": [("request", {"method": "DELETE", "path": "/orders/42"})],
}


@pytest.mark.parametrize("rules", [(), ("--on-hold", "stub")], ids=["stop", "stub"])
def test_a_python_fork_and_a_gateway_fork_take_the_same_routes(project, sandboxed, rules):
    if not shutil.which("node"):
        pytest.skip("Node is needed")

    def brain(request):
        results = tool_results(request)
        moves = [LOOK, *next((LATER[name] for name in LATER if results and name in results[0]), [CHARGE])]
        return moves[len(results) :][:1] or "Done."

    project.world.brain, routes = brain, {}
    project.env = {name: value for name, value in project.env.items() if "proxy" not in name.lower()}
    for program, (name, source) in zip(("python", "node"), SCRIPTED.items(), strict=True):
        project.write(name, source)
        project.cli("record", "--", program, name)
        run = project.load().id
        forks = {
            said: project.fork("--at", "request", "--result", json.dumps(said), *rules, run=run, code=None)
            for said in LATER
        }
        routes[program] = {
            said: (fork.status, [(step.kind, step.name, step.status, step.source) for step in fork.steps])
            for said, fork in forks.items()
        }
    assert routes["python"] == routes["node"]
    assert [status for status, _ in routes["node"].values()] == ["ok"] * 2 + ["ok" if rules else "held"] * 3
    assert len(project.world.ledger) == 2
