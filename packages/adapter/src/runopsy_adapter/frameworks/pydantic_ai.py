"""Pydantic AI. The step is the innermost toolset's `call_tool`: inside approvals, retries and capabilities."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from runopsy_adapter.frameworks.declared import Effects, checked, declaring, describe_tool
from runopsy_adapter.frameworks.patching import around, definer, mcp_makes_the_step
from runopsy_adapter.frameworks.run_context import call_with_context
from runopsy_adapter.objects.arguments import Keywords

__all__ = ["capability"]

_begun: ContextVar[object] = ContextVar("runopsy_pydantic_ai", default=None)
"""The tool call that has its step already: a toolset may call its parent class, or another toolset."""


def patch(_module: object = None) -> None:
    from pydantic_ai.tool_manager import ToolManager
    from pydantic_ai.toolsets import FunctionToolset

    around(FunctionToolset, "call_tool", _call_tool)
    around(ToolManager, "_raw_execute", _execute)


async def _execute(execute: Callable[..., Any], manager: Any, /, *args: Any, **kwargs: Any) -> Any:
    manager.toolset.apply(_attach)
    return await execute(manager, *args, **kwargs)


def _attach(toolset: Any) -> None:
    """The framework's other toolsets only pass a call on, or change the run's own state."""
    from pydantic_ai.toolsets import CombinedToolset, WrapperToolset

    owner = definer(type(toolset), "call_tool")
    if owner.__module__ == "pydantic_ai.mcp":
        performs = not mcp_makes_the_step()
    else:
        performs = not owner.__module__.startswith("pydantic_ai.")
    if performs and not isinstance(toolset, WrapperToolset | CombinedToolset):
        around(owner, "call_tool", _call_tool)


async def _call_tool(
    call: Callable[..., Any], toolset: Any, /, name: str, tool_args: Keywords, ctx: Any, tool: Any
) -> Any:
    identity = (ctx.run_id, ctx.tool_call_id, name)
    if _begun.get() == identity:
        return await call(toolset, name, tool_args, ctx, tool)
    function = getattr(getattr(getattr(tool, "call_func", None), "__self__", None), "function", None)
    token = _begun.set(identity)
    try:
        return await call_with_context(
            ctx.deps,
            describe_tool(name, function),
            lambda: tool_args,
            lambda changes: call(toolset, name, {**tool_args, **changes}, ctx, tool),
        )
    finally:
        _begun.reset(token)


def capability(effects: Effects | None = None) -> Any:
    """For `Agent(capabilities=[...])`."""
    from pydantic_ai.capabilities import AbstractCapability

    patch()
    declared = checked(effects)

    class Runopsy(AbstractCapability[Any]):
        async def wrap_tool_execute(self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any) -> Any:
            with declaring(call.tool_name, declared):
                return await handler(args)

    return Runopsy()
