"""Adapters that turn an agent framework's tool calls into ours."""

ADAPTERS: dict[str, str] = {
    "langchain_core.tools.base": "runopsy_adapter.frameworks.langchain",
    "langgraph.checkpoint.base": "runopsy_adapter.frameworks.langgraph_checkpoints",
    "agents": "runopsy_adapter.frameworks.openai_agents",
    "pydantic_ai": "runopsy_adapter.frameworks.pydantic_ai",
    "smolagents": "runopsy_adapter.frameworks.smolagents",
    "mcp": "runopsy_adapter.frameworks.mcp",
}
"""A framework's module -> our adapter, whose `patch(module)` is called once the framework is imported.

An adapter imports its framework inside its functions: imported first, it would be patched while half made.
"""
