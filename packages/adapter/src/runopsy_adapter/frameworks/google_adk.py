"""Google's Agent Development Kit. The step is inside its confirmations and callbacks."""

from typing import Any

from runopsy_adapter.frameworks.function_tools import Framework, replacing

_FRAMEWORK = Framework("google.adk.tools", "google.adk")


def patch(_module: object = None) -> None:
    from google.adk.tools.function_tool import FunctionTool

    _FRAMEWORK.attach(FunctionTool, "run_async", _stand_in)


def _stand_in(tool: Any) -> Any:
    return replacing(tool, func=_FRAMEWORK.step(tool.name, tool.func))
