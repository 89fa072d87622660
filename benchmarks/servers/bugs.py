"""The failures that every stack serves. `shop` is that stack's way to its database, and `FIXES` mends each one."""

import json


async def null_column(shop, user, body):
    order = await shop.order(user, 1)
    return order["note"].upper()


async def empty_order(shop, user, body):
    prices = await shop.prices(body["order"])
    return sum(prices) // len(prices)


async def missing_row(shop, user, body):
    order = await shop.order(user, 999)
    return order["cents"]


async def upsert(shop, user, body):
    visits = await shop.count_visit(user)
    return 100 // (3 - visits)


async def duplicate(shop, user, body):
    await shop.add_coupon(body["coupon"])
    return "added"


async def stale_cache(shop, user, body):
    basket = json.loads(await shop.cached(f"basket:{user}"))
    return basket["lines"]


FIXES = {
    "null_column": ('order["note"].upper()', '(order["note"] or "").upper()'),
    "empty_order": ("// len(prices)", "// max(len(prices), 1)"),
    "missing_row": ('    return order["cents"]', '    if order is None:\n        return 0\n    return order["cents"]'),
    "upsert": ("// (3 - visits)", "// max(3 - visits, 1)"),
    "duplicate": ('add_coupon(body["coupon"])', 'add_coupon(body["coupon"] + "-2")'),
    "stale_cache": ('basket["lines"]', 'basket.get("lines", [])'),
}


def run(name, *arguments):
    """For the stacks that have no event loop, and never wait."""
    try:
        globals()[name](*arguments).send(None)
    except StopIteration as done:
        return done.value
