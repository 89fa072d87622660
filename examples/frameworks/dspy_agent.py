"""DSPy's ReAct."""

import dspy
import shop
from shop_tools import TOOLS

dspy.configure(lm=dspy.LM("openai/gpt-4o"))
print(dspy.ReAct("question -> answer", tools=TOOLS)(question=shop.TASK).answer)
