"""Semantic Kernel's chat agent. No adapter knows it, and it puts its plugin's name before each tool's."""

import asyncio

from semantic_kernel.agents import ChatCompletionAgent
from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
from semantic_kernel.functions import KernelPlugin, kernel_function
from shop import TASK, TOOLS

plugin = KernelPlugin(name="shop", functions=[kernel_function(function) for function in TOOLS])
agent = ChatCompletionAgent(name="support", service=OpenAIChatCompletion(ai_model_id="gpt-4o"), plugins=[plugin])
print(asyncio.run(agent.get_response(TASK)))
