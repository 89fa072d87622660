"""A Pydantic AI agent."""

import shop
from pydantic_ai import Agent, ModelRetry, RunContext

agent = Agent("openai-chat:gpt-5", retries=3)


@agent.tool_plain
def lookup_order(order_id: str) -> dict:
    """Look an order up."""
    try:
        return shop.get_order(order_id)
    except LookupError as error:
        raise ModelRetry(str(error)) from error


@agent.tool
def charge_card(context: RunContext, order_id: str, cents: int) -> dict:
    """Charge the customer for a replacement."""
    return shop.post_charge(order_id, cents)


print(agent.run_sync(shop.TASK).output)
