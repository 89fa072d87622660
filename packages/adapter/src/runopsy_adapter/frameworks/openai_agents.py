"""The OpenAI Agents SDK. Each tool is attached when an agent lists it for a turn."""

import dataclasses
import functools
import inspect
import json
import shlex
from collections.abc import Callable
from typing import Any, TypeVar

from runopsy_adapter import calls
from runopsy_adapter.frameworks import openai_handoffs, openai_sessions
from runopsy_adapter.frameworks.declared import describe_tool
from runopsy_adapter.frameworks.patching import around, mcp_makes_the_step
from runopsy_adapter.frameworks.run_context import call_with_context
from runopsy_adapter.objects.arguments import Keywords
from runopsy_adapter.tools import Changes, Effect, ToolSpec, acall_tool, check_effect

__all__ = ["attach"]

T = TypeVar("T")
_EFFECT = "_runopsy_effect"


def patch(_module: object = None) -> None:
    import agents
    from agents.run_internal.tool_actions import ComputerAction

    around(agents.AgentBase, "get_all_tools", _all_tools)
    around(ComputerAction, "_execute_action_and_capture", _computer)
    openai_handoffs.patch()
    openai_sessions.patch()


async def _all_tools(get_all_tools: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    tools = await get_all_tools(*args, **kwargs)
    if calls.current(adopt=True) is not None:
        for tool in tools:
            attach(tool)
    return tools


def attach(tool: T, effect: Effect | None = None) -> T:
    """Make a tool's calls steps, through its own `on_invoke_tool` or executor. Returns the same tool."""
    import agents

    check_effect(effect)
    if effect is not None:
        setattr(tool, _EFFECT, effect)
    if isinstance(tool, agents.FunctionTool):
        _attach_function(tool)
    elif isinstance(tool, agents.CustomTool):
        around(tool, "on_invoke_tool", functools.partial(_custom, tool))
    elif isinstance(tool, agents.ShellTool | agents.LocalShellTool) and tool.executor is not None:
        around(tool, "executor", functools.partial(_shell, tool))
    elif isinstance(tool, agents.ApplyPatchTool) and not isinstance(tool.editor, _Editor):
        tool.editor = _Editor(tool)
    return tool


def _spec(tool: Any, *functions: object, effect: Effect | None = None) -> ToolSpec:
    return describe_tool(tool.name, *functions, effect=getattr(tool, _EFFECT, effect))


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def _attach_function(tool: Any) -> None:
    if tool._mcp_server_ref is not None and mcp_makes_the_step():
        return
    # Inside the SDK's failure handling, so that an exception is recorded as one and handled anew.
    handles_failure = hasattr(tool.on_invoke_tool, "_invoke_tool_impl")
    owner, name = (tool.on_invoke_tool, "_invoke_tool_impl") if handles_failure else (tool, "on_invoke_tool")
    around(owner, name, functools.partial(_function, tool))


async def _function(tool: Any, invoke: Callable[..., Any], context: Any, text: str) -> Any:
    # An agent does nothing but make calls, and each of those meets the gate.
    spec = _spec(tool, getattr(tool, "__wrapped__", None), invoke, effect="read" if tool._is_agent_tool else None)

    def perform(changes: Changes) -> Any:
        if not changes:
            return invoke(context, text)
        context._function_tool_arguments = None
        return invoke(context, json.dumps({**openai_handoffs.arguments_in(text), **changes}))

    # A copy of a tool shares its function, under a name of its own.
    called = getattr(context, "tool_name", None) or tool.name
    spec = spec._replace(name=called) if spec.name == tool.name else spec
    return await call_with_context(
        getattr(context, "context", None), spec, lambda: openai_handoffs.arguments_in(text), perform
    )


async def _custom(tool: Any, invoke: Callable[..., Any], context: Any, text: str) -> Any:
    return await acall_tool(
        _spec(tool, invoke), lambda: {"input": text}, lambda new: _awaited(invoke(context, new.get("input", text)))
    )


async def _shell(tool: Any, executor: Callable[..., Any], request: Any) -> Any:
    action, is_argv = request.data.action, hasattr(request.data.action, "command")

    def arguments() -> Keywords:
        if not is_argv:
            return {"command": "\n".join(action.commands)}
        variables = [f"{name}={shlex.quote(value)}" for name, value in (action.env or {}).items()]
        return {"command": " ".join([*variables, shlex.join(action.command)]), "cwd": action.working_directory}

    def perform(changes: Changes) -> Any:
        if "command" in changes and is_argv:
            action.command, action.env = ["sh", "-c", changes["command"]], {}
        elif "command" in changes:
            action.commands = [changes["command"]]
        if "cwd" in changes:
            action.working_directory = changes["cwd"]
        return _awaited(executor(request))

    return await acall_tool(_spec(tool, executor)._replace(about={"shell": "command"}), arguments, perform)


class _Editor:
    def __init__(self, tool: Any) -> None:
        self._tool, self._editor = tool, tool.editor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._editor, name)

    async def _edit(self, operation: Any) -> Any:
        method = getattr(self._editor, operation.type)
        return await acall_tool(
            _spec(self._tool, method),
            lambda: {name: getattr(operation, name) for name in ("type", "path", "diff", "move_to")},
            lambda changes: _awaited(method(dataclasses.replace(operation, **changes))),
        )

    create_file = update_file = delete_file = _edit


async def _computer(act: Callable[..., Any], /, *args: Any) -> Any:
    computer, call = args[-2:]
    asked = call.model_dump(mode="json", include={"action", "actions"}, exclude_none=True)
    return await acall_tool(
        ToolSpec("computer", "unknown"),
        lambda: asked,
        lambda changes: act(computer, call.model_validate({**call.model_dump(), **changes}) if changes else call),
    )
