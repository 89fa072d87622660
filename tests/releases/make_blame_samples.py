"""Makes a release's `blame.tar.gz`: each way of blaming, and a bundle of a gateway run. See `make_samples.py`.

python -m tests.releases.make_blame_samples tests/releases/VERSION/blame.tar.gz

A blame's stages verify only if today's search asks for the same forks, so these samples also pin the search.
"""

import shutil
import sys

from tests.releases.make_samples import HOME, put_away, runopsy
from tests.support.world import World, shop_brain

AGENT = """\
import json, pathlib, urllib.request

def call(path, **body):
    request = urllib.request.Request("{url}" + path, json.dumps(body).encode() if body else None)
    request.add_header("content-type", "application/json")
    return json.load(urllib.request.urlopen(request))

def lookup_order(order_id):
    return call("/orders/" + order_id)

def charge_card(**charge):
    return call("/charges", **charge)

messages = [{{"role": "user", "content": "Where is 42?"}}]
while "tool_calls" in (reply := call("/v1/chat/completions", model="m", messages=messages)["choices"][0]["message"]):
    (asked,) = reply["tool_calls"]
    result = globals()[asked["function"]["name"]](**json.loads(asked["function"]["arguments"]))
    messages += [reply, {{"role": "tool", "tool_call_id": asked["id"], "content": json.dumps(result)}}]
pathlib.Path("answer.txt").write_text(reply["content"])
"""
CHECK = ("--check", "grep -q delivered answer.txt")


def main(output):
    shutil.rmtree(HOME, ignore_errors=True)
    (HOME / "shop").mkdir(parents=True)
    world = World()
    world.brain = lambda request: "Step 2." if request["model"] == "reader" else shop_brain(request)
    (HOME / "shop/agent.py").write_text(AGENT.format(url=world.url))
    (HOME / "shop/.env.runopsy").write_text(f"OPENAI_API_KEY=none\nOPENAI_BASE_URL={world.url}/v1\n")
    (HOME / "shop/.gitignore").write_text(".env.runopsy\n")

    def record(*options):
        return runopsy("record", *options, "--", "python", "agent.py")["run"]

    def blame(*options):
        report = runopsy("blame", failed, *CHECK, *options, "--yes")
        assert report["step"] == 2, report["reason"]
        return report["stages_run"]

    runopsy("pack", record("--gateway"), *CHECK, "--expires", "never", "-o", "../gateway.repro")
    failed = record()
    world.reads["/orders/42"] = {"status": "delivered"}
    good = record()
    made = {"plain": blame(), "deterministic": blame("--deterministic"), "guessed": blame("--guess", "reader")}
    world.reads["/orders/42"] = {"status": "lost"}
    put_away(made | {"borrowed": blame("--good", good)}, output)


if __name__ == "__main__":
    main(sys.argv[1])
