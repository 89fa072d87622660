"""LlamaIndex's function agent."""

import asyncio
import os

import shop
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI
from shop_tools import TOOLS


async def main():
    model = OpenAI(model="gpt-4o", api_base=os.environ.get("OPENAI_BASE_URL"))
    print(await FunctionAgent(tools=TOOLS, llm=model).run(shop.TASK))


asyncio.run(main())
