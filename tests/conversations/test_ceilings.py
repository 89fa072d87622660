"""A ceiling holds: what the model's server counts passes it by one call at most."""

import json
import time

import genai_prices
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from runopsy_replay.planning.costs import Usage, price, usage_in
from tests.support.project import Project
from tests.support.world import World

WORDS, A_CALL, CENTS = "four" * 2000, 4000, 2.5
"""Each call takes 2,000 tokens and gives as many, and costs 2.5 cents."""
AGENT = """
from concurrent.futures import ThreadPoolExecutor
import urllib.request

def send(path, body=None):
    request = urllib.request.Request(URL + path, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    return urllib.request.urlopen(request).read()

def ask(how):
    said = [{"role": "user", "content": "word" * 2000}]
    if how == "background":
        begun = json.loads(send("/v1/responses", {"model": "gpt-4o", "input": said, "background": True}))
        return send("/v1/responses/" + begun["id"])
    return send("/v1/chat/completions", {"model": "gpt-4o", "messages": said, "stream": how == "stream"})

@rr.tool(effect="read")
def rounds():
    return 1

@rr.agent
def main(kinds, side_by_side):
    list(ThreadPoolExecutor(side_by_side).map(ask, kinds * rounds()))
    return os.urandom(8).hex()
"""


def serve_models(world):
    """Gives the list of the calls that were paid for."""
    paid = []

    def chat(handler):
        paid.append(body := json.loads(handler.body))
        time.sleep(0.03)
        message = {"role": "assistant", "content": "YES, " * ("You judge" in str(body)) + WORDS}
        if body.get("stream"):
            return handler.stream([f"data: {json.dumps({'choices': [{'delta': message}]})}\n\n".encode()])
        return handler.reply(
            {"choices": [{"message": message}], "usage": {"prompt_tokens": 2000, "completion_tokens": 2000}}
        )

    def begin(handler):
        paid.append(name := f"resp_{time.monotonic_ns()}")
        done = {"id": name, "output": [], "usage": {"input_tokens": 2000, "output_tokens": 2000}}
        world.reads[f"/v1/responses/{name}"] = done
        handler.reply({"id": name, "status": "queued", "output": []})

    world.routes |= {"/v1/chat/completions": chat, "/v1/responses": begin}
    return paid


@settings(max_examples=3)
@given(
    kinds=st.lists(st.sampled_from(["plain", "stream", "background"]), min_size=1, max_size=2),
    side_by_side=st.sampled_from([1, 12]),
    rounds=st.sampled_from([1, 12]),
    has_judge=st.booleans(),
    in_dollars=st.booleans(),
)
@example(kinds=["stream", "background"], side_by_side=12, rounds=12, has_judge=False, in_dollars=True)
@example(kinds=["stream"], side_by_side=12, rounds=12, has_judge=True, in_dollars=False)
@example(kinds=["plain"], side_by_side=1, rounds=1, has_judge=True, in_dollars=True)
def test_no_mix_of_calls_passes_a_ceiling_by_more_than_one(
    tmp_path_factory, kinds, side_by_side, rounds, has_judge, in_dollars
):
    world, calls = World(), 9
    try:
        project, paid = Project(tmp_path_factory.mktemp("ceiling") / "project", world), serve_models(world)
        project.record(AGENT, f"main({kinds}, {side_by_side})")
        paid.clear()
        ceiling = ["--max-cost", calls * CENTS / 100] if in_dollars else ["--max-tokens", calls * A_CALL]
        judge = ["--judge", "Is it polite?", "--judge-model", "gpt-4o"] * has_judge
        project.plan("--at", "rounds", "--result", rounds, "--samples", 5, *ceiling, *judge)
        project.cli("apply", project.folder.parent / "plan.json", "--yes", "--jobs", 2, code=None)
        assert calls // 3 <= len(paid) <= calls + 1
    finally:
        world.stop()


CLAUDE = {"input_tokens": 10, "output_tokens": 5}
AN_HOUR = {"cache_creation_input_tokens": 9000, "cache_creation": {"ephemeral_1h_input_tokens": 9000}}


@pytest.mark.parametrize(
    ("model", "shape", "provider", "usage"),
    [
        ("claude-sonnet-4-5", "anthropic-messages", "anthropic", CLAUDE | AN_HOUR),
        ("claude-sonnet-4-5", "anthropic-messages", "anthropic", CLAUDE | {"server_tool_use": {"web_search_requests": 5}}),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "bedrock-converse", "aws", {"inputTokens": 10, "outputTokens": 5}),
    ],
)  # fmt: skip
def test_the_price_library_reads_the_usage(model, shape, provider, usage):
    counts = genai_prices.extract_usage({"usage": usage}, provider_id=provider).usage
    wanted = float(genai_prices.calc_price(counts, model, provider_id=provider).total_price)
    assert price(model, usage_in({"shape": shape}, [10, 5], {"status": 200, "json": {"usage": usage}})) == wanted
    assert price("no such model", Usage(1, 1)) is None
