"""Strands' `@tool`. The step is inside its hooks and retries."""

from typing import Any

from runopsy_adapter.frameworks.function_tools import Framework, replacing

_FRAMEWORK = Framework("strands", "strands")


def patch(_module: object = None) -> None:
    from strands.tools.decorator import DecoratedFunctionTool

    _FRAMEWORK.attach(DecoratedFunctionTool, "stream", _stand_in)


def _stand_in(tool: Any) -> Any:
    return replacing(tool, _tool_func=_FRAMEWORK.step(tool.tool_name, tool._tool_func))
