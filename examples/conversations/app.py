"""A support bot: a LangGraph agent with a sub-agent, behind FastAPI. Serve it with `uvicorn app:app`."""

import os
from contextlib import asynccontextmanager

import httpx
from fastapi import FastAPI
from langchain.agents import create_agent
from langchain.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from pydantic import BaseModel

import runopsy_replay as rr

PROMPT = "You are the support agent of a shop. Refunds take 30 days."
model = ChatOpenAI(model="gpt-4o-mini")
billing = create_agent(model, [], system_prompt="You are the billing agent of a shop.", checkpointer=False)
shop = httpx.Client(base_url=os.environ["SHOP_URL"])


@tool
def issue_refund(item: str) -> dict:
    """Pay the customer back for an item."""
    return shop.post("/refunds", json={"item": item}).json()


@tool
@rr.tool(effect="read")
async def ask_billing(question: str) -> str:
    """Ask the billing agent."""
    state = await billing.ainvoke({"messages": [question]})
    return state["messages"][-1].text


@asynccontextmanager
async def lifespan(app):
    async with AsyncSqliteSaver.from_conn_string("threads.db") as saver:
        app.state.graph = create_agent(model, [issue_refund, ask_billing], system_prompt=PROMPT, checkpointer=saver)
        yield


app = FastAPI(lifespan=lifespan)


@rr.agent(workspace=".", setup="app:lifespan")
async def answer(user: str, thread: str, text: str) -> str:
    config = {"configurable": {"thread_id": thread}, "metadata": {"user": user}}
    state = await app.state.graph.ainvoke({"messages": [text]}, config)
    return state["messages"][-1].text


class Turn(BaseModel):
    user: str
    thread: str
    text: str


@app.post("/chat")
async def chat(turn: Turn) -> str:
    return await answer(turn.user, turn.thread, turn.text)
