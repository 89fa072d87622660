"""What is sent or thrown into a decorated generator reaches it."""

import sys

import pytest

PROGRAM = """
import asyncio, contextlib

@DECORATOR
async def chat():
    try:
        heard = yield "ready"
        yield f"heard {heard}"
    except KeyError:
        yield "recovered"

@contextlib.asynccontextmanager
@DECORATOR
async def forgiving():
    with contextlib.suppress(ValueError):
        yield

@DECORATOR
async def left_open():
    try:
        yield 1
    finally:
        await asyncio.sleep(0.01)

async def main():
    talk = chat()
    print(await talk.asend(None), await talk.asend("hello"), await talk.athrow(KeyError()))
    await talk.aclose()
    async with forgiving():
        raise ValueError
    main.kept = left_open()
    print(await anext(main.kept))
"""
PRINTED = "ready heard hello recovered\n1\n"


@pytest.mark.parametrize("decorator", ["rr.tool", "rr.agent"])
def test_an_async_generator_behaves_as_undecorated(project, decorator):
    project.agent(PROGRAM.replace("DECORATOR", decorator), "asyncio.run(main())")
    done = project.run(sys.executable, "agent.py")
    assert (done.stdout, done.stderr) == (PRINTED, "")


def test_a_served_generator_must_hear_what_the_original_heard(project):
    project.agent(PROGRAM.replace("DECORATOR", "rr.tool(effect='external')"), "asyncio.run(main())")
    assert project.cli("record", "--", sys.executable, "agent.py").stdout == PRINTED
    run = project.load().id
    assert project.json("verify", run)["status"] == "ok"
    project.edit("agent.py", '"hello"', '"goodbye"')
    assert project.json("verify", run, code=None)["status"] != "ok"
