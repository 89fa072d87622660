from tests.frameworks.steps import LOOKUP, charge, named, tools

TEAM = """
from pydantic import BaseModel
from pydantic_ai import Agent, RunContext
from runopsy_adapter.frameworks.pydantic_ai import capability

class Order(BaseModel):
    status: str
    cents: int

clerk = Agent("openai-chat:gpt-5")
front = Agent("openai-chat:gpt-5", capabilities=[capability({"clerk_desk": "read"})])

@clerk.tool
@rr.tool(effect="read")
def lookup_order(context: RunContext, order_id: str) -> Order:
    return Order(status=f"{order_id} is lost", cents=499)

@clerk.tool_plain
def charge_card(order_id: str, cents: int):
    return post("/charges", cents=cents)

@front.tool
async def clerk_desk(context: RunContext, question: str):
    return (await clerk.run(question, usage=context.usage)).output

@front.tool
def take_note(context: RunContext, text: str):
    context.deps["notes"].append(text)

@front.instructions
def notes(context: RunContext):
    return str(context.deps)

@rr.agent
def main():
    return front.run_sync("Order 42?", deps={"notes": []}).output
"""


def test_a_delegate_of_a_decorated_agent_nests_takes_new_arguments_and_stays_gated(project, play, world):
    play(
        [("take_note", {"text": "Upset."})],
        [("clerk_desk", {"question": "Where?"})],
        LOOKUP,
        charge(499),
        "Lost.",
        "Replaced.",
    )
    run = project.record(TEAM)
    assert tools(run) == ["take_note", "clerk_desk", "clerk_desk/lookup_order", "clerk_desk/charge_card"]
    assert (named(run, "clerk_desk").declared, named(run, "lookup_order").args) == ("read", {"order_id": "42"})

    play(charge(500))
    fork = project.fork("--at", named(run, "lookup_order").index, "--args", '{"order_id": "43"}', code=3)
    assert "divergence" not in fork.notes
    assert named(fork, "lookup_order").result == {"status": "43 is lost", "cents": 499}
    assert (named(fork, "charge_card").status, len(world.ledger)) == ("held", 1)
