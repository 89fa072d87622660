"""An Agno agent, run asynchronously."""

import asyncio

import shop
from agno.agent import Agent
from agno.models.openai import OpenAIChat
from shop_tools import TOOLS

agent = Agent(model=OpenAIChat(id="gpt-4o"), tools=TOOLS, telemetry=False)
print(asyncio.run(agent.arun(shop.TASK)).content)
