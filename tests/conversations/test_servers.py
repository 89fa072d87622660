"""A server is recorded as it is written, and its requests are not blamed for each other."""

import pytest

LIFESPAN = """
from contextlib import asynccontextmanager
from fastapi import APIRouter, FastAPI
STATE = {}

@asynccontextmanager
async def lifespan(app):
    STATE["greeting"] = "Hello"
    yield
    STATE.clear()

app = FastAPI(lifespan=lifespan)
app.include_router(APIRouter())

def greeting():
    return STATE["greeting"]

@rr.agent(OPTIONS)
def main():
    return greeting(), get("/orders/1")

def serve():
    from fastapi.testclient import TestClient
    with TestClient(app):
        main()
"""


@pytest.mark.parametrize("options", ["", "setup='agent:lifespan'", "setup='agent:app'"])
def test_a_replay_builds_what_the_server_did(project, options):
    project.record(LIFESPAN.replace("OPTIONS", options), "serve()")
    assert project.json("verify", "last")["status"] == "ok"


def test_a_set_up_that_is_not_there_is_named(project):
    project.record("@rr.agent(setup='agent:gone')\ndef main(): return get('/a')")
    assert "agent:gone" in project.cli("verify", "last", code=2).stderr


SHARED = """
import sqlite3, threading
db = sqlite3.connect("shop.db", check_same_thread=False, isolation_level=None)
reading, written = threading.Event(), threading.Event()

@rr.tool
def stock():
    rows = db.execute("SELECT * FROM orders").fetchall()
    if threading.current_thread().name == "reader":
        reading.set()
        written.wait()
    return rows

@rr.tool
def order():
    db.execute("INSERT INTO orders VALUES (1)")
    Path("receipt.txt").write_text("1")

@rr.agent(workspace=".")
def main(tool):
    return globals()[tool]()

def serve():
    db.execute("CREATE TABLE orders (id)")
    reader = threading.Thread(target=main, args=["stock"], name="reader")
    reader.start()
    reading.wait()
    main("order")
    written.set()
    reader.join()
"""


def test_another_requests_writes_are_not_a_tools(project):
    project.record(SHARED, "serve()")
    writer, reader = (project.load(row["id"]) for row in project.json("runs"))
    assert "wrote" not in reader.step(1).facts and writer.step(1).facts["wrote"] == "receipt.txt"
    fork = project.fork("--at", "1", "--result", "[]", run=reader.id)
    assert project.json("diff", fork.id)["files"] == {}


THREAD = """
@rr.tool(effect="external")
def refund(order):
    return post("/refunds", order=order)

@rr.agent
def main(history):
    rr.tag(thread="t")
    if len(history) > 1:
        refund(42)
    return post("/v1/chat/completions", model="m", messages=history)["choices"][0]["message"]["content"]

def serve():
    history = [{"role": "user", "content": "Hi"}]
    history += [{"role": "assistant", "content": main(history)}, {"role": "user", "content": "Refund it"}]
    main(history)
"""


def test_a_followed_thread_repeats_no_later_turns_effect(project):
    project.world.brain = lambda request: f"Re: {request['messages'][-1]['content']}"
    project.record(THREAD, "serve()")
    first = project.json("runs")[-1]["id"]
    fork = project.fork("--at", "1", "--message", "Hey", "--follow-thread", "--allow", "refund", run=first)
    assert [it["content"] for it in project.world.model_requests[-1]["messages"]] == ["Hey", "Re: Hey", "Refund it"]
    assert (fork.output, len(project.world.ledger)) == ("Re: Refund it", 1)


def test_a_later_turn_with_an_in_memory_checkpointer_verifies(project):
    source = """
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.graph import MessagesState, StateGraph
        count = lambda state: {"messages": [("ai", get(f"/seen/{len(state['messages'])}")["path"])]}
        graph = StateGraph(MessagesState).add_node("count", count).set_entry_point("count").compile(InMemorySaver())

        @rr.agent
        def main():
            return graph.invoke({"messages": ["Hi"]}, {"configurable": {"thread_id": 7, "user_id": "u1"}})["messages"][-1].text
    """
    run = project.record(source, "main(); main()")
    assert (run.output, run.tags) == ("/seen/3", {"thread": "7", "user_id": "u1"})
    assert project.json("verify", "last")["status"] == "ok"
