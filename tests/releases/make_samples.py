"""Makes a release's `replayable.tar.gz`. Run it once, with the Python of an installation of that release:

    python tests/releases/make_samples.py tests/releases/VERSION/replayable.tar.gz

Runs name their folders by absolute path, so the samples are made in `HOME` and are replayed there.
"""

import http.server
import json
import os
import shutil
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

HOME = Path("/tmp/runopsy-release-samples")
DELIVERED = ("--at", "2", "--result", '{"status": "delivered"}')

AGENT = """\
import json, random, sys, time, urllib.request, uuid
from pathlib import Path
import runopsy_replay as rr

def post(path, **body):
    request = urllib.request.Request("{url}" + path, json.dumps(body).encode(), {{"content-type": "application/json"}})
    return json.load(urllib.request.urlopen(request))

@rr.tool(effect="read")
def lookup_order(order_id):
    return {{"status": "lost"}}

@rr.tool(effect="write")
def write_note(text):
    Path("note.txt").write_text(text)

@rr.tool(effect="external")
def charge_card(order_id, cents, reference):
    return post("/charges", order_id=order_id, cents=cents, reference=reference)

def support(order_id):
    reference = f"{{uuid.uuid4()}} {{time.time()}} {{random.random()}}"
    post("/v1/chat/completions", model="scripted", messages=[{{"role": "user", "content": "Where is " + order_id}}])
    status = lookup_order(order_id)["status"]
    write_note(status)
    if status == "lost":
        charge_card(order_id, 499, reference)
        if order_id == "13":
            raise ValueError("charged for a lost order")
    return status

recorded = rr.agent(workspace=".")(support)

if __name__ == "__main__":
    print(recorded(sys.argv[1]))
"""


class Shop(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        said = {"choices": [{"message": {"role": "assistant", "content": "I will look."}}]}
        body = json.dumps(said if "chat" in self.path else {"receipt": 1}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def run(*argv, folder="shop", codes=(0,)):
    path = f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"
    env = {"PATH": path, "HOME": str(HOME), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(argv, cwd=HOME / folder, env=env, capture_output=True, text=True)
    assert done.returncode in codes, done.stdout + done.stderr
    return done.stdout


def runopsy(*words, **options):
    return json.loads(run("runopsy", "--json", *words, **options))


def newest(folder="shop"):
    return runopsy("runs", "--all", folder=folder)[0]["id"]


def make_shop(url):
    (HOME / "shop").mkdir(parents=True)
    (HOME / "shop/agent.py").write_text(AGENT.format(url=url))
    made = {"command": runopsy("record", "--", "python", "agent.py", "42")["run"]}
    run("python", "agent.py", "42")
    made["agent"] = newest()
    run("python", "agent.py", "13", codes=(1,))
    made["failed"] = newest()
    guard = ("--isolation", "guard")
    made["plan stages"] = runopsy("plan", made["agent"], *DELIVERED, *guard, "-o", "../used.json")["stages_run"]
    made["fork"] = runopsy("apply", "../used.json", "--yes")["run"]
    made["apply stages"] = next(row["id"] for row in runopsy("runs", "--all") if row["kind"] == "stages")
    runopsy("plan", made["failed"], *DELIVERED, *guard, "--samples", "4", "-o", "../used.json")
    made["experiment stages"] = runopsy("apply", "../used.json", "--yes")["stages_run"]
    made["blame stages"] = runopsy("blame", made["failed"], *guard, "--max-forks", "4", "--yes")["stages_run"]
    runopsy("plan", made["command"], *DELIVERED, *guard, "-o", "../plan.json")
    runopsy("plan", made["failed"], *DELIVERED, *guard, "--samples", "5", "-o", "../experiment.json")
    runopsy("pack", made["failed"], "--expires", "never", "-o", "../failure.repro")
    runopsy("dataset", "add", "orders", made["agent"], made["command"])
    return made


def make_fix():
    (HOME / "bug").mkdir()
    git = ("git", "-c", "user.name=Sample", "-c", "user.email=sample@example.com")
    run(*git, "init", "-q", "--template=", "-b", "main", folder="bug")
    for price in ("499", "0499", "500", "0500"):
        (HOME / "bug/price.txt").write_text(price)
        run(*git, "add", ".", folder="bug")
        run(*git, "commit", "-qm", f"Charge {price}", folder="bug")
    words = ("the price is wrong", "--repro-cmd", "grep -q 499 price.txt", "--until", "bisect", "--yes")
    found = runopsy("fix", *words, folder="bug")
    return {"fix stages": newest("bug"), "first bad commit": found["first_bad_commit"]}


def put_away(made, output):
    (HOME / "samples.json").write_text(json.dumps(made, indent=2))
    with tarfile.open(output, "w:gz") as archive:
        archive.add(HOME, ".")
    shutil.rmtree(HOME)


def main(output):
    shutil.rmtree(HOME, ignore_errors=True)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Shop)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    made = make_shop(f"http://127.0.0.1:{server.server_port}") | make_fix()
    put_away(made, output)


if __name__ == "__main__":
    main(sys.argv[1])
