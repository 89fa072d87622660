"""A coding agent's session: which recorded request a live one stands for, and what the model is then sent."""
