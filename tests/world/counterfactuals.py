"""A fork, beside the truth: the same agent run afresh, with the change, in a fresh copy of a world that has state."""

import collections
import contextlib
import json
import os
import socket
import sqlite3
import subprocess
import sys
import time
from typing import NamedTuple
from urllib.parse import urlsplit

import redis

import runopsy_replay as rr
from tests.support.world import World

PYTHON = """\
import json, os, sqlite3, sys, urllib.request

copy, script, *change = map(json.loads, sys.argv[1:])
database = sqlite3.connect(os.environ["DATABASE"], isolation_level=None)
if any(store == "redis" for _, store, *_ in script):
    import redis
    cache = redis.Redis.from_url(os.environ["CACHE"])

def call(verb, store, key, value):
    if store == "http":
        path = f"/{verb}?key={key}" + ("" if verb == "get" else f"&value={value}")
        return json.load(urllib.request.urlopen(os.environ["SHOP"] + path, None if verb == "get" else b""))
    if store == "redis":
        return int(cache.get(key) or 0) if verb == "get" else (cache.set if verb == "set" else cache.incrby)(key, value)
    if verb == "get":
        return database.execute("select coalesce(sum(value), 0) from stock where key = ?", [key]).fetchone()[0]
    new = "excluded.value" if verb == "set" else "value + excluded.value"
    database.execute(f"insert into stock values (?, ?) on conflict (key) do update set value = {new}", [key, value])

last, calls = 0, []
for verb, store, key, value, parity in script:
    if parity in (None, last % 2):
        asked, is_changed = [verb, store, f"{copy}-{key}", last if value is None else value], change and change[0] == len(calls)
        try:
            if is_changed and change[1] is None:
                raise TimeoutError
            found = change[1] if is_changed and verb == "get" else call(*asked)
        except TimeoutError:
            found = last = 1
        last = found if verb == "get" else last
        calls.append([verb, store, key, last if verb == "get" else asked[3]])
print(json.dumps(calls))
"""
NODE = """\
const [copy, script, ...change] = process.argv.slice(2).map((word) => JSON.parse(word));
let last = 0;
const calls = [];
for (const [verb, store, key, given, parity] of script) {
  if (parity !== null && parity !== last % 2) continue;
  const value = given ?? last, path = `/${verb}?key=${copy}-${key}` + (verb === "get" ? "" : `&value=${value}`);
  const ask = async () => (await fetch(process.env.SHOP + path, { method: verb === "get" ? "GET" : "POST" })).json();
  const found = change[0] === calls.length && verb === "get" ? change[1] : await ask();
  if (verb === "get") last = found;
  calls.push([verb, store, key, verb === "get" ? last : value]);
}
console.log(JSON.stringify(calls));
"""


class Case(NamedTuple):
    gateway: bool
    script: list
    """Each call: its verb, store and key, its value or None for the latest read, and the parity that it needs of that."""
    place: float
    """Where among the calls the change is made."""
    value: int | None
    """What the changed call gives; None for an error."""


def any_case(dice):
    gateway = dice.random() < 0.3
    stores = ["http"] if gateway else dice.sample(["http", "sql", "redis"], dice.randint(1, 2))

    def any_call(parities):
        verb = dice.choice(["get", "get", "get", "add", "set"])
        return [verb, dice.choice(stores), dice.randrange(2), dice.choice([1, 2, 3, None]), dice.choice(parities)]

    script = [any_call([None]), *(any_call([None, None, 0, 1]) for _ in range(dice.randint(3, 9)))]
    return Case(gateway, script, dice.random() * 0.6, dice.choice([0, 1, 2, 3] + [None] * (not gateway)))


@contextlib.contextmanager
def stateful_world(folder):
    """The variables that name an HTTP shop, a database outside the workspace, and a Redis."""
    shop, stock = World(), collections.Counter()

    def answer(handler):
        url = urlsplit(handler.path)
        query = dict(pair.split("=") for pair in url.query.split("&"))
        if url.path != "/get":
            shop.ledger.append(handler.path)
            stock[query["key"]] = int(query["value"]) + stock[query["key"]] * (url.path == "/add")
        handler.reply(stock[query["key"]] if url.path == "/get" else {})

    shop.routes = dict.fromkeys(("/get", "/add", "/set"), answer)
    with contextlib.closing(sqlite3.connect(folder / "stock.db")) as database:
        database.execute("create table stock (key primary key, value)")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", str(folder)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as cache:
        try:
            while subprocess.run(["redis-cli", "-p", str(port), "ping"], capture_output=True).returncode:
                time.sleep(0.02)
            yield {"SHOP": shop.url, "DATABASE": str(folder / "stock.db"), "CACHE": f"redis://127.0.0.1:{port}"}
        finally:
            cache.kill()
            shop.stop()


def _state():
    """All that the database and Redis hold."""
    cache = redis.Redis.from_url(os.environ["CACHE"])
    with contextlib.closing(sqlite3.connect(os.environ["DATABASE"])) as database:
        return database.execute("select * from stock").fetchall(), sorted(
            (key, cache.get(key)) for key in cache.scan_iter()
        )


def _points(calls, failed=None):
    """Each call, with the effects that came before it."""
    effects, points = [], set()
    for number, (verb, store, key, value) in enumerate(calls):
        points.add((verb, store, key, None if verb == "get" else value, tuple(effects)))
        if verb != "get" and number != failed:
            effects.append((verb, store, key, value))
    return points


def outcome_of(case, record):
    """`true`, `held`, `confound`, `silently wrong`, or `false alarm`. `record` is given a command, in this folder."""
    name, source = ("agent.mjs", NODE) if case.gateway else ("agent.py", PYTHON)
    with open(name, "w") as file:
        file.write(source)

    def command(*change):
        words = map(json.dumps, (os.urandom(4).hex(), case.script, *change))
        return ["node" if case.gateway else sys.executable, name, *words]

    record(command())
    run = rr.load("last")
    made = json.loads(run.output)
    assert len(made) == len(run.steps)
    step = run.steps[number := int(case.place * len(made))]
    truth = json.loads(subprocess.run(command(number, case.value), capture_output=True, check=True).stdout)
    if case.value is None:
        change = rr.Error(TimeoutError())
    elif made[number][0] != "get":
        change = rr.Result(step.result)
    else:
        change = rr.Result(
            {"http": {"status": 200, "text": str(case.value)}, "sql": [[case.value]]}.get(step.kind, case.value)
        )
    before = _state()
    fork = rr.execute(rr.plan(run, step.index, change).approve(), echo=False, ask=False)
    assert _state() == before
    if fork.status == "held" or fork.confounds:
        is_as_parent = _points(truth, number if case.value is None else None) <= _points(made)
        return "false alarm" if is_as_parent else "held" if fork.status == "held" else "confound"
    return "true" if fork.status == "ok" and json.loads(fork.output) == truth else "silently wrong"
