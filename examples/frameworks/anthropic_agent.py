"""Anthropic's tool runner, whose tools return text."""

import json

import shop
from anthropic import Anthropic, beta_tool


@beta_tool
def lookup_order(order_id: str) -> str:
    """Look an order up."""
    return json.dumps(shop.get_order(order_id))


@beta_tool
def charge_card(order_id: str, cents: int) -> str:
    """Charge the customer for a replacement."""
    return json.dumps(shop.post_charge(order_id, cents))


runner = Anthropic().beta.messages.tool_runner(
    model="claude-sonnet-4-5",
    max_tokens=1024,
    tools=[lookup_order, charge_card],
    messages=[{"role": "user", "content": shop.TASK}],
)
print(runner.until_done().content[0].text)
