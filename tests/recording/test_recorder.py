import asyncio
import inspect
import random
import sys
import threading

import httpx
import networkx
import pytest

import runopsy_replay as rr
from runopsy_core.maintenance import size_of
from runopsy_core.run.causal import causal_graph


def test_decorated_functions_keep_their_signature_and_are_plain_outside_a_run(here):
    async def fetch(a: int, *, b: str = "x") -> str:
        """Says so."""
        return b * a

    tool = rr.tool(fetch)
    assert (inspect.signature(tool), tool.__doc__) == (inspect.signature(fetch), "Says so.")
    assert inspect.iscoroutinefunction(tool)
    assert asyncio.run(tool(2)) == "xx"
    assert not here.store.path.exists()
    with pytest.raises(rr.RunopsyError, match="no effect 'raed'"):
        rr.tool(effect="raed")


def test_threads_methods_and_generator_agents(here):
    class Shop:
        @rr.tool
        def look(self, item, limit=3):
            return item

    @rr.agent
    def agent():
        thread = threading.Thread(target=Shop().look, args=["a"])
        thread.start()
        thread.join()
        yield Shop().look(item="b")

    assert list(agent()) == ["b"]
    run = rr.load()
    assert [step.args for step in run.steps] == [{"item": "a", "limit": 3}, {"item": "b", "limit": 3}]
    assert (run.output, run.gaps) == (["b"], [])
    assert (here.store.path.stat().st_mode & 0o077, (here.store.path / ".gitignore").read_text()) == (0, "*\n")


def test_concurrent_runs_do_not_mix(here):
    @rr.tool(effect="read")
    async def echo(n):
        await asyncio.sleep(0.001)
        return n

    @rr.agent
    async def agent(n):
        return await asyncio.gather(echo(n), echo(n))

    async def many():
        await asyncio.gather(*map(agent, range(10)))

    asyncio.run(many())
    runs = [rr.load(summary.id) for summary in here.store.summaries()]
    assert sorted([step.result for step in run.steps] for run in runs) == [[n, n] for n in range(10)]


def test_a_full_disk_warns_once_and_leaves_the_agent_alone(project):
    project.agent(
        """
        import resource

        @rr.tool(effect="read")
        def look(n): return n

        @rr.agent
        def main():
            limit = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limit[1]))
            total = sum(map(look, range(100)))
            resource.setrlimit(resource.RLIMIT_FSIZE, limit)
            return total
        """,
        call="print(main())",
    )
    done = project.run(sys.executable, "agent.py")
    assert (done.stdout, done.stderr.count("runopsy:")) == ("4950\n", 1)
    assert project.load().steps[0].result == 0
    assert "trace_gaps" in project.caveats("--at", "1")


def test_the_causal_graph_says_what_a_change_can_reach(here):
    here.world.brain = lambda request: [("left", {}), ("right", {})] if len(here.world.model_requests) == 1 else "done"

    async def call(name):
        rr.tool(effect="read", name=name)(lambda: 1)()

    @rr.agent
    async def agent():
        httpx.post(f"{here.world.url}/v1/chat/completions", json={"model": "m", "messages": []})
        await asyncio.gather(call("left"), call("right"))
        httpx.post(f"{here.world.url}/v1/chat/completions", json={"model": "m", "messages": []})

    asyncio.run(agent())
    run = rr.load()
    assert [causal_graph(run).edges[edge]["relation"] for edge in ((1, 2), (1, 3), (2, 4))] == ["asks", "asks", "feeds"]
    assert [networkx.descendants(causal_graph(run), index) for index in (1, 2)] == [{2, 3, 4}, {4}]


def conversation_size(here, folder, turns, opening="", words=160):
    rng = random.Random(1)

    letters = "abcdefghijklmnopqrstuvwxyz"
    text = [" ".join("".join(rng.choices(letters, k=6)) for _ in range(words)) for _ in range(2 * turns)].pop

    here.world.brain = lambda request: here.world.model_requests.clear() or text()
    read_page = rr.tool(effect="read", name="read_page")(lambda n: text())

    @rr.agent(store=folder)
    def agent():
        messages = [{"role": "user", "content": opening}]
        with httpx.Client(verify=False) as client:
            for turn in range(turns):
                reply = client.post(f"{here.world.url}/v1/chat/completions", json={"model": "m", "messages": messages})
                messages += [reply.json()["choices"][0]["message"], {"role": "user", "content": read_page(turn)}]
        return messages

    messages = agent()
    assert rr.load(store=folder).steps[-2].args["messages"] == messages[:-2]
    return size_of(folder)


def test_the_store_grows_with_what_is_new(here, tmp_path):
    small, large = (conversation_size(here, tmp_path / str(turns), turns) for turns in (200, 400))
    assert small <= 600_000  # 0.45 MB of unique text.
    assert large <= 2.2 * small


def test_an_attachment_is_kept_once(here, tmp_path):
    attachment = random.Random(2).randbytes(500_000).hex()
    assert conversation_size(here, tmp_path / "store", 200, attachment, words=70) < 1_500_000
