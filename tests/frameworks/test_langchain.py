import contextlib
import sqlite3

from tests.frameworks.steps import LOOKUP, charge, named, record, tools

TEAM = """
import asyncio
from typing import Annotated
from langchain.agents import create_agent
from langchain.tools import BaseTool, ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from runopsy_adapter.frameworks.langchain import middleware

@tool(response_format="content_and_artifact")
@rr.tool(effect="read")
def lookup_order(order_id: str, settings: RunnableConfig):
    "Look."
    return {"status": "lost"}, {"raw": 1}

class Charge(BaseTool):
    name: str = "charge_card"
    description: str = "Charge."
    def _run(self, order_id: str, cents: int, run_manager=None):
        return post("/charges", cents=cents) if interrupt("Sure?") else "no"

@tool
def to_billing(runtime: ToolRuntime):
    "Hand over."
    said = ToolMessage("Over to billing.", tool_call_id=runtime.tool_call_id)
    return Command(goto="billing", update={"messages": [*runtime.state["messages"], said]}, graph=Command.PARENT)

model = ChatOpenAI(model="gpt-5")
clerk = create_agent(model, [lookup_order], checkpointer=False)

@tool
def clerk_desk(question: str):
    "Ask the clerk."
    return clerk.invoke({"messages": [question]})["messages"][-1].text

graph = StateGraph(MessagesState)
graph.add_node("front", create_agent(model, [clerk_desk, to_billing], middleware=[middleware({"clerk_desk": "read"})]))
graph.add_node("billing", create_agent(model, [Charge()]))
graph.add_edge(START, "front")
THREAD = {"configurable": {"thread_id": "1"}}

async def amain():
    async with AsyncSqliteSaver.from_conn_string(os.environ["MEMORY"]) as saver:
        team = graph.compile(checkpointer=saver)
        await team.ainvoke({"messages": ["Order 42?"]}, THREAD)
        return await team.ainvoke(Command(resume=True), THREAD)

def main():
    with SqliteSaver.from_conn_string(os.environ["MEMORY"]) as saver:
        graph.compile(checkpointer=saver).update_state(THREAD, {"messages": ["Hello."]}, as_node="billing")
    print([message.text for message in asyncio.run(amain())["messages"]])
"""


def test_a_team_with_hand_offs_interrupts_and_a_checkpointer_outside_the_workspace(project, play, world, tmp_path):
    from langgraph.checkpoint.base import empty_checkpoint
    from langgraph.checkpoint.sqlite import SqliteSaver

    project.env["MEMORY"] = str(memory := tmp_path / "memory.db")
    earlier = {
        **empty_checkpoint(),
        "channel_values": {"messages": ["Yesterday."]},
        "channel_versions": {"messages": "1.0"},
    }
    with SqliteSaver.from_conn_string(str(memory)) as saver:
        saver.put({"configurable": {"thread_id": "1", "checkpoint_ns": ""}}, earlier, {"step": 0}, {})
    rest = ([("to_billing", {})], charge(499), "Done.")
    play([("clerk_desk", {"question": "Where?"})], LOOKUP, "Lost.", *rest)
    run = record(project, TEAM)
    assert tools(run) == ["clerk_desk", "clerk_desk/lookup_order", "to_billing", "charge_card", "charge_card"]
    lookup = named(run, "lookup_order")
    assert (lookup.declared, lookup.args, named(run, "clerk_desk").declared) == ("read", {"order_id": "42"}, "read")
    kept = memory.read_bytes()

    play(lambda results: f"Clerk: {results[-1]}", *rest)
    fork = project.fork("--at", lookup.index, "--result", '"found"')
    assert "divergence" not in fork.notes
    assert named(fork, "to_billing").source == "reused"
    assert fork.output == run.output.replace("Lost.", "Clerk: found")
    assert "Yesterday." in fork.output
    assert (len(world.ledger), memory.read_bytes()) == (1, kept)


SHARED_CONNECTION = """
import asyncio
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

async def amain():
    async with AsyncSqliteSaver.from_conn_string(sys.argv[1]) as saver:
        await saver.setup()
        await saver.conn.execute("CREATE TABLE orders (id)")

def main():
    asyncio.run(amain())
"""


def test_the_programs_own_statement_on_a_checkpointers_connection_is_a_gap(project, tmp_path):
    with contextlib.closing(sqlite3.connect(memory := tmp_path / "memory.db")) as connection:
        connection.execute("CREATE TABLE earlier (id)")
    assert "statements of aiosqlite" in record(project, SHARED_CONNECTION, memory, gaps=1).gaps[0].why
