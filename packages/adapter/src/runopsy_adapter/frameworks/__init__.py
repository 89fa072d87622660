"""Adapters that turn an agent framework's tool calls into ours."""

ADAPTERS: dict[str, str] = {}
"""A framework's module -> our adapter, whose `patch(module)` is called once the framework is imported."""
