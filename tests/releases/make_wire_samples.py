"""Makes a release's `wire.tar.gz`, with wire tools, a process step and a gateway run. See `make_samples.py`.

python -m tests.releases.make_wire_samples tests/releases/VERSION/wire.tar.gz
"""

import shutil
import sys

from tests.releases.make_samples import HOME, put_away, runopsy
from tests.support.world import World

AGENT = """\
#!/usr/bin/env python3
import json, pathlib, subprocess, urllib.request

def post(path, **body):
    request = urllib.request.Request("{url}" + path, json.dumps(body).encode(), {{"content-type": "application/json"}})
    return json.load(urllib.request.urlopen(request))

def lookup_order(order_id):
    return subprocess.run(["echo", "lost"], capture_output=True, text=True).stdout

def charge_card(**charge):
    return json.dumps(post("/charges", **charge))

settings = pathlib.Path.home() / ".claude/settings.json"
messages = [{{"role": "user", "content": settings.read_text()}}]
while "tool_calls" in (reply := post("/v1/chat/completions", model="m", messages=messages, tools=[{{}}])["choices"][0]["message"]):
    (call,) = reply["tool_calls"]
    result = globals()[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
    messages += [reply, {{"role": "tool", "tool_call_id": call["id"], "content": result}}]
print(reply["content"])
"""


def main(output):
    shutil.rmtree(HOME, ignore_errors=True)
    for name, text in {
        ".claude/settings.json": '{"theme": "dark"}',
        "shop/agent.py": AGENT.format(url=World().url),
        "shop/claude": "#!/bin/sh\nexec python agent.py",  # Its name has its state kept.
    }.items():
        (HOME / name).parent.mkdir(parents=True, exist_ok=True)
        (HOME / name).write_text(text)
        (HOME / name).chmod(0o755)
    made = {"wire": runopsy("record", "--", "python", "agent.py")["run"]}
    made["gateway"] = runopsy("record", "--", "./claude", "-p")["run"]
    put_away(made, output)


if __name__ == "__main__":
    main(sys.argv[1])
