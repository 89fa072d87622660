"""A support agent on the real `openai` client. `demo.py` runs it."""

import json
import os
from pathlib import Path

import openai
import requests

import runopsy_replay as rr

SHOP = os.environ["SHOP_URL"]
POLICY = (
    "You are a shop's support agent. Look the order up first. If it is lost: write a note, email the customer "
    "that a replacement is coming, and charge 499 cents for shipping. If it was delivered: write a note, and "
    "tell the customer where it is. Then answer in one sentence."
)


@rr.tool(effect="read")
def lookup_order(order_id: str) -> dict:
    return requests.get(f"{SHOP}/orders/{order_id}", timeout=10).json()


@rr.tool(effect="write")
def write_note(text: str) -> str:
    Path("note.txt").write_text(text)
    return "saved"


@rr.tool(effect="external")
def send_email(text: str) -> dict:
    return requests.post(f"{SHOP}/emails", json={"text": text}, timeout=10).json()


@rr.tool(effect="external")
def charge_card(order_id: str, cents: int) -> dict:
    return requests.post(f"{SHOP}/charges", json={"order_id": order_id, "cents": cents}, timeout=10).json()


TOOLS = {tool.__name__: tool for tool in (lookup_order, write_note, send_email, charge_card)}


def schema(tool) -> dict:
    kinds = {name: {"type": "integer" if kind is int else "string"} for name, kind in tool.__annotations__.items()}
    del kinds["return"]
    parameters = {"type": "object", "properties": kinds, "required": list(kinds)}
    return {"type": "function", "function": {"name": tool.__name__, "parameters": parameters}}


@rr.agent(workspace=".")
def support(ticket: str) -> str:
    client = openai.OpenAI()
    messages = [{"role": "system", "content": POLICY}, {"role": "user", "content": ticket}]
    while True:
        response = client.chat.completions.create(
            model=os.environ["MODEL"], messages=messages, tools=[schema(tool) for tool in TOOLS.values()]
        )
        reply = response.choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})


if __name__ == "__main__":
    print(support("Order 42 never arrived"))
