"""A smolagents agent. With `--code` it is a CodeAgent, which calls its tools from code that the model writes."""

import sys

import shop
from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent, tool


@tool
def lookup_order(order_id: str) -> dict:
    """Look an order up.

    Args:
        order_id: The order's number.
    """
    return shop.get_order(order_id)


@tool
def charge_card(order_id: str, cents: int) -> dict:
    """Charge the customer for a replacement.

    Args:
        order_id: The order's number.
        cents: The amount.
    """
    return shop.post_charge(order_id, cents)


kind = CodeAgent if "--code" in sys.argv else ToolCallingAgent
agent = kind([lookup_order, charge_card], OpenAIModel("gpt-5"), verbosity_level=-1)
print(agent.run(shop.TASK))
