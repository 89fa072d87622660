"""Which recorded call a live call is, and what happens when it is none."""

import sys

import pytest

GATHER = """
import asyncio

def make(name):
    @rr.tool(effect="read", name=name)
    async def tool():
        return name + os.environ.get("SUFFIX", "")
    return tool

async def late(name, place):
    await asyncio.sleep(0.05 * (3 - place if os.environ.get("SUFFIX") else place))
    return await make(name)()

@rr.agent
async def main():
    return await asyncio.gather(*(late(name, place) for place, name in enumerate("abc")))
"""


def test_parallel_calls_match_in_any_order(project):
    project.record(GATHER, call="asyncio.run(main())")
    project.env["SUFFIX"] = "!"
    assert project.json("verify", "last")["status"] == "ok"
    assert project.fork("--at", "2", "--result", '"B"').output == ["a", "B", "c"]


def test_pool_threads_each_get_their_own_answer_and_ids(project):
    run = project.record("""
        import httpx, uuid
        from concurrent.futures import ThreadPoolExecutor

        def work(n):
            time.sleep(0.01 * (8 - n) if os.environ.get("REVERSE") else 0.01 * n)
            with httpx.Client(verify=False) as client:
                return [client.get(f"{URL}/{n}/{i}?id={uuid.uuid4()}").json()["path"] for i in range(25)]

        @rr.agent
        def main():
            with ThreadPoolExecutor(8) as pool:
                return list(pool.map(work, range(8)))
    """)
    assert len(run.steps) == len(project.world.requests) == 200
    project.env["REVERSE"] = "1"
    assert project.json("verify", "last")["status"] == "ok"
    assert len(project.world.requests) == 200


def test_a_sibling_gets_nothing_through_once_one_call_is_held(project):
    project.record(
        """
        import asyncio

        @rr.tool(effect="read")
        def price(): return 1

        @rr.tool(effect="external")
        async def charge(cents): return post("/charge")

        @rr.tool(effect="external")
        async def email(cents): return post("/email")

        @rr.agent
        async def main():
            cents = price()
            await asyncio.gather(charge(cents), email(cents), return_exceptions=True)
        """,
        call="asyncio.run(main())",
    )
    assert project.fork("--at", "1", "--result", "2", "--allow", "email", code=3).held[0]["name"] == "charge"
    assert len(project.world.ledger) == 2


def test_a_fork_inside_a_sub_agent_enters_no_earlier_body(project, isolation):
    project.record("""
        @rr.tool(effect="read")
        def look(n):
            print("entered", n)
            return get(f"/{n}")["path"]

        @rr.tool
        def researcher():
            return [look(n) for n in range(3)]

        @rr.agent(workspace=".")
        def main():
            return researcher()
    """)
    assert "inside_tool" in project.caveats("--at", "6", "--result", '"x"', "--isolation", isolation)
    done = project.cli("apply", "../plan.json", "--yes")
    assert project.load().output == ["/0", "/1", "x"]
    assert "entered 0" not in done.stdout
    assert len(project.world.requests) == 3


def test_values_replay_by_caller_while_timeouts_keep_real_time(project):
    run = project.record(
        """
        import asyncio, dataclasses, datetime as dt, random
        from datetime import datetime
        from time import time as now
        from uuid import uuid4

        @dataclasses.dataclass
        class Stamp:
            made: datetime = dataclasses.field(default_factory=datetime.now)

        def unrelated(): return random.random()

        @rr.tool(effect="external")
        def send(*values): return post("/send")

        @rr.tool(effect="read")
        async def slow(): await asyncio.sleep(30)

        @rr.agent
        async def main():
            pass
            try:
                await asyncio.wait_for(slow(), 0.1)
            except TimeoutError:
                send(uuid4(), now(), datetime.now(dt.UTC), dt.date.today(), Stamp(), time.strftime("%S"))
                send(random.random(), random.sample(range(999), 300), random.Random().randint(0, 10**9))
        """,
        call="asyncio.run(main())",
    )
    assert [step.kind for step in run.steps] == ["tool", "tool", "http", "tool", "http"]
    project.edit("agent.py", "    pass\n", "    unrelated()\n")
    assert project.json("verify", "last")["status"] == "ok"
    assert len(project.world.ledger) == 2


POLLS = """
@rr.tool(effect="read")
def other(): ...

@rr.agent
def main():
    print([get("/job") for _ in range(2)])
    other()
"""


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("range(2)", "range(3)", "both recorded answers were already used"),
        ("range(2)", "range(1)", "step 2"),
        ("    other()\n", "", "ended without making this call"),
        ("    other()\n", "    other()\n    return 5\n", "output: null -> 5"),
        (
            "    print(",
            "    try:\n        post('/new')\n    except BaseException:\n        return\n    print(",
            "method",
        ),
    ],
)
def test_a_divergence_is_named_and_never_goes_live(project, old, new, said):
    answers = iter(["pending", "done"])
    project.world.routes["/job"] = lambda handler: handler.reply(next(answers))
    run = project.record(POLLS)
    assert "['pending', 'done']" in project.cli("verify", "last").stderr
    project.edit("agent.py", old, new)
    assert said in project.cli("verify", "last", code=1).stdout
    assert len(project.world.requests) == 2
    assert project.load(run.id).head == run.head


def test_types_generators_and_errors_come_back(project):
    project.write("shapes.py", "import dataclasses\n@dataclasses.dataclass\nclass Box:\n    size: int\n    tags: tuple")
    project.record(
        """
        import asyncio

        class Declined(Exception): ...

        @rr.tool(effect="read")
        def box():
            import shapes
            return shapes.Box(1, ("a",))

        @rr.tool(effect="external")
        def words():
            yield post("/a")["id"]
            raise Declined("no")

        @rr.tool(effect="external")
        async def more():
            yield post("/b")["id"]

        @rr.agent
        async def main():
            seen = [repr(box()), *[item async for item in more()]]
            try:
                for word in words():
                    seen.append(word)
            except Declined as error:
                return [*seen, str(error)]
        """,
        call="asyncio.run(main())",
    )
    assert project.fork("--at", "1", "--result", '{"size": 2}').output == ["Box(size=2, tags=('a',))", 1, 2, "no"]
    assert len(project.world.ledger) == 2
    (project.folder / "shapes.py").unlink()
    printed = project.cli("verify", "last", code=1).stdout
    assert "step 1" in printed
    assert "shapes.Box" in printed
    assert project.json("show", "last")["steps"][0]["result"] == {"size": 2, "tags": ["a"]}


def test_a_call_in_doubt_is_never_made_again(project):
    run = project.record(
        """
        @rr.tool(effect="read")
        def first(): return 1

        @rr.tool(effect="external")
        def pay():
            with open(os.environ["HOME_LEDGER"], "a") as ledger:
                ledger.write("paid\\n")
            os._exit(9)

        os.environ["HOME_LEDGER"] = str(Path("../ledger").resolve())

        @rr.agent
        def main():
            first()
            pay()
        """,
        code=9,
    )
    assert (run.status, run.steps[1].status) == ("interrupted", "in_doubt")
    assert "in_doubt_call" in project.caveats("--at", "1", "--allow", "pay", "--isolation", "guard")
    assert "may have happened" in project.apply(code=3)["held"][0]["reason"]
    assert project.json("verify", run.id, code=1)["status"] == "diverged"
    assert (project.folder.parent / "ledger").read_text() == "paid\n"


def test_a_read_may_post_only_where_a_rule_says(project):
    project.record("""
        @rr.tool(effect="read")
        def topic(): return "a"

        @rr.tool(effect="read")
        def search_web(text): return post("/search", text=text)

        @rr.tool
        def find_flights(): return post("/flights")

        @rr.agent
        def main():
            return search_web(topic()), find_flights()
    """)
    rule = f"POST {project.world.url.removeprefix('http://')}/search"
    plan = project.plan("--at", "1", "--result", '"b"')
    assert (plan["steps"][3]["effect"], plan["steps"][3]["action"]) == ("external", "block")
    assert f'--allow "{rule}"' in {c["code"]: c["message"] for c in plan["caveats"]}["declared_read_wrote"]
    assert project.apply(code=3)["held"][0]["name"] == rule
    assert project.fork("--at", "1", "--result", '"b"', "--allow", rule, run=plan["run"]).status == "ok"
    assert [path for path, _ in project.world.ledger] == ["/search", "/flights", "/search"]


def test_telemetry_is_no_step_and_a_fork_drops_it(project):
    project.agent(POLLS.replace("    other()", "    other()\n    post('/v1/traces', resourceSpans=[])"))
    project.run(sys.executable, "agent.py")
    assert (len(project.load().steps), project.load().gaps) == (3, [])
    assert project.fork("--at", "3").status == "ok"
    assert len(project.world.ledger) == 1
