"""A shop's API, as the example agents' tools use it. SHOP_URL says where it is."""

import json
import os
from urllib.request import Request, urlopen

TASK = "Order 42 never arrived."


def get_order(order_id: str) -> dict:
    with urlopen(f"{os.environ['SHOP_URL']}/orders/{order_id}") as response:
        order = json.load(response)
    if order is None:
        raise LookupError(f"There is no order {order_id}.")
    return order


def post_charge(order_id: str, cents: int) -> dict:
    body = json.dumps({"order_id": order_id, "cents": cents}).encode()
    with urlopen(Request(f"{os.environ['SHOP_URL']}/charges", body, {"Content-Type": "application/json"})) as response:
        return json.load(response)
