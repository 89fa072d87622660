"""smolagents. Both kinds of agent, and the code that a `CodeAgent` writes, reach a tool by calling it."""

from collections.abc import Callable
from typing import Any, TypeVar

from runopsy_adapter import calls
from runopsy_adapter.frameworks.declared import describe_tool
from runopsy_adapter.frameworks.patching import around, mcp_makes_the_step
from runopsy_adapter.tools import Changes, Effect, call_tool, check_effect

__all__ = ["attach"]

T = TypeVar("T")
_EFFECT = "_runopsy_effect"


def patch(_module: object = None) -> None:
    from smolagents.agents import MultiStepAgent
    from smolagents.tools import Tool

    around(Tool, "__call__", _tool)
    around(MultiStepAgent, "__call__", _managed_agent)


def attach(tool: T, effect: Effect | None = None) -> T:
    """Make a tool's calls steps, with this effect. Returns the same tool."""
    check_effect(effect)
    patch()
    setattr(tool, _EFFECT, effect)
    return tool


def _tool(
    call: Callable[..., Any], tool: Any, /, *args: Any, sanitize_inputs_outputs: bool = False, **kwargs: Any
) -> Any:
    from smolagents.agent_types import handle_agent_input_types, handle_agent_output_types

    is_mcp = type(tool).__module__.startswith("mcpadapt.") and mcp_makes_the_step()
    if is_mcp or tool.name == "final_answer" or calls.current(adopt=True) is None:
        return call(tool, *args, sanitize_inputs_outputs=sanitize_inputs_outputs, **kwargs)
    if len(args) == 1 and not kwargs and isinstance(args[0], dict) and args[0].keys() <= tool.inputs.keys():
        kwargs, args = args[0], args[1:]
    if sanitize_inputs_outputs:
        args, kwargs = handle_agent_input_types(*args, **kwargs)
    names = [*tool.inputs, *(f"#{place}" for place in range(len(tool.inputs), len(args)))][: len(args)]

    def perform(changes: Changes) -> Any:
        by_place = [changes.get(name, value) for name, value in zip(names, args, strict=True)]
        return call(tool, *by_place, **{**kwargs, **{name: new for name, new in changes.items() if name not in names}})

    spec = describe_tool(tool.name, tool.forward, effect=getattr(tool, _EFFECT, None))
    result = call_tool(spec, lambda: {**dict(zip(names, args, strict=True)), **kwargs}, perform)
    return handle_agent_output_types(result, tool.output_type) if sanitize_inputs_outputs else result


def _managed_agent(call: Callable[..., Any], agent: Any, /, task: str, **kwargs: Any) -> Any:
    # An agent does nothing but make calls, and each of those meets the gate.
    given = {"task": task, **kwargs}
    spec = describe_tool(agent.name or "agent", effect="read")
    return call_tool(spec, lambda: given, lambda changes: call(agent, **{**given, **changes}))
