"""Adapters that turn an agent framework's tool calls into ours."""

ADAPTERS: dict[str, str] = {
    "langchain_core.tools.base": "runopsy_adapter.frameworks.langchain",
    "langgraph.checkpoint.base": "runopsy_adapter.frameworks.langgraph_checkpoints",
    "langgraph.pregel.main": "runopsy_adapter.frameworks.langgraph_config",
    "agents": "runopsy_adapter.frameworks.openai_agents",
    "pydantic_ai": "runopsy_adapter.frameworks.pydantic_ai",
    "smolagents": "runopsy_adapter.frameworks.smolagents",
    "mcp": "runopsy_adapter.frameworks.mcp",
    "anthropic": "runopsy_adapter.frameworks.anthropic",
    "google.adk": "runopsy_adapter.frameworks.google_adk",
    "crewai": "runopsy_adapter.frameworks.crewai",
    "llama_index.core": "runopsy_adapter.frameworks.llama_index",
    "autogen_core.tools": "runopsy_adapter.frameworks.autogen",
    "agno.tools": "runopsy_adapter.frameworks.agno",
    "strands": "runopsy_adapter.frameworks.strands",
    "dspy": "runopsy_adapter.frameworks.dspy",
}
"""A framework's module -> our adapter, whose `patch(module)` is called once the framework is imported.

An adapter imports its framework inside its functions: imported first, it would be patched while half made.
"""

FRAMEWORKS = ADAPTERS.keys() - {"anthropic"}
"""The modules whose import says that an adapter will see the tools. A provider's client serves plain loops too."""
