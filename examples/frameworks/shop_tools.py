"""The shop's tools as plain functions, for the frameworks that take those."""

import shop


def lookup_order(order_id: str) -> dict:
    """Look an order up.

    Args:
        order_id: The order's number.
    """
    return shop.get_order(order_id)


def charge_card(order_id: str, cents: int) -> dict:
    """Charge the customer for a replacement.

    Args:
        order_id: The order's number.
        cents: The amount.
    """
    return shop.post_charge(order_id, cents)


TOOLS = [lookup_order, charge_card]
