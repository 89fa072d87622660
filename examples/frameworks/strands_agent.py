"""A Strands agent, over Bedrock. It prints the answer as it arrives."""

import shop
from shop_tools import TOOLS
from strands import Agent, tool
from strands.models import BedrockModel

model = BedrockModel(model_id="us.amazon.nova-pro-v1:0", region_name="us-east-1")
Agent(model=model, tools=[tool(function) for function in TOOLS])(shop.TASK)
