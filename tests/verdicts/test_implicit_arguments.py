"""`self` and plain objects are part of what a call is. Clients, locks and counters are not."""

import json

import pytest

from tests.support.project import stored_bytes

SHOP = """
import itertools, logging, threading, httpx

class Order:
    __slots__ = ("cents",)
    def __init__(self, cents):
        self.cents = cents

class Shop:
    def __init__(self, account):
        self.account, self.cart, self.used = account, [], 0
        self.client, self.lock, self.ids = httpx.Client(verify=False), threading.Lock(), itertools.count()
        self.log, self.began, self.pin = logging.getLogger("shop"), time.monotonic(), "7391-4410"

    @rr.tool(effect="read")
    def get_stock(self):
        self.used += 1

    @rr.tool(effect="external")
    def charge(self, order):
        with self.lock:
            self.used += 1
            return self.client.post(URL + "/charges", json={"cents": order.cents}).json()

class Cart:
    def __init__(self):
        self.items = []

    @rr.tool(effect="read")
    def add(self, item):
        self.items.append(item)

    @rr.tool(effect="external")
    def checkout(self):
        return post("/charges", items=self.items)

@rr.tool(effect="read")
def get_wish():
    return {"account": "alice", "cents": 500, "looks": 1, "item": "pen"}

@rr.agent
def main():
    wish = get_wish()
    shop = Shop(wish["account"])
    for _ in range(wish["looks"]):
        shop.get_stock()
    shop.charge(Order(wish["cents"]))
    shop.charge(Order(1))

@rr.agent
def shop_for_one():
    cart = Cart()
    cart.add(get_wish()["item"])
    cart.checkout()

class Till:
    @rr.tool(effect="external")
    def take(self, order):
        return post("/charges", cents=order.cents, key=time.time_ns())

@rr.agent
def retrying(attribute, cents):
    till = Till()
    for number, amount in enumerate(cents):
        setattr(till, attribute, number)
        try:
            return till.take(Order(amount))
        except TimeoutError:
            pass

@rr.tool(effect="external")
def upload(rows):
    return post("/charges", rows=list(rows))

@rr.agent
def send_rows():
    cents = get_wish()["cents"]
    upload(cents for _ in range(2))
"""


def wish(**changes):
    return json.dumps({"account": "alice", "cents": 500, "looks": 1, "item": "pen", **changes})


def test_another_amount_or_account_is_another_call(project):
    run = project.record(SHOP)
    assert b"7391-4410" not in stored_bytes(project.folder / ".runopsy")
    assert run.steps[1].args == {}
    assert project.json("verify", run.id)["status"] == "ok"
    assert project.fork("--at", "1", "--result", wish(cents=99999), run=run.id, code=3).held[0]["name"] == "charge"
    held = project.fork("--at", "1", "--result", wish(account="bob"), run=run.id, code=3).steps[-1]
    assert (held.status, held.facts["nearest"]["difference"]) == ("held", "self.account is not what it was")
    project.edit("agent.py", "Order(1)", "Order(2)")
    assert project.json("verify", run.id, code=1)["divergence"]["field"] == "order.cents"


def test_a_client_a_lock_and_a_counter_cause_no_hold(project):
    project.record(SHOP)
    fork = project.fork("--at", "1", "--result", wish(looks=3))
    assert [step.source for step in fork.steps if step.name == "charge"] == ["reused", "reused"]


FAILING = ("--at", "1", "--error", "TimeoutError: no answer", "--allow", "take")


@pytest.mark.parametrize("attribute", ["current_usage_count", "lap"])
def test_a_retry_is_held_although_its_caller_counted_it_on_the_tool(project, attribute):
    project.record(SHOP, f"retrying({attribute!r}, [5, 5])")
    held = project.fork(*FAILING, code=3)
    assert len(project.world.ledger) == 1
    project.fork("--at", held.steps[-1].index, "--repeat", held.steps[-1].index, run=held.id)
    assert len(project.world.ledger) == 2


def test_a_retry_with_another_amount_is_allowed(project):
    project.record(SHOP, "retrying('lap', [5, 6])")
    project.fork(*FAILING)
    assert len(project.world.ledger) == 2


@pytest.mark.parametrize(("call", "tool"), [("shop_for_one()", "checkout"), ("send_rows()", "upload")])
def test_what_cannot_be_compared_is_not_reused(project, call, tool):
    project.record(SHOP, call)
    assert project.fork("--at", "1", "--result", wish(item="car", cents=9), code=3).held[0]["name"] == tool
