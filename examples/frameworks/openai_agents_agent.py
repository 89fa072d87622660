"""An agent of the OpenAI Agents SDK."""

import shop
from agents import Agent, Runner, function_tool


@function_tool
def lookup_order(order_id: str) -> dict:
    """Look an order up."""
    return shop.get_order(order_id)


@function_tool
def charge_card(order_id: str, cents: int) -> dict:
    """Charge the customer for a replacement."""
    return shop.post_charge(order_id, cents)


agent = Agent(name="Support", model="gpt-5", tools=[lookup_order, charge_card])
print(Runner.run_sync(agent, shop.TASK).final_output)
