"""Records 50 runs, edits the prompt so that 3 behave otherwise, and asks `replay --live-model` which did.

    python -m benchmarks.prompt_edit

The model is a scripted stand-in. It words every fifth answer anew each time, with or without the edit.
"""

import itertools
import tempfile
from pathlib import Path

from tests.support.project import Project
from tests.support.world import World

AGENT = """
PROMPT = "You are the support desk."

@rr.tool(effect="external")
def escalate(customer):
    return post("/tickets", customer=customer)

@rr.agent(workspace=".")
def main(customer):
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": str(customer)}]
    reply = post("/v1/chat/completions", model="gpt-4o-mini", messages=messages)["choices"][0]["message"]
    if reply.get("tool_calls"):
        escalate(customer)
    return reply["content"]
"""
ALTERED = {7: [("escalate", {})], 20: "No, we never give refunds.", 41: "Yes, we cannot help."}
tickets = itertools.count()


def brain(request):
    system, customer = request["messages"][0]["content"], int(request["messages"][1]["content"])
    if "Be firm" in system and customer in ALTERED:
        return ALTERED[customer]
    return "Yes, we can help." + ("" if customer % 5 else f" Ticket {next(tickets)}.")


def main():
    world = World()
    world.brain = brain
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"), world)
        project.record(AGENT, "[main(customer) for customer in range(50)]")
        project.edit("agent.py", "desk.", "desk. Be firm.")
        items = project.json("replay", "--live-model", "--yes")["items"]
        changed = [project.load(it["run"]).arguments["customer"] for it in items if it["status"] != "same"]
    world.stop()
    print(f"Altered: {list(ALTERED)}. Reported: {changed}. Put down to noise: {sum(it['noise'] for it in items)}.")
    print(f"Controls: {sum(len(it['controls']) for it in items)}. Effects performed: {len(world.ledger)}.")


if __name__ == "__main__":
    main()
