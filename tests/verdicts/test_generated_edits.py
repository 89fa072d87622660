"""No edit that the world would notice passes for `ok` or `same`, in any language, and times and ids do not matter.

`RUNOPSY_TEST_EDITS` sets how many of a program's places are edited, one at a time.
"""

import os
import random
import re

import pytest

from tests.support import programs
from tests.support.world import tool_results

EDITS = int(os.environ.get("RUNOPSY_TEST_EDITS", "2"))
# Each <<...>> is a place for an edit, which raises its last digit.
PYTHON = """
import datetime, json, os, secrets, subprocess, time, urllib.request
import runopsy_replay as rr

def send(path, body, **headers):
    request = urllib.request.Request(os.environ["WORLD"] + path, json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request))

def fee():
    return <<3>>

@rr.tool(effect="external")
def charge(cents):
    send("/charges", {"cents": cents + fee(), "account": <<5>>})

def price():
    return f"<<42>> as of {time.perf_counter():.6f} s"

began = time.perf_counter()
messages = [{"role": "user", "content": open("prompt.md").read()}]
body = {"model": "gpt-4o", "messages": messages, "user": "<<u1>>"}
reply = send("/v1/chat/completions", body, **{"Content-Type": "application/json"})["choices"][0]["message"]
messages += [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": price()}]
send("/v1/chat/completions", body, **{"Content-Type": "application/json"})
charge(<<100>>)
send("/bookings", {"day": "<<2027-03-01>>"}, Tenant="<<t1>>")
os.environ["CENTS"] = "<<7>>"
subprocess.run('curl -s -o /dev/null -d "{\\\\"cents\\\\": $CENTS}" $WORLD/charges', shell=True)
print(datetime.datetime.now(), "pid", os.getpid(), secrets.token_hex(6), "total <<8>>", f"{time.perf_counter() - began:.6f} s")
"""
NODE = """
import {randomUUID} from "node:crypto";
import {readFileSync} from "node:fs";

const send = async (path, body, headers = {}) => {
  headers["content-type"] = "application/json";
  return (await fetch(process.env.WORLD + path, {method: "POST", headers, body: JSON.stringify(body)})).json();
};
const price = () => `<<42>> as of ${new Date().toISOString()}`;
const messages = [{role: "user", content: `${readFileSync("prompt.md")} Due <<2027-03-01>>. Now ${new Date().toISOString()}`}];
const body = {model: "gpt-4o", messages, user: "<<u1>>", metadata: {session: randomUUID()}};
const reply = (await send("/v1/chat/completions", body)).choices[0].message;
await fetch(process.env.WORLD + "/orders?page=<<1>>");
messages.push(reply, {role: "tool", tool_call_id: reply.tool_calls[0].id, content: price()});
await send("/v1/chat/completions", body);
const booking = {cents: <<100>>, at: "<<09:00:00>>", customer: "<<11111111-1111-4111-8111-111111111111>>", id: randomUUID()};
await send("/bookings", {...booking, due: new Date(Date.now() + <<1>> * 864e5)}, {tenant: "<<t1>>", "x-made": randomUUID()});
console.log(new Date(), "pid", process.pid, randomUUID(), "total <<8>>", `${performance.now().toFixed(4)} ms`);
console.log(Math.random().toString(36).slice(2), "<<2027-04-01>>");
"""
SHELL = """
id=$(cat /proc/sys/kernel/random/uuid)
curl -s -o /dev/null -H 'Content-Type: application/json' -H 'Tenant: <<t1>>' "$WORLD/bookings" \\
  -d "{\\"cents\\": <<100>>, \\"day\\": \\"<<2027-03-01>>\\", \\"id\\": \\"$id\\", \\"at\\": \\"$(date +%s)\\", \\"say\\": \\"$(cat prompt.md)\\"}"
curl -s -o /dev/null "$WORLD/orders?since=<<1700000001>>"
echo "$(date) pid $$ $id total <<8>> $(mktemp -u)"
echo "$(date +%T) <<12:30:00>>"
"""
PROGRAMS = {"python": ("agent.py", PYTHON), "node": ("agent.mjs", NODE), "bash": ("agent.sh", SHELL)}
PLACE = re.compile(r"<<(.*?)>>")


def write(project, files, edited=None):
    for name, text in files.items():

        def filled(place, name=name):
            is_edited = (name, place.start()) == edited
            return place[1][:-1] + str(int(place[1][-1]) + 1) if is_edited else place[1]

        project.write(name, PLACE.sub(filled, text))


@pytest.mark.parametrize("language", PROGRAMS)
def test_no_edit_passes_unnamed_and_no_noise_counts(project, sandboxed, language):
    programs.require_program(language)
    name, source = PROGRAMS[language]
    files = {name: source, "prompt.md": "Refund <<1>> order."}
    project.world.brain = lambda request: "Done." if tool_results(request) else [("price", {})]
    write(project, files)
    project.git("init")
    project.git("add", ".")
    project.cli("record", "--", language, name)
    run, sent = project.load().id, len(project.world.ledger)
    verdict = project.json("verify", run, code=None)
    assert (verdict["status"], verdict["divergence"], verdict["not_compared"]) == ("ok", None, [])

    project.write(name, (project.folder / name).read_text() + "\n\n")
    assert [(it["status"], it["not_compared"]) for it in project.json("replay", run)["items"]] == [("same", [])]

    places = [(file, place.start()) for file, text in files.items() for place in PLACE.finditer(text)]
    for number, place in enumerate(random.Random(27).sample(places, min(EDITS, len(places)))):
        write(project, files, place)
        found = project.json("replay", run)["items"][0] if number % 2 else project.json("verify", run, code=None)
        is_named = found["status"] == "partial" and "inside charge" in found["not_compared"][0]["what"]
        assert found["status"] in ("diverged", "changed") or is_named, (files[place[0]][place[1] :][:40], found)
    assert len(project.world.ledger) == sent
