"""Anthropic's tool runner, and any loop that calls a `@beta_tool` through `call`."""

from typing import Any

from runopsy_adapter.frameworks.function_tools import Framework, replacing

_FRAMEWORK = Framework("anthropic", "anthropic")


def patch(_module: object = None) -> None:
    from anthropic.lib.tools import BetaAsyncFunctionTool, BetaFunctionTool

    for owner in (BetaFunctionTool, BetaAsyncFunctionTool):
        _FRAMEWORK.attach(owner, "call", _stand_in)


def _stand_in(tool: Any) -> Any:
    from pydantic import validate_call

    step = _FRAMEWORK.step(tool.name, tool.func)
    return tool if step is tool.func else replacing(tool, _func_with_validate=validate_call(step))
