"""An agent of Google's Agent Development Kit. Without the callback, a tool's exception would end the run."""

import asyncio

import shop
from google.adk.agents import Agent
from google.adk.runners import InMemoryRunner
from shop_tools import TOOLS


def tell_the_model(tool, args, tool_context, error):
    return {"error": str(error)}


agent = Agent(name="support", model="gemini-2.5-flash", tools=TOOLS, on_tool_error_callback=tell_the_model)
asyncio.run(InMemoryRunner(agent=agent).run_debug(shop.TASK))
