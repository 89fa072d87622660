"""A LangChain agent, which LangGraph runs."""

import shop
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver


@tool
def lookup_order(order_id: str) -> dict:
    """Look an order up."""
    return shop.get_order(order_id)


@tool
def charge_card(order_id: str, cents: int) -> dict:
    """Charge the customer for a replacement."""
    return shop.post_charge(order_id, cents)


agent = create_agent(
    ChatOpenAI(model="gpt-5"),
    [lookup_order, charge_card],
    middleware=[ToolRetryMiddleware(max_retries=1, initial_delay=0)],
    checkpointer=InMemorySaver(),
)
state = agent.invoke({"messages": [shop.TASK]}, {"configurable": {"thread_id": "1"}})
print(state["messages"][-1].text)
