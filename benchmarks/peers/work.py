"""The work that every recorder is given. Run in a peer's own environment: `python work.py PEER JOB`.

A peer's module has `record(work)`, which calls `work(ask, tool)` while recording: `ask(messages)` is its way
to call the model, and `tool(function)` its way to record a tool. `survived()` counts the calls that a killed recording
still holds, and `record_and_fork()` forks the shop agent at its first step.
"""

import importlib
import json
import os
import random
import signal
import statistics
import sys
import time
import urllib.request
from pathlib import Path

URL = os.environ["WORLD"]
first_token = []


def asker(client):
    def ask(messages, stream=False):
        began = time.perf_counter()
        reply = client.chat.completions.create(model="m", messages=messages, stream=stream)
        if not stream:
            return reply.choices[0].message.content
        first_token.append(min(time.perf_counter() for _ in reply) - began)
        return ""

    return ask


def openai_client(**options):
    import openai

    return openai.OpenAI(api_key="none", base_url=f"{URL}/v1", **options)


def pages(count):
    """Unique text: 1.1 kB a page, as the model's replies are."""
    rng = random.Random(2)
    return [" ".join("".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(160)) for _ in range(count)]


def lookup_order(order_id):
    return {"order": order_id, "status": "lost"}


def write_note(text):
    return Path("note.txt").write_text(text)


def charge_card(cents):
    with urllib.request.urlopen(f"{URL}/charges", json.dumps(cents).encode()) as reply:
        return json.load(reply)


def shop(ask, tool):
    tool(write_note)(ask([{"role": "user", "content": "Order 42"}])[:20] + tool(lookup_order)("42")["status"])
    return tool(charge_card)(499)


def tool_call(peer, rounds=9):
    """Seconds for each call, and for ending the recording, which is when some peers store what they hold."""

    def work(ask, tool):
        look = tool(lookup_order)
        for number in range(rounds):
            began = time.perf_counter()
            for call in range(peer.CALLS):
                look(f"{number}-{call}")
            each.append((time.perf_counter() - began) / peer.CALLS)
        ended.append(time.perf_counter())

    each, ended = [], []
    peer.record(work)
    return {
        "each": statistics.median(each or [0]),
        "ending": time.perf_counter() - ended[0],
        "calls": rounds * peer.CALLS,
    }


def conversation(peer, turns=200):
    texts = pages(turns)

    def read_page(number):
        return texts[number]

    def work(ask, tool):
        read, messages = tool(read_page), [{"role": "user", "content": "Read on."}]
        for turn in range(turns):
            messages += [{"role": "assistant", "content": ask(messages)}, {"role": "user", "content": read(turn)}]

    peer.record(work)
    return sum(path.stat().st_size for path in Path().rglob("*") if path.is_file()) / 1e6


def stream(peer):
    peer.record(lambda ask, tool: [ask([{"role": "user", "content": f"slowly {n}"}], stream=True) for n in range(5)])
    return sorted(first_token)[2] * 1e3


def killed(peer):
    peer.record(lambda ask, tool: (shop(ask, tool), os.kill(os.getpid(), signal.SIGKILL)))


def waiting(peer):
    """For a proxy, which must be killed with its agent, and so from outside."""
    peer.record(shop)
    Path("charged").touch()
    time.sleep(60)


JOBS = {
    "tool_call": tool_call,
    "no_tool_call": lambda peer: tool_call(peer, rounds=0),
    "conversation": conversation,
    "stream": stream,
    "killed": killed,
    "shop": lambda peer: peer.record(shop),
    "waiting": waiting,
    "survived": lambda peer: f"{peer.survived()} of 4",
    "fork": lambda peer: peer.record_and_fork(),
}

if __name__ == "__main__":
    sys.modules["work"] = sys.modules["__main__"]
    print(json.dumps(JOBS[sys.argv[2]](importlib.import_module(f"with_{sys.argv[1]}"))))
