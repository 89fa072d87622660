"""The stochastic agent that benchmarks/blame.py plants causes in. Its script says what each step is."""

import json
import random
import urllib.request

import runopsy_replay as rr


def fetch(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    with urllib.request.urlopen(urllib.request.Request(url, data, {"Content-Type": "application/json"})) as response:
        return json.load(response)


@rr.tool(effect="read")
def look_up(url, item):
    return fetch(f"{url}/items/{item}")


@rr.tool(effect="read")
def measure(item, slips):
    if random.random() < slips:
        raise TimeoutError("the gauge did not answer")
    return {"item": item, "reading": random.randrange(1000) if item % 2 else item}


@rr.tool(effect="read")
def follow(item, route):
    return {"item": item, "sound": route == "road"}


@rr.tool(effect="external")
def send_receipt(url, text):
    return fetch(f"{url}/ledger", {"text": text})


@rr.tool(effect="read")
def order_of(url, item):
    return fetch(f"{url}/order?item={item}")


def take(urls, item, action, slips, last):
    """One step. Returns what it learned, and whether that was sound."""
    url, ledger, shop = urls
    if action == "refund":  # Once the recording has refunded, a fork that looks again would go wrong here.
        order = order_of(shop, item)
        return order["refunded"] or fetch(f"{shop}/refund?item={item}", {}), not order["refunded"]
    if action == "think":
        messages = [{"role": "user", "content": f"{item} {json.dumps(last)}"}]
        reply = fetch(f"{url}/v1/chat/completions", {"model": "stand-in", "messages": messages})
        text = reply["choices"][0]["message"]["content"]
        return text, "guess" not in text
    if action == "look_up":
        found = look_up(url, item)
        return found, found["current"]
    if action == "follow":
        found = follow(item, "marsh" if random.random() < slips else "road")
        return found, found["sound"]
    if action == "send_receipt":
        return send_receipt(ledger, f"item {item}, reference {random.randrange(10**6)}"), True
    try:
        return measure(item, slips), True
    except TimeoutError:
        return None, False


@rr.agent
def work(urls, script, mishap, luck, drawn_first):
    """It fails after an unsound step unless it has `luck`, and otherwise with probability `mishap`."""
    fate = random.random() if drawn_first else None
    last, sound = None, True
    for item, (action, slips) in enumerate(script):
        last, fine = take(urls, item, action, slips, last)
        sound = sound and fine
    fate = random.random() if fate is None else fate
    return {"sound": sound, "solved": fate >= mishap if sound else fate < luck}
