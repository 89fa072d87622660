"""DSPy's `Tool`, whether the model asked for it natively or in text."""

from typing import Any

from runopsy_adapter.frameworks.function_tools import Framework, replacing

_FRAMEWORK = Framework("dspy", "dspy")


def patch(_module: object = None) -> None:
    from dspy import Tool

    for method in ("__call__", "acall"):
        _FRAMEWORK.attach(Tool, method, _stand_in)


def _stand_in(tool: Any) -> Any:
    return replacing(tool, func=_FRAMEWORK.step(tool.name, tool.func))
