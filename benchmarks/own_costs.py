"""Our own costs, each beside what it is held to. Run in an empty folder: `python own_costs.py JOB SIZE`."""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import orjson
import with_ours
import work

import runopsy_replay as rr


def timed(function, *args, **options):
    began = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - began


def processor_seconds():
    """Of this process and of its children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _each(function):
    return timed(lambda: [function(str(number)) for number in range(1000)]) / 1000


def tool_call(calls):
    """Seconds for each recorded call, and for appending two orjson lines, in alternating rounds."""
    look, floor = rr.tool(effect="read")(work.lookup_order), os.open("floor", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def two_lines(order_id):
        os.write(floor, orjson.dumps({"t": "call", "name": "lookup_order", "args": {"order_id": order_id}}) + b"\n")
        os.write(floor, orjson.dumps({"t": "done", "result": work.lookup_order(order_id)}) + b"\n")

    rounds = rr.agent(lambda: [(_each(look), _each(two_lines)) for _ in range(calls // 1000)])()
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def method_call(calls):
    """Seconds for each recorded call of a method, whose object is read before and after it, and of a function."""

    class Shop:
        def __init__(self):
            self.name, self.region, self.limit, self.stock = "corner shop", "north", 5, {"tea": 1, "jam": 2}

        @rr.tool(effect="read")
        def lookup_order(self, order_id):
            return work.lookup_order(order_id)

    tools = Shop().lookup_order, rr.tool(effect="read")(work.lookup_order)
    rounds = rr.agent(lambda: [tuple(map(_each, tools)) for _ in range(calls // 1000)])()
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def _paired(ask_one, rounds=61):
    """Medians of a measurement recorded and not, taken in turn."""
    from runopsy_adapter.calls import unrecorded

    def pairs():
        for number in range(rounds):
            recorded = ask_one(number)
            with unrecorded():
                plain = ask_one(number)
            yield recorded, plain

    return [statistics.median(column) for column in zip(*rr.agent(lambda: list(pairs()))(), strict=True)]


def model_call(turn):
    ask, texts = work.asker(work.openai_client()), work.pages(2 * turn + 62)
    messages = [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]
    return _paired(lambda number: timed(ask, messages[: 2 * (turn - 30 + number)]))


def wire_tools(turn):
    """Seconds that finding a tool on the wire takes in a model call, and that the whole call takes."""
    from runopsy_adapter.recording.wire_tools import WireTools

    spent, client = [], work.openai_client()

    def counted(method):
        return lambda *args: spent.append(timed(method, *args))

    WireTools.place, WireTools.replied = counted(WireTools.place), counted(WireTools.replied)

    def talk():
        messages = [{"role": "user", "content": "Use tools."}]
        for page in work.pages(turn + 30):
            spent.clear()
            began = time.perf_counter()
            reply = client.chat.completions.create(model="m", messages=messages).choices[0].message
            yield sum(spent), time.perf_counter() - began
            messages.append(reply.model_dump(exclude_none=True))
            messages.append({"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": page})

    return [statistics.median(column) for column in zip(*rr.agent(lambda: list(talk()))()[-61:], strict=True)]


def first_token(_):
    ask = work.asker(work.openai_client())
    return _paired(
        lambda number: ask([{"role": "user", "content": f"slowly {number}"}], stream=True) or work.first_token[-1]
    )


def store(turns):
    return work.conversation(with_ours, turns)


def plan(steps):
    """Seconds to load, plan and print a run, and one ten times as long, taken in turn; and the peak megabytes."""
    tools = [rr.tool(effect="read", name=name)(str) for name in ("get_page", "list_files", "search")]
    for store, count in (("short", steps), ("long", 10 * steps)):
        rr.agent(store=store)(lambda count: [tools[number % 3](number) for number in range(count)] and None)(count)

    def once(store):
        return timed(lambda: str(rr.plan(rr.load("last", store=store), at=1)))

    once("short")  # Imports are no part of it, as they are not for the peer.
    rounds = [(statistics.mean(once("short") for _ in range(10)), once("long")) for _ in range(5)]
    return *map(statistics.median, zip(*rounds, strict=True)), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def checkpoint(files):
    """Seconds for a step that changes one file, checkpoint and all, and for git; then the processor seconds of each."""
    for number in range(files):
        path = Path(f"tree/{number // 100}/{number}.txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"file {number}\n" * 20)
    git = "git --git-dir ../git --work-tree . add -A && git --git-dir ../git write-tree"
    options = {"shell": True, "cwd": "tree", "check": True, "stdout": subprocess.DEVNULL}
    subprocess.run(f"git init -q --bare ../git && sleep 1 && {git}", **options)
    edit = rr.tool(effect="write", name="edit")(lambda number: Path("tree/0/0.txt").write_text(str(number)))

    def rounds():
        from runopsy_adapter.calls import unrecorded

        for number in range(15):
            before = processor_seconds()
            ours = timed(edit, number)
            between = processor_seconds()
            with unrecorded():
                theirs = timed(subprocess.run, git, **options)
            yield ours, theirs, between - before, processor_seconds() - between

    return [
        statistics.median(column) for column in zip(*rr.agent(workspace="tree")(lambda: list(rounds()))(), strict=True)
    ]


AGENT = """
import os, sys, time, openai
import runopsy_replay as rr

@rr.tool(effect="read")
def look(number):
    if number < 0:
        print("reached", time.monotonic(), flush=True)
    return number

@rr.agent(workspace=".")
def agent(steps):
    return [look(number) for number in (*range(steps), -1)]

if __name__ == "__main__":
    (agent if int(sys.argv[1]) else agent.__wrapped__)(int(sys.argv[1]))
"""


def fork(steps):
    """Seconds from `runopsy apply` to the first live call, and from the agent's own start to its first call."""

    def until_reached(*words):
        began = time.monotonic()
        printed = subprocess.run([sys.executable, *words], capture_output=True, text=True, check=True).stdout
        return float(printed.partition("reached")[2].split()[0]) - began

    Path("agent.py").write_text(AGENT)
    until_reached("agent.py", str(steps))
    run, rounds = rr.load("last"), []
    for _ in range(5):
        Path(".runopsy/plan.json").write_text(rr.plan(run, at=steps + 1).model_dump_json())
        rounds.append(
            (
                until_reached("-m", "runopsy_replay", "apply", ".runopsy/plan.json", "--yes"),
                until_reached("agent.py", "0"),
            )
        )
    return [min(column) for column in zip(*rounds, strict=True)]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](int(sys.argv[2]))))
