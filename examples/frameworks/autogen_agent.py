"""AutoGen's assistant agent."""

import asyncio

import shop
from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient
from shop_tools import TOOLS

agent = AssistantAgent("support", OpenAIChatCompletionClient(model="gpt-4o"), tools=TOOLS, max_tool_iterations=10)
print(asyncio.run(agent.run(task=shop.TASK)).messages[-1].content)
