"""CrewAI. Native tool calls reach a tool's `run`, and those written as text its structured form."""

from typing import Any

from runopsy_adapter.frameworks.function_tools import Framework, replacing

_FRAMEWORK = Framework("crewai", "crewai")


def patch(_module: object = None) -> None:
    from crewai.tools.base_tool import BaseTool, Tool
    from crewai.tools.structured_tool import CrewStructuredTool

    _FRAMEWORK.attach(BaseTool, "run", lambda tool: replacing(tool, _run=_step(tool, tool._run)))
    _FRAMEWORK.attach(BaseTool, "arun", lambda tool: replacing(tool, _arun=_step(tool, tool._arun)))
    for owner, method in (
        (Tool, "run"),
        (Tool, "_arun"),
        (CrewStructuredTool, "invoke"),
        (CrewStructuredTool, "ainvoke"),
    ):
        _FRAMEWORK.attach(owner, method, _with_function)


def _with_function(tool: Any) -> Any:
    from crewai.tools.base_tool import Tool

    # The structured form of a `@tool` holds that tool's `_run`, which only calls the function.
    inner: Any = getattr(tool.func, "__self__", None)
    return replacing(tool, func=_step(tool, inner.func if type(inner) is Tool else tool.func))


def _step(tool: Any, function: Any) -> Any:
    from crewai.utilities.string_utils import sanitize_tool_name

    return _FRAMEWORK.step(sanitize_tool_name(tool.name), function)
