"""It wraps the Anthropic client only. Its checkpoints hold model calls; tool calls wait in memory for the end."""

import json
import time

import anthropic
import httpx2
import tracefork
from work import URL, first_token, shop

CALLS = 2000


def client():
    return anthropic.Anthropic(api_key="none", base_url=URL)


def asker(client):
    def ask(messages, stream=False):
        began = time.perf_counter()
        reply = client.messages.create(model="m", max_tokens=99, messages=messages, stream=stream)
        if not stream:
            return reply.content[0].text
        first_token.append(min(time.perf_counter() for _ in reply) - began)
        return ""

    return ask


def tools(tape):
    seam = tracefork.NativeToolSeam(tape, "record")
    return lambda function: seam.tool(function.__name__)(function)


def record(work):
    with tracefork.Recorder(client(), checkpoint_path="crash.db") as recorder:
        work(asker(recorder.client), tools(recorder.tape))
    return recorder.tape


def survived():
    tape = tracefork.recover_checkpoint("crash.db")[0]
    return len(tape.exchanges) + len(tape.tool_exchanges)


def record_and_fork():
    with tracefork.Recorder(client()) as recorder:
        shop(asker(recorder.client), tools(recorder.tape))
    reply = json.loads(recorder.tape.exchanges[0][1])
    reply["content"][0]["text"] = "other"
    spec = tracefork.BranchSpec(0, json.dumps(reply).encode())
    tracefork.ForkEngine.fork(
        recorder.tape,
        spec,
        lambda forked: shop(asker(forked.with_options(base_url=URL)), tools(tracefork.Tape())),
        post_fork_transport=httpx2.HTTPTransport(),
    )
