"""AutoGen's `FunctionTool`, which every plain function given to an agent becomes."""

from typing import Any

from runopsy_adapter.frameworks.function_tools import Framework, replacing

_FRAMEWORK = Framework("autogen_core.tools", "autogen_core", "autogen_agentchat", "autogen_ext")


def patch(_module: object = None) -> None:
    from autogen_core.tools import FunctionTool

    _FRAMEWORK.attach(FunctionTool, "run", _stand_in)


def _stand_in(tool: Any) -> Any:
    return replacing(tool, _func=_FRAMEWORK.step(tool.name, tool._func))
