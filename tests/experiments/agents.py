"""Agents for these tests. They use urllib, which loads faster than an SDK, since each runs dozens of times."""

TOOLS = """
import random, urllib.request

def fetch(path, body=None, url=URL):
    request = urllib.request.Request(url + path, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    return json.load(urllib.request.urlopen(request))

def ask(text):
    reply = fetch("/v1/chat/completions", {"model": "m", "messages": [{"role": "user", "content": text}]})
    return reply["choices"][0]["message"]["content"]

@rr.tool(effect="read")
def lookup_order(order_id):
    return fetch(f"/orders/{order_id}")

@rr.tool(effect="write")
def write_note(text):
    Path("note.txt").write_text(text)

@rr.tool(effect="external")
def charge_card(reference):
    return fetch("/charges", {"reference": reference}, os.environ["BANK"])
"""

SUPPORT = (
    TOOLS
    + """
@rr.agent(workspace=".")
def main():
    ask("greet")
    status = lookup_order("42")["status"]
    advice = ask(status)
    write_note(advice)
    if advice == "replace":
        charge_card(random.random())
    ask("close")
    return advice
"""
)
"""Its steps: 1 model, 2 lookup_order, 3 the GET in that, 4 model, 5 write_note, 6 charge_card, 7 its POST, 8 model."""
NOTE_SAYS_WAIT = "grep -q wait note.txt"


def brain(request):
    return {"lost": "replace", "shipped": "wait"}.get(request["messages"][0]["content"], "hello")
