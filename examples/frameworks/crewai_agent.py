"""A crew of one, with a tool of each of CrewAI's two forms."""

import shop
from crewai import LLM, Agent, Crew, Task
from crewai.tools import BaseTool, tool
from shop_tools import lookup_order


class ChargeCard(BaseTool):
    name: str = "Charge card"
    description: str = "Charge the customer for a replacement."

    def _run(self, order_id: str, cents: int) -> dict:
        return shop.post_charge(order_id, cents)


tools = [tool(lookup_order), ChargeCard()]
agent = Agent(role="Support", goal="Resolve orders", backstory="Careful.", tools=tools, llm=LLM(model="gpt-4o"))
task = Task(description=shop.TASK, expected_output="A summary", agent=agent)
print(Crew(agents=[agent], tasks=[task]).kickoff())
