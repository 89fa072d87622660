"""`[tools] functions`. Each body leaves a line on the standard output, which shows whether it was entered."""

import json
import shutil

import pytest

from tests.support.project import REPOSITORY

SHOP = """
import functools

def logged(function):
    def inner(*args, **kwargs):  # No functools.wraps: nothing leads from this to the function.
        return function(*args, **kwargs)
    return inner

def lookup(order, /, *more, fresh: bool = False, **rest) -> str:
    print("body lookup")
    return "lost"

@logged
def hidden(a):
    print("body hidden")
    return a

class Base:
    def charge(self, cents):
        return cents

class Till(Base):
    def charge(self, cents):
        print("body charge")
        return super().charge(cents) + 1

    @staticmethod
    async def ring(times=1):
        print("body ring")
        return times

async def pages():
    print("body pages")
    yield (yield 1)

TOOLS = {"lookup": lookup}
AT_IMPORT = lookup("0")
"""

MAIN = """
import asyncio, inspect
from shop import TOOLS, Till, hidden, lookup as alias, pages

def count(n):
    print("body count")
    yield from range(n)

async def rest():
    stream = pages()
    return [await Till.ring(), await anext(stream), await stream.asend(7), await stream.aclose()]

print(alias("1", 2, x=3), TOOLS["lookup"]("2"), hidden(4), Till().charge(5), list(count(2)), asyncio.run(rest()))
print(inspect.signature(alias), inspect.iscoroutinefunction(Till.ring), repr(inspect.getsource(count)))
"""
NAMES = ["shop:lookup", "shop:hidden", "shop:Till.charge", "shop:Till.ring", "shop:pages", "__main__:count"]


def name(project, *functions):
    project.write("runopsy.toml", f"[tools]\nfunctions = {json.dumps(functions)}\n")


def test_named_functions_are_steps_however_they_are_reached(project):
    project.write("shop.py", SHOP)
    project.write("main.py", MAIN)
    name(project, *NAMES)
    recorded = project.cli("record", "--", "python", "main.py")
    assert recorded.stdout == project.run("python", "main.py").stdout
    run = project.load()
    assert [step.name for step in run.steps] == ["lookup"] * 3 + ["hidden", "charge", "count", "ring", "pages"]
    assert run.step(2).args == {"order": "1", "more": [2], "fresh": False, "x": 3} and not run.gaps

    name(project)  # A replay has the list of its recording.
    assert project.json("verify", run.id)["status"] == "ok"
    fork = project.fork("--at", "pages", "--code", run=run.id)
    assert "body" not in fork.output.replace("body pages", "").partition("lost lost")[0]
    assert "lost lost 4 6 [0, 1] [1, 1, 7, None]" in fork.output


def test_a_function_imported_before_an_agent_began_is_a_step_also_inside_a_decorated_tool(project):
    project.write("shop.py", SHOP)
    name(project, "shop:lookup", "agent:own")
    run = project.record(
        """
        from shop import TOOLS

        def own():
            return 1

        @rr.tool(effect="read")
        def outer():
            return TOOLS["lookup"]("inner")

        @rr.agent
        def main():
            return [outer(), own(), TOOLS["lookup"]("1")]
        """
    )
    assert [step.name for step in run.steps] == ["outer", "lookup", "own", "lookup"]
    assert project.fork("--at", "lookup#2", "--result", '{"a": 1}').output == ["lost", 1, '{"a": 1}']


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ("shop:look_up", "shop has no function look_up; did you mean shop:lookup?"),
        ("shops:lookup", "there is no module shops"),
        ("shop:Till", "name a function, or a method as Class.method"),
    ],
)
def test_a_wrong_name_is_reported_and_changes_nothing(project, wrong, message):
    project.write("shop.py", SHOP)
    project.write("unused.py", "raise SystemExit")
    name(project, wrong, "unused:anything")
    done = project.cli("record", "--", "python", "-c", "import shop; assert not hasattr(shop, 'look_up')")
    assert message in done.stderr
    assert [message in gap.why for gap in project.load().gaps] == [True]


def test_a_malformed_name_or_switch_stops_the_recording_before_it_acts(project):
    command = ("record", "--", "python", "-c", "open('acted', 'w')")
    assert "on or off" in project.cli(*command, env={**project.env, "RUNOPSY_ADAPTERS": "few"}, code=2).stderr
    name(project, "shop.lookup")
    assert '"module:function"' in project.cli(*command, code=2).stderr
    assert not (project.folder / "acted").exists()


def test_tools_offers_and_writes_the_functions_that_served_the_wire(project):
    from tests.agents.world import World

    shutil.copytree(REPOSITORY / "tests/agents/programs", project.folder, dirs_exist_ok=True)
    project.write("runopsy.toml", '[tools]  # ours\nfunctions = ["shop:write_note"]\n')
    with World() as world:
        project.env |= world.env
        project.cli("record", "--", "python", "openai_loop.py")
        line = 'functions = ["shop:write_note", "shop:lookup_order", "shop:charge_card"]'
        assert line in project.cli("tools", "last").stdout
        project.cli("tools", "last", "--write")
        assert f"[tools]  # ours\n{line}" in (project.folder / "runopsy.toml").read_text()
        project.cli("record", "--", "python", "openai_loop.py")
    assert [step.is_wire for step in project.load().steps if step.kind == "tool"] == [False] * 3
