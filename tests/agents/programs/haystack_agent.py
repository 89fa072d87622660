"""Haystack's agent. No adapter knows it."""

from haystack.components.agents import Agent
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.dataclasses import ChatMessage
from haystack.tools import create_tool_from_function
from shop import TASK, TOOLS

tools = [create_tool_from_function(function) for function in TOOLS]
agent = Agent(chat_generator=OpenAIChatGenerator(model="gpt-4o"), tools=tools)
print(agent.run(messages=[ChatMessage.from_user(TASK)])["messages"][-1].text)
