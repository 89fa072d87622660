"""A child process outside any tool is a step: served in the prefix, and judged as a shell command after it."""

import sys

EVERY_WAY = """
import asyncio, os, subprocess, sys
from subprocess import PIPE
sys.stdout.reconfigure(line_buffering=True)

def piped(text):
    return subprocess.Popen(["tr", "a-z", "A-Z"], stdin=PIPE, stdout=PIPE).communicate(text)

async def awaited():
    child = await asyncio.create_subprocess_shell("cat; echo $NOISE; exit 4", stdin=PIPE, stdout=PIPE)
    return await child.communicate(b"async"), child.returncode

print(subprocess.run("echo out $NOISE; echo err >&2; echo made >> made.txt; exit 3", shell=True, capture_output=True))
print(subprocess.check_output(["sh", "-c", "cat; printf '\\\\377'"], input=b"given"), open("made.txt").read())
print(os.system("echo inherited $NOISE; exit 2"), os.popen("echo popen $NOISE").read())
print(piped(b"late"), asyncio.run(awaited()), len(subprocess.check_output(["seq", "60000"])))
with open("log.txt", "a", buffering=1) as log:
    subprocess.run("echo to a file $NOISE", shell=True, stdout=log)
    for line in subprocess.Popen("echo one; echo two >&2", shell=True, stdout=PIPE, stderr=subprocess.STDOUT, text=True).stdout:
        log.write(line)
print(open("log.txt").read())
for command in (["no-such-program"], ["sleep", "20"]):
    try:
        subprocess.run(command, timeout=0.2)
    except (OSError, subprocess.TimeoutExpired) as error:
        print(type(error).__name__, getattr(error, "filename", ""))
"""

SHOP = """
import os, subprocess
def shell(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout.strip()
shell("ls -la")
status, _, cents = shell("cat order.txt").partition(" ")
shell(f"curl -s -X POST -d cents={cents} {os.environ['WORLD']}/charges")
shell(f"echo {status} > note.txt")
print(open("note.txt").read().strip())
"""


def record(project, source):
    project.write("agent.py", source)
    done = project.cli("record", "--", sys.executable, "agent.py")
    return project.load(), done


def test_every_way_to_start_a_child_is_recorded_unchanged_and_served(project, isolation):
    project.write("agent.py", EVERY_WAY)
    project.env["NOISE"] = "then"
    alone = project.run(sys.executable, "agent.py")
    files = project.files()
    for name in ("made.txt", "log.txt"):
        (project.folder / name).unlink()
    run, done = record(project, EVERY_WAY)
    assert (done.stdout, project.files(), run.gaps) == (alone.stdout, files, [])
    assert [step.kind for step in run.steps] == ["process"] * 11
    assert run.steps[0].result == {"exit_code": 3, "stdout": "out then\n", "stderr": "err\n"}

    project.env["NOISE"] = "now"
    verdict = project.json("verify", run.id, "--isolation", isolation)
    assert project.load(verdict["run"]).output == alone.stdout


def test_after_the_fork_step_a_command_is_judged(project, world, sandboxed):
    project.write("order.txt", "lost 499")
    run, _ = record(project, SHOP)
    files = project.files()
    assert [row["action"] for row in project.plan("--at", "cat", "--result", '"late 499"')["steps"]] == [
        "reuse",
        "change",
        "block",
        "confine",
    ]
    fork = project.load(project.apply()["run"])
    assert (fork.output, [step.source for step in fork.steps]) == (
        "late\n",
        ["reused", "changed", "reused", "confined"],
    )
    assert "late" in project.cli("diff", run.id, fork.id).stdout
    held = project.fork("--at", "cat", "--args", '{"command": "echo lost 999"}', run=run.id, code=3)
    assert held.held[0]["name"] == "curl"
    assert (len(world.ledger), project.files()) == (1, files)

    allowed = ("--allow", "curl", "--allow-host", world.url.removeprefix("http://"))
    project.fork("--at", "cat", "--result", '"lost 999"', *allowed, run=run.id)
    assert [body for _, body in world.ledger] == [b"cents=499", b"cents=999"]
    assert "exit 0" in project.cli("show", run.id).stdout
    assert "no exit code" in project.cli("plan", run.id, "--at", "1", "--result", '{"exit_code": "x"}', code=2).stderr


def test_input_that_comes_late_is_compared(project, world, sandboxed):
    source = """
    import os, subprocess
    cents = subprocess.check_output(["echo", "499"])
    subprocess.Popen(["curl", "-s", "-d", "@-", os.environ["WORLD"] + "/charges"], stdin=subprocess.PIPE).communicate(cents)
    """
    record(project, source)
    assert "999" in project.fork("--at", "echo", "--result", '"999"', code=3).held[0]["reason"]
    assert len(world.ledger) == 1


def test_a_live_read_goes_through_the_gateway(project, world, sandboxed):
    run, _ = record(
        project,
        "import os; os.system('touch made'); os.system('curl -s $WORLD/orders/42'.replace('$WORLD', os.environ['WORLD']))",
    )
    assert "served_processes" in project.caveats("--at", "curl")
    fork = project.load(project.apply()["run"])
    assert (fork.output, len(world.requests)) == (run.output, 2)


def test_children_that_live_beside_the_program_still_run(project, sandboxed):
    source = """
    import os, subprocess, sys, tempfile, time
    from subprocess import PIPE
    talker = subprocess.Popen(["cat"], stdin=PIPE, stdout=PIPE, bufsize=0)
    server = subprocess.Popen("echo up; while :; do test -e ask && mv ask answer; sleep 0.02; done", shell=True, stdout=PIPE)
    server.stdout.readline()
    word = subprocess.check_output(["echo", "then"])
    talker.stdin.write(word)
    open("asking", "wb").write(talker.stdout.readline())
    os.rename("asking", "ask")
    while not os.path.exists("answer"):
        time.sleep(0.01)
    server.terminate()
    server.wait()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cp", "answer", folder])
        print(open(folder + "/answer").read().strip())
    """
    run, _ = record(project, source)
    assert [step.name for step in run.steps] == ["echo", "echo"]
    assert len(run.gaps) == 3
    assert project.fork("--at", "2", "--result", '"now\\n"').output == "now\n"


def test_a_process_is_the_child_of_a_tool_seen_on_the_wire(project, world):
    source = """
    import json, os, subprocess, urllib.request
    def lookup_order():
        return subprocess.check_output("echo delivered; ls -la --full-time /proc/self", shell=True, text=True)
    def ask(*messages):
        body = json.dumps({"model": "gpt", "messages": [{"role": "user", "content": "42?"}, *messages]}).encode()
        request = urllib.request.Request(os.environ["WORLD"] + "/v1/chat/completions", body, {"content-type": "application/json"})
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]
    reply = ask()
    print(ask(reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": lookup_order()})["content"])
    """
    run, _ = record(project, source)
    assert [(step.kind, step.parent) for step in run.steps] == [
        ("model", None),
        ("tool", None),
        ("process", 2),
        ("model", None),
    ]
    project.cli("verify", run.id)
