"""LlamaIndex's `FunctionTool`, which every plain function given to an agent becomes."""

from typing import Any

from runopsy_adapter.frameworks.function_tools import Framework, replacing

_FRAMEWORK = Framework("llama_index.core", "llama_index.core", "workflows")


def patch(_module: object = None) -> None:
    from llama_index.core.tools.function_tool import FunctionTool

    _FRAMEWORK.attach(FunctionTool, "call", lambda tool: replacing(tool, _fn=_step(tool, tool._fn)))
    _FRAMEWORK.attach(FunctionTool, "acall", lambda tool: replacing(tool, _async_fn=_step(tool, tool._async_fn)))


def _step(tool: Any, function: Any) -> Any:
    return _FRAMEWORK.step(tool.metadata.get_name(), function, written=tool.real_fn)
