"""Makes a release's `conversation.tar.gz`: a thread, its forks and plans, a replay, and a run with many kinds of state.

    python -m tests.releases.make_conversation_samples tests/releases/VERSION/conversation.tar.gz

See `make_samples.py`. That installation needs the packages openai and redis, and redis-server must be on the PATH.
"""

import shutil
import subprocess
import sys
import time

from tests.releases.make_samples import HOME, newest, put_away, run, runopsy
from tests.support.world import World, tool_results

QUESTION = "Was the order found?"
GUARD = ("--isolation", "guard")

CHAT = """\
import json, sys, urllib.request
import runopsy_replay as rr

def ask(messages):
    body = json.dumps({{"model": "gpt-4o", "messages": messages, "tools": [{{}}]}}).encode()
    request = urllib.request.Request("{url}/v1/chat/completions", body, {{"content-type": "application/json"}})
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]

def lookup_order(order_id):
    return {{"status": "lost", "cents": 499}}

@rr.tool(effect="external")
def refund(cents):
    return "refunded"

@rr.agent
def chat(text):
    rr.tag(thread="t1")
    messages = [{{"role": "system", "content": "Be brief."}}, {{"role": "user", "content": text}}]
    reply = ask(messages)
    order = lookup_order("42")
    refund(order["cents"])
    messages += [reply, {{"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": json.dumps(order)}}]
    return ask(messages)["content"]

if __name__ == "__main__":
    print(chat(sys.argv[1]))
"""

CART = """\
import pathlib, redis, sqlite3
import runopsy_replay as rr

class Cart:
    def __init__(self):
        self.items = []

    @rr.tool(effect="write")
    def add(self, item):
        self.items.append(item)
        return len(self.items)

visits = pathlib.Path.home() / ".visits"
visits.write_text(visits.read_text() + "x")
price = redis.Redis(unix_socket_path="../redis.sock").incrby("price", 499)
(doubled,) = sqlite3.connect("../prices.db").execute("SELECT ? * 2", [price]).fetchone()
print(Cart().add("lamp"), doubled, visits.read_text())
"""

KEEP_IN_THE_STORE = """\
import sys
import runopsy_replay as rr
from runopsy_replay.jobs import shelf

plan = rr.experiment(sys.argv[1], 2, rr.Result(merge={"status": "found"}), samples=1, isolation="guard")
store = rr.load(sys.argv[1]).store
shelf.keep_report(store, rr.execute(shelf.keep_plan(store, plan).approve(), jobs=1))
print(plan.id)
"""


def brain(request):
    if "tools" not in request:
        return "YES, it was."
    return "Done." if tool_results(request) else [("lookup_order", {"order_id": "42"})]


def fork(run_id, *change, codes=(0,)):
    runopsy("plan", run_id, *change, *GUARD, "-o", "../used.json")
    return runopsy("apply", "../used.json", "--yes", codes=codes)["run"]


def make_thread(url):
    (HOME / "shop/agent.py").write_text(CHAT.format(url=url))
    (HOME / "shop/runopsy.toml").write_text('[tools]\nfunctions = ["agent:lookup_order"]\n')
    (HOME / "shop/.env.runopsy").write_text(f"OPENAI_API_KEY=none\nOPENAI_BASE_URL={url}/v1\n")
    run("python", "agent.py", "Where is 42?")
    made = {"turn": (turn := newest())}
    run("python", "agent.py", "And now?")
    edits = (
        "--at",
        "1",
        "--message",
        "Is 42 lost?",
        "--system-append",
        "Be kind.",
        "--system-replace",
        "brief",
        "full",
    )
    made["edited fork"] = fork(turn, *edits)
    made["followed fork"] = fork(turn, "--at", "2", "--merge", '{"status": "found"}', "--follow-thread")
    made["held fork"] = fork(turn, "--at", "2", "--merge", '{"cents": 500}', codes=(3,))
    runopsy("plan", turn, *edits, "--follow-thread", "--allow", "refund", *GUARD, "-o", "../plan.json")
    models = ("--model", "gpt-4o-mini", "--model", "gpt-4.1", "--samples", "2", "--max-cost", "1")
    runopsy("plan", turn, "--at", "1", *models, "--judge", QUESTION, *GUARD, "-o", "../models.json")
    runopsy("judge", QUESTION, "--run", turn)
    made["kept plan"] = run("python", "-c", KEEP_IN_THE_STORE, turn).split()[-1]
    runopsy("dataset", "add", "turns", turn)
    made["replay"] = runopsy("replay", "--dataset", "turns", "--check", "true", *GUARD)["id"]
    return made


def make_cart():
    (HOME / "cart").mkdir()
    (HOME / "cart/cart.py").write_text(CART)
    (HOME / ".visits").write_text("")
    command = ["redis-server", "--port", "0", "--unixsocket", "redis.sock", "--save", ""]
    with subprocess.Popen(command, cwd=HOME, stdout=subprocess.DEVNULL) as server:
        try:
            while not (HOME / "redis.sock").exists():
                time.sleep(0.05)
            return {"cart": runopsy("record", "--", "sh", "-c", "python cart.py", folder="cart")["run"]}
        finally:
            server.terminate()


def main(output):
    shutil.rmtree(HOME, ignore_errors=True)
    (HOME / "shop").mkdir(parents=True)
    world = World()
    world.brain = brain
    made = make_thread(world.url) | make_cart()
    runopsy("scenario", "run", "sales-report", "--agent", "echo {}", "--yes", codes=(0, 1))
    put_away(made, output)


if __name__ == "__main__":
    main(sys.argv[1])
