from tests.frameworks.steps import LOOKUP, named, tools

TEAM = """
from smolagents import CodeAgent, OpenAIModel, Tool, ToolCallingAgent, tool
from runopsy_adapter.frameworks.smolagents import attach

@tool
@rr.tool(effect="read")
def lookup_order(order_id: str) -> str:
    '''Look.

    Args:
        order_id: Which.
    '''
    return "lost"

class Stamp(Tool):
    name, description, output_type = "stamp", "Stamp.", "string"
    inputs = {"text": {"type": "string", "description": "What."}}
    def forward(self, text):
        return text.upper()

@rr.agent
def main():
    model = OpenAIModel("gpt-5")
    clerk = ToolCallingAgent([lookup_order], model, name="clerk", description="Knows.", verbosity_level=-1)
    return str(CodeAgent([attach(Stamp(), "read")], model, managed_agents=[clerk], verbosity_level=-1).run("Order 42?"))
"""
CODE = "<code>\nimport random\nfinal_answer([random.random(), stamp(clerk(task='Where?'))])\n</code>"


def test_a_managed_agent_nests_under_a_code_agent_whose_draws_replay(project, play):
    play(CODE, LOOKUP, [("final_answer", {"answer": "lost"})])
    run = project.record(TEAM)
    assert tools(run) == ["clerk", "clerk/lookup_order", "stamp"]

    play([("final_answer", {"answer": "found"})])
    fork = project.fork("--at", named(run, "lookup_order").index, "--result", '"found"')
    assert fork.output == run.output.replace("LOST", "FOUND") != run.output
