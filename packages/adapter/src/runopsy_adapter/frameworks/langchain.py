"""LangChain and LangGraph. Every tool runs through `BaseTool.run`, whoever calls it.

The step is the tool's `_run`: inside validation and error handling, and before the value becomes a message.
"""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.frameworks.declared import Effects, checked, declaring, describe_tool
from runopsy_adapter.frameworks.patching import around, definer, mcp_makes_the_step
from runopsy_adapter.objects.arguments import Arguments, Keywords
from runopsy_adapter.tools import Changes, acall_tool, call_tool

__all__ = ["middleware"]


@dataclass
class _Invocation:
    tool: Any
    call_id: str | None
    begun: bool = False
    """`_arun` may call `_run`, and a subclass its parent's."""


_invocation: ContextVar[_Invocation | None] = ContextVar("runopsy_langchain", default=None)


def patch(_module: object = None) -> None:
    from langchain_core.tools.base import BaseTool

    around(BaseTool, "run", _run)
    around(BaseTool, "arun", _arun)


def _expect(tool: Any, options: Keywords) -> Any:
    if calls.current(adopt=True) is None or _is_mcp(tool):
        return _invocation.set(None)
    for name, wrapper in (("_run", _body), ("_arun", _abody)):
        owner = definer(type(tool), name)
        if inspect.isfunction(vars(owner)[name]):  # A static method is not told its tool.
            around(owner, name, wrapper)
    return _invocation.set(_Invocation(tool, options.get("tool_call_id")))


def _is_mcp(tool: Any) -> bool:
    home = getattr(getattr(tool, "coroutine", None), "__module__", None) or ""
    return home.startswith(("langchain.mcp.", "langchain_mcp_adapters.")) and mcp_makes_the_step()


def _run(run: Callable[..., Any], tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    token = _expect(tool, kwargs)
    try:
        return run(tool, *args, **kwargs)
    finally:
        _invocation.reset(token)


async def _arun(run: Callable[..., Any], tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    token = _expect(tool, kwargs)
    try:
        return await run(tool, *args, **kwargs)
    finally:
        _invocation.reset(token)


class _Step:
    def __init__(self, invocation: _Invocation, method: Any, args: tuple[Any, ...], kwargs: Keywords) -> None:
        from runopsy_adapter.frameworks.langgraph_commands import GraphTurn

        invocation.begun = True
        tool = self._tool = invocation.tool
        self._method, self._args, self._kwargs = method, args, kwargs
        bodies = (getattr(tool, "func", None), getattr(tool, "coroutine", None), tool._run, tool._arun)
        self._functions = [function for function in bodies if function]
        hands_off = "__handoff_destination" in (tool.metadata or {})
        self.spec = describe_tool(tool.name, *self._functions, effect="read" if hands_off else None)
        self._binder = Arguments(self._functions[0])
        self.turn = GraphTurn(invocation.call_id, kwargs.values())

    def arguments(self) -> Keywords:
        from langchain_core.tools.base import _get_runnable_config_param

        named = self._tool._filter_injected_args(self._binder.by_name(self._args, self._kwargs))
        configs = {_get_runnable_config_param(function) for function in self._functions}
        return {name: value for name, value in named.items() if name not in configs}

    def perform(self, changes: Changes) -> Any:
        args, kwargs = self._binder.replaced(self._args, self._kwargs, changes)
        return self._method(self._tool, *args, **kwargs)

    def outcome(self, recorded: Any) -> Any:
        value = self.turn.attach(recorded)
        # A fork's `--result` gives the content alone.
        lacks_artifact = self._tool.response_format == "content_and_artifact" and not isinstance(value, tuple)
        context = calls.current()
        return (value, None) if lacks_artifact and context and context.handler and context.handler.replaying else value


def _begin(tool: Any, method: Any, args: tuple[Any, ...], kwargs: Keywords) -> _Step | None:
    invocation = _invocation.get()
    waiting = invocation is not None and invocation.tool is tool and not invocation.begun
    return _Step(invocation, method, args, kwargs) if invocation and waiting else None


def _body(method: Callable[..., Any], tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (step := _begin(tool, method, args, kwargs)) is None:
        return method(tool, *args, **kwargs)
    return step.outcome(call_tool(step.spec, step.arguments, lambda changes: step.turn.detach(step.perform(changes))))


async def _abody(method: Callable[..., Any], tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (step := _begin(tool, method, args, kwargs)) is None:
        return await method(tool, *args, **kwargs)

    async def perform(changes: Changes) -> Any:
        return step.turn.detach(await step.perform(changes))

    return step.outcome(await acall_tool(step.spec, step.arguments, perform))


def middleware(effects: Effects | None = None) -> Any:
    """For `create_agent(middleware=[...])`; its two methods also fit `ToolNode(wrap_tool_call=...)`."""
    from langchain.agents.middleware import AgentMiddleware

    patch()
    declared = checked(effects)

    class Runopsy(AgentMiddleware):
        def wrap_tool_call(self, request: Any, handler: Any) -> Any:
            with declaring(request.tool_call["name"], declared):
                return handler(request)

        async def awrap_tool_call(self, request: Any, handler: Any) -> Any:
            with declaring(request.tool_call["name"], declared):
                return await handler(request)

    return Runopsy()
