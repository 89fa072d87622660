"""A loop around the MCP client. It starts mcp_server.py, unless it is given a server's URL."""

import asyncio
import json
import os
import sys

import shop
from mcp import Client, StdioServerParameters
from openai import AsyncOpenAI


async def answer(client: Client, call) -> dict:
    result = await client.call_tool(call.function.name, json.loads(call.function.arguments))
    return {"role": "tool", "tool_call_id": call.id, "content": result.content[0].text}


async def main(server: str | StdioServerParameters) -> str:
    messages = [{"role": "user", "content": shop.TASK}]
    async with Client(server) as client, AsyncOpenAI() as model:
        tools = [
            {"type": "function", "function": {"name": tool.name, "parameters": tool.input_schema}}
            for tool in (await client.list_tools()).tools
        ]
        while True:
            reply = await model.chat.completions.create(model="gpt-5", messages=messages, tools=tools)
            message = reply.choices[0].message
            if not message.tool_calls:
                return message.content
            messages += [message, *await asyncio.gather(*(answer(client, call) for call in message.tool_calls))]


local = StdioServerParameters(command=sys.executable, args=["mcp_server.py"], env={"SHOP_URL": os.environ["SHOP_URL"]})
print(asyncio.run(main(sys.argv[1] if sys.argv[1:] else local)))
